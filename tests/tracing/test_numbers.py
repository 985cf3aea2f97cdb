"""Python's numbers beside arrays of every type, held to NumPy."""

import operator

import numpy as np
import pytest

import lanewise as lw

INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
NUMBERS = [
    True, 3, -1, 300, 2**40 + 1, 2**63, -(2**70),
    0.1, 3.0000001, -1e-60, 1.7e12 + 1, np.inf, np.nan,
]  # fmt: skip
FUNCTIONS = {
    "add": (lw.add, np.add),
    "multiply": (lw.multiply, np.multiply),
    "divide": (lw.divide, np.divide),
    "maximum": (lw.maximum, np.maximum),
    "subtract from": (lambda x, n: lw.subtract(n, x), lambda x, n: n - x),
    "clip below": (lambda x, n: lw.clip(x, n, 100), lambda x, n: np.clip(x, n, 100)),
    "clip above": (lambda x, n: lw.clip(x, 1, n), lambda x, n: np.clip(x, 1, n)),
    "where": (lambda x, n: lw.where(x, n, x), lambda x, n: np.where(x, x * 0 + n, x)),
}


def values(dtype):
    if np.dtype(dtype).kind == "f":
        return np.array([0, 3, 0.1, -7], dtype)
    return np.array([0, 3, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)


@pytest.mark.parametrize("dtype", [*INTEGERS, "f2", "f4", "f8"])
@pytest.mark.parametrize(("ours", "numpys"), FUNCTIONS.values(), ids=FUNCTIONS)
def test_a_number_is_taken_as_numpy_takes_it(ours, numpys, dtype):
    x = values(dtype)
    for number in NUMBERS:
        with lw.configure(target="reference"), np.errstate(all="ignore"):
            try:
                expected = numpys(x, number)
            except OverflowError:
                with pytest.raises(lw.ArgumentError, match="does not fit"):
                    ours(x, number)
                continue
            if x.dtype.kind != "f" and x.itemsize <= 2 and expected.dtype.kind == "f":
                expected = numpys(x.astype("f4"), number)
            np.testing.assert_array_equal(ours(x, number), expected, str(number), strict=True)


@pytest.mark.parametrize("dtype", [*INTEGERS, "f4"])
def test_comparisons_are_exact(dtype):
    def compare(x):
        return [f(x, n) for f in (operator.lt, operator.ge, operator.eq) for n in NUMBERS]

    with lw.configure(target="reference"):
        np.testing.assert_array_equal(lw.jit(compare)(values(dtype)), compare(values(dtype)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, m: m.multiply(x, 0.001),
        lambda x, m: m.clip(x, -0.1, 1.7e12 + 0.5),
        lambda x, m: m.where(x > 1.7e12, x, 0.1),
        lambda x, m: m.where(x.astype("f4"), 0.1, 1),
        lambda x, m: m.concat([x, [0.1]]),
        lambda x, m: x // 0.1,
        lambda x, m: (x + 2**62).astype("u8") > x * np.int64([-1, 1]) + (2**62 - 1),
        lambda x, m: x.astype("u8") > -x,
        lambda x, m: x.astype("f4") * 1j,
    ],
)
def test_compiled_code_keeps_the_digits(function):
    x = np.int64([1_700_000_000_123, 7])
    with np.errstate(all="ignore"):
        expected = function(x, np)
    for ours in (function(x, lw), lw.jit(lambda x: function(x, lw))(x)):
        np.testing.assert_array_equal(ours, expected, strict=True)


def test_indices_give_no_type_to_a_list():
    assert lw.gather([0.1, 1000], np.uint8([1, 0])).tolist() == [1000, 0.1]
