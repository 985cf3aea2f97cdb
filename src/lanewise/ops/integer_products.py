"""Convolutions and matrix products of 8-bit integers, whose sums are exact."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lanewise.graph import Checks, Dim, NDArray, Op, Shape, Tensor
from lanewise.graph.tensor import F32, F64, I8, I32, I64, U8
from lanewise.ops.convolution import Conv, ConvTranspose
from lanewise.ops.matmul import product_shape
from lanewise.ops.windows import Window


@dataclass(frozen=True)
class IntegerMatMul(Op):
    """`(a, b, a_zero, b_zero)`: (a − a_zero) by (b − b_zero), shaped as for `MatMul`, in int32.

    The zero points broadcast: one for each row of `a` at most, and for each column of `b`.
    """

    name = "integer_matmul"

    def infer(self, check: Checks, a: Tensor, b: Tensor, a_zero: Tensor, b_zero: Tensor) -> Tensor:
        shape = product_shape(check, a, b)
        _check_operand(check, a, a_zero, (*a.shape[:-1], 1))
        _check_operand(check, b, b_zero, (*b.shape[:-2], 1, b.shape[-1]))
        return Tensor(shape, I32)

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return 2 * outputs[0].size * inputs[0].shape[-1]

    def reference(self, a: NDArray, b: NDArray, a_zero: NDArray, b_zero: NDArray) -> NDArray:
        return _wrapped(np.matmul(a.astype(F64) - a_zero, b.astype(F64) - b_zero))


@dataclass(frozen=True)
class IntegerConv(Op):
    """`(x, filters, x_zero, filter_zero)`: `Conv` of both less their zero points, in int32.

    The zero points broadcast: one for each item of the batch at most, and for each filter.
    Padding adds nothing, as if it held `x_zero`.
    """

    windows: tuple[Window, ...]
    groups: int = 1

    @property
    def of_floats(self) -> Conv | ConvTranspose:
        return Conv(self.windows, self.groups)

    def infer(
        self, check: Checks, x: Tensor, filters: Tensor, x_zero: Tensor, filter_zero: Tensor
    ) -> Tensor:
        shape = self.of_floats.infer(check, *(Tensor(y.shape, F32) for y in (x, filters))).shape
        ones = (1,) * (x.rank - 1)
        _check_operand(check, x, x_zero, (x.shape[0], *ones))
        _check_operand(check, filters, filter_zero, (shape[-1], *ones))
        return Tensor(shape, I32)

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return self.of_floats.flops(inputs, outputs)

    def reference(
        self, x: NDArray, filters: NDArray, x_zero: NDArray, filter_zero: NDArray
    ) -> NDArray:
        centred = x.astype(F64) - x_zero, filters.astype(F64) - filter_zero
        return _wrapped(self.of_floats.reference(*centred))


@dataclass(frozen=True)
class IntegerConvTranspose(IntegerConv):
    """As `IntegerConv`, for `ConvTranspose`."""

    @property
    def of_floats(self) -> Conv | ConvTranspose:
        return ConvTranspose(self.windows, self.groups)


def _check_operand(check: Checks, x: Tensor, zero: Tensor, finest: Shape) -> None:
    """`finest` is the shape with the most zero points that `x` may have."""
    check.that(x.dtype in (I8, U8), f"the operands must be int8 or uint8, but one is {x.dtype}")
    check.same_type(x, zero)
    fits = f"zero points of shape {zero.shape} must broadcast to {finest}"
    check.that(zero.rank <= len(finest), fits)
    for own, most in zip(zero.shape[::-1], finest[::-1], strict=False):
        if own != 1:
            check.that(most != 1, fits)
            check.equal(own, most, f"{fits}, so sizes other than 1")


def _wrapped(sums: NDArray) -> NDArray:
    """Float64 holds these sums exactly. Past int32 they wrap around, as a kernel's do."""
    return np.asarray(sums).astype(I64).astype(I32)
