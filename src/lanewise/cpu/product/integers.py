"""Lowers 8-bit convolutions and matrix products to layers."""

from dataclasses import dataclass, replace

import numpy as np

from lanewise.cpu.depthwise.int8_lowering import run_int8_depthwise
from lanewise.cpu.elementwise.maps import run_map
from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.cpu.product.choice import run_product
from lanewise.cpu.product.floats import repeat_channels, run_matrices
from lanewise.cpu.product.int8.lowering import ONE_PIXEL, Windows
from lanewise.cpu.product.int8.packing import less_zero_point
from lanewise.cpu.product.layer import Layer
from lanewise.graph import NDArray, View
from lanewise.graph.backend import Tensors, always
from lanewise.graph.dims import is_fixed, product
from lanewise.graph.tensor import I32
from lanewise.lang import Vec, convert
from lanewise.lang.dots import INT16
from lanewise.ops.integer_products import IntegerConv, IntegerMatMul
from lanewise.ops.windows import Window

#: Each group is a step of its own.
_MOST_GROUPS = 256
#: The kernels copy the inputs under a window, and count them in 32 bits.
_LARGEST_WINDOW = 1 << 22


@CPU.lowers(IntegerMatMul, when=always, takes_epilogue=True)
def lower_integer_matmul(
    op: IntegerMatMul,
    plan: Plan,
    a: View,
    b: View,
    a_zero: View,
    b_zero: View,
    *,
    out: Output[View],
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


def has_integer_kernel(op: IntegerConv, inputs: Tensors, outputs: Tensors) -> bool:
    x, filters, _, their_zero = inputs
    if len(op.windows) > 2 or not is_fixed(x.shape[-1:]):
        return False
    reach = product(window.extent + window.stride for window in op.windows) * x.shape[-1]
    has_few_steps = filters.shape[-1] == 1 or op.groups <= _MOST_GROUPS
    are_constant = filters.data is not None and their_zero.data is not None and filters.size != 0
    return are_constant and has_few_steps and reach <= _LARGEST_WINDOW


@CPU.lowers(IntegerConv, when=has_integer_kernel, takes_epilogue=True)
def lower_integer_conv(
    op: IntegerConv,
    plan: Plan,
    x: View,
    filters: View,
    zero: View,
    their_zero: View,
    *,
    out: Output[View],
) -> None:
    weights, windows = _weights(filters, their_zero), (op.windows[0], op.windows[-1])
    zero = zero.broadcast_to((x.shape[0], *[1] * (x.rank - 1))).pick(-1, 0)
    if len(op.windows) == 1:
        x, zero, weights = x.insert_axis(1), zero.insert_axis(1), weights[:, None]
        out, windows = out.each(lambda view: view.insert_axis(1)), (Window(1), windows[1])
    inputs, outputs = weights.shape[-1], len(weights) // op.groups
    if inputs == 1 and op.groups > 1:
        x = repeat_channels(plan, x, outputs)
        run_int8_depthwise(plan, x, zero, weights[..., 0], out, windows)
        return
    for group, own in enumerate(np.split(weights, op.groups)):
        parts = [view.slice(-1, group * outputs, outputs) for view in out.parts]
        channels = x.slice(-1, group * inputs, inputs)
        run_convolution(plan, channels, zero, own, out.with_parts(parts), windows)


def _weights(weights: View, zero_point: View) -> NDArray:
    values, zero = weights.data, zero_point.data
    assert values is not None
    assert zero is not None
    return less_zero_point(values, zero)


def run_convolution(
    plan: Plan, x: View, zero: View, filters: NDArray, out: Output[View], windows: Windows
) -> None:
    """`filters` is (outputs, height, width, inputs), less its zero points. `zero` is that of `x`,
    and broadcasts to the pixels of the output."""
    x, windows = _without_unread_pixels(plan.dense(x, rows_only=True), out, windows)
    zero = zero.broadcast_to(out.shape[:-1])
    if windows == ONE_PIXEL:
        x, zero, out = _in_long_rows(x, zero, out)
    weights = View.of(np.ascontiguousarray(filters)).move_axis(0, -1)
    run_product(plan, Layer(x, weights, None, out, windows, zero=zero))


def _without_unread_pixels(x: View, out: Output[View], windows: Windows) -> tuple[View, Windows]:
    """Turns the stride of an unpadded window of one pixel into a stride of the view."""
    changed = list(windows)
    for at, (axis, window) in enumerate(zip((-3, -2), windows, strict=True)):
        is_unpadded = window.before == 0 and is_fixed([window.after]) and window.after <= 0
        if window.size == 1 and is_unpadded:
            x, changed[at] = x.slice(axis, 0, out.shape[axis], window.stride), Window(1)
    return x, (changed[0], changed[1])


def _in_long_rows(x: View, zero: View, out: Output[View]) -> tuple[View, View, Output[View]]:
    """For a window of one pixel. An open batch of fixed images stays an axis of its own, so that
    the tiles fit each image exactly."""
    views = [x, zero.insert_axis(zero.rank)]
    image = out.shape[1:-1]
    if not is_fixed(out.shape[:1]) and is_fixed(image) and product(image) >= 16:
        first, views = out.shape[0], [*out.parts, *views]
        merged, (x, zero) = out.each(lambda v: v.pick(0, 0)).merged_with(
            *(view.pick(0, 0) for view in views[-2:]), keep=1
        )
        *parts, x, zero = (
            replace(new, shape=(first, *new.shape), strides=(old.strides[0], *new.strides))
            for old, new in zip(views, [*merged.parts, x, zero], strict=True)
        )
        out = out.with_parts(parts)
    else:
        out, (x, zero) = out.merged_with(*views, keep=1)
    axis = x.rank - 2
    return (
        x.insert_axis(axis),
        zero.insert_axis(axis).pick(-1, 0),
        out.each(lambda view: view.insert_axis(axis)),
    )


@dataclass(frozen=True)
class _AsInt16:
    """The epilogue that makes an operand: x − zero in the lower half of a lane, under a 0."""

    def vector(self, *operands: Vec) -> Vec:
        x, zero = (convert(operand, I32) for operand in operands)
        return (x - zero) & 0xFFFF


def run_matmul(plan: Plan, a: tuple[View, View], b: tuple[View, View], out: Output[View]) -> None:
    """For two matrices, each with its zero point, of which neither can be packed ahead."""

    def as_int16(x: View, zero: View) -> View:
        lanes = View.fresh(x.shape, I32)
        if x.size != 0:
            run_map(plan, x, Output(lanes, _AsInt16(), (zero.broadcast_to(x.shape),)))
        return lanes

    run_matrices(plan, as_int16(*a), as_int16(*b), None, out, INT16)
