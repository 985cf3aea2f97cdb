"""Rounding and saturation: from floats to small integers."""

from lanewise.graph import DType
from lanewise.graph.tensor import I32
from lanewise.lang.conversions import convert
from lanewise.lang.emitter import target
from lanewise.lang.isa import isa
from lanewise.lang.shuffles import join, registers_of
from lanewise.lang.vec import Vec, round_even


def nearest_int32(x: Vec) -> Vec:
    """Rounds float32 to the nearest whole number, ties to even. It must lie within int32.

    Past 2²² in size, only the sign of the result is sure, and that it is no smaller than that.
    """
    if x.width % target().lanes:
        return convert(round_even(x), I32)
    return join([isa().nearest_int32(register) for register in registers_of(x)])


def saturate(x: Vec, dtype: DType) -> Vec:
    """Int32 as a narrower type, clamped to its range. Two or four registers at once go fastest."""
    return isa().saturate(x, dtype)
