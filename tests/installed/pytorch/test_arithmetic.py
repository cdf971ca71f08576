"""Every operator has the GPU's arithmetic, and takes the rounding mode."""

import operator

import gmpy2
import jax
import numpy as np
import pytest
import torch
from judges import assert_same_bits
from torch import nn
from torch.nn import functional

import precisionlab as pl
from precisionlab.pytorch import emulate

BF16 = torch.bfloat16


def ones(*shape):
    return torch.ones(shape, dtype=BF16)


def last_gradient(module, x):
    module.to(BF16)(x).backward(ones(4096, 8))
    return list(module.parameters())[-1].grad.flatten()[0]


def rules_of(function, *args, **fields):
    return {rule.name: rule.evidence for rule in pl.pytorch.blame(function, **fields)(*args).rules}


# What a real H100 gave
@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (lambda: last_gradient(nn.LayerNorm(8), torch.randn(4096, 8).to(BF16)), 4096),
        (lambda: last_gradient(nn.Embedding(1, 8), torch.zeros(4096, dtype=int)), 4096),
        (lambda: (0 * ones(1, 8)).index_add(0, torch.zeros(4096, dtype=int), ones(4096, 8))[0, 0], 256),
        (lambda: ones(4096, 8).cumsum(0)[-1, 0], 256),
        (lambda: (ones(64) * 1.0078125).cumprod(0)[-1], 1.5859375),
        (lambda: (ones(512) * 1.0078125).prod(), 53.75),
        (lambda: torch.full((100_000, 4), 0.1).norm(dim=0)[0], pytest.approx(31.62278, abs=1e-5)),
    ],
)
def test_long_sums_give_what_the_gpu_gave(code, expected):
    with emulate():
        assert code().item() == expected


def test_blame_follows_the_gpu_and_not_the_cpu():
    rows = torch.zeros(4096, dtype=int)
    report = pl.pytorch.blame(lambda x: (0 * ones(1, 8)).index_add(0, rows, x))(ones(4096, 8))
    assert (report.error, report.rows[0].primitive) == (1 - 256 / 4096, "index_add")
    assert pl.pytorch.blame(last_gradient)(nn.LayerNorm(8), torch.randn(4096, 8).to(BF16)).error == 0


def test_what_was_not_recorded_is_listed_as_assumed():
    x = torch.randn(4, 8)
    assert rules_of(lambda x: torch.linalg.cross(x[:, :3], x[:, 3:6]).expm1(), x) == {
        "`linalg_cross`": "assumed",
        "`expm1`": "assumed",
    }
    assert rules_of(lambda x: x.softmax(0), x) == {"`_softmax`": "recorded", "`exp`": "recorded"}
    assert rules_of(lambda x: x.softmax(0), x, device="a100") == {"`_softmax`": "assumed", "`exp`": "assumed"}
    assert rules_of(lambda x: x.softmax(0), x.double()) == {"`_softmax`": "assumed"}
    assert rules_of(lambda x: (x * x + x).relu().T, x) == {}


def test_an_operator_with_no_rule_is_rounded_once():
    x = torch.randn(1000, 3).to(BF16)
    y = x.flip(0)
    with emulate():
        result = torch.linalg.cross(x, y)
    assert torch.equal(result, torch.linalg.cross(x.double(), y.double()).to(BF16))


def test_what_the_cpu_lacks_in_16_bits_runs_if_a_gpu_has_it():
    with emulate():
        assert ones(300, 300).trace() == 300
        assert functional.avg_pool3d(ones(1, 8, 8, 8), 8) == 1
        assert functional.interpolate(ones(1, 1, 9, 9), 1, mode="bilinear", antialias=True) == 1
        with pytest.raises(RuntimeError, match="not implemented for 'BFloat16'"):
            torch.cdist(ones(2, 2), ones(2, 2))


def test_dropout_keeps_its_scale_in_fp32_and_draws_the_same_mask():
    x = torch.randn(4096).to(BF16)
    torch.manual_seed(1)
    kept = functional.dropout(x, 0.1) != 0
    torch.manual_seed(1)
    with emulate():
        result = functional.dropout(x, 0.1)
    assert torch.equal(result, (x.float() * kept * (1 / 0.9)).to(BF16))


MODES = {"PosInf": gmpy2.RoundUp, "NegInf": gmpy2.RoundDown, "Zero": gmpy2.RoundToZero}
FUNCTIONS = {
    "add": (operator.add, operator.add),
    "sub_": (lambda x, y: x.clone().sub_(y), operator.sub),
    "mul": (operator.mul, operator.mul),
    "div out": (lambda x, y: torch.div(x, y, out=x.new_empty(0)), operator.truediv),
    "by a number": (lambda x, y: x / 47, lambda x, y: x / 47),
    "foreach": (lambda x, y: torch._foreach_add([x], [y], alpha=3)[0], lambda x, y: gmpy2.fma(3, y, x)),
    "addcmul": (lambda x, y: x.addcmul(y, y), lambda x, y: gmpy2.fma(y, y, x)),
    "sqrt": (lambda x, y: x.abs().sqrt(), lambda x, y: gmpy2.sqrt(abs(x))),
    "tanh": (lambda x, y: y.tanh(), lambda x, y: gmpy2.tanh(y)),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("dtype", "bits"), [(BF16, 8), (torch.float32, 24)])
