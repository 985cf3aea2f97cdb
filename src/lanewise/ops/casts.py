"""Changes of type, and the way into and out of quantised integers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lanewise.graph import Builder, Checks, DType, NDArray, Op, OpenSizeError, Quant, Tensor, View
from lanewise.graph.dims import fixed
from lanewise.graph.tensor import F32, F64, I32, I64
from lanewise.lang import Vec, clamp, convert, is_nan, register_type, select
from lanewise.lang.saturation import nearest_int32, saturate
from lanewise.lang.vec import round_even
from lanewise.ops.elementwise import Elementwise
from lanewise.ops.movement import Parameter


@dataclass(frozen=True)
class Cast(Elementwise):
    """As NumPy's `astype`."""

    dtype: DType

    def result_type(self, check: Checks, *inputs: Tensor) -> DType:
        return self.dtype

    def reference(self, x: NDArray) -> NDArray:
        return x.astype(self.dtype)

    def on_sizes(self, *operands: NDArray) -> NDArray:
        if self.dtype not in (I32, I64):
            raise OpenSizeError(f"open sizes can't be held as {self.dtype}")
        return operands[0]

    def vector(self, x: Vec) -> Vec:
        return convert(x, self.dtype)


@dataclass(frozen=True)
class Widened(Parameter):
    """Float16 weights as float32. They stay narrow in memory, and a kernel widens what it loads."""

    def infer(self, check: Checks, x: Tensor) -> Tensor:
        return Tensor(x.shape, F32)


@dataclass(frozen=True)
class Reinterpret(Op):
    """The same bytes as another type. A wider one takes up the last axis, and a narrower one adds
    an axis."""

    dtype: DType

    def infer(self, check: Checks, x: Tensor) -> Tensor:
        if self.dtype.itemsize < x.dtype.itemsize:
            return Tensor((*x.shape, x.dtype.itemsize // self.dtype.itemsize), self.dtype)
        if (parts := self.dtype.itemsize // x.dtype.itemsize) == 1:
            return Tensor(x.shape, self.dtype)
        check.that(x.shape[-1:] == (parts,), f"the last axis of {x.shape} must be {parts} long")
        return Tensor(x.shape[:-1], self.dtype)

    def reference(self, x: NDArray) -> NDArray:
        shape = self.infer(Checks(), Tensor(x.shape, x.dtype)).shape
        return np.frombuffer(x.tobytes(), self.dtype).reshape(fixed(shape))

    def alias(self, *inputs: View) -> View | None:
        (x,) = inputs
        return x.in_parts(self.dtype) if self.dtype.itemsize <= x.dtype.itemsize else None

    def place(self, out: View, *inputs: Tensor) -> Sequence[View | None]:
        (x,) = inputs
        return [out.in_parts(x.dtype) if x.dtype.itemsize <= out.dtype.itemsize else None]


@dataclass(frozen=True)
class Quantize(Elementwise):
    """`(x, scale, zero_point)`: x / scale, rounded to even, plus the zero point, saturated.

    The result has the zero point's type. NaN becomes the zero point.
    """

    def result_type(self, check: Checks, *inputs: Tensor) -> DType:
        x, scale, zero_point = inputs
        check.same_type(x, scale, kinds="f")
        return check.same_type(zero_point, kinds="iu")

    def reference(self, x: NDArray, scale: NDArray, zero_point: NDArray) -> NDArray:
        limits = np.iinfo(zero_point.dtype)
        # Divided in float32, as both formats define it: that decides which quotients are ties.
        quotients = np.divide(x, scale, dtype=register_type(x.dtype))
        steps = np.nan_to_num(np.rint(quotients).astype(F64)) + zero_point
        return np.asarray(np.clip(steps, limits.min, limits.max)).astype(zero_point.dtype)

    def vector(self, x: Vec, scale: Vec, zero_point: Vec) -> Vec:
        limits = np.iinfo(zero_point.dtype)
        steps = x / scale
        steps = select(is_nan(steps), 0, steps)
        if x.dtype == F32 and limits.bits <= 16:
            whole = nearest_int32(clamp(steps, -(2**17), 2**17))
            return saturate(whole + convert(zero_point, I32), zero_point.dtype)
        shifted = convert(round_even(steps), F64) + convert(zero_point, F64)
        return convert(clamp(shifted, limits.min, limits.max), zero_point.dtype)


@dataclass(frozen=True)
class Dequantize(Elementwise):
    """`(q, scale, zero_point)`: (q − zero_point) · scale, in the scale's type."""

    # The integer kernels need to find the integers behind a weight.
    folds_when_built: ClassVar[bool] = False

    def result_type(self, check: Checks, *inputs: Tensor) -> DType:
        q, scale, zero_point = inputs
        check.same_type(q, zero_point, kinds="iu")
        return check.same_type(scale, kinds="f")

    def reference(self, q: NDArray, scale: NDArray, zero_point: NDArray) -> NDArray:
        return np.asarray((q.astype(F64) - zero_point) * scale)

    def vector(self, q: Vec, scale: Vec, zero_point: Vec) -> Vec:
        steps = convert(q, I32) - convert(zero_point, I32)
        return convert(steps, register_type(scale.dtype)) * scale


def cast(b: Builder, x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else b.apply(Cast(dtype), x)


def quantize(b: Builder, x: Tensor, quant: Quant, dtype: DType) -> Tensor:
    return b.apply(Quantize(), x, *_parameters(quant, x.rank, dtype))


def dequantize(b: Builder, q: Tensor, quant: Quant) -> Tensor:
    return b.apply(Dequantize(), q, *_parameters(quant, q.rank, q.dtype))


def _parameters(quant: Quant, rank: int, dtype: DType) -> tuple[NDArray, NDArray]:
    """The scale and zero point, shaped to broadcast along their axis."""
    shape = () if quant.axis is None else (-1, *[1] * (rank - 1 - quant.axis))
    scale, zero_point = np.array(quant.scale, F32), np.array(quant.zero_point, dtype)
    return scale.reshape(shape), zero_point.reshape(shape)
