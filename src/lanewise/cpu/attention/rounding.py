"""Attention's operands in 16 bits. Its lanes run across the columns of queries, weights and values,
so those are rounded column by column, and a record of `Rounding` runs down."""

from collections.abc import Sequence

from lanewise.graph.dims import ceil_div
from lanewise.graph.tensor import I32
from lanewise.lang import Array, Lanes, Size, Target, Var, Vec, Work, kernel
from lanewise.lang.control import loop, when
from lanewise.lang.dots import BFLOAT16, INT16, Dot
from lanewise.lang.index import least
from lanewise.lang.isa import isa
from lanewise.lang.lanes import vector_groups
from lanewise.lang.saturation import nearest_int32
from lanewise.lang.vec import fma, maximum, splat, sqrt
from lanewise.ops.rounded import INT16_LENGTH, Rounding, reciprocal_of


def scores_dot(dot: Dot, target: Target) -> Dot:
    """The softmax magnifies the error of a large score, so those take the finer of two equals."""
    return INT16 if INT16.is_fused(target) else dot


def round_columns(
    x: Array, y: Array, group: Sequence[Lanes], dot: Dot, *, are_weights: bool = False
) -> None:
    """Each two rows of `x` become one of `y`, whose last row takes the scales of int16.
    `are_weights` says that they lie from 0 to 1, beside a total of at least 1."""
    count = x.shape[0]
    steps = [] if dot == BFLOAT16 else _steps(x, group, are_weights)
    factors = [reciprocal_of(step) for step in steps]
    for lanes, step in zip(group, steps, strict=False):
        y[y.shape[0] - 1, lanes] = fma(step, 0, step).bits_as(I32)

    def store(pair: Size, has_second: bool) -> None:
        for at, lanes in enumerate(group):
            a = x[2 * pair, lanes]
            b = x[2 * pair + 1, lanes] if has_second else splat(0)
            if dot == BFLOAT16:
                y[pair, lanes] = isa().bfloat16_pairs(a, b)
            else:
                low, high = (nearest_int32(value * factors[at]) for value in (a, b))
                y[pair, lanes] = low & 0xFFFF | high << 16

    for pair in loop(count // 2):
        store(pair, True)
    with when(count % 2 > 0):
        store(count // 2, False)


def _steps(x: Array, group: Sequence[Lanes], are_weights: bool) -> list[Vec]:
    """Those at which each column has the length of int16's largest number."""
    peaks = [Var(splat(1 if are_weights else 0)) for _ in group]
    for row in () if are_weights else loop(x.shape[0]):
        for lanes, peak in zip(group, peaks, strict=True):
            peak.value = maximum(peak.value, abs(x[row, lanes]), nan=False)
    shares, squares = [reciprocal_of(peak.value) for peak in peaks], [Var(splat(0)) for _ in group]
    for row in loop(x.shape[0]):
        for lanes, share, total in zip(group, shares, squares, strict=True):
            part = x[row, lanes] if are_weights else x[row, lanes] * share
            total.value = fma(part, part, total.value)
    lengths = (sqrt(total.value) * (1 / INT16_LENGTH) for total in squares)
    return [peak.value * length for peak, length in zip(peaks, lengths, strict=True)]


@kernel
def round_values(work: Work, v: Array, y: Array, rounding: Rounding) -> None:
    """v is (…, keys, width) and y (…, blocks of keys, record, width). An item is a block."""
    *outer, keys, width = v.shape
    for *head, block in work.over(*outer, ceil_div(keys, rounding.block)):
        start = block * rounding.block
        own = v.at(*head, slice(start, least(start + rounding.block, keys)))
        for group in vector_groups(width, size=4):
            round_columns(own, y.at(*head, block), group, rounding.dot)
