"""Run a whole JAX function under the settings, and find the line that loses its accuracy.

`walker` visits the operations of a traced function. `emulator` runs each by its rule in `rules`;
`tape` does the same beside a float64 `shadow`, and `shares` traces the output's error back along it.
"""
