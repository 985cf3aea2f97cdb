"""The exponent and mantissa of a float32, by work on its bits.

A lane's result never depends on its neighbours or on the width of its vector.
"""

import math
from collections.abc import Callable

from lanewise.graph.tensor import F32, I32, U32
from lanewise.lang.control import Var, when
from lanewise.lang.conversions import convert
from lanewise.lang.shuffles import any_lane
from lanewise.lang.vec import Vec, select

SMALLEST_NORMAL = 2.0**-126
#: Added to a small float, this rounds it, and leaves a float's exponent field in the lowest bits.
ROUNDER = 1.5 * 2**23 + 127

_THREE_QUARTERS = 0x3F40_0000
_FRACTION = 0x007F_FFFF


def unless_rare(common: Vec, is_rare: Vec, rare: Callable[[], Vec]) -> Vec:
    """`select(is_rare, rare(), common)`, where `rare` runs only if some lane needs it."""
    result = Var(common)
    with when(any_lane(is_rare), rarely=True):
        result.value = select(is_rare, rare(), common)
    return result.value


def power_of_two(rounded: Vec) -> Vec:
    """2ⁿ from n + `ROUNDER`, for n from −127, which gives 0, to 128, which gives infinity."""
    return (rounded.bits_as(I32) << 23).bits_as(F32)


def split_exponent(x: Vec) -> tuple[Vec, Vec]:
    """m and n with x = m·2ⁿ, where m is from 0.75 to 1.5.

    Where x is not a positive finite number, log(m) + n is what log(x) should be.
    """
    m, n = map(Var, _split_normal(x))
    smallest, infinity = 1 << 23, 255 << 23
    is_rare = x.bits_as(U32) - smallest >= infinity - smallest
    with when(any_lane(is_rare), rarely=True):
        small_m, small_n = _split_normal(x * 2.0**24)
        special = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
        is_subnormal = (x > 0) & (x < SMALLEST_NORMAL)
        m.value = select(is_subnormal, small_m, m.value)
        n.value = select(is_subnormal, small_n - 24, select(is_rare, special, n.value))
    return m.value, n.value


def _split_normal(x: Vec) -> tuple[Vec, Vec]:
    above = x.bits_as(I32) - _THREE_QUARTERS
    return ((above & _FRACTION) + _THREE_QUARTERS).bits_as(F32), convert(above >> 23, F32)
