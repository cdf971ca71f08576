"""The panel kit, the main panel, and one package for each lesson.

A lesson has an `experiment` (settings in, a frozen result out), a `plot` of that result, a `panel` that
wires controls to both, and a `puzzle`.
"""
