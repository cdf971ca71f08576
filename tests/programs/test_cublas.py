"""The names of products, the table of cuBLAS's cuts, and the file of orders that a user has measured."""

import itertools
import json

import numpy as np
import pytest
from judges import DATA

import precisionlab as pl
from precisionlab.programs.device import cublas, supplied_orders
from precisionlab.programs.device.cublas import Cut, Shape

LINEAR = "bf16 (48, 3072) @ (768, 3072).T + bias"
SMALL = "fp32 (2, 4) @ (4, 3)"
PAIRS = pl.Settings(order=pl.Order("[0 1] [2 3]"))


def test_a_name_holds_all_of_its_shape():
    assert Shape.read(LINEAR) == Shape("bf16", 48, 3072, 768, transposes_b=True, has_bias=True)
    for *flags, batch in itertools.product(*[[False, True]] * 3, [1, 12]):
        shape = Shape("tf32", 5, 70, 9, *flags, batch)
        assert Shape.read(str(shape)) == shape


def test_a_name_may_be_pasted_from_a_printed_report():
    assert Shape.read(f" `{LINEAR}`\n".replace(" @ ", "\n  @ ")) == Shape.read(LINEAR)


@pytest.mark.parametrize(
    "name",
    ["", "48x3072x768", "bf16 (48, 3072) @ (768, 3072)", "int8 (2, 4) @ (4, 3)", "fp32 (0, 4) @ (4, 3)", 7],
)
def test_any_other_text_is_refused(name):
    with pytest.raises(ValueError, match=r"names no product.*\.unrecorded"):
        Shape.read(name)


def test_only_what_was_recorded_has_a_cut():
    shape = Shape.read(LINEAR)
    assert cublas.recorded_cut(shape) == Cut(2)
    assert (
        cublas.recorded_cut(shape._replace(rows=512))
        == cublas.recorded_cut(shape._replace(depth=1000))
        == Cut(1)
    )
    outside = [{"rows": 513}, {"columns": 776}, {"depth": 8192}, {"depth": 1001}, {"depth": 64, "rows": 9000}]
    outside += [{"fmt": "tf32"}, {"batch": 2}, {"transposes_a": True}]
    assert [cublas.recorded_cut(shape._replace(**each)) for each in outside] == [None] * len(outside)


def test_orders_come_back_from_their_file_however_an_editor_saved_it(tmp_path):
    path = tmp_path / "orders.json"
    orders = {Shape.read(SMALL): PAIRS}
    supplied_orders.write(orders, path)
    text = path.read_text()
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        path.write_text(text, encoding, newline="\r\n")
        assert supplied_orders.read(path) == supplied_orders.read(str(path)) == orders


def test_the_kept_file_of_orders_opens():
    orders = supplied_orders.read(DATA / "pytorch_orders_hopper.json")
    assert orders[Shape.read("bf16 (52, 3200) @ (3200, 800) + bias")].order.chains == 2


@pytest.mark.parametrize("text", ["", "[1]", PAIRS.to_json(), json.dumps({SMALL: 3}), "[" * 10**5])
def test_another_file_is_refused_by_its_name(text, tmp_path):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(ValueError, match=r"other\.json is not a file of orders"):
        supplied_orders.read(tmp_path / "other.json")


@pytest.mark.parametrize(
    ("orders", "error", "words"),
    [
        ([PAIRS], TypeError, "what pl.probe_products gave"),
        ({SMALL: PAIRS.order}, TypeError, "needs settings with a pl.Order"),
        ({SMALL: pl.Settings()}, TypeError, "needs settings with a pl.Order"),
        ({LINEAR: PAIRS}, ValueError, "adds 4 terms"),
    ],
)
def test_wrong_orders_are_refused(orders, error, words):
    with pytest.raises(error, match=words):
        supplied_orders.read(orders)


@pytest.mark.parametrize(("tree", "expected"), [("[0 1] [2 3] !", 258.5), ("[0 1 !] [2 3] !", 257.5)])
def test_the_result_stays_unrounded_for_the_bias_and_the_partial_sums_do_not(tree, expected):
    settings = supplied_orders.before_the_bias(pl.Settings(order=pl.Order(tree), partials="bf16"))
    assert pl.matmul(np.float32([256, 1, 1, 0.5]), np.ones(4, np.float32), settings=settings) == expected


def test_a_jax_program_refuses_orders():
    with pytest.raises(ValueError, match="those of PyTorch's products"):
        pl.emulate(lambda x: x @ x, orders={SMALL: PAIRS})(np.ones((2, 2), np.float32))
