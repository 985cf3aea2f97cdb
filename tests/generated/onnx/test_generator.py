"""The generator writes what it says it does, and its comparison is as strict as it must be."""

from itertools import takewhile

import numpy as np
import pytest

from tests.generated.onnx import branching, formulas, images, layers, operators, sequences, shaping
from tests.generated.onnx.checking import accepted, case_of, compare
from tests.generated.onnx.drafting import F32, Draft
from tests.generated.onnx.values import OFFSET


@pytest.mark.slow
def test_the_runtime_takes_every_motif():
    modules = (branching, formulas, images, layers, sequences, shaping)
    lists = (x for module in modules for x in vars(module).values() if isinstance(x, tuple))
    unused = {x for each in lists for x in each if callable(x)} | {*operators.WRITERS.values()}
    for seed in takewhile(lambda _: unused, range(5000)):
        unused.difference_update(case_of(seed).draft.motifs)
    assert not unused


def verdict(palette, write, compute):
    """Holds `compute(x, weights)` to the file of `write(x, weights)`."""
    g = Draft(np.random.default_rng(0), 18, palette, F32, is_open=False)
    weights = np.random.default_rng(1).standard_normal((16, 8), F32)
    case = accepted(g, g.model([write(g.input(40, 16), weights)]))
    for feeds, expected in case.runs:
        compare(case, feeds, [compute(*feeds.values(), weights).astype(F32)], expected)


@pytest.mark.parametrize("palette", ["plain", "wide", "spike", "nan"])
def test_sums_in_another_order_agree(palette):
    verdict(palette, lambda x, w: x @ w, lambda x, w: x.astype(float) @ w)


@pytest.mark.parametrize(
    ("palette", "compute"),
    [
        ("plain", lambda x, w: x @ w * 1.001),
        ("spike", lambda x, w: x @ w + 1e-9 * abs(x).max()),
        ("nan", lambda x, w: np.nan_to_num(x) @ w),
    ],
    ids=["the fourth digit", "a neighbour's size", "a lost NaN"],
)
def test_a_wrong_product_is_caught(palette, compute):
    with pytest.raises(AssertionError, match="is wrong"):
        verdict(palette, lambda x, w: x @ w, compute)


def test_a_shift_that_is_folded_into_a_bias_is_caught():
    with pytest.raises(AssertionError, match="is wrong"):
        verdict("offset", lambda x, w: (x - OFFSET) @ w, lambda x, w: x @ w - OFFSET * w.sum(0))