def test_directed_rounding_is_that_of_mpfr(dtype, bits, mode):
    x, y = (torch.randn(2, 200) * 2.0 ** torch.randint(-40, 8, (2, 200))).to(dtype)
    for name, (ours, judge) in FUNCTIONS.items():
        with emulate(rounding=mode):
            result = ours(x, y)
        with gmpy2.context(precision=bits, round=MODES[mode]):
            expected = [
                float(judge(gmpy2.mpfr(a), gmpy2.mpfr(b)))
                for a, b in zip(x.tolist(), y.tolist(), strict=True)
            ]
        assert result.tolist() == expected, name


@pytest.mark.parametrize("dtype", [BF16, torch.float32])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(0),
        lambda x: x.mean(1),
        lambda x: x.cumsum(0),
        lambda x: x.cumsum(1),
        lambda x: x.softmax(1),
        lambda x: x.var(0),
        lambda x: functional.layer_norm(x, (40,)),
        lambda x: functional.linear(x, x, x[0]),
        lambda x: functional.conv1d(x[None], x[..., None], x[0]),
        lambda x: functional.avg_pool1d(x, 7),
        lambda x: x.index_add(0, torch.arange(40) % 3, x),
    ],
)
def test_rounding_down_and_up_holds_the_exact_result(function, dtype):
    x = torch.randn(40, 40).to(dtype)
    with emulate(rounding="NegInf"):
        low = function(x)
    with emulate(rounding="PosInf"):
        high = function(x)
    exact = function(x.double())
    assert torch.all((low <= exact) & (exact <= high))
    assert (low < high).float().mean() > 0.05


def test_casts_take_the_mode_but_fmt_rounds_to_nearest():
    x = torch.tensor([1 + 2.0**-20])
    with emulate(rounding="PosInf"):
        assert x.to(BF16) == ones(1).copy_(x) == 1 + 2**-7
        assert torch.tensor([257]).to(BF16) == 258
    assert pl.emulate(nn.Identity(), fmt="bf16", rounding="PosInf")(x) == 1


@pytest.mark.parametrize("options", [{"foreach": False}, {"foreach": True}, {"fused": True}])
def test_stochastic_rounding_lets_an_optimiser_take_steps_that_are_too_small(options):
    def decayed(**fields):
        weights = nn.Parameter(3 * ones(8192))
        weights.grad = ones(8192)
        with emulate(**fields):
            torch.optim.AdamW([weights], lr=1e-3, weight_decay=0.5, **options).step()
        return weights.double().mean().item()

    assert decayed() == 3
    assert decayed(rounding="Stochastic", key=jax.random.key(0)) == pytest.approx(2.9975, abs=3e-4)


def test_flushing_reaches_operands_and_results():
    tiny = torch.tensor([2.0**-20, 2.0**-10], dtype=torch.float16)
    with emulate(flush_to_zero=True):
        results = tiny * 1024, tiny / 1024, tiny.sinh(), tiny.float().half()
    assert [x.tolist() for x in results] == [[0, 1], [0, 0], [0, 2**-10], [0, 2**-10]]


def test_contraction_fuses_a_product_with_its_sum():
    a = torch.tensor([1 + 2.0**-12])
    with emulate(contract=True):
        fused = a * a - 1, -(1 - a * a), a.clone().mul_(a).sub_(1)
        apart = (a * a).clamp_(max=1) - 1
    for x in fused:
        assert_same_bits(x.numpy(), np.float32([2.0**-11 + 2.0**-24]))
    assert apart == 0


def test_the_explorers_rounding_reaches_a_module():
    layer, x = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.LayerNorm(8)), torch.randn(4, 8)
    values = [
        pl.widgets.explore(layer, x, fmt="bf16", rounding=mode).report.value for mode in ("Zero", "PosInf")
    ]
    assert not torch.equal(*values)


def test_the_functional_forms_of_scaled_and_grouped_products_run():
    a, b = torch.randn(2, 16, 32).to(torch.float8_e4m3fn)
    scale, whole = torch.tensor(0.3), functional.ScalingType.TensorWise
    tokens, experts = (x.requires_grad_() for x in (torch.randn(24, 16), torch.randn(3, 16, 8)))
    ends = torch.tensor([8, 8, 24], dtype=torch.int32)
    with emulate(precision="tf32"):
        grouped = functional.grouped_mm(tokens, experts, offs=ends)
        plain = torch.cat([tokens[:8] @ experts[0], tokens[8:] @ experts[2]])
        gradients = [torch.autograd.grad(x.square().sum(), (tokens, experts)) for x in (grouped, plain)]
    torch.testing.assert_close((grouped, gradients[0]), (plain, gradients[1]), rtol=0, atol=0)
    with emulate():
        expected = torch._scaled_mm(a, b.T, scale, scale, out_dtype=BF16)
        assert torch.equal(functional.scaled_mm(a, b.T, scale, whole, scale, whole), expected)
