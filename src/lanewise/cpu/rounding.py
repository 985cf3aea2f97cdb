"""Dynamic quantisation by blocks: rounds the rows of activations to the records of `Rounding`."""

import operator
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from lanewise.cpu.blocks import block_range
from lanewise.cpu.lowering import CPU, Plan, RowItems
from lanewise.cpu.output import Output
from lanewise.graph import Dim, DType, Tensor, View
from lanewise.graph.backend import always
from lanewise.graph.dims import ceil_div, product, typical
from lanewise.graph.tensor import F32, I32, U32
from lanewise.graph.views import merge_axes
from lanewise.lang import Array, Lanes, Launch, Running, Size, Span, Vec, Work, kernel, target
from lanewise.lang.control import loop, spans
from lanewise.lang.conversions import convert
from lanewise.lang.dots import BFLOAT16, INT16
from lanewise.lang.index import least
from lanewise.lang.isa import isa
from lanewise.lang.lanes import vectors
from lanewise.lang.launch import unravel
from lanewise.lang.reductions import Combine, across_each, pairwise
from lanewise.lang.saturation import nearest_int32, saturate
from lanewise.lang.shuffles import lane, registers_of
from lanewise.lang.vec import fma, maximum, sqrt
from lanewise.ops.rounded import INT16_LENGTH, Rounding, RoundRows, reciprocal_of
from lanewise.ops.windows import Window

#: Rows that share the latency of reducing across lanes, and of a division.
_TOGETHER = 4
#: Elements in an item of work, if the rows are shorter.
_ITEM = 4096
_SIGN = 1 << 31


class _Blocks:
    """One block of each of a few rows. A statistic of them has a lane for each row."""

    def __init__(self, x: Array, factors: Array | None, rows: Span, width: int) -> None:
        self._x, self._factors, self._rows = x, factors, list(rows)
        self.vectors = partial(vectors, x.shape[-1], width=width)

    def read(self, lanes: Lanes) -> list[Vec]:
        """Lanes past the end are 0, which changes no statistic."""
        values = [self._x[row, lanes] for row in self._rows]
        if self._factors is None:
            return values
        pairs = zip(values, self._rows, strict=True)
        return [x * self._factors.load((row, lanes), unchanging=True) for x, row in pairs]

    def reduce(
        self, combine: Combine, start: int, dtype: DType, term: Callable[[int, Vec], Vec]
    ) -> Vec:
        running = [Running(combine, start, dtype) for _ in self._rows]
        for lanes in self.vectors():
            for at, x in enumerate(self.read(lanes)):
                running[at].take(pairwise(combine, registers_of(term(at, x))))
        return across_each(combine, [x.value for x in running]).bits_as(F32)


def _fit_range(blocks: _Blocks, lowest: int) -> tuple[Vec, Vec]:
    """The step and zero point with which 256 integers from `lowest` on just cover each block."""
    # As integers, the floats of one sign are in the order of their size, and NaN is the largest.
    high = blocks.reduce(maximum, 0, I32, lambda _, x: x.bits_as(I32))
    low = blocks.reduce(maximum, _SIGN, U32, lambda _, x: x.bits_as(U32))
    step = high * (1 / 255) - low * (1 / 255)
    return step, nearest_int32(-low * reciprocal_of(step)) + lowest


def _fit_length(blocks: _Blocks) -> Vec:
    """The step at which each block has the length of int16's largest number."""
    peak = blocks.reduce(maximum, 0, I32, lambda _, x: abs(x).bits_as(I32))
    share = reciprocal_of(peak)  # Without this, squares could overflow or vanish.

    def square(row: int, x: Vec) -> Vec:
        part = x * lane(share, row)
        return part * part

    return peak * (sqrt(blocks.reduce(operator.add, 0, F32, square)) * (1 / INT16_LENGTH))


