"""Attention for a few queries, as in each step of a decoder, where reading the keys takes the time.

Lanes run along a key, and the heads that share their keys and values go over them together. As in
flash decoding, a query's keys are cut into *splits* that threads may share. Each has an online
softmax of its own, and `merge_splits` joins them. The cuts don't depend on the number of threads.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic

from lanewise.cpu.accumulators import Accumulators
from lanewise.cpu.attention.heads import Heads, row_of
from lanewise.cpu.output import Memory
from lanewise.graph.dims import ceil_div, round_up
from lanewise.graph.tensor import F32
from lanewise.lang import Array, IndexVar, Lanes, Size, Var, Vec, Work, kernel, splat, target
from lanewise.lang.control import loop, spans, when
from lanewise.lang.dots import FLOAT32, FLOAT32_SKIPPING_ZEROS, Dot
from lanewise.lang.index import as_condition, choose, least, same
from lanewise.lang.lanes import Running, vector_groups
from lanewise.lang.math import exp_nonpositive
from lanewise.lang.reductions import across_each, across_lanes, pairwise
from lanewise.lang.shuffles import interleaved
from lanewise.lang.targets import CACHE_LINE
from lanewise.lang.vec import fma, maximum, select
from lanewise.ops.softmax import LOWEST

#: Keys whose scores are kept at once, and the fewest in a split. Both are whole vectors.
_KEY_BLOCK, _SHORTEST_SPLIT = 64, 32
#: The most heads in a register tile.
_HEADS = 4


@dataclass(frozen=True)
class Splits(Generic[Memory]):
    """The state of each split's softmax: (…, head, query, split), and for the sums a last axis."""

    peaks: Memory
    totals: Memory
    sums: Memory

    def at(self: Splits[Array], *leading: Size) -> Splits[Array]:
        return Splits(*(x.at(*leading) for x in (self.peaks, self.totals, self.sums)))


@kernel
def attend_splits(work: Work, heads: Heads[Array], scale: Array, splits: Splits[Array]) -> None:
    """Along the last of the leading axes, heads share their keys and values."""
    *outer, group, queries, count = splits.peaks.shape
    expected = IndexVar(0)  # The block that has been asked for ahead of its use.
    for *at, query, split in work.over(*outer, queries, count):
        one = slice(query, query + 1)
        first = heads.part([*at, 0], one)
        low, high = first.seen()
        length = round_up(ceil_div(high - low, count), _SHORTEST_SPLIT)
        stop = least(low + (split + 1) * length, high)
        for head in loop(group):
            state = splits.at(*at, head, query, split)
            state.peaks[()], state.totals[()] = LOWEST, 0
            for lanes in state.sums.vectors():
                state.sums[lanes] = 0
        for start in loop(low + split * length, stop, _KEY_BLOCK):
            keys = slice(start, least(start + _KEY_BLOCK, stop))
            k, v = first.k.at(keys), first.v.at(keys)
            with when(~as_condition(same(k.address, expected.value))):
                for key in loop(k.shape[0]):
                    _prefetch(k.at(key))
                for key in loop(k.shape[0]):
                    _prefetch(v.at(key))
            # After a group's last block comes the next group's first.
            following = [*at[:-1], at[-1] + choose(keys.stop < high, 0, 1)] if at else []
            key = choose(keys.stop < high, keys.stop, low)
            next_k, next_v = (x.at(*following, 0, slice(key, None)) for x in (heads.k, heads.v))
            expected.value = next_k.address
            for tile in spans(0, group, _HEADS):
                members = [heads.part([*at, head], one) for head in tile]
                states = [splits.at(*at, head, query, split) for head in tile]
                scores = Array.on_stack((tile.count, _KEY_BLOCK), F32)
                _score([x.q.at(0) for x in members], k, next_k, scores)
                decays = [
                    _weigh(member, keys, scale[()], scores.at(index), state)
                    for index, (member, state) in enumerate(zip(members, states, strict=True))
                ]
                dot = FLOAT32_SKIPPING_ZEROS if heads.skips_zeros else FLOAT32
                _add_values(v, next_v, scores, decays, [x.sums for x in states], dot)


