"""Lesson 1: a number, its bits and its neighbours."""
