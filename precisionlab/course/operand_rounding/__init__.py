"""Lesson 2: how operands become TF32, and the bias that this can leave."""
