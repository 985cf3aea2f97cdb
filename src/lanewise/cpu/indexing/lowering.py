"""Lowers gathers and scatters to lookups, and ranges."""

from collections.abc import Sequence
from dataclasses import replace

from lanewise.cpu.elementwise.maps import copy, map_launch
from lanewise.cpu.indexing.kernel import (
    IndexedAxis,
    Lookup,
    copy_unless_same,
    count_up,
    gather,
    scatter,
)
from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.graph import Dim, Op, Shape, View
from lanewise.graph.backend import on_numbers
from lanewise.graph.dims import product
from lanewise.graph.tensor import BOOL
from lanewise.graph.views import merge_axes
from lanewise.ops.generators import Range
from lanewise.ops.indexing import (
    Combine,
    DynamicSlice,
    DynamicUpdate,
    Gather,
    GatherElements,
    GatherND,
    Indexing,
    ScatterElements,
    ScatterND,
)


def _lookup(op: Op, x: View, indices: View, shape: Shape) -> Lookup[View]:
    """Where in `x` each element of a result of `shape` is."""

    def along(axis: int, given: View) -> IndexedAxis[View]:
        return IndexedAxis(given, x.shape[axis], x.strides[axis])

    if isinstance(op, DynamicSlice):
        starts = [_aligned(indices.pick(0, axis), (), shape) for axis in range(x.rank)]
        counts = [size - count + 1 for size, count in zip(x.shape, shape, strict=True)]
        axes = tuple(map(IndexedAxis, starts, counts, x.strides))
        return Lookup(replace(x, shape=shape), axes, "clamp" if op.clamps else "fail")
    if isinstance(op, Gather):
        axis, batch = op.axis, op.batch_dims
        picked, between, after = indices.rank - batch, axis - batch, x.rank - axis - 1
        own = (*x.strides[:axis], *[0] * picked, *x.strides[axis + 1 :])
        its = (*indices.strides[:batch], *[0] * between, *indices.strides[batch:], *[0] * after)
        axes = (along(axis, _aligned(indices, its, shape)),)
    elif isinstance(op, GatherND):
        batch, end = op.batch_dims, op.batch_dims + int(indices.shape[-1])
        own = (*x.strides[:batch], *[0] * (indices.rank - 1 - batch), *x.strides[end:])
        its = (*indices.strides[:-1], *[0] * (x.rank - end))
        columns = (_aligned(indices.pick(-1, at), its, shape) for at in range(end - batch))
        axes = tuple(map(along, range(batch, end), columns))
    else:
        assert isinstance(op, GatherElements)
        own = tuple(0 if axis == op.axis else stride for axis, stride in enumerate(x.strides))
        axes = (along(op.axis, indices),)
    return Lookup(_aligned(x, own, shape), axes, "wrap" if op.wraps else "fail")


@CPU.lowers(Gather, GatherND, GatherElements, DynamicSlice, when=on_numbers, takes_epilogue=True)
def lower_gather(op: Indexing, plan: Plan, x: View, indices: View, *, out: Output[View]) -> None:
    lookup = _lookup(op, x, indices, out.shape)
    out, parts = out.merged_with(*lookup.parts, keep=0)
    launch = gather(x=lookup.with_parts(parts), y=out)
    items = product(out.shape[:-1])
    cycles = 8 * items + out.array.size // plan.target.lanes
    plan.run(launch, items=items, cycles=cycles, fails=_complaint(x))


@CPU.lowers(ScatterND, ScatterElements, when=on_numbers)
def lower_scatter(
    op: ScatterND | ScatterElements,
    plan: Plan,
    x: View,
    indices: View,
    updates: View,
    *,
    out: Output[View],
) -> None:
    reader = (
        GatherND(0, op.wraps) if isinstance(op, ScatterND) else GatherElements(op.axis, op.wraps)
    )
    _carry_over(plan, x, out.array)
    _scatter(plan, updates, out.array, reader, indices, op.combine)


@CPU.lowers(DynamicUpdate, when=on_numbers)
def lower_update(
    op: DynamicUpdate, plan: Plan, x: View, update: View, starts: View, *, out: Output[View]
) -> None:
    _carry_over(plan, x, out.array)
    _scatter(plan, update, out.array, DynamicSlice(update.shape, op.clamps), starts, "replace")


@CPU.lowers(Range, when=on_numbers, takes_epilogue=True)
def lower_range(op: Range, plan: Plan, start: View, step: View, *, out: Output[View]) -> None:
    plan.run(count_up(start=start, step=step, y=out), items=1, cycles=op.count)


def store_slice(plan: Plan, x: View, stack: View, index: View) -> None:
    """`stack[index] = x`, for a scalar index."""
    _scatter(plan, x, stack, Gather(0), index, "replace")


def _carry_over(plan: Plan, x: View, out: View) -> None:
    """Copies `x`, unless the caller turns out to have given its memory for the result too."""
    if x == out or not (x.is_dense and out.is_dense):
        copy(plan, x, out)
        return
    launch, items = map_launch(x.as_bits(), Output(out.as_bits()), plan.target)
    cycles = 4 * x.size // plan.target.lanes
    plan.run(copy_unless_same(x=x, y=out, copy=launch), items=items, cycles=cycles)


def _scatter(plan: Plan, updates: View, out: View, reader: Op, indices: View, how: Combine) -> None:
    """Writes where `reader` would read. One thread does it all, since updates may meet."""
    if out.dtype == BOOL and how == "add":
        how = "max"  # Their sum is "or", as in NumPy.
    if updates.size != 0:
        at = _lookup(reader, out, indices, updates.shape)
        updates, *parts = merge_axes([updates, *at.parts])
        launch = scatter(x=updates, y=at.with_parts(parts), combine=how)
        plan.run(launch, items=1, cycles=updates.size, fails=_complaint(out))


def _complaint(x: View) -> str:
    return f"an index is out of range for the shape {x.shape}"


def _aligned(view: View, strides: Sequence[Dim], shape: Shape) -> View:
    """`view` with a result's shape: these strides on its last axes, and 0 on any before them."""
    return replace(view, shape=shape, strides=(*[0] * (len(shape) - len(strides)), *strides))
