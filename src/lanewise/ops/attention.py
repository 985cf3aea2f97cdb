"""Scaled dot-product attention."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from lanewise.graph import Checks, Dim, NDArray, Op, Tensor
from lanewise.graph.dims import product
from lanewise.graph.tensor import BOOL, F64
from lanewise.lang.dots import FLOAT32, Dot
from lanewise.ops.softmax import Softmax


class Zeros(Enum):
    """The queries that give zeros, where a softmax would give NaN."""

    NEVER = auto()
    #: Those whose scores are all −inf.
    IF_HIDDEN = auto()
    #: Those too that have a NaN among their weights for any other reason.
    IF_NAN = auto()


@dataclass(frozen=True)
class Attention(Op):
    """`(q, k, v, *masks)`: softmax(scale · q kᵀ, masked) v.

    q is (…, queries, depth), k is (…, keys, depth) and v is (…, keys, width). The leading axes
    broadcast, so heads may share keys. Masks broadcast to (…, queries, keys), and apply in turn.
    A float one is added. A bool one hides keys where it is false, and a hidden key has no effect,
    whatever it and its value hold.
    """

    scale: float
    #: Whether query i sees only the keys up to i + `past`.
    causal: bool = False
    past: Dim = 0
    #: Unless it is 0, a score s becomes cap · tanh(s / cap) before it is masked.
    cap: float = 0.0
    #: If these are given, each bool mask just puts its number in the place of scores.
    fills: tuple[float, ...] = ()
    zeros: Zeros = Zeros.NEVER
    #: A kernel may round the factors of both products for this. The softmax stays in float32.
    dot: Dot = FLOAT32

    @property
    def name(self) -> str:
        return "attention" if self.dot == FLOAT32 else f"{self.dot.name}_attention"

    def infer(self, check: Checks, q: Tensor, k: Tensor, v: Tensor, *masks: Tensor) -> Tensor:
        shapes = f"{q.shape}, {k.shape} and {v.shape}"
        check.that(min(q.rank, k.rank, v.rank) >= 2, f"shapes {shapes} are not all matrices")
        check.that(math.isfinite(self.scale), f"the scale must be finite, not {self.scale}")
        check.equal(q.shape[-1], k.shape[-1], f"the depths of queries and keys in {shapes}")
        keys = check.equal(k.shape[-2], v.shape[-2], f"the counts of keys and values in {shapes}")
        check.at_least(self.past, 0, "the count of past keys")
        heads = check.broadcast(q.shape[:-2], k.shape[:-2], v.shape[:-2])
        scores = (*heads, q.shape[-2], keys)
        for mask in masks:
            masked = check.broadcast(scores, mask.shape)
            check.same_shape(masked, scores, "the masked scores and the scores")
        added = (mask for mask in masks if mask.dtype != BOOL)
        return Tensor((*scores[:-1], v.shape[-1]), check.same_type(q, k, v, *added, kinds="f"))

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        (*_, keys, depth), (*queries, width) = inputs[1].shape, outputs[0].shape
        return 2 * product(queries) * keys * (depth + width)

    def reference(self, q: NDArray, k: NDArray, v: NDArray, *masks: NDArray) -> NDArray:
        scores = self.scale * (q.astype(F64) @ k.astype(F64).swapaxes(-1, -2))
        if self.cap:
            scores = np.tanh(scores / self.cap) * self.cap
        if self.causal:
            masks += (np.tri(q.shape[-2], k.shape[-2], int(self.past), dtype=bool),)
        fills, v = iter(self.fills), v.astype(F64)
        for mask in masks:
            is_added = mask.dtype != BOOL
            scores = scores + mask if is_added else np.where(mask, scores, next(fills, -np.inf))
        weights = Softmax(scores.ndim - 1).reference(scores)
        if self.fills or all(mask.dtype != BOOL for mask in masks) or np.isfinite(v).all():
            y = weights @ v
        else:
            y = np.sum(weights[..., None] * v[..., None, :, :], -2, where=weights[..., None] != 0)
        if self.zeros is Zeros.NEVER:
            return np.asarray(y)
        is_void = np.isnan(weights) if self.zeros is Zeros.IF_NAN else np.isneginf(scores)
        return np.where(is_void.all(-1, keepdims=True), 0, y)
