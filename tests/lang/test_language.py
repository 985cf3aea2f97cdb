"""The language's vectors, loops and memory against NumPy, on each target."""

import operator

import numpy as np
import pytest

from lanewise.graph.tensor import F16, F32, I32
from lanewise.lang import Running, Var, as_scalar, convert, maximum, minimum, splat
from lanewise.lang.control import either, loop, spans
from lanewise.lang.index import as_index
from lanewise.lang.shuffles import lane
from lanewise.lang.vec import divide_integers
from tests.lang.primitives import Primitive, run
from tests.support import TARGETS

pytestmark = pytest.mark.parametrize("target", TARGETS)
SPECIAL = np.float32([0, 1, -1.5, 3e38, 1e-30, np.inf, -np.inf, np.nan, 7])
A, B = (x.ravel() for x in np.meshgrid(SPECIAL, SPECIAL))


@pytest.mark.parametrize(
    ("ours", "numpys"),
    [
        *((x, x) for x in (operator.add, operator.mul, operator.truediv, operator.lt, operator.ne)),
        (maximum, np.maximum),
        (minimum, np.minimum),
    ],
)
def test_floats_follow_ieee(target, ours, numpys):
    with np.errstate(all="ignore"):
        expected = numpys(A, B)
    got = run(Primitive(lambda a, b: ours(a, b), expected.dtype), target, A, B)
    np.testing.assert_array_equal(got, expected)


def test_integer_division_never_traps(target):
    a, b = np.int32([7, -7, 5, -(2**31), 9]), np.int32([2, 2, 0, -1, -4])
    assert run(Primitive(divide_integers, I32), target, a, b).tolist() == [3, -3, 0, -(2**31), -2]


def test_every_float16_is_loaded(target):
    x = np.arange(2**16, dtype=np.uint16).view(F16)
    np.testing.assert_array_equal(run(Primitive(lambda x: x, F32), target, x), x.astype(F32))


def test_float16_is_stored_to_the_nearest_with_ties_to_even(target):
    halves = np.arange(0x7C01, dtype=np.uint16).view(F16).astype(F32)
    ties = np.r_[(halves[:-2] + halves[1:-1]) / 2, F32.type(65520)]
    x = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf), SPECIAL])
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(run(Primitive(lambda x: x, F16), target, x), x.astype(F16))


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "i8"])
@pytest.mark.parametrize("length", [1, 3, 21])
def test_a_partial_vector_touches_only_its_lanes(target, dtype, length):
    x = np.arange(length).astype(dtype)
    np.testing.assert_array_equal(run(Primitive(lambda x: x + 1, x.dtype), target, x), x + 1)


def test_loops_and_branches_change_variables(target):
    def alternating(x):
        total = Var(x)
        for number in loop(1, 10, 2):
            with either(number < 5) as otherwise:
                total.value += convert(as_scalar(number), I32)
                otherwise()
                total.value *= 2
        return total.value

    x = np.arange(5, dtype=I32)
    np.testing.assert_array_equal(run(Primitive(alternating, I32), target, x), (x + 4) * 8)


@pytest.mark.parametrize("stop", [0, 1, 6, 7, 23])
def test_spans_cover_a_range_of_unknown_length_once(target, stop):
    def bits_of_positions(x):
        seen = Running(operator.add, 0, I32, width=1)
        for span in spans(0, as_index(lane(x, 0)), 6):
            for position in span:
                seen.take(splat(1, I32, 1) << convert(as_scalar(position), I32))
        return seen.value

    assert run(Primitive(bits_of_positions, I32), target, np.int32([stop])) == 2**stop - 1


def test_python_cannot_branch_on_lanes(target):
    with pytest.raises(TypeError, match="use select"):
        run(Primitive(lambda x: x if x > 0 else -x, F32), target, A)
