"""Softmax along one axis, of floats and of quantised bytes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lanewise.graph import Builder, Checks, Dim, NDArray, Op, Tensor
from lanewise.graph.tensor import F32, F64, I8, U8
from lanewise.ops.shapes import resolve_axis

#: A quantised softmax counts probability in steps of one part in this many.
STEPS = 256
#: A peak of at least this, and not of −inf, gives hidden elements a weight of 0 and not NaN.
LOWEST = float(np.finfo(F32).min)


@dataclass(frozen=True)
class Softmax(Op):
    """eˣ over its sum along `axis`, or the logarithm of that. A row of only −inf gives NaN."""

    axis: int
    log: bool = False

    @property
    def name(self) -> str:
        return "log_softmax" if self.log else "softmax"

    def infer(self, check: Checks, x: Tensor) -> Tensor:
        check.axis(self.axis, x)
        return Tensor(x.shape, check.same_type(x, kinds="f"))

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return 5 * outputs[0].size

    def reference(self, x: NDArray) -> NDArray:
        shifted = x.astype(F64) - x.max(self.axis, keepdims=True, initial=-np.inf)
        weights = np.exp(shifted)
        if not self.log:
            return np.asarray(weights / weights.sum(self.axis, keepdims=True))
        is_peak = shifted == 0
        ties = is_peak.sum(self.axis, keepdims=True) - 1
        others = weights.sum(self.axis, keepdims=True, where=~is_peak) + ties
        return np.asarray(shifted - np.log1p(others))

    def transposed(self, order: tuple[int, ...]) -> Op:
        return replace(self, axis=order.index(self.axis))


@dataclass(frozen=True)
class QuantizedSoftmax(Op):
    """`(q, scale)`: the softmax of q · scale in 256ths, counted from the type's least value.

    The scale is a positive float32 scalar. A zero point would cancel out, so there is none.
    """

    axis: int

    def infer(self, check: Checks, q: Tensor, scale: Tensor) -> Tensor:
        check.axis(self.axis, q)
        check.that(q.dtype in (I8, U8), f"the input must be int8 or uint8, not {q.dtype}")
        check.that((scale.shape, scale.dtype) == ((), F32), "the scale must be a float32 scalar")
        return Tensor(q.shape, q.dtype)

    def reference(self, q: NDArray, scale: NDArray) -> NDArray:
        steps = np.rint(Softmax(self.axis).reference(q.astype(F64) * scale) * STEPS)
        return np.asarray(np.minimum(steps, STEPS - 1) + np.iinfo(q.dtype).min)


def softmax(b: Builder, x: Tensor, axis: int = -1, *, log: bool = False) -> Tensor:
    return b.apply(Softmax(resolve_axis(axis, x.rank), log), x)
