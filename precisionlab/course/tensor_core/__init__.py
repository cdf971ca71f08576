"""Lesson 7: step through one block of a tensor core."""
