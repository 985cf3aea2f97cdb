"""Lowers 8-bit convolutions and matrix products to layers."""

from dataclasses import dataclass, replace

import numpy as np

from lanewise.cpu.product.choice import run_product
from lanewise.cpu.product.floats import run_matrices
from lanewise.cpu.product.int8.lowering import ONE_PIXEL, Windows
from lanewise.cpu.product.layer import Layer
from lanewise.graph import NDArray, View
from lanewise.graph.dims import is_fixed, product
from lanewise.graph.tensor import I32
from lanewise.kernels.output import Output
from lanewise.kernels.windows import Window
from lanewise.lang import Vec, convert
from lanewise.lang.dots import INT16
from lanewise.ops.lowering import Plan
from lanewise.ops.mapping import run_map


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
        if (
            window.size == 1
            and window.before == 0
            and is_fixed([window.after])
            and window.after <= 0
        ):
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
