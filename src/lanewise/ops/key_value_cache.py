"""A decoder's key-value cache: adding to it, and causal attention over the part that is filled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.graph import Checks, Dim, NDArray, Op, Tensor
from lanewise.graph.tensor import F64
from lanewise.ops.attention import Attention, Zeros
from lanewise.ops.indexing import Indexing


@dataclass(frozen=True)
class WriteCache(Indexing):
    """`(cache, new, starts)`: the cache, with each sequence's new rows from its start on.

    The cache is (batch, heads, capacity, depth), `new` is (batch, heads, count, depth) and `starts`
    is (batch,). Floats are rounded to the cache's type.
    """

    def infer(self, check: Checks, cache: Tensor, new: Tensor, starts: Tensor) -> Tensor:
        _check_starts(check, starts, cache, new)
        others = ((*x.shape[:2], x.shape[3]) for x in (cache, new))
        check.same_shape(*others, "the batches, heads and depths of the cache and the new rows")
        if {cache.dtype.kind, new.dtype.kind} != {"f"}:
            check.same_type(cache, new)
        return Tensor(cache.shape, cache.dtype)

    def reference(self, cache: NDArray, new: NDArray, starts: NDArray) -> NDArray:
        result, count = cache.copy(), new.shape[2]
        for at, start in enumerate(_within(starts, count, cache.shape[2])):
            result[at, :, start : start + count] = new[at]
        return result


@dataclass(frozen=True)
class CachedAttention(Op):
    """`(q, keys, values, starts, sinks?, bias?)`: query i sees the keys up to its start + i.

    q is (batch, heads, queries, depth), the caches are (batch, groups, capacity, depth or width),
    and `starts` is (batch,). Neighbouring heads share a group. What no query sees has no effect.
    A query that sees nothing gives zeros.
    """

    scale: float
    #: Unless it is 0, a query sees only so many keys, its own included.
    window: int = 0
    #: Unless it is 0, a score s becomes cap · tanh(s / cap) before the bias is added.
    cap: float = 0.0
    #: Whether there are sinks, (heads,): each is the score of one more key, whose value is 0.
    has_sinks: bool = False

    def infer(
        self, check: Checks, q: Tensor, keys: Tensor, values: Tensor, starts: Tensor, *more: Tensor
    ) -> Tensor:
        _check_starts(check, starts, q, keys, values)
        check.that(math.isfinite(self.scale), f"the scale must be finite, not {self.scale}")
        check.that(self.window >= 0, f"the window can't be {self.window}")
        check.same_shape(keys.shape[:3], values.shape[:3], "the shapes of the two caches")
        check.equal(q.shape[3], keys.shape[3], "the depths of the queries and the keys")
        heads, groups = int(q.shape[1]), int(keys.shape[1])
        check.that(groups > 0 and heads % groups == 0, f"{heads} heads aren't {groups} groups")
        check.same_type(keys, values, kinds="f")
        if self.has_sinks:
            check.same_shape(more[0].shape, (heads,), "the shape of the sinks and the heads")
        for bias in more[self.has_sinks :]:
            check.that(bias.rank == 4, f"the bias {bias.shape} must have a rank of 4")
            rows = check.broadcast(q.shape[:3], bias.shape[:3])
            check.same_shape(rows, q.shape[:3], "the rows of the bias and the queries")
        return Tensor((*q.shape[:3], values.shape[3]), check.same_type(q, *more, kinds="f"))

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return Attention(self.scale).flops(inputs, outputs)

    def reference(
        self, q: NDArray, keys: NDArray, values: NDArray, starts: NDArray, *more: NDArray
    ) -> NDArray:
        batch, heads, queries, _ = q.shape
        biases = more[self.has_sinks :]
        capacity = min([keys.shape[2], *(bias.shape[3] for bias in biases)])
        result = np.zeros((*q.shape[:3], values.shape[3]))
        for at, start in enumerate(_within(starts, queries, capacity)):
            end = start + queries
            k, v = (x[at, :, :end].repeat(heads // x.shape[1], 0) for x in (keys, values))
            added = np.zeros((heads, queries, end))
            for bias in biases:
                added += np.broadcast_to(bias[..., :end], (batch, *added.shape))[at]
            is_seen = np.tri(queries, end, start, dtype=bool)
            if self.window:
                is_seen &= ~np.tri(queries, end, start - self.window, dtype=bool)
            if self.has_sinks:
                k, v = (np.pad(x, [(0, 0), (0, 1), (0, 0)]) for x in (k, v))
                is_seen = np.pad(is_seen, [(0, 0), (0, 1)], constant_values=True)
                sinks = np.broadcast_to(more[0].astype(F64)[:, None, None], (heads, queries, 1))
                added = np.concatenate([added, sinks], -1)
            plain = Attention(self.scale, cap=self.cap, zeros=Zeros.IF_HIDDEN)
            result[at] = plain.reference(q[at], k, v, added, is_seen)
        return result


def _check_starts(check: Checks, starts: Tensor, *operands: Tensor) -> None:
    check.same_type(starts, kinds="i")
    for x in operands:
        check.that(x.rank == 4, f"the shape {x.shape} is not (batch, heads, positions, depth)")
        check.same_shape(starts.shape, x.shape[:1], "the shape of the starts and the batch")


def _within(starts: NDArray, count: int, capacity: int) -> list[int]:
    for start in starts.tolist():
        if not 0 <= start <= capacity - count:
            raise ArgumentError(f"{count} positions from {start} don't fit a cache of {capacity}")
    return list(starts.tolist())
