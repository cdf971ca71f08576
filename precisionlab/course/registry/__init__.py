"""Lesson 3: PyTorch's precision knobs as a tree, and the bits that come out at its leaves."""
