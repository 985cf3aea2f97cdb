"""A decoder's key-value cache: adding to it, and causal attention over the part that is filled."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.graph import Checks, Dim, NDArray, Op, Tensor
from lanewise.graph.tensor import F64, I8, U8
from lanewise.ops.attention import Attention, Zeros
from lanewise.ops.encodings import unpacked
from lanewise.ops.indexing import Scatter
from lanewise.ops.softmax import Softmax

Operand = TypeVar("Operand")


@dataclass(frozen=True)
class WriteCache(Scatter):
    """`(cache, new, starts)`: the cache, with each sequence's new rows from its start on.

    The cache is (batch, heads, capacity, depth), `new` is (batch, heads, count, depth) and `starts`
    is (batch,). Floats are rounded to the cache's type. The rows after the new ones are no longer
    in use: they become zeros, except that an update in place leaves them alone.
    """

    #: By how many rows the capacity grows.
    room: Dim = 0

    def infer(self, check: Checks, cache: Tensor, new: Tensor, starts: Tensor) -> Tensor:
        _check_starts(check, starts, cache, new)
        fitting = (*cache.shape[:2], new.shape[2], cache.shape[3])
        batch, heads, _, depth = check.same_shape(new.shape, fitting, "new rows and the cache's")
        if {cache.dtype.kind, new.dtype.kind} != {"f"}:
            check.same_type(cache, new)
        return Tensor((batch, heads, cache.shape[2] + self.room, depth), cache.dtype)

    def reference(self, cache: NDArray, new: NDArray, starts: NDArray) -> NDArray:
        result = np.pad(cache, [(0, 0), (0, 0), (0, int(self.room)), (0, 0)])
        for at, start in enumerate(starts.tolist()):
            end = start + new.shape[2]
            _require_within(start, end, result.shape[2])
            result[at, :, start:end], result[at, :, end:] = new[at], 0
        return result


@dataclass(frozen=True)
class CachedAttention(Op):
    """`(q, keys, values, starts, ends?, sinks?, bias?)`: query i sees the keys up to its start + i.

    q is (batch, heads, queries, depth), the caches are (batch, groups, capacity, depth or width),
    and `starts` is (batch,). Neighbouring heads share a group. What no query sees has no effect,
    and a query that sees nothing gives zeros. The bias may end with the keys that are filled.

    A cache holds floats, int8, or uint8 of which each is two numbers: its low four bits less 8, and
    its high four bits less 8.
    """

    scale: float
    #: Unless it is 0, a query sees only so many keys, its own included.
    window: int = 0
    #: Unless it is 0, a score s becomes cap · tanh(s / cap) before the bias is added.
    cap: float = 0.0
    #: If not, a query sees all the keys that are filled.
    causal: bool = True
    #: Whether there are ends, (batch,): how many keys are filled. Queries past those are padding.
    has_ends: bool = False
    #: Whether there are sinks, (heads,): each is the score of one more key, whose value is 0.
    has_sinks: bool = False

    def optional(self, given: Sequence[Operand]) -> list[Operand | None]:
        """The ends, sinks and bias, from the operands that follow the starts."""
        rest = iter(given)
        return [next(rest, None) if has else None for has in (self.has_ends, self.has_sinks, True)]

    def infer(
        self, check: Checks, q: Tensor, keys: Tensor, values: Tensor, starts: Tensor, *more: Tensor
    ) -> Tensor:
        ends, sinks, bias = self.optional(more)
        _check_starts(check, starts, q, keys, values)
        _check_starts(check, ends or starts, q)
        check.that(math.isfinite(self.scale), f"the scale must be finite, not {self.scale}")
        check.that(self.window >= 0, f"the window can't be {self.window}")
        check.that(self.causal or not self.window, "only causal attention has a window")
        check.same_shape(keys.shape[:3], values.shape[:3], "the shapes of the two caches")
        dtype = (
            keys.dtype
            if keys.dtype.kind == values.dtype.kind == "f"
            else check.same_type(keys, values)
        )
        check.that(dtype.kind == "f" or dtype in (I8, U8), f"a cache can't hold {dtype}")
        depth, width = (x.shape[3] * (2 if dtype == U8 else 1) for x in (keys, values))
        check.equal(q.shape[3], depth, "the depths of the queries and the keys")
        heads, groups = int(q.shape[1]), int(keys.shape[1])
        check.that(groups > 0 and heads % groups == 0, f"{heads} heads aren't {groups} groups")
        if sinks:
            check.same_shape(sinks.shape, (heads,), "the shape of the sinks and the heads")
        if bias:
            check.that(bias.rank == 4, f"the bias {bias.shape} must have a rank of 4")
            rows = check.broadcast(q.shape[:3], bias.shape[:3])
            check.same_shape(rows, q.shape[:3], "the rows of the bias and the queries")
        floats = (x for x in (q, sinks, bias) if x)
        return Tensor((*q.shape[:3], width), check.same_type(*floats, kinds="f"))

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return Attention(self.scale).flops(inputs, outputs)

    def reference(
        self, q: NDArray, keys: NDArray, values: NDArray, starts: NDArray, *more: NDArray
    ) -> NDArray:
        result = np.zeros((*q.shape[:3], _numbers(values[:0]).shape[3]))
        for at, (k, added, is_seen) in enumerate(self.sequences(q, keys, starts, *more)):
            end = k.shape[1] - self.has_sinks
            v = _numbers(values[at, :, :end]).repeat(q.shape[1] // values.shape[1], 0)
            v = np.pad(v, [(0, 0), (0, int(self.has_sinks)), (0, 0)])
            result[at] = self.plain.reference(q[at], k, v, added, is_seen)
        return result

    @property
    def plain(self) -> Attention:
        return Attention(self.scale, cap=self.cap, zeros=Zeros.IF_HIDDEN)

    def sequences(
        self, q: NDArray, keys: NDArray, starts: NDArray, *more: NDArray
    ) -> Iterator[tuple[NDArray, NDArray, NDArray]]:
        """For each, the keys and the two masks with which `plain` gives the same weights."""
        (batch, heads, queries, _), (ends, sinks, bias) = q.shape, self.optional(more)
        capacity = keys.shape[2] if bias is None else min(keys.shape[2], bias.shape[3])
        for at, start in enumerate(starts.tolist()):
            end = start + queries if ends is None else int(ends[at])
            _require_within(0, end, capacity)
            start = min(max(start, -queries), end + self.window)
            k = _numbers(keys[at, :, :end]).repeat(heads // keys.shape[1], 0)
            added = np.zeros((heads, queries, end))
            if bias is not None:
                added += np.broadcast_to(bias[..., :end], (batch, *added.shape))[at]
            is_seen = np.tri(queries, end, start if self.causal else end, dtype=bool)
            if self.window:
                is_seen &= ~np.tri(queries, end, start - self.window, dtype=bool)
            if sinks is not None:
                k = np.pad(k, [(0, 0), (0, 1), (0, 0)])
                is_seen = np.pad(is_seen, [(0, 0), (0, 1)], constant_values=True)
                added = np.concatenate([added, sinks[:, None, None].repeat(queries, 1)], -1)
            yield k, added, is_seen


@dataclass(frozen=True)
class AttentionScores(Op):
    """For the operands of `attention`, what it never stores: a score for each of `count` keys, or
    its weight. Both are 0 where a key is hidden."""

    attention: CachedAttention
    count: Dim
    is_weights: bool

    def infer(self, check: Checks, *operands: Tensor) -> Tensor:
        y = self.attention.infer(check, *operands)
        return Tensor((*y.shape[:3], self.count), y.dtype)

    def reference(self, q: NDArray, keys: NDArray, values: NDArray, *more: NDArray) -> NDArray:
        op, result = self.attention, np.zeros((*q.shape[:3], int(self.count)))
        for at, (k, added, is_seen) in enumerate(op.sequences(q, keys, *more)):
            scores = op.scale * (q[at].astype(F64) @ k.swapaxes(1, 2))
            scores = (np.tanh(scores / op.cap) * op.cap if op.cap else scores) + added
            if self.is_weights:
                weights = Softmax(2).reference(np.where(is_seen, scores, -np.inf))
                scores = np.where(is_seen, weights, 0)
            end = min(k.shape[1] - op.has_sinks, result.shape[3])
            result[at, ..., :end] = np.where(is_seen, scores, 0)[..., :end]
        return result


def _numbers(cache: NDArray) -> NDArray:
    return unpacked(cache, 4).astype(I8) - 8 if cache.dtype == U8 else cache


def _check_starts(check: Checks, starts: Tensor, *operands: Tensor) -> None:
    check.same_type(starts, kinds="i")
    for x in operands:
        check.that(x.rank == 4, f"the shape {x.shape} is not (batch, heads, positions, depth)")
        check.same_shape(starts.shape, x.shape[:1], "the shape of the starts and the batch")


def _require_within(start: int, end: int, capacity: int) -> None:
    if min(start, end) < 0 or max(start, end) > capacity:
        raise ArgumentError(f"positions {start} to {end} don't fit the cache, of {capacity}")
