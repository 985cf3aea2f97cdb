"""The time loop of a recurrent layer, and its cells.

A cell works on one vector of units at a time. It sums all gates of those units in registers and
goes straight on to the new state, so that no gate is ever stored.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from lanewise.cpu.blocks import block_range
from lanewise.cpu.recurrent.gate_products import IntegerWeights, gate_products
from lanewise.graph.dims import ceil_div
from lanewise.graph.tensor import F32
from lanewise.lang import Array, Lanes, Size, Span, Vec, Work, kernel, math, target
from lanewise.lang.control import loop, when
from lanewise.lang.index import as_index, choose, least, same
from lanewise.lang.launch import fail_if
from lanewise.lang.vec import clamp, fma, maximum

#: The output before and after a step, by turns, then two planes for the cell's own use.
MEMORY_PLANES = 4

CURVES: dict[str, Callable[[Vec, float, float], Vec]] = {
    "sigmoid": lambda x, alpha, beta: math.sigmoid(x),
    "tanh": lambda x, alpha, beta: math.tanh(x),
    "relu": lambda x, alpha, beta: maximum(x, 0),
    "clip": clamp,
    "affine": fma,
    "hard_sigmoid": lambda x, alpha, beta: clamp(fma(x, alpha, beta), 0, 1),
}


@dataclass(frozen=True)
class Curve:
    name: str
    alpha: float
    beta: float
    clip: float = 0.0

    def __call__(self, x: Vec) -> Vec:
        return CURVES[self.name](limited(x, self.clip), self.alpha, self.beta)


def limited(x: Vec, limit: float) -> Vec:
    return clamp(x, -limit, limit) if limit > 0 else x


@dataclass
class TimeStep:
    """One time step of a few sequences. Each array has a row for each of them."""

    projected: Array
    sequence: Array
    #: Planes of rows padded to whole vectors, whose spare lanes no sum reads.
    memory: Array
    #: How many steps came before.
    number: Size
    #: How many rows share each vector of weights that is loaded.
    tile: int
    #: The vectors of units to compute, if not all.
    share: Work | None = None

    def __post_init__(self) -> None:
        planes = (self.number % 2, (self.number + 1) % 2, 2, 3)
        self.before, self.after, self.cell, self.spare = map(self.memory.at, planes)

    def products(
        self, x: Array, weights: Array | IntegerWeights, units: Size
    ) -> Iterator[tuple[Size, Lanes, list[Vec]]]:
        """Loops over vectors of units and rows of `x`, with the row's product for each gate."""
        own = partial(self._vectors, units)
        for rows, lanes, sums in gate_products(x, weights, self.tile, own):
            yield from ((row, lanes, gates) for row, gates in _one_by_one(rows, sums))

    def _vectors(self, units: Size) -> Iterator[Lanes]:
        width = target().lanes
        share, whole = self.share or Work(0, ceil_div(units, width)), units // width
        stop, is_odd = least(share.stop, whole), same(self.number % 2, 1)
        for block in loop(share.start, stop):
            # Start with the weights that the last step left in the cache.
            yield Lanes.whole(choose(is_odd, share.start + stop - 1 - block, block) * width)
        if units % width != 0:
            with when(share.holds(whole)):
                yield Lanes(whole * width, units % width, width)

    def given(self, row: Size, gate: int, units: Size, lanes: Lanes) -> Vec:
        return self.projected[row, lanes + gate * units]

    def output(self, row: Size, lanes: Lanes, value: Vec) -> None:
        self.after[row, unmasked(lanes)] = value
        self.sequence[row, lanes] = value


def unmasked(lanes: Lanes) -> Lanes:
    """A load soon after a store is quick only if the store had no mask."""
    return Lanes.whole(lanes.start)


def _one_by_one(rows: Span, sums: list[list[Vec]]) -> Iterator[tuple[Size, list[Vec]]]:
    """Loops over the rows, so that the cell's code is there only once."""
    if rows.count == 1:
        yield rows.start, sums[0]
        return
    gates = range(len(sums[0]))
    held = Array.on_stack((rows.count, len(gates), target().lanes), F32)
    for row, gate in itertools.product(range(rows.count), gates):
        held[row, gate, Lanes.whole()] = sums[row][gate]
    for at in loop(rows.count):
        yield rows.start + at, [held[at, gate, Lanes.whole()] for gate in gates]


class Cell(Protocol):
    """Its arrays are views in the plan, and its weights are as `gate_products` takes them."""

    def advance(self, step: TimeStep) -> None: ...


