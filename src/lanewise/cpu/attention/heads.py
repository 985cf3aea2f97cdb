"""The operands of attention, and the rules that its kernels share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic

from lanewise.cpu.output import Memory, Output
from lanewise.graph.tensor import BOOL, F32, I32, I64, U8
from lanewise.lang import Array, Lanes, Size, Vec, convert
from lanewise.lang.dots import FLOAT32, Dot
from lanewise.lang.index import as_condition, as_index, least, most
from lanewise.lang.launch import fail_if
from lanewise.lang.math import tanh
from lanewise.lang.shuffles import interleave, join
from lanewise.lang.vec import clamp, select
from lanewise.ops.attention import Zeros

#: A start lies beyond any key long before this, and no sum with it overflows.
_FAR = 1 << 60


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
    #: Read by `row_of`.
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
    #: Unless it is 0, a query sees only the last so many of those keys.
    window: int = 0
    #: Each is one number for a head, as `CachedAttention` has them. A start adds to `past`.
    starts: Memory | None = None
    ends: Memory | None = None
    sinks: Memory | None = None
    #: What blocks of queries may multiply in, and then the keys and values as `Rounding` has them:
    #: (keys, record) and (blocks of keys, record, width). Without the latter, values stay floats.
    dot: Dot = FLOAT32
    rounded_k: Memory | None = None
    rounded_v: Memory | None = None

    def part(self: Heads[Array], head: Sequence[Size], queries: slice) -> Heads[Array]:
        """Some queries of one head, with just the keys that are filled."""
        k, v = self.k.at(*head), self.v.at(*head)
        start: Size = 0
        if self.starts:
            start = as_index(clamp(convert(self.starts[*head], I64), -_FAR, _FAR))
            end = as_index(self.ends[*head]) if self.ends else start + self.q.shape[-2]
            fail_if(as_condition(end < 0) | (end > k.shape[0]))
            k, v = k.at(slice(end)), v.at(slice(end))
        return replace(
            self,
            q=self.q.at(*head, queries),
            k=k,
            v=v,
            masks=tuple(mask.at(*head, queries) for mask in self.masks),
            y=self.y.at(*head, queries),
            past=None if self.past is None else self.past + start + queries.start,
            sinks=self.sinks and self.sinks.at(*head),
            rounded_k=self.rounded_k and self.rounded_k.at(*head),
            rounded_v=self.rounded_v and self.rounded_v.at(*head),
        )

    def seen(self: Heads[Array]) -> tuple[Size, Size]:
        """For a part, the start and stop of the keys that any of its queries sees."""
        queries, keys = self.q.shape[0], self.k.shape[0]
        stop = keys if self.past is None else most(least(keys, queries + self.past), 0)
        return least(most(self.past + 1 - self.window, 0), stop) if self.window else 0, stop

    def mean(self, weighted: Vec, share: Vec) -> Vec:
        """The result, where `share` is 1 over the total of the weights."""
        if self.zeros is Zeros.IF_HIDDEN:
            return select(share.equals(math.inf), 0, weighted * share)
        if self.zeros is Zeros.IF_NAN:
            return select(share < math.inf, weighted * share, 0)
        return weighted * share


def row_of(x: Array, row: Size, lanes: Lanes) -> Vec:
    """Part of a key or value, in float32. Each uint8 is two numbers, as in `CachedAttention`."""
    if x.dtype != U8:
        return convert(x[row, lanes], F32)
    pairs = convert(x[row, Lanes(lanes.start // 2, lanes.count // 2, lanes.width // 2)], I32)
    return convert(join(interleave(pairs & 15, pairs >> 4)) - 8, F32)
