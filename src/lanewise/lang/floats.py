"""Powers of two from a float32's exponent bits, and slow paths for rare lanes."""

from collections.abc import Callable

from lanewise.graph.tensor import F32, I32
from lanewise.lang.control import Var, when
from lanewise.lang.shuffles import any_lane
from lanewise.lang.vec import Vec, select

SMALLEST_NORMAL = 2.0**-126
#: Added to a small float, this rounds it, and leaves a float's exponent field in the lowest bits.
ROUNDER = 1.5 * 2**23 + 127


def unless_rare(common: Vec, is_rare: Vec, rare: Callable[[], Vec]) -> Vec:
    """`select(is_rare, rare(), common)`, where `rare` runs only if some lane needs it."""
    result = Var(common)
    with when(any_lane(is_rare), rarely=True):
        result.value = select(is_rare, rare(), common)
    return result.value


def power_of_two(rounded: Vec) -> Vec:
    """2ⁿ from n + `ROUNDER`, for n from −127, which gives 0, to 128, which gives infinity."""
    return (rounded.bits_as(I32) << 23).bits_as(F32)
