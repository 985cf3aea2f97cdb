"""Lowers float convolutions and matrix products to layers."""

from lanewise.cpu.product.choice import run_product
from lanewise.cpu.product.layer import Layer
from lanewise.graph import View
from lanewise.graph.dims import is_fixed, product
from lanewise.kernels.output import Output
from lanewise.lang.dots import FLOAT32, Dot
from lanewise.ops.lowering import Plan


def run_matrices(
    plan: Plan, a: View, b: View, bias: View | None, out: Output[View], dot: Dot = FLOAT32
) -> None:
    """For (…, rows, depth) by (…, depth, columns), whose other axes broadcast."""
    a = plan.dense(a, rows_only=True)
    if all(n == 1 or step == 0 for n, step in zip(b.shape[:-2], b.strides, strict=False)):
        while b.rank > 2:
            b = b.pick(0, 0)
        a, out = in_few_rows(a.broadcast_to((*out.shape[:-1], a.shape[-1])), out, plan)
    a = with_leading_axes(a, len(out.shape) - a.rank)
    weights = with_leading_axes(b, a.rank - b.rank).insert_axis(a.rank - 2)
    run_product(plan, Layer(a, weights, bias, out, dot=dot))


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
