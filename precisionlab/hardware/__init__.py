"""Devices as rows of data, and bit-exact models of their matrix and reciprocal units."""
