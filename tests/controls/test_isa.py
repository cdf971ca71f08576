import numpy as np
import pytest

import precisionlab as pl

TF32_ON = pl.Registry().set("fp32_precision", "tf32")


@pytest.mark.parametrize(
    ("device", "isa", "max_isa", "policy", "runs"),
    [
        ("xe3p", "ALL", None, "build-opt-in", False),
        ("xe3p", "ALL;XE3P", None, "build-opt-in", True),
        ("xe3p", "xe3p", None, "build-opt-in", True),
        ("xe3p", "ALL", "XE3P", "build-opt-in", False),
        ("xe3p", "ALL", None, "runtime-opt-in", False),
        ("xe3p", "ALL", "XE3P", "runtime-opt-in", True),
        ("xe3p", "XE2", "XE3P", "runtime-opt-in", False),
        ("xe3p", "ALL", None, "all-includes-xe3p", True),
        ("xe3p", "ALL", "XE3", "all-includes-xe3p", False),
        ("xe3", "ALL", None, "runtime-opt-in", True),
        ("xe2", "XE3;XE3P", None, "build-opt-in", False),
        ("xe2", "", None, "build-opt-in", False),
        ("xe2", "ALL", "XE2", "build-opt-in", True),
        ("xehpc", "ALL", None, "build-opt-in", True),
        ("xehpg", "ALL", "XE3P", "build-opt-in", False),
        ("xelp", "ALL", None, "build-opt-in", False),
    ],
)
def test_the_isa_set_changes_the_plan_and_the_bits(device, isa, max_isa, policy, runs):
    with pl.using(device=device, isa=isa, max_isa=max_isa, isa_policy=policy, registry=TF32_ON):
        assert pl.explain().uses_matrix_unit == runs
        assert ("registry" in pl.explain().ignored) != runs
        assert pl.matmul(np.float32([4099]), np.float32([1])) == (4096 if runs else 4099)


def test_each_generation_has_its_own_formats():
    def formats(device):
        plans = (pl.explain(device=device, isa="ALL;XE3P", fmt=fmt) for fmt in ("bf16", "tf32", "e4m3"))
        return [plan.operand_fmt for plan in plans if plan.uses_matrix_unit]

    assert [len(formats(device)) for device in ("xelp", "xehp", "xehpg", "xehpc", "xe2", "xe3", "xe3p")] == [
        0,
        1,
        1,
        2,
        2,
        2,
        3,
    ]


def test_a_device_that_is_left_out_honours_or_refuses_a_demand():
    plan = pl.explain(device="xe3p", precision="tf32")
    assert (plan.kernel, plan.operand_fmt, plan.uses_matrix_unit) == ("elementwise", "tf32", False)
    with pytest.raises(ValueError, match="ALL;XE3P"):
        pl.explain(device="xe3p", precision="tf32", kernel="tile")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"isa": "XE2,XE3"}, "Write 'XE2;XE3'"),
        ({"isa": "XE2;XE3PP"}, "Did you mean 'XE3P'"),
        ({"max_isa": "XE_2"}, "Did you mean 'XE2'"),
        ({"isa": "ALL;XE3P", "isa_policy": "all-includes-xe3p"}, "Unsupported primitive GPU ISA: ALL"),
    ],
)
def test_bad_options_get_the_right_spelling(fields, message):
    with pytest.raises(ValueError, match=message):
        pl.Settings(**fields)


def test_the_plan_says_which_policy_was_released():
    assert "released in oneDNN" in str(pl.explain(device="xe3p", isa_policy="all-includes-xe3p"))
    assert "never merged" in str(pl.explain(device="xe3p"))
