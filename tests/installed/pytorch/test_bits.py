"""Single operators and whole language models, against the very bits that an H100 gave."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch
import torch_bits
from judges import round_fraction
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_bits import digest

import precisionlab as pl
from precisionlab.floats.formats import FP32
from precisionlab.pytorch.arithmetic import fused

RECORDED = torch_bits.recorded()
# Each has a long sum at a width that the table of cuts lacks.
MISSES = [run for run in torch_bits.RUNS if run.seed in (217, 222, 223, 225)]


@pytest.mark.sweep(every=5)
@pytest.mark.parametrize("case", torch_bits.CASES)
def test_an_operator_has_every_bit(case):
    assert digest(torch_bits.run_operator(case, around=pl.pytorch.emulate())) == RECORDED[case]


@pytest.mark.sweep(every=10)
@pytest.mark.parametrize("run", [run for run in torch_bits.RUNS if run not in MISSES], ids=str)
def test_a_model_has_every_bit(run):
    assert digest(torch_bits.run_model(run, around=pl.pytorch.emulate())) == RECORDED[str(run)]


@pytest.mark.sweep(every=4)
@pytest.mark.parametrize("run", MISSES, ids=str)
def test_a_miss_lists_one_product_whose_measured_order_gives_every_bit(run):
    assert digest(torch_bits.run_model(run, around=pl.pytorch.emulate())) != RECORDED[str(run)]
    (name,) = torch_bits.unrecorded(run)
    assert name in torch_bits.ORDERS.read_text()
    emulate = pl.pytorch.emulate(orders=torch_bits.ORDERS)
    assert digest(torch_bits.run_model(run, around=emulate)) == RECORDED[str(run)]


@pytest.mark.sweep(every=4)
@pytest.mark.parametrize("length", torch_bits.REAL_LENGTHS)
def test_distilgpt2_with_its_real_weights_has_every_logit(length):
    logits = torch_bits.real_logits(length, around=pl.pytorch.emulate())
    assert digest(logits) == RECORDED[f"{length} real tokens"]


def test_the_bits_are_the_same_by_every_way_in():
    run = torch_bits.RUNS[4]
    model, tokens = run.build()
    with torch.inference_mode(), pl.pytorch.emulate():
        results = [model(tokens).last_hidden_state]
    report = pl.blame(model)(tokens, use_cache=False)
    results += [report.value.last_hidden_state, pl.emulate(model.requires_grad_())(tokens).last_hidden_state]
    assert set(map(digest, results)) == {RECORDED[str(run)]}
    assert report.unrecorded == ()
    assert {rule.evidence for rule in report.rules} == {"recorded"}


def test_a_fused_step_rounds_once_where_float64_would_leave_a_tie():
    tiny = 2.0**-149
    triples = [(1 + 2**-12, 1 + 2**-12, side * 2.0**-80) for side in (-1, 0, 1)]
    triples += [(2.0**-75 * (1 + 2**-23), 2.0**-75 * (1 - 2**-23), 4097 * tiny), (0, 1, 0)]
    triples += [(-a, b, -c) for a, b, c in triples]
    expected = [round_fraction(Fraction(a) * Fraction(b) + Fraction(c), FP32) for a, b, c in triples]
    assert fused(*torch.tensor(triples).T).tolist() == expected
    assert fused(*torch.tensor([[math.inf], [1], [1]])).item() == math.inf


def test_a_wider_dtype_keeps_fp16s_subnormals_from_being_flushed():
    x = torch.tensor([2.0**-20, 2.0**-20], dtype=torch.float16)
    with pl.pytorch.emulate(flush_to_zero=True):
        assert x.prod(dtype=torch.float32) == 2.0**-40
        assert torch.linalg.vector_norm(x, 1, dtype=torch.float32) == x.sum(dtype=torch.float32) == 2.0**-19


def attention_rule(*, length=40, queries=40, width=64, dtype=torch.bfloat16, dropout_p=0.0, **fields):
    query, key = (torch.randn(1, 2, size, width).to(dtype) for size in (queries, length))
    report = pl.pytorch.blame(functional.scaled_dot_product_attention, **fields)(
        query, key, key, None, dropout_p
    )
    (rule,) = (rule for rule in report.rules if rule.name == "attention")
    return rule


@pytest.mark.parametrize(
    "options",
    [
        {"width": 36},
        {"dtype": torch.float32},
        {"queries": 1, "length": 300},
        {"length": 1},
        {"dropout_p": 0.1},
        {"device": "a100"},
        {"sums": "native"},
        {"contract": True},
    ],
    ids=str,
)
def test_attention_by_another_kernel_claims_only_the_size_of_its_error(options):
    rule = attention_rule(**options)
    assert rule.evidence == "assumed"
    assert "only the size of its error is modelled" in rule.text


@pytest.mark.parametrize(
    ("backends", "set_priority", "evidence"),
    [
        (["FLASH_ATTENTION"], False, "assumed"),
        (["MATH"], False, "assumed"),
        (["FLASH_ATTENTION", "CUDNN_ATTENTION"], True, "assumed"),
        (["FLASH_ATTENTION", "CUDNN_ATTENTION"], False, "recorded"),
        (["CUDNN_ATTENTION", "MATH"], True, "recorded"),
    ],
)
def test_attention_follows_the_choice_of_backends(backends, set_priority, evidence):
    with sdpa_kernel([getattr(SDPBackend, name) for name in backends], set_priority=set_priority):
        assert attention_rule().evidence == evidence


@pytest.mark.parametrize("queries", [1, 150])
def test_the_gradient_through_the_blocks_is_that_of_attention(queries):
    def gradients(dtype):
        tensors = [x.to(dtype).requires_grad_() for x in given]
        result = functional.scaled_dot_product_attention(*tensors, mask)
        return torch.autograd.grad(result, tensors, outer.to(dtype))

    *given, outer = (torch.randn(2, 2, size, 32).half().double() for size in (queries, 200, 200, queries))
    mask = torch.rand(queries, 200) > 0.3
    with pl.pytorch.emulate():
        ours = gradients(torch.float16)
    for x, exact in zip(ours, gradients(torch.float64), strict=True):
        assert (x - exact).norm() / exact.norm() < 1e-3


def test_another_device_keeps_the_ideal_functions_and_says_so():
    x = torch.randn(1000)
    report = pl.pytorch.blame(lambda: (x.exp(), x.softmax(0)), device="a100")()
    assert torch.equal(report.value[0], x.double().exp().float())
    assert [rule.evidence for rule in report.rules if rule.name == "`exp`"] == ["assumed"]


def test_a_report_lists_the_products_outside_the_recordings():
    def products(x, weight):
        wide = x.repeat(1, 64)
        return (
            x @ weight,
            functional.linear(wide, wide, wide.new_ones(8)),
            x.float() @ weight.float(),
            x[:, :1] @ x[:1],
        )

    report = pl.pytorch.blame(products)(torch.randn(8, 64).bfloat16(), torch.randn(64, 16).bfloat16())
    assert report.unrecorded == ("bf16 (8, 4096) @ (8, 4096).T + bias", "fp32 (8, 64) @ (64, 16)")
    assert report.products == ("bf16 (8, 64) @ (64, 16)", *report.unrecorded)
    for shown in (str(report), report._repr_html_()):
        assert all(text in shown for text in (*report.unrecorded, "pl.probe_products"))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:, 1:33] @ x[:32],
        lambda x: functional.conv1d(x[None], x[:4, :, None]),
        lambda x: functional.rms_norm(x[:, :30], [30]),
        lambda x: (x.half() / 3).flatten().softmax(0, dtype=torch.float32),
    ],
    ids=["sliced", "convolution", "rms_norm", "softmax"],
)
def test_a_report_says_where_else_the_bits_end(function):
    report = pl.pytorch.blame(function)(torch.randn(64, 64).bfloat16())
    assert "only the size of the error is modelled" in str(report)
    assert report.products == ()


def test_measured_orders_repeat_this_machines_own_products(tmp_path):
    a, b, batch = torch.randn(16, 512), torch.randn(512, 64), torch.randn(3, 64, 64)

    def products():
        return a @ b, batch @ batch.mT

    path = tmp_path / "orders.json"
    names = pl.pytorch.blame(products)().unrecorded
    for name in names:  # a second call adds to the file
        assert list(pl.probe_products(name, path, device="cpu", progress=False)) == [name]
    report = pl.pytorch.blame(products, orders=path)()
    assert digest(report.value) == digest(products())
    assert (report.products, report.unrecorded) == (names, ())


def test_an_order_reaches_inner_blocks_and_a_later_backward_pass():
    pairs = pl.Settings(order=pl.Order("[0 1] [2 3]"))
    row = torch.tensor([[2.0**24, 0, 1, 1]] * 2)
    x = torch.ones(2, 2, requires_grad=True)
    with pl.pytorch.emulate(orders={"fp32 (2, 4) @ (4, 2)": pairs, "fp32 (2, 4) @ (2, 4).T": pairs}):
        with pl.pytorch.emulate():
            assert (row @ torch.ones(4, 2))[0, 0] == 2**24 + 2
        assert (row @ torch.ones(4, 3))[0, 0] == 2**24
        result = x @ torch.ones(2, 4)
    result.backward(row)
    assert x.grad[0, 0] == 2**24 + 2


def test_a_product_that_cannot_be_repeated_is_left_out(monkeypatch):
    def bias_first(bias, a, b):
        return torch.from_numpy(np.cumsum([bias.expand(len(a), -1), *a.T[..., None] * b[:, None]], 0)[-1])

    real = torch.addmm
    monkeypatch.setattr(torch, "addmm", lambda *x: real(*x) if len(x[1]) < 33 else bias_first(*x))
    with pytest.warns(UserWarning, match="left out. Its bias joins"):
        assert pl.probe_products("fp32 (33, 16) @ (16, 8) + bias", device="cpu", progress=False) == {}


def test_a_request_that_cannot_work_is_refused_at_once(tmp_path):
    with pytest.raises(ValueError, match="would drop `orders`"):
        pl.pytorch.emulate(sums="native", orders=torch_bits.ORDERS)
    with pytest.raises(FileNotFoundError):
        pl.pytorch.blame(torch.exp, orders=tmp_path / "absent.json")
    (tmp_path / "notes.json").write_text("[1]")
    with pytest.raises(ValueError, match="not a file of orders"):
        pl.probe_products("fp32 (2, 4) @ (4, 2)", tmp_path / "notes.json", device="cpu")
    assert (tmp_path / "notes.json").read_text() == "[1]"


def test_the_manuals_steps_work_where_nothing_needs_measuring(tmp_path):
    x = torch.randn(16, 16).bfloat16()
    report = pl.pytorch.blame(torch.mm)(x, x)
    assert pl.probe_products(report.unrecorded, tmp_path / "orders.json", device="cpu") == {}
    with pl.pytorch.emulate(orders=tmp_path / "orders.json"):
        assert digest(x @ x) == digest(report.value)
    with pytest.raises(ValueError, match=r"a report's `\.unrecorded`"):
        pl.probe_products(report, device="cpu")


def test_a_path_that_cannot_be_written_costs_no_measurement(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "mm", lambda *_: pytest.fail("It began to measure."))
    with pytest.raises(FileNotFoundError, match="absent"):
        pl.probe_products("fp32 (2, 4) @ (4, 2)", tmp_path / "absent" / "orders.json", device="cpu")


def test_a_gpu_is_measured_only_if_it_would_run_the_named_format(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="no GPU here"):
        pl.probe_products("tf32 (2, 4) @ (4, 2)")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.raises(ValueError, match=r"would run in fp32 here.*'high'"):
        pl.probe_products("tf32 (2, 4) @ (4, 2)")


@pytest.mark.parametrize(
    ("knob", "value", "is_listed"),
    [
        ("allow_fp16_accumulation", True, True),
        ("allow_fp16_reduced_precision_reduction", False, True),
        ("allow_bf16_reduced_precision_reduction", False, False),
    ],
)
def test_the_recordings_hold_only_under_the_default_flags_of_their_format(knob, value, is_listed):
    x = torch.randn(16, 16).half()
    report = pl.pytorch.blame(torch.mm, registry=pl.Registry().set(f"cuda.matmul.{knob}", value))(x, x)
    assert bool(report.unrecorded) == is_listed


@pytest.mark.parametrize("demand", [{"fma": False}, {"order": "index"}, {"chunk": 4}], ids=str)
def test_a_demand_overrules_a_supplied_order(demand):
    orders = {"fp32 (2, 4) @ (4, 2)": pl.Settings(order=pl.Order("[0 1] [2 3]"))}
    with pl.pytorch.emulate(orders=orders, **demand):
        assert (torch.tensor([[2.0**24, 0, 1, 1]] * 2) @ torch.ones(4, 2))[0, 0] == 2**24
