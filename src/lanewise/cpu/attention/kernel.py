"""Attention that never holds more than a small block of scores.

Lanes run across queries. A query's running peak and total then need no work across lanes, and
keys and values are read one number at a time, so they need no packing.
Only the queries and the results are transposed, once for each block of them.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Generic

from lanewise.cpu.accumulators import Accumulators
from lanewise.cpu.output import Memory, Output
from lanewise.graph.dims import ceil_div
from lanewise.graph.tensor import BOOL, F32, I32
from lanewise.lang import Array, Lanes, Size, Span, Var, Vec, Work, as_scalar, kernel, target
from lanewise.lang.control import either, loop, spans, when
from lanewise.lang.conversions import convert
from lanewise.lang.dots import FLOAT32, FLOAT32_SKIPPING_ZEROS, Dot
from lanewise.lang.index import least, most, same
from lanewise.lang.lanes import unrolled_vectors
from lanewise.lang.math import exp_nonpositive, tanh
from lanewise.lang.reductions import pairwise
from lanewise.lang.shuffles import any_lane, transpose
from lanewise.lang.vec import fma, is_nan, maximum, select, splat
from lanewise.ops.attention import Zeros
from lanewise.ops.softmax import LOWEST

#: Keys in a block of scores. It is a multiple of every lane count and of every tile's height.
KEY_BLOCK = 64


@dataclass(frozen=True)
class Masking:
    """What becomes of a scaled product: a soft cap, and then each mask in turn."""

    cap: float
    #: For each bool mask, the score of a key that it hides.
    fills: tuple[float, ...]

    def __call__(self, score: Vec, *masks: Vec) -> Vec:
        if self.cap:
            score = tanh(score / self.cap) * self.cap
        fills = iter(self.fills)
        for mask in masks:
            score = select(mask, score, next(fills)) if mask.dtype == BOOL else score + mask
        return score


@dataclass(frozen=True)
class Heads(Generic[Memory]):
    """The operands, which all have the same leading axes."""

    q: Memory
    k: Memory
    v: Memory
    masks: tuple[Memory, ...]
    y: Output[Memory]
    #: A size, or None. If it is given, query i sees only the keys up to i + `past`.
    past: Any
    masking: Masking
    zeros: Zeros
    #: Whether a value of weight 0 adds nothing, even if it is NaN or infinite.
    skips_zeros: bool

    def part(self: Heads[Array], head: list[Size], queries: slice) -> Heads[Array]:
        return replace(
            self,
            q=self.q.at(*head, queries),
            k=self.k.at(*head),
            v=self.v.at(*head),
            masks=tuple(mask.at(*head, queries) for mask in self.masks),
            y=self.y.at(*head, queries),
            past=None if self.past is None else self.past + queries.start,
        )


@dataclass(frozen=True)
class Workspace(Generic[Memory]):
    """A thread's float32 arrays. Each has a column for each query of a block, and whole squares."""

    #: (depth, block), (keys, block) and (width, block).
    queries: Memory
    scores: Memory
    sums: Memory
    #: (keys, block) for each mask but one, which waits in `scores`.
    masks: tuple[Memory, ...]


@kernel
def attend(
    work: Work, heads: Heads[Array], scale: Array, space: Workspace[Array], height: int
) -> None:
    """`height` is how many keys, or columns of the values, a register tile has."""
    *outer, queries, _ = heads.q.shape
    lanes, block = target().lanes, space.scores.shape[1]
    assert isinstance(block, int)
    blocks = ceil_div(queries, block)
    for *head, index in work.over(*outer, blocks):
        own = heads.part(head, slice(index * block, least((index + 1) * block, queries)))
        for row, columns, x in _transposed(own.q):
            space.queries[row, columns] = x * scale[()]
        for vectors in _vector_counts(queries, block):
            with when(same(ceil_div(own.q.shape[0], lanes), vectors)):
                _weigh_values(own, space, unrolled_vectors(0, vectors * lanes), height)
        _store_transposed(space.sums, own.y)


