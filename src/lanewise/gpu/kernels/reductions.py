"""Reductions, and gemv, which is a sum of products along rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from lanewise.gpu.kernels.rows import Rows
from lanewise.gpu.lowering import GPU, Plan
from lanewise.gpu.wgsl.formulas import bits_of
from lanewise.gpu.wgsl.memory import LANES
from lanewise.gpu.wgsl.teams import MAXIMUM, PRODUCT, SUM
from lanewise.graph import Shape, View
from lanewise.graph.backend import Tensors, on_floats
from lanewise.graph.destination import Destination
from lanewise.graph.dims import ceil_div, product, round_up
from lanewise.graph.tensor import F32
from lanewise.ops.reduction import Reduce, identity

#: A reduction is split only into pieces of so many elements, and only into so many.
_PIECE, _FEWEST_PIECES = 2048, 4


def largest(rows: Rows, sign: int = 0) -> str:
    """The bits of each row's maximum, in which a NaN wins. With the sign bit, of its minimum."""
    k = rows.k
    key = k.var("vec4u()")
    for _, x in rows.values(fill=bits_of(-np.inf) ^ sign):
        k.do(f"{key} = max({key}, to_key({x} ^ vec4u({sign}u)));")
    return k.let(f"from_key({rows.combined(key, MAXIMUM, 'u32')}) ^ vec4u({sign}u)")


def folded(rows: Rows, combine: str = SUM, start: float = 0) -> str:
    k = rows.k
    total = k.var(f"vec4f({start})")
    for _, x in rows.values(fill=bits_of(start)):
        k.do(f"{total} = {combine.format(total, f'floats({x})')};")
    return rows.combined(total, combine)


def mean(rows: Rows, total: str, count: int) -> str:
    if count == 0:
        return rows.k.let("floats(vec4u(NAN))")
    return rows.k.let(f"{total} / f32({rows.k.number(count)})")


def _reduces_floats(op: Reduce, inputs: Tensors, outputs: Tensors) -> bool:
    return on_floats(op, inputs, outputs) and op.type_for(inputs[0].dtype) in (inputs[0].dtype, F32)


@GPU.lowers(Reduce, when=_reduces_floats, takes_epilogue=True)
def lower_reduce(op: Reduce, plan: Plan, x: View, *, out: Destination[View]) -> None:
    def run(x: View, out: Destination[View], divisor: int = 1) -> None:
        rows = Rows(op.name, plan, [x], out, [axis - rank for axis in op.axes], reduces=True)
        if op.kind in ("max", "min"):
            rows.store_reduced(largest(rows, sign=bits_of(-0.0) if op.kind == "min" else 0))
        else:
            total = folded(rows, PRODUCT if op.kind == "product" else SUM, identity(op.kind, F32))
            total = mean(rows, total, divisor) if op.kind == "mean" else total
            rows.store_reduced(f"bits({total})")
        rows.run()

    rank, count = x.rank, int(product(x.shape[axis] for axis in op.axes))
    if op.axes:
        longest = max(op.axes, key=lambda axis: int(x.shape[axis]))
        x = _partials(plan, [x], longest, out.shape, run) or x
    run(x, out, count)


def run_gemv(plan: Plan, matrix: View, vector: View, *bias: View, out: Destination[View]) -> None:
    """Sums over the last axis but one. The other views broadcast to the matrix."""

    def run(matrix: View, vector: View, out: Destination[View], bias: Sequence[View] = ()) -> None:
        rows = Rows("gemv", plan, [matrix, vector, *bias], out, [-2], reduces=True)
        k, (a, x, *biases) = rows.k, rows.arrays
        total = k.var("vec4f()")
        for place in rows.places():
            first, second = (y.load(place.position, place.inside, fill=0) for y in (a, x))
            k.do(f"{total} = fma(floats({first}), floats({second}), {total});")
        terms = [rows.combined(total, SUM), *(f"floats({y.load(rows.origin)})" for y in biases)]
        rows.store_reduced(f"bits({' + '.join(terms)})")
        rows.run()

    views = [matrix, vector.broadcast_to(matrix.shape)]
    if sums := _partials(plan, views, matrix.rank - 2, out.shape, run):
        matrix, vector = sums, View.of(np.ones(1, F32))
    run(matrix, vector, out, bias)


def _partials(
    plan: Plan, views: Sequence[View], axis: int, shape: Shape, run: Callable[..., None]
) -> View | None:
    """Split-K: where results are too few to keep the device busy, pieces of `axis` are reduced
    apart, by `run(*views, out)`. Their results lie along that axis, for a second step to join."""
    length, results = int(views[0].shape[axis]), int(product(shape))
    count = min(int(views[0].size) // results // _PIECE, plan.busy_threads // results, length)
    if count < _FEWEST_PIECES:
        return None
    piece = round_up(ceil_div(length, count), LANES)
    whole, rest = divmod(length, piece)
    partials = View.fresh((whole + bool(rest), *shape), F32)

    def pieces(x: View, first: int, count: int, size: int) -> View:
        part = x.slice(axis, first * piece, size)
        strides = (piece * x.strides[axis], *part.strides)
        return replace(part, shape=(count, *part.shape), strides=strides)

    for first, count, size in ((0, whole, piece), (whole, 1, rest)):
        if count and size:
            parts = (pieces(x, first, count, size) for x in views)
            run(*parts, Destination(partials.slice(0, first, count)))
    return partials.pick(axis + 1, 0).move_axis(0, axis)
