"""Chooses a float layer's arithmetic among those that it is allowed, and lowers the narrow ones."""

from collections.abc import Sequence
from dataclasses import replace

from lanewise.cpu.costs import Cpu
from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.cpu.product.choice import choose
from lanewise.cpu.product.floats import run_matrices
from lanewise.cpu.product.layer import Layer
from lanewise.graph import Node, Tensor, View
from lanewise.graph.backend import always
from lanewise.graph.dims import ceil_div, product, typical
from lanewise.graph.tensor import I32
from lanewise.lang.dots import BFLOAT16, INT16, Dot, narrow_dots
from lanewise.ops.convolution import Conv, ConvTranspose
from lanewise.ops.matmul import MatMul
from lanewise.ops.rounded import Rounded, Rounding
from lanewise.ops.windows import Window
from lanewise.passes.narrowing import Option

#: The most values that share a scale. Fewer would round better, but each block's sums take a few
#: instructions to scale.
_MOST_BYTES, _MOST_INT16 = 256, 512
#: With fewer lanes of depth, a sum is mostly its start and end.
_LEAST_STEPS = 8


def product_options(node: Node, target: Cpu) -> list[Option]:
    """Float32, and each narrower arithmetic that the target has for this product."""
    layer, has_constant_weights = _one_product(node), node.inputs[1].data is not None
    depth, options = int(layer.weights.shape[-2]), []
    times = typical(node.output.size) / max(typical(product(layer.out.shape)), 1)
    for dot in narrow_dots(target):
        fits = depth >= _LEAST_STEPS * dot.depth and (dot != BFLOAT16 or depth % 2 == 0)
        # Integers share a scale. Only constant weights show which of a block's terms are large.
        if not fits or not (has_constant_weights or dot == BFLOAT16):
            continue
        rounding = Rounding.of(dot, depth, _most_values(dot, depth))
        *taps, _, channels = layer.weights.shape
        weights = View.fresh((*taps, rounding.lanes(depth), channels), I32)
        rounded = replace(layer, weights=weights, dot=dot, rounding=rounding)
        rows = typical(node.inputs[0].size) / depth
        # Weights that are not constant are transposed, rounded, and transposed back.
        rows += 0 if has_constant_weights else 3 * typical(node.inputs[1].size) / depth
        cycles = rows * target.costs.rounding(rounding, depth, target) + target.costs.step
        options.append(Option(rounding, times * choose(rounded, target).cycles + cycles))
    return [Option(None, times * choose(layer, target).cycles), *options] if options else []


def _most_values(dot: Dot, depth: int) -> int:
    return depth if dot == BFLOAT16 else _MOST_INT16 if dot == INT16 else _MOST_BYTES


def _one_product(node: Node) -> Layer:
    """As lowering will see the node, or one of its groups, phases or matrices."""
    x, weights, y = node.inputs[0], node.inputs[1], node.output
    view = (
        View.fresh(weights.shape, weights.dtype) if weights.data is None else View.of(weights.data)
    )
    if isinstance(op := node.op, Conv | ConvTranspose):
        view = view.slice(0, 0, view.shape[0] // op.groups).move_axis(0, -1)
        windows, pixels = op.windows, y.shape[:-1]
        if isinstance(op, ConvTranspose):
            windows = tuple(Window(ceil_div(each.size, each.stride)) for each in windows)
            for axis, window in enumerate(windows):
                view = view.slice(axis, 0, window.size)
        if any(window != Window(1) for window in windows):
            source = View.fresh((*x.shape[:-1], view.shape[-2]), x.dtype)
            out = Output(View.fresh((*pixels, view.shape[-1]), y.dtype))
            return Layer(source, view.insert_axis(0), None, out, windows)
    rows = product(y.shape[:-1]) if product(view.shape[:-2]) == 1 else y.shape[-2]
    while view.rank > 2:
        view = view.pick(0, 0)
    a, c = (View.fresh((rows, n), y.dtype) for n in view.shape)
    return Layer(a, view.insert_axis(0), None, Output(c))


def _row_windows(op: Rounded, *inputs: Tensor) -> Sequence[Window | None] | None:
    if isinstance(op.op, Conv) and op.op.groups == 1:
        return [op.op.windows[0], None, None][: len(inputs)]
    return None


@CPU.lowers(
    Rounded,
    when=always,
    takes_epilogue=True,
    takes_short_operands=lambda op: CPU[op.op].takes_short_operands(op.op),
    row_windows=_row_windows,
)
def lower_rounded(
    op: Rounded, plan: Plan, x: View, weights: View, bias: View | None = None, *, out: Output[View]
) -> None:
    x = x if x.dtype == I32 else in_pairs(plan, x)
    if isinstance(op.op, MatMul):
        run_matrices(plan, x, weights, bias, out, op.rounding.dot, op.rounding)
    else:
        CPU[op.op].lower(op.op, plan, x, weights, bias, out=out, rounding=op.rounding)


def in_pairs(plan: Plan, x: View) -> View:
    """Rows of bfloat16 as the lanes that hold two each."""
    if not x.has_dense_rows or any(n % 2 != 0 for n in (x.offset, *x.strides[:-1])):
        x = plan.dense(x)
    shape, strides = (*x.shape[:-1], x.shape[-1] // 2), (*(n // 2 for n in x.strides[:-1]), 1)
    return replace(x, dtype=I32, shape=shape, strides=strides, offset=x.offset // 2)