def _vector_counts(queries: Size, block: int) -> list[int]:
    """How many vectors a block of queries may fill."""
    lanes = target().lanes
    if not isinstance(queries, int):
        return list(range(1, block // lanes + 1))
    first, last = min(queries, block), (queries - 1) % block + 1
    return sorted({ceil_div(first, lanes), ceil_div(last, lanes)})


def _weigh_values(
    head: Heads[Array], space: Workspace[Array], group: list[Lanes], height: int
) -> None:
    """Leaves the results of one block of queries in `space.sums`."""
    (queries, _), (keys, width) = head.q.shape, head.v.shape
    seen = keys if head.past is None else least(keys, queries + head.past)
    peaks, totals = [Var(splat(LOWEST)) for _ in group], [Var(splat(0)) for _ in group]
    for column in loop(width):
        for lanes in group:
            space.sums[column, lanes] = 0

    for start in loop(0, seen, KEY_BLOCK):
        block = slice(start, least(start + KEY_BLOCK, seen))
        before = [peak.value for peak in peaks]
        _score(head, block, space, group, height, peaks)

        # What was summed under a lower peak shrinks to fit the new one.
        decays = [exp_nonpositive(old - new.value) for old, new in zip(before, peaks, strict=True)]
        added = [Var(splat(0)) for _ in group]
        for key in loop(block.stop - start):
            for lanes, peak, total in zip(group, peaks, added, strict=True):
                weight = exp_nonpositive(space.scores[key, lanes] - peak.value)
                space.scores[key, lanes] = weight
                total.value += weight
        for total, decay, new in zip(totals, decays, added, strict=True):
            total.value = fma(total.value, decay, new.value)

        _add_values(head, block, space, group, height, decays)

    with when(seen > 0):
        shares = [1 / total.value for total in totals]
        for column in loop(width):
            for lanes, share in zip(group, shares, strict=True):
                mean = space.sums[column, lanes] * share
                if head.zeros is Zeros.IF_HIDDEN:
                    mean = select(share.equals(math.inf), 0, mean)
                elif head.zeros is Zeros.IF_NAN:
                    mean = select(share < math.inf, mean, 0)
                space.sums[column, lanes] = mean


def _add_values(
    head: Heads[Array],
    block: slice,
    space: Workspace[Array],
    group: list[Lanes],
    height: int,
    decays: list[Vec],
) -> None:
    """Adds a block of values to `space.sums`, by the weights that are now in `space.scores`."""

    def add(tile: list[tuple[Size, list[Vec]]]) -> None:
        for column, sums in tile:
            for lanes, decay, new_sum in zip(group, decays, sums, strict=True):
                space.sums[column, lanes] = fma(space.sums[column, lanes], decay, new_sum)

    values = _swapped(head.v.at(block))
    for columns in spans(0, values.shape[0], height):
        tile = _tile(values, columns, space.scores, group)
        if not head.skips_zeros:
            add(tile)
            continue
        # Every lane meets every value, so one vector of each column shows any that isn't finite.
        probe = pairwise(operator.add, [sums[0] for _, sums in tile])
        with either(any_lane(is_nan(probe * 0)), rarely=True) as otherwise:
            for column in loop(columns.start, columns.start + columns.count):
                add(_tile(values, Span(column, 1), space.scores, group, FLOAT32_SKIPPING_ZEROS))
            otherwise()
            add(tile)


def _score(
    head: Heads[Array],
    block: slice,
    space: Workspace[Array],
    group: list[Lanes],
    height: int,
    peaks: list[Var],
) -> None:
    """Fills `space.scores` for a block of keys, and raises `peaks` to them."""
    rooms = iter((space.scores, *space.masks))
    masks = [_by_key(mask.at(slice(None), block), rooms) for mask in head.masks]
    for keys in spans(0, block.stop - block.start, height):
        for key, products in _tile(head.k.at(block), keys, space.queries, group):
            for lanes, product, peak in zip(group, products, peaks, strict=True):
                score = head.masking(product, *(mask(key, lanes) for mask in masks))
                if head.past is not None:
                    first_to_see = convert(as_scalar(most(block.start + key - head.past, 0)), I32)
                    score = select(lanes.positions() < first_to_see, -math.inf, score)
                space.scores[key, lanes] = score
                peak.value = maximum(peak.value, score, nan=False)


def _by_key(mask: Array, rooms: Iterator[Array]) -> Callable[[Size, Lanes], Vec]:
    """Reads a mask with lanes across queries. If those differ, it is transposed into a room."""
    if mask.strides[0] == 0:
        return lambda key, lanes: mask[0, key]
    room = next(rooms)
    for key, lanes, x in _transposed(mask):
        room[key, lanes] = x
    return lambda key, lanes: room[key, lanes] > 0 if mask.dtype == BOOL else room[key, lanes]


def _tile(
    a: Array, rows: Span, b: Array, group: list[Lanes], dot: Dot = FLOAT32
) -> list[tuple[Size, list[Vec]]]:
    """Each of these rows of `a @ b`, with its vectors. To `dot`, `b` is the weights."""
    sums = Accumulators.zeros(rows.count, len(group), dot)
    # Most of the time goes on the largest tile, so only its loop is worth unrolling.
    is_largest = rows.count * len(group) > target().registers // 2
    for steps in spans(0, a.shape[1], 4 if is_largest else 1):
        for depth in steps:
            sums.add_outer((a[row, depth] for row in rows), [b[depth, lanes] for lanes in group])
    return list(zip(rows, sums.values(), strict=True))


def _swapped(x: Array) -> Array:
    return replace(x, shape=x.shape[::-1], strides=x.strides[::-1])


def _transposed(x: Array) -> Iterator[tuple[Size, Lanes, Vec]]:
    """Loops over the transpose of `x` in whole squares, which reach past its edges."""
    rows, width = x.shape[0], target().lanes
    for first in loop(0, rows, width):
        for lanes in x.vectors():
            loaded = (x[least(first + row, rows - 1), lanes] for row in range(width))
            square = [convert(vector, F32) for vector in loaded]
            for column, vector in enumerate(transpose(square)):
                yield lanes.start + column, Lanes.whole(first), vector


def _store_transposed(x: Array, y: Output[Array]) -> None:
    """`x` holds whole squares."""
    (rows, _), width = y.shape, target().lanes
    square = Array.on_stack((width, width), F32)
    for first in loop(0, rows, width):
        for lanes in y.array.vectors():
            columns = [x[lanes.start + column, Lanes.whole(first)] for column in range(width)]
            for row, vector in enumerate(transpose(columns)):
                square[row, Lanes.whole()] = vector
            for at in loop(least(rows - first, width)):
                y[first + at, lanes] = square[at, Lanes.whole()]
