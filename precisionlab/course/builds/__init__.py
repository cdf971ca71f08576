"""Lesson 4: the build of a library chooses the kernel, and so the answer."""
