"""Lowers reductions: orders the axes, and picks the one that the lanes go along."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.cpu.reduction import kernel as kernels
from lanewise.graph import Dim, DType, View
from lanewise.graph.backend import Tensors, on_numbers
from lanewise.graph.dims import ceil_div, product, typical
from lanewise.graph.tensor import F32, F64
from lanewise.graph.views import merge_axes
from lanewise.lang import Launch, Target, register_type
from lanewise.ops.reduction import ArgExtreme, CumulativeSum, Reduce, identity, with_ones

#: A reduction with few results is cut into pieces of about this many elements, for threads to
#: share. The cut depends on the shape alone, and so does the order of a sum.
_PIECE = 1 << 14
_MOST_PIECES = 16


def _has_kernel(op: Reduce, inputs: Tensors, outputs: Tensors) -> bool:
    return on_numbers(op, inputs, outputs) and (op.kind != "mean" or outputs[0].dtype.kind == "f")


@CPU.lowers(Reduce, when=_has_kernel, takes_epilogue=True)
def lower_reduce(op: Reduce, plan: Plan, x: View, *, out: Output[View]) -> None:
    count = product(x.shape[axis] for axis in op.axes)
    kind = "sum" if op.kind == "mean" else op.kind
    divisor = count if op.kind == "mean" else None
    dtype = result = register_type(op.type_for(x.dtype))
    if op.kind == "mean" and x.dtype.kind != "f" and not _sums_exactly(x.dtype, count):
        dtype = F64
    reducer = kernels.Reducer(kind, dtype, identity(kind, dtype), divisor, result)
    x, out = _results_first(x, out, op.axes)
    items = typical(_kernel_for(x, out.array, plan.target)[1])
    pieces = min(typical(x.size) // _PIECE, _MOST_PIECES // items, typical(x.shape[out.array.rank]))
    if pieces > 1:
        partial = View.fresh((pieces, *out.shape), dtype)
        _run_reduction(plan, x, Output(partial), replace(reducer, divisor=None))
        x = partial.move_axis(0, -1)
    _run_reduction(plan, x, out.each(lambda view: view.insert_axis(0)), reducer)


@CPU.lowers(ArgExtreme, when=on_numbers)
def lower_arg_extreme(op: ArgExtreme, plan: Plan, x: View, *, out: Output[View]) -> None:
    x, out = _results_first(x, out, [op.axis])
    y, lanes = out.array, plan.target.lanes
    body, items = kernels.find_in_rows, y.size
    if not _lanes_go_along(x, y, plan.target):
        body = kernels.find_in_columns
        items = product(y.shape[:-1]) * ceil_div(y.shape[-1], lanes)
    reducer = kernels.Reducer(op.kind, register_type(x.dtype), identity(op.kind, x.dtype))
    launch = body(x=x, y=y, reducer=replace(reducer, nan_wins=op.nan_wins), last=op.last)
    plan.run(launch, items=items, cycles=3 * x.size // lanes)


@CPU.lowers(CumulativeSum, when=on_numbers)
def lower_cumulative_sum(op: CumulativeSum, plan: Plan, x: View, *, out: Output[View]) -> None:
    length = x.shape[op.axis]
    views = [view.move_axis(op.axis, -1) for view in (x, out.array)]
    if op.reverse:
        views = [view.slice(-1, length - 1, length, -1) for view in views]
    x, y = merge_axes(views, keep=1)
    width = plan.target.lanes if x.strides[-2] == y.strides[-2] == 1 else 1
    launch = kernels.running_sums(x=x, y=y, exclusive=op.exclusive, width=width)
    plan.run(launch, items=product(x.shape[:-2]), cycles=3 * x.size // width)


def _sums_exactly(dtype: DType, count: Dim) -> bool:
    """Whether a lane of float32 holds any sum of that many integers."""
    return isinstance(count, int) and count << 8 * dtype.itemsize <= 2 ** (np.finfo(F32).nmant + 1)


def _results_first(x: View, out: Output[View], axes: Sequence[int]) -> tuple[View, Output[View]]:
    """Both with as few axes as can be: the results' first, then in `x` the reduced ones."""
    firsts = replace(x, shape=with_ones(x.shape, axes))
    out, (kept,) = out.merged_with(firsts, keep=0)
    by_stride = sorted(axes, key=lambda axis: -_distance(x.strides[axis]))
    (reduced,) = merge_axes([x.transpose(by_stride)])
    return replace(x, shape=kept.shape + reduced.shape, strides=kept.strides + reduced.strides), out


def _distance(stride: Dim) -> int:
    return abs(typical(stride))


def _lanes_go_along(x: View, results: View, target: Target) -> bool:
    """Whether the last reduced axis suits the lanes better than the last axis of the results."""
    last = results.rank - 1
    if results.shape[last] == 1:
        return True
    is_short = typical(x.shape[-1]) < min(target.lanes // 2, typical(results.shape[last]))
    return not is_short and _distance(x.strides[-1]) < _distance(x.strides[last])


def _kernel_for(x: View, results: View, target: Target) -> tuple[Callable[..., Launch], Dim]:
    """The kernel, and its items of work."""
    along = _lanes_go_along(x, results, target)
    block = target.lanes * (1 if along else kernels.COLUMN_VECTORS)
    items = product(results.shape[:-1]) * ceil_div(results.shape[-1], block)
    return kernels.reduce_rows if along else kernels.reduce_columns, items


def _run_reduction(plan: Plan, x: View, out: Output[View], reducer: kernels.Reducer) -> None:
    """`out` has a first axis of pieces."""
    body, items = _kernel_for(x, out.array.pick(0, 0), plan.target)
    launch = body(x=x, y=out, reducer=reducer)
    plan.run(launch, items=out.shape[0] * items, cycles=x.size // plan.target.lanes)
