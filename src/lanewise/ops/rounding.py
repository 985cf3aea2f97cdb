"""Signs, rounding, remainders and shifts."""

import operator

import numpy as np

from lanewise.graph import NDArray
from lanewise.graph.tensor import F64, I64
from lanewise.lang import Var, Vec, convert, maximum, minimum, select, vec
from lanewise.lang.control import forever
from lanewise.lang.shuffles import any_lane
from lanewise.ops.elementwise import elementwise


@elementwise(np.abs, kinds="fiu", sizes=lambda x: x if x >= 0 else -x)
def absolute(x: Vec) -> Vec:
    return abs(x)


@elementwise(np.sign, kinds="fiu")
def sign(x: Vec) -> Vec:
    return select(x > 0, 1, select(x < 0, -1, x))


@elementwise(np.isnan, gives_bool=True)
def is_nan(x: Vec) -> Vec:
    return vec.is_nan(x)


@elementwise(np.isinf, gives_bool=True)
def is_inf(x: Vec) -> Vec:
    return abs(x).equals(np.inf)


@elementwise(np.floor, error_bound=0)
def floor(x: Vec) -> Vec:
    """The largest whole number that is not above x.

    >>> lw.floor(np.float32([-0.5, 1.5]))
    array([-1.,  1.], dtype=float32)
    """
    return vec.floor(x)


@elementwise(np.ceil)
def ceil(x: Vec) -> Vec:
    return vec.ceil(x)


@elementwise(np.trunc)
def trunc(x: Vec) -> Vec:
    return vec.trunc(x)


@elementwise(np.rint)
def round_even(x: Vec) -> Vec:
    return vec.round_even(x)


def _floor_divide(a: NDArray, b: NDArray) -> NDArray:
    return np.asarray(np.floor(a / b) if a.dtype.kind == "f" else a // b)


@elementwise(_floor_divide, kinds="fiu", sizes=operator.floordiv)
def floor_divide(a: Vec, b: Vec) -> Vec:
    """The floor of the quotient. Integers give 0 when divided by zero, here and in remainders."""
    if a.dtype.kind == "f":
        return convert(vec.floor(convert(a, F64) / convert(b, F64)), a.dtype)
    quotient = vec.divide_integers(a, b)
    return select(_opposed(fmod.vector(a, b), b), quotient - 1, quotient)


@elementwise(np.fmod, kinds="fiu", exact=False)
def fmod(a: Vec, b: Vec) -> Vec:
    """The remainder with the sign of `a`, as in C."""
    if a.dtype.kind != "f":
        return select(b.equals(0), 0, a - vec.divide_integers(a, b) * b)
    is_defined = (abs(a) < np.inf) & (abs(b) > 0)
    left, divisor = Var(convert(select(is_defined, abs(a), np.nan), F64)), convert(abs(b), F64)
    with forever() as leave_if:
        goes_in = left.value >= divisor
        leave_if(~any_lane(goes_in))
        # Long division, by the first 24 bits of the quotient, whose product is exact in float64.
        leading = ((left.value / divisor).bits_as(I64) & -1 << 29).bits_as(F64)
        left.value = select(goes_in, left.value - vec.floor(leading) * divisor, left.value)
    return vec.copy_sign(convert(left.value, a.dtype), a)


@elementwise(np.remainder, kinds="fiu", exact=False, sizes=operator.mod)
def remainder(a: Vec, b: Vec) -> Vec:
    """The remainder with the sign of `b`, as in Python."""
    left = fmod.vector(a, b)
    left = select(_opposed(left, b), left + b, left)
    return vec.copy_sign(left, b) if a.dtype.kind == "f" else left


def _opposed(a: Vec, b: Vec) -> Vec:
    return (a < 0) & (b > 0) | (a > 0) & (b < 0)


def _shifts_out(x: Vec, count: Vec) -> Vec:
    return (count < 0) | (count >= 8 * x.dtype.itemsize)


@elementwise(np.left_shift, kinds="iu")
def left_shift(x: Vec, count: Vec) -> Vec:
    """A count that is negative or past the type's width shifts out every bit, here and below."""
    return select(_shifts_out(x, count), 0, x << count)


@elementwise(np.right_shift, kinds="iu")
def right_shift(x: Vec, count: Vec) -> Vec:
    return select(
        _shifts_out(x, count), minimum(maximum(x, -1), 0) if x.dtype.kind == "i" else 0, x >> count
    )
