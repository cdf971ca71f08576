"""Lesson 6: rounding down and up, and a kernel that does neither."""
