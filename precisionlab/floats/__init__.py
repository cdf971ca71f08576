"""Formats, rounding and correctly rounded operations. Nothing here reads the settings.

JAX's CPU back end treats subnormals as zero, fuses a * b + c and rewrites divisions. So this
package uses only bit casts, integer operations, and float arithmetic that is far from the
subnormals and that no such rewrite can change. Its array functions need 64-bit types enabled.
"""
