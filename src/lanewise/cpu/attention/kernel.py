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
from typing import Generic

from lanewise.cpu.accumulators import Accumulators
from lanewise.cpu.attention.heads import Heads, row_of
from lanewise.cpu.attention.rounding import round_columns, scores_dot
from lanewise.cpu.output import Memory, Output
from lanewise.graph.dims import ceil_div
from lanewise.graph.tensor import BOOL, F32, I32
from lanewise.lang import Array, Lanes, Size, Span, Var, Vec, Work, as_scalar, kernel, target
from lanewise.lang.control import either, loop, spans, when
from lanewise.lang.conversions import convert
from lanewise.lang.dots import FLOAT32, FLOAT32_SKIPPING_ZEROS, Dot
from lanewise.lang.index import least, most, same
from lanewise.lang.lanes import unrolled_vectors
from lanewise.lang.math import exp_nonpositive
from lanewise.lang.reductions import pairwise
from lanewise.lang.shuffles import any_lane, transpose
from lanewise.lang.vec import fma, is_nan, maximum, select, splat
from lanewise.ops.softmax import LOWEST

#: Keys in a block of scores. It is a multiple of every lane count and of every tile's height.
KEY_BLOCK = 64


@dataclass(frozen=True)
class Workspace(Generic[Memory]):
    """A thread's float32 arrays. Each has a column for each query of a block, and whole squares."""

    #: (depth, block), (keys, block) and (width, block).
    queries: Memory
    scores: Memory
    sums: Memory
    #: (keys, block) for each mask but one, which waits in `scores`.
    masks: tuple[Memory, ...]
    #: Room for a block of keys and one of values, if those aren't float32.
    widened: tuple[Memory, ...] = ()
    #: For 16 bits, the queries and a block's weights as `round_columns` leaves them.
    rounded: tuple[Memory, ...] = ()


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
    (first, seen), width = head.seen(), head.y.shape[1]
    sink = head.sinks[()].spread(target().lanes) if head.sinks else None
    peaks = [Var(splat(LOWEST) if sink is None else maximum(sink, LOWEST)) for _ in group]
    totals = [Var(splat(0) if sink is None else exp_nonpositive(sink - x.value)) for x in peaks]
    for column in loop(width):
        for lanes in group:
            space.sums[column, lanes] = 0

    if head.rounded_k:
        queries = space.queries.at(slice(head.q.shape[1]))
        round_columns(queries, space.rounded[0], group, scores_dot(head.dot, target()))

    for start in loop(first, seen, KEY_BLOCK):
        block = slice(start, least(start + KEY_BLOCK, seen))
        before = [peak.value for peak in peaks]
        k, v = head.k.at(block), head.v.at(block)
        if space.widened:
            k, v = map(_widened, (k, v), space.widened)
        _score(head, k, block, space, group, height, peaks)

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

        _add_values(head, v, start // KEY_BLOCK, space, group, height, decays)

    with when(seen > 0):
        shares = [1 / total.value for total in totals]
        for column in loop(width):
            for lanes, share in zip(group, shares, strict=True):
                space.sums[column, lanes] = head.mean(space.sums[column, lanes], share)


def _widened(x: Array, room: Array) -> Array:
    for row in loop(x.shape[0]):
        for lanes in room.vectors():
            room[row, lanes] = row_of(x, row, lanes)
    return room.at(slice(x.shape[0]))


def _add_values(
    head: Heads[Array],
    v: Array,
    number: Size,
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

    values, keys = _swapped(v), v.shape[0]
    if records := head.rounded_v and _swapped(head.rounded_v.at(number)):
        round_columns(
            space.scores.at(slice(keys)), space.rounded[1], group, head.dot, are_weights=True
        )
    for columns in spans(0, values.shape[0], height):
        if records:
            tile = _rounded_tile(records, columns, space.rounded[1], keys, group, head.dot)
        else:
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
    k: Array,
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
        if head.rounded_k:
            records, dot = head.rounded_k.at(block), scores_dot(head.dot, target())
            tile = _rounded_tile(records, keys, space.rounded[0], head.q.shape[1], group, dot)
        else:
            tile = _tile(k, keys, space.queries, group)
        for key, products in tile:
            for lanes, product, peak in zip(group, products, peaks, strict=True):
                score = head.masking(product, *(mask(key, lanes) for mask in masks))
                if head.past is not None:
                    score = _within_reach(score, lanes, block.start + key - head.past, head.window)
                space.scores[key, lanes] = score
                peak.value = maximum(peak.value, score, nan=False)


def _within_reach(score: Vec, queries: Lanes, own: Size, window: int) -> Vec:
    """Hides a key from the queries before its `own`, and from those whose window has left it."""

    def are_before(query: Size) -> Vec:
        return queries.positions() < convert(as_scalar(least(most(query, 0), 1 << 30)), I32)

    score = select(are_before(own), -math.inf, score)
    return select(are_before(own + window), score, -math.inf) if window else score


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


def _rounded_tile(
    a: Array, rows: Span, b: Array, depth: Size, group: list[Lanes], dot: Dot
) -> list[tuple[Size, list[Vec]]]:
    """As `_tile`, where the rows of `a` and the columns of `b` are records of `depth` values."""
    tile = _tile(a.at(slice(None), slice(ceil_div(depth, dot.depth))), rows, b, group, dot)
    if dot.sums == F32:
        return tile
    scales = [b[b.shape[0] - 1, lanes].bits_as(F32) for lanes in group]

    def scaled(row: Size, sums: list[Vec]) -> list[Vec]:
        own = a[row, a.shape[1] - 1].bits_as(F32)
        return [convert(x, F32) * scale * own for x, scale in zip(sums, scales, strict=True)]

    return [(row, scaled(row, sums)) for row, sums in tile]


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
