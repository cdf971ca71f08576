"""Lesson 8: guess the arithmetic behind a real H100's product."""
