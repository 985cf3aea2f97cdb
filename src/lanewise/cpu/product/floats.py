"""Lowers float convolutions and matrix products to layers."""

from collections.abc import Sequence
from functools import partial

from lanewise.cpu.depthwise.lowering import run_depthwise
from lanewise.cpu.elementwise.maps import as_float32
from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.cpu.product.choice import run_product
from lanewise.cpu.product.gemv.lowering import run_gemv
from lanewise.cpu.product.layer import Layer
from lanewise.cpu.product.winograd.schemes import may_suit
from lanewise.graph import Dim, Tensor, View
from lanewise.graph.dims import is_fixed, product
from lanewise.lang.dots import FLOAT32, Dot
from lanewise.ops.convolution import Conv
from lanewise.ops.matmul import MatMul
from lanewise.ops.rounded import Rounding
from lanewise.ops.windows import Window

#: For so few rows, packing a matrix that is not constant would take longer than the product.
_FEW_ROWS = 3


def _row_windows(op: Conv, *inputs: Tensor) -> Sequence[Window | None] | None:
    filters = inputs[1].shape
    if op.groups == 1 and may_suit(op.windows, filters[-1], filters[0]):
        return None
    is_one_step = op.groups == 1 or (filters[0], filters[-1]) == (op.groups, 1)
    return [op.windows[0], None, None][: len(inputs)] if is_one_step else None


@CPU.lowers(
    Conv,
    takes_epilogue=True,
    takes_short_operands=lambda op: op.groups == 1,
    row_windows=_row_windows,
)
def lower_conv(
    op: Conv,
    plan: Plan,
    x: View,
    filters: View,
    bias: View | None = None,
    *,
    out: Output[View],
    rounding: Rounding | None = None,
) -> None:
    layer = partial(Layer, dot=rounding.dot if rounding else FLOAT32, rounding=rounding)
    x, weights = plan.dense(x, rows_only=True), filters.move_axis(0, -1)
    if op.groups == 1 and all(window == Window(1) for window in op.windows):
        x, out = in_few_rows(x, out, plan)
        for _ in op.windows:
            weights = weights.pick(0, 0)
        weights = with_leading_axes(weights, x.rank - 1)
        run_product(plan, layer(x, weights, bias, out))
    elif op.groups == 1:
        run_product(plan, layer(x, with_leading_axes(weights, 1), bias, out, op.windows))
    elif filters.shape[-1] == 1:
        x = repeat_channels(plan, x, out.shape[-1] // op.groups)
        run_depthwise(plan, x, weights.pick(-2, 0), bias, out, op.windows)
    else:

        def by_group(view: View) -> View:
            parts = view.split_last(op.groups, view.shape[-1] // op.groups)
            return parts.move_axis(-2, 0)

        bias = bias and by_group(bias).insert_axis(1)
        weights = by_group(weights).insert_axis(1)
        run_product(plan, layer(by_group(x), weights, bias, out.each(by_group), op.windows))


def repeat_channels(plan: Plan, x: View, times: Dim) -> View:
    """Each channel `times` in a row, which makes a depth multiplier plain depthwise."""
    if times == 1:
        return x
    repeated = plan.dense(x.insert_axis(x.rank).broadcast_to((*x.shape, times)))
    merged = repeated.reshape((*x.shape[:-1], x.shape[-1] * times))
    assert merged is not None
    return merged


@CPU.lowers(MatMul, takes_epilogue=True)
def lower_matmul(
    op: MatMul, plan: Plan, a: View, b: View, bias: View | None = None, *, out: Output[View]
) -> None:
    for has_few_rows in plan.by_size(a.shape[-2], _FEW_ROWS) if b.data is None else [False]:
        if has_few_rows:
            run_gemv(plan, b.move_axis(-1, -2).insert_axis(b.rank - 2), a, bias, out)
        else:  # Each number of `a` is loaded once for each block of columns, so widen it first.
            run_matrices(plan, as_float32(plan, a), b, bias, out)


def run_matrices(
    plan: Plan,
    a: View,
    b: View,
    bias: View | None,
    out: Output[View],
    dot: Dot = FLOAT32,
    rounding: Rounding | None = None,
) -> None:
    """For (…, rows, depth) by (…, depth, columns), whose other axes broadcast."""
    a = plan.dense(a, rows_only=True)
    if all(n == 1 or step == 0 for n, step in zip(b.shape[:-2], b.strides, strict=False)):
        while b.rank > 2:
            b = b.pick(0, 0)
        a, out = in_few_rows(a.broadcast_to((*out.shape[:-1], a.shape[-1])), out, plan)
    a = with_leading_axes(a, len(out.shape) - a.rank)
    weights = with_leading_axes(b, a.rank - b.rank).insert_axis(a.rank - 2)
    run_product(plan, Layer(a, weights, bias, out, dot=dot, rounding=rounding))


def in_few_rows(x: View, out: Output[View], plan: Plan) -> tuple[View, Output[View]]:
    """For a window of one: the pixels in rows as long as their strides allow. An open batch of
    fixed images stays an axis of its own, so that the tiles fit each image exactly."""
    if plan.works_by_rows:
        return x, out
    image = out.shape[1:-1]
    if not is_fixed(out.shape[:1]) and is_fixed(image) and product(image) >= 16:
        pixels = (out.shape[0], product(image))
        flat, flat_out = x.reshape((*pixels, x.shape[-1])), out.reshape((*pixels, out.shape[-1]))
        if flat and flat_out:
            return flat, flat_out
    out, (x,) = out.merged_with(x, keep=1)
    return x, out


def with_leading_axes(view: View, count: int) -> View:
    return view.broadcast_to((*[1] * count, *view.shape))
