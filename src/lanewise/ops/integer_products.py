"""Convolutions and matrix products of 8-bit integers, whose sums are exact."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lanewise.cpu.depthwise.int8_lowering import run_depthwise
from lanewise.cpu.product.int8.lowering import ONE_PIXEL
from lanewise.cpu.product.int8.packing import less_zero_point
from lanewise.cpu.product.integers import run_convolution, run_matmul
from lanewise.graph import Checks, Dim, NDArray, Shape, Tensor, View
from lanewise.graph.dims import is_fixed, product
from lanewise.graph.tensor import F32, F64, I8, I32, I64, U8
from lanewise.kernels.output import Output
from lanewise.kernels.windows import Window
from lanewise.ops.convolution import Conv, repeat_channels
from lanewise.ops.lowering import Native, Plan
from lanewise.ops.matmul import product_shape
from lanewise.ops.transposed_convolution import ConvTranspose, has_few_phases, phases_of

#: Each group is a step of its own.
_MOST_GROUPS = 256
#: The kernels copy the inputs under a window, and count them in 32 bits.
_LARGEST_WINDOW = 1 << 22


@dataclass(frozen=True)
class IntegerMatMul(Native):
    """`(a, b, a_zero, b_zero)`: (a − a_zero) by (b − b_zero), shaped as for `MatMul`, in int32.

    The zero points broadcast: one for each row of `a` at most, and for each column of `b`.
    """

    takes_epilogue: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return "integer_matmul"

    def infer(self, check: Checks, a: Tensor, b: Tensor, a_zero: Tensor, b_zero: Tensor) -> Tensor:
        shape = product_shape(check, a, b)
        _check_operand(check, a, a_zero, (*a.shape[:-1], 1))
        _check_operand(check, b, b_zero, (*b.shape[:-2], 1, b.shape[-1]))
        return Tensor(shape, I32)

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return 2 * outputs[0].size * inputs[0].shape[-1]

    def reference(self, a: NDArray, b: NDArray, a_zero: NDArray, b_zero: NDArray) -> NDArray:
        return _wrapped(np.matmul(a.astype(F64) - a_zero, b.astype(F64) - b_zero))

    def has_kernel(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        return True

    def lower(
        self, plan: Plan, a: View, b: View, a_zero: View, b_zero: View, *, out: Output[View]
    ) -> None:
        if b.data is None or b_zero.data is None or b.size == 0 or product(b.shape[:-2]) != 1:
            run_matmul(plan, (a, a_zero), (b, b_zero), out)
            return
        depth, columns = b.shape[-2:]
        filters = _weights(b, b_zero).reshape(1, 1, int(depth), int(columns)).transpose(3, 0, 1, 2)
        out = out.each(lambda view: view.insert_axis(view.rank - 2))
        a, zero = (
            view.insert_axis(view.rank - 2).broadcast_to((*out.shape[:-1], view.shape[-1]))
            for view in (a, a_zero.broadcast_to((*a.shape[:-1], 1)))
        )
        run_convolution(plan, a, zero.pick(-1, 0), filters, out, ONE_PIXEL)


@dataclass(frozen=True)
class IntegerConv(Native):
    """`(x, filters, x_zero, filter_zero)`: `Conv` of both less their zero points, in int32.

    The zero points broadcast: one for each item of the batch at most, and for each filter.
    Padding adds nothing, as if it held `x_zero`.
    """

    windows: tuple[Window, ...]
    groups: int = 1

    takes_epilogue: ClassVar[bool] = True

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

    def has_kernel(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        x, filters = inputs[:2]
        if len(self.windows) > 2 or not is_fixed(x.shape[-1:]):
            return False
        reach = product(window.extent + window.stride for window in self.windows) * x.shape[-1]
        has_few_steps = filters.shape[-1] == 1 or self.groups <= _MOST_GROUPS
        return _are_constant_weights(inputs) and has_few_steps and reach <= _LARGEST_WINDOW

    def lower(
        self, plan: Plan, x: View, filters: View, zero: View, their_zero: View, *, out: Output[View]
    ) -> None:
        weights, windows = _weights(filters, their_zero), (self.windows[0], self.windows[-1])
        zero = zero.broadcast_to((x.shape[0], *[1] * (x.rank - 1))).pick(-1, 0)
        if len(self.windows) == 1:
            x, zero, weights = x.insert_axis(1), zero.insert_axis(1), weights[:, None]
            out, windows = out.each(lambda view: view.insert_axis(1)), (Window(1), windows[1])
        inputs, outputs = weights.shape[-1], len(weights) // self.groups
        if inputs == 1 and self.groups > 1:
            x = repeat_channels(plan, x, outputs)
            run_depthwise(plan, x, zero, weights[..., 0], out, windows)
            return
        for group, own in enumerate(np.split(weights, self.groups)):
            parts = [view.slice(-1, group * outputs, outputs) for view in out.parts]
            channels = x.slice(-1, group * inputs, inputs)
            run_convolution(plan, channels, zero, own, out.with_parts(parts), windows)


@dataclass(frozen=True)
class IntegerConvTranspose(IntegerConv):
    """As `IntegerConv`, for `ConvTranspose`."""

    @property
    def of_floats(self) -> Conv | ConvTranspose:
        return ConvTranspose(self.windows, self.groups)

    def has_kernel(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        steps = 1 if inputs[1].shape[-1] == 1 else self.groups
        return has_few_phases(self.windows, steps) and super().has_kernel(inputs, outputs)

    def lower(
        self, plan: Plan, x: View, filters: View, zero: View, their_zero: View, *, out: Output[View]
    ) -> None:
        for phases in itertools.product(*map(phases_of, self.windows, x.shape[1:], out.shape[1:])):
            part, taps = out, filters
            for axis, phase in enumerate(phases, 1):
                part, taps = phase.outputs(part, axis), phase.taps(taps, axis)
            if part.array.size != 0:
                conv = IntegerConv(tuple(phase.window for phase in phases), self.groups)
                conv.lower(plan, x, taps, zero, their_zero, out=part)


def _are_constant_weights(inputs: Sequence[Tensor]) -> bool:
    _, weights, _, zero_point = inputs
    return weights.data is not None and zero_point.data is not None and weights.size != 0


def _weights(weights: View, zero_point: View) -> NDArray:
    values, zero = weights.data, zero_point.data
    assert values is not None
    assert zero is not None
    return less_zero_point(values, zero)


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
