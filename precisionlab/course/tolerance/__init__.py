"""Lesson 9: a fixed tolerance against an error that grows with K."""
