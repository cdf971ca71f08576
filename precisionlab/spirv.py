"""Intel's SPIR-V instructions for TF32 and bf16, and the extensions that gate them."""

from precisionlab.compute.spirv import BF16_EXTENSION, BUILTINS, TF32_EXTENSION, Module, lower

__all__ = ["BF16_EXTENSION", "BUILTINS", "TF32_EXTENSION", "Module", "lower"]