def _round(blocks: _Blocks, records: Sequence[Array], rounding: Rounding) -> None:
    dot, trailer = rounding.dot, []
    if dot == INT16:
        step = _fit_length(blocks)
        trailer = [fma(step, 0, step)]
    elif dot != BFLOAT16:
        step, zero = _fit_range(blocks, np.iinfo(dot.inputs).min)
        trailer = [fma(step, 0, step), zero]
    factor = reciprocal_of(trailer[0]) if trailer else None

    def rounded(row: int, x: Vec) -> Vec:
        if factor is None:
            return isa().bfloat16_inputs(x)
        own = lane(factor, row)
        steps = x * own if dot == INT16 else fma(x, own, lane(convert(trailer[1], F32), row))
        return saturate(nearest_int32(steps), dot.inputs)

    for lanes in blocks.vectors():
        place = Lanes(lanes.start // dot.depth, ceil_div(lanes.count, dot.depth), target().lanes)
        for row, x in enumerate(blocks.read(lanes)):
            records[row][place] = rounded(row, x).bits_as(I32)
    for row, record in enumerate(records):
        for at, statistic in enumerate(trailer, rounding.steps):
            record[at] = lane(statistic, row).bits_as(I32)


@kernel
def round_rows(
    work: Work, x: Array, factors: Array | None, y: Array, rounding: Rounding, height: Size
) -> None:
    """The arrays are (…, rows, length), and an item is `height` rows."""
    *outer, count, length = x.shape
    width = target().lanes * rounding.dot.depth
    for number, part in work.runs(ceil_div(count, height)):
        at = unravel(number, tuple(outer))
        for rows in spans(part.start * height, least(part.stop * height, count), _TOGETHER):
            for block in loop(ceil_div(length, rounding.block)):
                for start, stop in block_range(block, length, rounding.block):
                    own: tuple[Size | slice, ...] = (*at, slice(None), slice(start, stop))
                    blocks = _Blocks(x.at(*own), factors and factors.at(*own), rows, width)
                    first = block * rounding.record
                    _round(blocks, [y.at(*at, row).from_column(first) for row in rows], rounding)


def run_rounding(
    plan: Plan, x: View, y: View, rounding: Rounding, factors: View | None = None
) -> None:
    """Within the step that makes `x`, if that makes whole rows."""

    def launch(x: View, y: View | None, factors: View | None, height: Dim) -> Launch:
        factors = factors and factors.broadcast_to(x.shape)
        return round_rows(x=x, factors=factors, y=y, rounding=rounding, height=height)

    def appended(rows: RowItems) -> Launch:
        shaped = y.reshape((*rows.view.shape[:-1], y.shape[-1]))
        return launch(rows.view, shaped, factors, rows.height)

    x, cycles = plan.dense(x, rows_only=True), 4 * x.size // plan.target.lanes
    is_plain = y.is_dense and not plan.works_by_rows and (not factors or factors.rank == 1)
    if is_plain and plan.append_to_maker(x, appended, cycles):
        return
    if not plan.works_by_rows and not (factors and factors.rank > 1):
        x, y = merge_axes([x, y], keep=1)
    height = _TOGETHER * ceil_div(_ITEM // _TOGETHER, max(typical(x.shape[-1]), 1))
    items = product(x.shape[:-2]) * ceil_div(x.shape[-2], height)
    plan.run(launch(x, y, factors, height), items=items, cycles=cycles)


def _row_windows(op: RoundRows, *inputs: Tensor) -> Sequence[Window | None] | None:
    return [Window(1), None][: len(inputs)] if op.groups == 1 else None


@CPU.lowers(RoundRows, when=always, row_windows=_row_windows)
def lower_round_rows(
    op: RoundRows, plan: Plan, x: View, factors: View | None = None, *, out: Output[View]
) -> None:
    def by_group(view: View) -> View:
        return view.split_last(op.groups, view.shape[-1] // op.groups) if op.groups > 1 else view

    run_rounding(plan, by_group(x), by_group(out.array), op.rounding, factors and by_group(factors))
