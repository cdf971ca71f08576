"""Lesson 5: dividing by way of a reciprocal."""
