import subprocess

import numpy as np
import pytest
from judges import assert_same_bits, hopper, require_tool

import precisionlab as pl
from precisionlab.spirv import BF16_EXTENSION, TF32_EXTENSION

BOTH = [TF32_EXTENSION, BF16_EXTENSION]


def validate(assembly):
    assembler, validator = require_tool("spirv-as"), require_tool("spirv-val")
    options = ["--target-env", "spv1.0", "-"]
    binary = subprocess.run(
        [assembler, "-o", "-", *options], input=assembly.encode(), capture_output=True, check=True
    )
    return binary.stdout, subprocess.run([validator, *options], input=binary.stdout, capture_output=True)


@pytest.mark.parametrize("name", pl.spirv.BUILTINS)
def test_the_real_tools_accept_every_module(name):
    opcode = (
        6426
        if "32" in name.replace("bfloat163", "")
        else 6117
        if "as_bf" in name or "BF16ToF" in name
        else 6116
    )
    for width in (1, 2, 3, 4, 8, 16) if name.startswith("__spirv") else (None,):
        binary, verdict = validate(pl.spirv.lower(name, BOTH, width=width).assembly)
        assert verdict.returncode == 0, verdict.stderr
        assert 4 << 16 | opcode in np.frombuffer(binary, np.uint32)


def test_the_real_validator_rejects_the_wrong_extension():
    assembly = pl.spirv.lower("__spirv_RoundFToTF32INTEL", TF32_EXTENSION).assembly
    _, verdict = validate(assembly.replace(TF32_EXTENSION, BF16_EXTENSION))
    assert TF32_EXTENSION in verdict.stderr.decode()


@pytest.mark.parametrize("given", [(), [BF16_EXTENSION]])
def test_the_gate_names_the_extension_that_is_needed(given):
    with pytest.raises(ValueError, match=f"requires the following SPIR-V extension: {TF32_EXTENSION}"):
        pl.spirv.lower("intel_round_as_tensor_float324_float4", given)
    with pytest.raises(ValueError, match=BF16_EXTENSION):
        pl.spirv.lower("intel_convert_bfloat16_as_ushort", f"+{TF32_EXTENSION}")


def test_modules_compute():
    x = hopper()["cvt/x"].reshape(-1, 2)
    assert_same_bits(
        pl.spirv.lower("intel_convert_tfloat322_as_float2", BOTH)(x).ravel(), hopper()["cvt/tf32_rn"]
    )
    codes = pl.spirv.lower("intel_convert_bfloat162_as_ushort2", BOTH)(x)
    assert codes.dtype == np.uint16
    assert_same_bits(
        pl.spirv.lower("intel_convert_as_bfloat16_float", BOTH)(codes).ravel(), hopper()["cvt/bf16_rn"]
    )
    assert pl.spirv.lower("__spirv_ConvertBF16ToFINTEL", BOTH)([0x3FC0]) == 1.5


def test_types_and_widths_are_checked():
    module = pl.spirv.lower("intel_round_as_tensor_float324_float4", BOTH)
    for dtype in (np.float64, np.int32, np.float16):
        with pytest.raises(TypeError, match="takes float32"):
            module(np.ones(4, dtype))
    with pytest.raises(ValueError, match="width 4"):
        module(np.ones(3, np.float32))
    with pytest.raises(TypeError, match="takes uint16"):
        pl.spirv.lower("intel_convert_as_bfloat16_float", BOTH)([70_000])
    for name in ("intel_round_as_tensor_float324_float2", "intel_round_as_tensor_float325_float5"):
        with pytest.raises(ValueError, match="Both widths"):
            pl.spirv.lower(name, BOTH)
    with pytest.raises(ValueError, match="`width`"):
        pl.spirv.lower("__spirv_RoundFToTF32INTEL", BOTH, width=5)
