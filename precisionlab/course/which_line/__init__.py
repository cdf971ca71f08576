"""Lesson 10: which line of a function loses its accuracy."""
