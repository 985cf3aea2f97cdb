"""Reductions. The operand's first axes are the result's, and the others are reduced."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.cpu.blocks import block_vectors
from lanewise.cpu.output import Output
from lanewise.graph import DType
from lanewise.graph.dims import ceil_div
from lanewise.graph.tensor import F32, I32, I64
from lanewise.lang import Array, Lanes, Running, Size, Var, Vec, Work, as_scalar, kernel, target
from lanewise.lang.control import loop, spans
from lanewise.lang.conversions import convert, register_type
from lanewise.lang.lanes import vector_groups, vectors
from lanewise.lang.vec import is_nan, lanes_of, maximum, minimum, select, splat

#: Vectors of results in one item of `reduce_columns`. As many sums at once hide their latency.
COLUMN_VECTORS = 8

_COMBINE: dict[str, Callable[[Vec, Vec], Vec]] = {
    "sum": operator.add,
    "product": operator.mul,
    "max": maximum,
    "min": minimum,
    "any": operator.or_,
    "all": operator.and_,
}


@dataclass(frozen=True)
class Reducer:
    kind: str
    dtype: DType
    identity: float
    #: For a mean: the size by which each total is divided, and the type of the quotient.
    divisor: Any = None
    quotient: DType = F32
    #: Whether NaN beats every number to a maximum or minimum, or loses to every number.
    nan_wins: bool = True

    def start(self) -> Running:
        if self.nan_wins or self.dtype.kind != "f":
            return Running(_COMBINE[self.kind], self.identity, self.dtype)
        return Running(lambda a, b: select(_beats(b, a, self), b, a), np.nan, self.dtype)

    def joined(self, partials: Sequence[Running]) -> Running:
        for other in partials[1:]:
            partials[0].take(other.value)
        return partials[0]

    def finished(self, total: Vec) -> Vec:
        if self.divisor is None:
            return total
        return convert(total / convert(as_scalar(self.divisor), total.dtype), self.quotient)


def _grid(sizes: Sequence[Size]) -> Iterator[tuple[Size, ...]]:
    if not sizes:
        yield ()
        return
    for first in loop(sizes[0]):
        for others in _grid(sizes[1:]):
            yield (first, *others)


def _piece(x: Array, index: Size, pieces: Size) -> Array:
    """One of near-equal pieces of axis 1."""
    if pieces == 1:
        return x
    size = x.shape[1]
    return x.at(slice(None), slice(index * size // pieces, (index + 1) * size // pieces))


@kernel
def reduce_columns(work: Work, x: Array, y: Output[Array], reducer: Reducer) -> None:
    """Each lane is one result. The first axis of `y` has one result for each piece of `x`."""
    pieces, *outer, columns = y.shape
    blocks = ceil_div(columns, COLUMN_VECTORS * target().lanes)
    for piece, *row, block in work.over(pieces, *outer, blocks):
        terms = _piece(x.at(*row), piece, pieces)
        _, *slow, fast = terms.shape
        for group in block_vectors(block, columns, COLUMN_VECTORS):
            ways = max(COLUMN_VECTORS // 2 // len(group), 1)
            totals = [[reducer.start() for _ in range(ways)] for _ in group]
            for position in _grid(slow):
                for span in spans(0, fast, ways):
                    for lanes, partials in zip(group, totals, strict=True):
                        for at, partial in zip(span, partials, strict=False):
                            partial.take(convert(terms[lanes, *position, at], reducer.dtype))
            for lanes, partials in zip(group, totals, strict=True):
                y[piece, *row, lanes] = reducer.finished(reducer.joined(partials).value)


@kernel
def reduce_rows(work: Work, x: Array, y: Output[Array], reducer: Reducer) -> None:
    """As `reduce_columns`, with the lanes along the last reduced axis."""
    pieces, *outer, rows = y.shape
    for piece, *plane, block in work.over(pieces, *outer, ceil_div(rows, target().lanes)):
        terms = _piece(x.at(*plane), piece, pieces)
        for (lanes,) in block_vectors(block, rows, 1):
            totals = Array.on_stack((lanes.width,), reducer.dtype)
            for row in loop(lanes.count):
                totals[row] = _row_total(terms.at(lanes.start + row), reducer)
            y[piece, *plane, lanes] = reducer.finished(totals[Lanes(0, lanes.count, lanes.width)])


def _row_total(terms: Array, reducer: Reducer) -> Vec:
    *slow, fast = terms.shape
    ways = min(ceil_div(fast, target().lanes), 4) if isinstance(fast, int) and fast else 4
    partials = [reducer.start() for _ in range(ways)]
    for position in _grid(slow):
        for group in vector_groups(fast, size=ways):
            for lanes, partial in zip(group, partials, strict=False):
                partial.take(convert(terms[*position, lanes], reducer.dtype), lanes)
    return reducer.joined(partials).across_lanes()


@kernel
def find_in_columns(work: Work, x: Array, y: Array, reducer: Reducer, last: bool) -> None:
    """The index of each extreme along the last axis. Each lane is one result."""
    *outer, columns, length = x.shape
    counter = _counter_type(length)
    for *row, block in work.over(*outer, ceil_div(columns, target().lanes)):
        for (lanes,) in block_vectors(block, columns, 1):
            best, found = Var(x[*row, lanes, 0]), Var(splat(0, counter))
            for at in loop(1, length):
                value, before = x[*row, lanes, at], best.value
                wins = ~_beats(before, value, reducer) if last else _beats(value, before, reducer)
                best.value = select(wins, value, before)
                found.value = select(wins, convert(as_scalar(at), counter), found.value)
            y[*row, lanes] = convert(found.value, y.dtype)


@kernel
def find_in_rows(work: Work, x: Array, y: Array, reducer: Reducer, last: bool) -> None:
    """As `find_in_columns`, with the lanes along the last axis: first the extreme, then where."""
    *outer, length = x.shape
    counter = _counter_type(length)
    nowhere = 0 if last else int(np.iinfo(counter).max)
    for row in work.over(*outer):
        best = _row_total(x.at(*row), reducer)
        found = Running(maximum if last else minimum, nowhere, counter)
        for lanes in vectors(length):
            value = x[*row, lanes]
            matches = value.equals(best)
            if x.dtype.kind == "f":
                matches |= is_nan(value if reducer.nan_wins else best)
            at = lanes_of(range(lanes.width), counter) + convert(as_scalar(lanes.start), counter)
            found.take(select(matches, at, nowhere), lanes)
        y[row] = convert(found.across_lanes(), y.dtype)


def _beats(a: Vec, b: Vec, reducer: Reducer) -> Vec:
    wins = a > b if reducer.kind == "max" else a < b
    if a.dtype.kind != "f":
        return wins
    return wins | (is_nan(a) & ~is_nan(b) if reducer.nan_wins else is_nan(b) & ~is_nan(a))


def _counter_type(length: Size) -> DType:
    return I32 if isinstance(length, int) and length < 2**31 else I64


@kernel
def running_sums(work: Work, x: Array, y: Array, exclusive: bool, width: int) -> None:
    """Along the last axis, for `width` neighbours of the axis before it at a time."""
    *outer, columns, length = x.shape
    for row in work.over(*outer):
        for lanes in vectors(columns, width=width):
            total = Var(splat(0, register_type(y.dtype), width))
            for at in loop(length):
                before = total.value
                total.value = before + convert(x[*row, lanes, at], before.dtype)
                y[*row, lanes, at] = before if exclusive else total.value