def _score(queries: Sequence[Array], k: Array, next_k: Array, scores: Array) -> None:
    """Fills `scores` with each query's products, and meanwhile asks for the next block's keys."""
    most = min(target().registers // 2 // len(queries), target().lanes, 8)
    for keys in spans(0, k.shape[0], 1 << most.bit_length() - 1):
        sums = Accumulators.zeros(len(queries), keys.count)
        for key in keys:
            _prefetch(next_k.at(key))
        for group in vector_groups(queries[0].shape[0], size=4):
            for lanes in group:
                factors = [q[lanes] for q in queries]
                for column, key in enumerate(keys):
                    row = row_of(k, key, lanes)
                    for head, factor in enumerate(factors):
                        sums.add(head, column, factor, row)
        for head, parts in enumerate(sums.values()):
            products = across_each(operator.add, parts)
            scores[head, Lanes.whole(keys.start, products.width)] = products


def _weigh(head: Heads[Array], keys: slice, scale: Vec, row: Array, state: Splits[Array]) -> Vec:
    """Turns a row of products into weights. Gives the factor by which earlier sums shrink."""
    count, width = keys.stop - keys.start, target().lanes
    highest, added = Var(state.peaks[()].spread(width)), Running(operator.add, 0)
    for start in loop(0, count, width):
        lanes, whole = Lanes(start, least(count - start, width), width), Lanes.whole(start)
        masks = (mask[0, lanes + keys.start] for mask in head.masks)
        row[whole] = score = lanes.keep(head.masking(row[whole] * scale, *masks), -math.inf)
        highest.value = maximum(highest.value, score, nan=False)
    peak = across_lanes(maximum, highest.value)
    for start in loop(0, count, width):
        row[Lanes.whole(start)] = weight = exp_nonpositive(row[Lanes.whole(start)] - peak)
        added.take(weight)
    decay = exp_nonpositive(state.peaks[()] - peak)
    state.peaks[()], state.totals[()] = peak, fma(state.totals[()], decay, added.across_lanes())
    return decay


def _add_values(
    v: Array, next_v: Array, weights: Array, decays: list[Vec], sums: list[Array], dot: Dot
) -> None:
    """Adds a block of values to each head's sums, and meanwhile asks for the next block."""
    size = 1 << min(target().registers * 3 // 4 // (len(sums) + 1), 8).bit_length() - 1
    for columns in vector_groups(sums[0].shape[0], size=size):
        starts = [
            [x[lanes] * decay for lanes in columns] for x, decay in zip(sums, decays, strict=True)
        ]
        tile = Accumulators(starts, dot)
        for key in loop(v.shape[0]):
            _prefetch(next_v.at(key))
            row = [row_of(v, key, lanes) for lanes in columns]
            for index in range(len(sums)):
                weight = weights[index, key].spread(target().lanes)
                for column, value in enumerate(row):
                    tile.add(index, column, value, weight)
        for own, values in zip(sums, tile.values(), strict=True):
            for lanes, value in zip(columns, values, strict=True):
                own[lanes] = value


def _prefetch(row: Array) -> None:
    length = row.shape[0]
    for at in range(0, length if isinstance(length, int) else 0, CACHE_LINE // row.dtype.itemsize):
        row.prefetch(at, level=2)


@kernel
def merge_splits(work: Work, heads: Heads[Array], splits: Splits[Array]) -> None:
    count = splits.peaks.shape[-1]
    assert isinstance(count, int)
    for *head, query in work.over(*splits.peaks.shape[:-1]):
        state = splits.at(*head, query)
        peaks, totals = ([x[at] for at in range(count)] for x in (state.peaks, state.totals))
        if heads.sinks:
            peaks, totals = [*peaks, heads.sinks[*head]], [*totals, splat(1, F32, 1)]
        peak = pairwise(maximum, peaks)
        weights = interleaved(exp_nonpositive, [x - peak for x in peaks], at_once=target().lanes)
        total = pairwise(operator.add, list(map(operator.mul, weights, totals)))
        # A sum over no keys at all is 0.
        share = select(as_condition(heads.k.shape[-2] > 0), 1 / total, 0)
        for lanes in state.sums.vectors():
            parts = [state.sums[at, lanes] * weights[at] for at in range(count)]
            heads.y[*head, query, lanes] = heads.mean(pairwise(operator.add, parts), share)
