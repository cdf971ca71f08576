import gc

# Tracing makes millions of small objects while JAX's caches keep growing, so collect less often.
gc.set_threshold(100_000)
