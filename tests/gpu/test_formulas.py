"""What WGSL leaves open, against NumPy: NaN, infinities, subnormals, overflow and rounding."""

import itertools

import numpy as np
import pytest

import lanewise as lw
from lanewise.arena.measuring import Finding, Tolerance, measure
from lanewise.gpu.wgsl.formulas import UntranslatableError, translated
from lanewise.graph.tensor import F32, I8
from lanewise.ops import arithmetic, elementary
from tests.gpu.support import check, on
from tests.support import noise

SIZES = (0, 1e-45, 3e-40, 1.2e-38, 1e-20, 0.5, 1, 2.5, 3, 6, 1e10, 1e20, 3e38, np.inf)
SPECIAL = np.float32([np.nan, *SIZES, *(-float(x) for x in SIZES)])
ALL_OVER = np.concatenate([SPECIAL, np.arange(1, 2**32, 262139, dtype=np.uint32).view(F32)])


def assert_within(relative, function, truth, *arrays):
    (got,) = on("gpu", function, *arrays)
    with np.errstate(all="ignore"):
        expected = truth(*(x.astype(float) for x in arrays))
    about = Finding("", "gpu", "float32")
    assert (
        measure(about, "", got, expected, Tolerance(relative=relative), arrays[0]).failure is None
    )


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("exp", np.exp),
        ("log", np.log),
        ("tanh", np.tanh),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("rsqrt", lambda x: 1 / np.sqrt(x)),
    ],
)
def test_elementary_functions_keep_their_bound_over_all_floats(device, name, truth):
    assert_within(1e-6, getattr(lw, name), truth, ALL_OVER)


@pytest.mark.parametrize("name", ["floor", "ceil", "trunc", "rint", "sign", "abs"])
def test_roundings_are_exact(device, name):
    assert_within(0, getattr(np, name), getattr(np, name), ALL_OVER)


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "maximum", "minimum"])
def test_arithmetic_on_every_pair_of_special_values(device, name):
    a, b = np.float32(list(itertools.product(SPECIAL, repeat=2))).T.copy()
    assert_within(2e-7, getattr(np, name), getattr(np, name), a, b)


def test_comparisons_on_every_pair_of_special_values(device):
    def compare(a, b):
        return a < b, a <= b, a == b, a != b, np.isnan(a)

    a, b = SPECIAL[:, None], SPECIAL[None]
    for got, expected in zip(on("gpu", compare, a, b), compare(a, b), strict=True):
        np.testing.assert_array_equal(got, expected)


def test_a_quotient_that_is_whole_is_exact(device):
    a, b = np.float32(list(itertools.product(range(1, 200), repeat=2))).T.copy()
    np.testing.assert_array_equal(on("gpu", np.divide, a * b, b)[0], a)


def test_a_sum_is_not_reordered(device):
    x = noise(50) * 9
    np.testing.assert_array_equal(
        on("gpu", lambda x: x + 3 * 2.0**22 - 3 * 2.0**22, x)[0], x.round()
    )


def test_a_value_that_overflows_halfway_is_infinite(device):
    x = np.float32([1e9, -1e9, 2])
    (got,) = on("gpu", lambda x: 1 / (x * x * x * x * x) + np.minimum(x * x * x * x * x, 7), x)
    np.testing.assert_array_equal(got, [7, -np.inf, 7 + 1 / 32])


def test_constants_that_wgsl_cannot_spell(device):
    check(lambda x: lw.where(x > 0, np.minimum(x, np.inf), -np.inf), SPECIAL)


def test_every_float16_passes_unchanged_and_results_round_once(device):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        expected = np.maximum(x, 0), (x.astype(F32) * 3).astype(np.float16)
    for got, truth in zip(on("gpu", lambda x: (lw.relu(x), x * 3), x), expected, strict=True):
        np.testing.assert_array_equal(got, truth)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "i4", "bool"])
def test_casts_from_and_to_integers(device, dtype):
    x = np.arange(-101, 102).astype(dtype)
    check(lambda x: x.astype(F32) / 255, x)
    check(lambda x: x.astype(dtype), x.astype(F32))


def test_what_needs_types_that_wgsl_lacks_is_not_translated():
    for op, dtypes in ((elementary.power, [F32, F32]), (arithmetic.add, [I8, I8])):
        with pytest.raises(UntranslatableError):
            translated(op.vector, dtypes, "formula")
