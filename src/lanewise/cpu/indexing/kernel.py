"""Gathers and scatters of every kind, as one kernel each, and ranges."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, TypeAlias

from lanewise.cpu.output import Memory, Output
from lanewise.graph.dims import product
from lanewise.graph.tensor import F64, I64
from lanewise.lang import Array, Callee, Lanes, Size, Vec, Work, as_scalar, convert, kernel
from lanewise.lang.control import when
from lanewise.lang.index import as_condition, as_index, same
from lanewise.lang.lanes import vectors
from lanewise.lang.launch import fail_if
from lanewise.lang.vec import clamp, lanes_of, maximum, minimum, select

#: What becomes of an index that is out of range. "wrap" counts a negative one from the end, once.
Outside: TypeAlias = Literal["fail", "wrap", "clamp"]

_COMBINE: dict[str, Callable[[Vec, Vec], Vec]] = {
    "replace": lambda old, new: new,
    "add": operator.add,
    "multiply": operator.mul,
    "max": maximum,
    "min": minimum,
}


@dataclass(frozen=True)
class IndexedAxis(Generic[Memory]):
    indices: Memory
    size: Any
    stride: Any


@dataclass(frozen=True)
class Lookup(Generic[Memory]):
    """An array whose element at a position is that of `origin`, moved along each indexed axis by
    the index at that position. `origin` and all the indices have one shape."""

    origin: Memory
    axes: tuple[IndexedAxis[Memory], ...]
    outside: Outside

    @property
    def parts(self) -> list[Memory]:
        return [self.origin] + [axis.indices for axis in self.axes]

    def with_parts(self, parts: Sequence[Memory]) -> Lookup[Memory]:
        pairs = zip(self.axes, parts[1:], strict=True)
        return Lookup(parts[0], tuple(replace(axis, indices=x) for axis, x in pairs), self.outside)

    def runs(self: Lookup[Array], row: Sequence[Size]) -> Iterator[tuple[Array, Lanes]]:
        """Loops over a row in runs that share indices: the row as these move it, and the run."""
        length = self.origin.shape[-1]
        if all(axis.indices.strides[-1] == 0 for axis in self.axes):
            moved = self._moved(row, 0)
            yield from ((moved, lanes) for lanes in vectors(length))
        else:
            yield from ((self._moved(row, at.start), at) for at in vectors(length, width=1))

    def _moved(self: Lookup[Array], row: Sequence[Size], column: Size) -> Array:
        origin = self.origin.at(*row)
        steps = sum(
            checked(x.indices[*row, column], x.size, self.outside) * x.stride for x in self.axes
        )
        return replace(origin, offset=origin.offset + steps * origin.dtype.itemsize)


def checked(given: Vec, size: Size, outside: Outside) -> Size:
    """An index into an axis of this size."""
    limit = as_scalar(size)
    index = convert(given, I64)
    if given.dtype.kind == "u":  # The largest would pass for negative.
        index = select(index < 0, limit, index)
    if outside == "clamp":
        return as_index(clamp(index, 0, limit - 1))
    if outside == "wrap":
        index = select(index < 0, index + limit, index)
    fail_if((index < 0) | (index >= limit))
    return as_index(index)


@kernel
def gather(work: Work, x: Lookup[Array], y: Output[Array]) -> None:
    for row in work.over(*y.shape[:-1]):
        for source, lanes in x.runs(row):
            y[*row, lanes] = source[lanes]


@kernel
def scatter(work: Work, x: Array, y: Lookup[Array], combine: str) -> None:
    rows = x.shape[:-1]
    for row in Work(0, product(rows)).over(*rows):  # type: ignore[arg-type]
        for destination, lanes in y.runs(row):
            destination[lanes] = _COMBINE[combine](destination[lanes], x[*row, lanes])


@kernel
def copy_unless_same(work: Work, x: Array, y: Array, copy: Callee) -> None:
    with when(~as_condition(same(x.address, y.address))):
        copy(work.start, work.stop)


@kernel
def count_up(work: Work, start: Array, step: Array, y: Output[Array]) -> None:
    exact = F64 if start.dtype.kind == "f" else I64
    for lanes in y.array.vectors():
        at = lanes_of(range(lanes.width), exact) + convert(as_scalar(lanes.start), exact)
        value = convert(start[()], exact) + at * convert(step[()], exact)
        y[lanes] = convert(value, start[()].dtype)
