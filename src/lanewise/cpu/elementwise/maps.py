"""Runs a map or a copy: orders the axes, and picks the kernel that suits them."""

import math
from collections.abc import Sequence
from dataclasses import replace

from lanewise.cpu.elementwise.kernel import (
    BLOCK,
    Unrolling,
    map_joined_rows,
    map_long_rows,
    map_short_rows,
)
from lanewise.cpu.elementwise.transposing_kernel import LARGEST_TILE, map_transposing
from lanewise.cpu.lowering import Plan
from lanewise.cpu.output import Output
from lanewise.graph import Dim, View
from lanewise.graph.dims import bounds, ceil_div, larger, product, round_up, typical
from lanewise.graph.tensor import F32
from lanewise.graph.views import merge_axes
from lanewise.lang import Launch, Target
from lanewise.lang.gathers import NEAR, is_near

#: In a row this long, aligned stores repay the partial vector that leads up to them.
_ALIGNED_ROW = 1024
#: Rows and columns in one item of a transposition.
_TRANSPOSED_BLOCK = (64, 64)
#: Lines that lie multiples of the span apart compete in L1, which has room for about this many.
_CACHE_WAYS, _CACHE_SPAN = 8, 2048


def run_map(plan: Plan, x: View, out: Output[View]) -> None:
    """Passes `x`, broadcast to the output's shape, through the output's epilogue."""
    x = x.broadcast_to(out.shape)
    launch, items = map_launch(x, out, plan.target)
    cycles_a_vector = 2 * (1 + len(out.parts)) + (0 if out.epilogue is None else 2)
    plan.run(launch, items=items, cycles=x.size * cycles_a_vector // plan.target.lanes)


def copy(plan: Plan, source: View, destination: View) -> None:
    """Copies bits, broadcasting `source`. It is no step at all if they are already in place."""
    if source != destination and destination.size != 0:
        source = source.broadcast_to(destination.shape)
        run_map(plan, source.as_bits(), Output(destination.as_bits()))


def map_launch(x: View, out: Output[View], target: Target) -> tuple[Launch, Dim]:
    """The kernel for a map of views of one shape, and its number of items."""
    views = _in_order_of_first([*out.parts, x])
    *outer, length = views[0].shape
    unrolling = _unrolling(views, target, is_copy=out.epilogue is None)
    if outer and (tile_rows := _joined_rows(views, unrolling.width)):
        height = round_up(BLOCK // length, tile_rows)
        y = out.with_parts(views[:-1])
        launch = map_joined_rows(
            x=views[-1], y=y, width=unrolling.width, tile_rows=tile_rows, height=height
        )
        return launch, product(outer[:-1]) * ceil_div(outer[-1], height)
    if (axis := _transposed_axis(views)) is not None:
        *parts, x = (view.move_axis(axis, -2) for view in views)
        return _transposing_launch(x, out.with_parts(parts), unrolling)
    x, y = views[-1], out.with_parts(views[:-1])
    if outer and typical(length) < BLOCK:
        rows = ceil_div(BLOCK, larger(length, 1))
        launch = map_short_rows(x=x, y=y, unrolling=unrolling, height=rows)
        return launch, product(outer[:-1]) * ceil_div(outer[-1], rows)
    return map_long_rows(x=x, y=y, unrolling=unrolling), product(outer) * ceil_div(length, BLOCK)


def _in_order_of_first(views: Sequence[View]) -> list[View]:
    """With the axes in the order that the first view has in memory, and as few as can be."""
    strides = views[0].strides

    def distance(axis: int) -> int:
        return max(typical(strides[axis]), typical(-strides[axis]))

    order = sorted(range(len(strides)), key=distance, reverse=True)
    return merge_axes([view.transpose(order) for view in views])


def _unrolling(views: Sequence[View], target: Target, *, is_copy: bool) -> Unrolling:
    out = views[0]
    length = out.shape[-1]
    all_dense = all(view.strides[-1] in (0, 1) for view in views)
    if not is_copy:
        width, unroll = target.lanes, 4 if all_dense else 1
    elif all_dense and typical(length) > NEAR:
        width, unroll = target.vector_bytes // out.dtype.itemsize, 4
    else:  # Shuffles of small elements are cheap only within 16 bytes.
        width, unroll = min(target.vector_bytes // out.dtype.itemsize, 16), 1
    aligns = all_dense and out.strides[-1] == 1 and (out.rank == 1 or isinstance(length, int))
    return Unrolling(width, unroll, aligns and bounds(length)[1] >= _ALIGNED_ROW)


def _joined_rows(views: Sequence[View], width: int) -> int:
    """How many rows fill whole vectors, if the output's rows are worth joining, and else 0."""
    out = views[0]
    columns = out.shape[-1]
    if not isinstance(columns, int) or out.strides[-2:] != (columns, 1):
        return 0
    vectors = columns // math.gcd(columns, width)
    # Rows that lie apart cost a load and a shuffle each, which only saves time on an epilogue.
    joins_cheaply = all(
        view.strides[-2] in (0, 1) or view.strides[-2:] == (columns, 1) or is_near(view.strides[-2])
        for view in views
    )
    is_planar = any(view.strides[-2] == 1 and view.strides[-1] != 0 for view in views)
    if not joins_cheaply or columns % width == 0 or vectors > 16 or (is_planar and columns > NEAR):
        return 0
    return vectors * width // columns


def _transposed_axis(views: Sequence[View]) -> int | None:
    """An axis along which some operand is dense, where only the output is along the last."""
    if views[0].strides[-1] == 1:
        for view in views[1:]:
            if view.strides[-1] not in (0, 1) and 1 in view.strides:
                return view.strides.index(1)
    return None


def _transposing_launch(x: View, y: Output[View], unrolling: Unrolling) -> tuple[Launch, Dim]:
    *outer, rows, columns = x.shape
    height, width = _TRANSPOSED_BLOCK
    if isinstance(rows, int) and rows < height:
        height, width = rows, round_up(BLOCK // rows, width)
    # A margin at the left also keeps the stage's own rows from competing in the cache.
    shape = (height + (0 if rows == height else LARGEST_TILE), width + LARGEST_TILE)

    def stage(view: View) -> View | None:
        is_transposed = view.strides[-2] == 1 and view.strides[-1] not in (0, 1)
        is_staged = is_transposed and (y.epilogue is not None or _rows_compete(y.array))
        return View.fresh(shape, view.dtype, per_thread=True) if is_staged else None

    stages = tuple(map(stage, (x, *y.operands)))
    unrolling = replace(unrolling, unroll=1, aligns=False)
    launch = map_transposing(stages=stages, x=x, y=y, block=(height, width), unrolling=unrolling)
    return launch, product(outer) * ceil_div(rows, height) * ceil_div(columns, width)


def _rows_compete(view: View) -> bool:
    """Whether a tile's rows would evict one another, so that it is better written row by row."""
    stride = view.strides[-2] * view.dtype.itemsize
    is_aliased = isinstance(stride, int) and stride % _CACHE_SPAN == 0
    return is_aliased and typical(view.shape[-2]) > _CACHE_WAYS


def as_float32(plan: Plan, x: View) -> View:
    if x.dtype == F32:
        return x
    wide = View.fresh(x.shape, F32)
    run_map(plan, x, Output(wide))
    return wide
