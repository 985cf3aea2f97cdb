"""Quantisation whose scale and zero point follow the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lanewise.graph import Builder, Checks, Dim, NDArray, Op, Tensor
from lanewise.graph.tensor import F32, U8
from lanewise.ops.casts import Dequantize, Quantize
from lanewise.ops.shapes import reshape


class Quantized(NamedTuple):
    """Integers that stand for (values − zero_point) · scale."""

    values: Tensor
    scale: Tensor
    zero_point: Tensor


@dataclass(frozen=True)
class FitRange(Op):
    """The scale and zero point with which uint8 just covers 0 and all elements along the last
    `axes`, which stay with size 1. NaN is passed over, and a range of nothing has a scale of 1."""

    axes: int

    def infer(self, check: Checks, x: Tensor) -> tuple[Tensor, Tensor]:
        check.that(x.dtype == F32, f"the input must be float32, but is {x.dtype}")
        check.that(0 <= self.axes <= x.rank, f"the shape {x.shape} has no {self.axes} last axes")
        shape = (*x.shape[: x.rank - self.axes], *[1] * self.axes)
        return Tensor(shape, F32), Tensor(shape, U8)

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return 2 * inputs[0].size

    def reference(self, x: NDArray) -> tuple[NDArray, NDArray]:
        axes = tuple(range(x.ndim - self.axes, x.ndim))
        low, high = (f.reduce(x, axes, keepdims=True, initial=0) for f in (np.fmin, np.fmax))
        # In float32, as ONNX defines it: the zero point often lies right between two steps.
        step = (high - low) / np.float32(255)
        scale = np.where(step == 0, np.float32(1), step)
        return scale, np.asarray(np.nan_to_num(np.rint(-low / scale)).clip(0, 255))


def quantize_dynamically(b: Builder, x: Tensor, axes: int | None = None) -> Quantized:
    """`x` as uint8, with a range for each position of all but its last `axes`.

    By default there is one range, with a scalar scale, as in ONNX's DynamicQuantizeLinear.
    """
    scale, zero_point = b.apply_all(FitRange(x.rank if axes is None else axes), x)
    if axes is None:
        scale, zero_point = reshape(b, scale, ()), reshape(b, zero_point, ())
    return Quantized(b.apply(Quantize(), x, scale, zero_point), scale, zero_point)


def through_bytes(b: Builder, x: Tensor, axes: int) -> Tensor:
    """`x` rounded to 8 bits and back, which lets its product with 8-bit weights run on integers."""
    return b.apply(Dequantize(), *quantize_dynamically(b, x, axes))