@dataclass(frozen=True)
class PlainCell:
    weights: Any
    activation: Curve

    def advance(self, step: TimeStep) -> None:
        units = step.sequence.shape[1]
        for row, lanes, (own,) in step.products(step.before, self.weights, units):
            step.output(row, lanes, self.activation(own + step.given(row, 0, units, lanes)))


@dataclass(frozen=True)
class GRUCell:
    #: All gates' weights, or the candidate's apart if they multiply the state after its reset.
    weights: tuple[Any, ...]
    bias: Any
    gate: Curve
    candidate: Curve

    def advance(self, step: TimeStep) -> None:
        units = step.sequence.shape[1]

        def biased(own: Vec, gate: int, lanes: Lanes) -> Vec:
            return own if self.bias is None else own + self.bias[lanes + gate * units]

        def finish(row: Size, lanes: Lanes, update: Vec, recalled: Vec) -> None:
            candidate = self.candidate(step.given(row, 2, units, lanes) + recalled)
            kept = update * step.before[row, unmasked(lanes)]
            step.output(row, lanes, fma(1 - update, candidate, kept))

        for row, lanes, own in step.products(step.before, self.weights[0], units):
            update, reset = (
                self.gate(biased(own[gate], gate, lanes) + step.given(row, gate, units, lanes))
                for gate in (0, 1)
            )
            if len(self.weights) == 1:
                finish(row, lanes, update, reset * biased(own[2], 2, lanes))
            else:
                step.cell[row, unmasked(lanes)] = update
                step.spare[row, unmasked(lanes)] = reset * step.before[row, unmasked(lanes)]
        if len(self.weights) == 2:
            for row, lanes, own in step.products(step.spare, self.weights[1], units):
                finish(row, lanes, step.cell[row, unmasked(lanes)], biased(own[0], 2, lanes))


@kernel
def recur(
    work: Work,
    cell: Cell,
    projected: Array,
    first: tuple[Array, ...],
    lengths: Array | None,
    reverse: bool,
    tile: int,
    memory: Array,
    sequence: Array,
    last: tuple[Array, ...],
) -> None:
    """An item is as many sequences as `memory` has rows. With `lengths`, that is one."""
    time, batch, _ = projected.shape
    for item in work:
        for rows in _rows_of(item, batch, memory):
            planes = memory.at(slice(None), slice(0, rows.stop - rows.start))
            steps = time if lengths is None else _length(lengths, rows.start, sequence)
            for state, plane in zip(first, (0, 2), strict=False):
                for row, lanes in _vectors_of(state.at(rows)):
                    planes[plane, row, unmasked(lanes)] = state.at(rows)[row, lanes]
            for done in loop(steps):
                at = steps - 1 - done if reverse else done
                step = TimeStep(projected.at(at, rows), sequence.at(at, rows), planes, done, tile)
                cell.advance(step)
            for state, final in zip(last, (steps % 2, 2), strict=False):
                for row, lanes in _vectors_of(state.at(rows)):
                    state.at(rows)[row, lanes] = planes[final, row, unmasked(lanes)]


@kernel
def recur_once(
    work: Work,
    cell: Cell,
    projected: Array,
    done: Array,
    reverse: bool,
    tile: int,
    memory: Array,
    sequence: Array,
) -> None:
    """One step of all sequences, for a cell with a single product. An item is a vector of units."""
    number = as_index(done[()])
    at = projected.shape[0] - 1 - number if reverse else number
    cell.advance(TimeStep(projected.at(at), sequence.at(at), memory, number, tile, work))


def _rows_of(item: Size, batch: Size, memory: Array) -> Iterator[slice]:
    size = memory.shape[1]
    assert isinstance(size, int)
    if isinstance(batch, int):
        yield from itertools.starmap(slice, block_range(item, batch, size))
    else:
        yield slice(item * size, item + 1 if size == 1 else least((item + 1) * size, batch))


def _vectors_of(state: Array) -> Iterator[tuple[Size, Lanes]]:
    return ((row, lanes) for row in loop(state.shape[0]) for lanes in state.vectors())


def _length(lengths: Array, row: Size, sequence: Array) -> Size:
    """A sequence's checked number of steps. Its outputs beyond them are set to 0."""
    time, steps = sequence.shape[0], as_index(lengths[row])
    fail_if(steps < 0)
    fail_if(steps > time)
    for at in loop(steps, time):
        for lanes in sequence.vectors():
            sequence[at, row, lanes] = 0
    return steps
