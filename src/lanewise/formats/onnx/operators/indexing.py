"""Operators that pick elements by index or by value."""

from dataclasses import replace

import numpy as np

from lanewise.formats.onnx.measuring import sizes_of
from lanewise.formats.onnx.operators.elementwise import at_least_float32
from lanewise.formats.onnx.signatures import choice, translates
from lanewise.graph import Builder, Tensor, constant
from lanewise.graph.dims import smaller
from lanewise.graph.tensor import I64
from lanewise.ops import selection, sorting, suppression
from lanewise.ops.arithmetic import (
    Where,
    add,
    divide,
    greater_equal,
    less,
    less_equal,
    maximum,
    subtract,
)
from lanewise.ops.casts import cast
from lanewise.ops.generators import counting, one_hot
from lanewise.ops.indexing import Gather, GatherElements, GatherND, ScatterElements, ScatterND
from lanewise.ops.movement import Slice
from lanewise.ops.rounding import floor_divide
from lanewise.ops.shapes import (
    broadcast_to,
    concat,
    reshape,
    resolve_axis,
    split,
    squeeze,
    transpose,
)

_COMBINATIONS = {
    "none": "replace",
    "add": "add",
    "mean": "add",
    "mul": "multiply",
    "max": "max",
    "min": "min",
}


@translates("Gather")
def _gather(b: Builder, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = resolve_axis(axis, x.rank)
    if indices.size != 1 or indices.data is None or indices.dtype.kind != "i":
        return b.apply(Gather(axis, wraps=True), x, indices)
    # One fixed index needs no copy.
    index = indices.data.item()
    picked = b.apply(Slice(axis, index + x.shape[axis] if index < 0 else index, 1), x)
    return reshape(b, picked, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@translates("GatherElements")
def _gather_elements(b: Builder, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return b.apply(GatherElements(resolve_axis(axis, x.rank), wraps=True), x, indices)


@translates("GatherND")
def _gather_nd(b: Builder, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return b.apply(GatherND(batch_dims, wraps=True), x, indices)


@translates("ScatterElements", "Scatter")
def _scatter_elements(
    b: Builder,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> Tensor:
    op = ScatterElements(resolve_axis(axis, x.rank), wraps=True)
    return _scatter(b, op, reduction, x, indices, updates)


@translates("ScatterND")
def _scatter_nd(
    b: Builder, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    return _scatter(b, ScatterND(wraps=True), reduction, x, indices, updates)


def _scatter(
    b: Builder,
    op: ScatterElements | ScatterND,
    reduction: str,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
) -> Tensor:
    op = replace(op, combine=choice("reduction", reduction, _COMBINATIONS))
    if reduction != "mean":
        return b.apply(op, x, indices, updates)
    sums = b.apply(op, at_least_float32(b, x), indices, at_least_float32(b, updates))
    ones = [broadcast_to(b, constant(1, sums.dtype), y.shape) for y in (x, updates)]
    counts = b.apply(op, ones[0], indices, ones[1])
    return cast(b, b.apply(divide if x.dtype.kind == "f" else floor_divide, sums, counts), x.dtype)


@translates("NonZero")
def _non_zero(b: Builder, x: Tensor) -> Tensor:
    return transpose(b, selection.non_zero(b, x), (1, 0))


@translates("Compress")
def _compress(b: Builder, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    x = reshape(b, x, (x.size,)) if axis is None else x
    axis = resolve_axis(axis or 0, x.rank)
    marks = reshape(b, condition, (condition.size,))
    if marks.size != x.shape[axis]:  # Those past the end of the axis are passed over.
        marks = b.apply(Slice(0, 0, smaller(marks.size, x.shape[axis])), marks)
    return b.apply(Gather(axis), x, squeeze(b, selection.non_zero(b, marks), [1]))


@translates("TopK")
def _top_k(
    b: Builder, x: Tensor, k: Tensor, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, ...]:
    return sorting.top_k(b, x, k, axis, largest)


@translates("Unique")
def _unique(
    b: Builder, x: Tensor, *, axis: int | None = None, sorted: bool = True
) -> tuple[Tensor, ...]:
    x = reshape(b, x, (x.size,)) if axis is None else x
    return selection.unique(b, x, axis or 0, ascending=sorted)


@translates("NonMaxSuppression")
def _non_max_suppression(
    b: Builder,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None,
    overlap_limit: Tensor | None,
    score_limit: Tensor | None,
    *,
    center_point_box: bool = False,
) -> Tensor:
    if center_point_box:
        centres, sides = split(b, boxes, (2, 2), -1)
        half = b.apply(divide, b.apply(maximum, sides, 0), 2)  # A negative side overlaps nothing.
        boxes = concat(b, [b.apply(side, centres, half) for side in (subtract, add)], -1)
    if score_limit is None:  # Then every box takes part, even one whose score is −∞ or NaN.
        b.check.same_type(scores, kinds="f")
        lowest = float(np.finfo(scores.dtype).min)
        scores = b.apply(Where(), b.apply(greater_equal, scores, lowest), scores, lowest)
    limits = (most or constant(0), overlap_limit or constant(0.0), score_limit or constant(-np.inf))
    return suppression.non_max_suppression(b, boxes, scores, *limits)


@translates("OneHot")
def _one_hot(
    b: Builder, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1
) -> Tensor:
    (classes,) = sizes_of(b, reshape(b, cast(b, depth, I64), (1,)))
    off, on = split(b, values, (1, 1), 0)
    return one_hot(b, indices, classes, on, off, axis, wraps=True)


@translates("Trilu")
def _triangle(b: Builder, x: Tensor, k: Tensor | None, *, upper: bool = True) -> Tensor:
    b.check.that(x.rank >= 2, f"the shape {x.shape} is not that of matrices")
    diagonals = b.apply(subtract, counting(b, x.shape[-1]), counting(b, x.shape[-2], trailing=1))
    edge = reshape(b, k or constant(0, I64), ())
    kept = b.apply(greater_equal if upper else less_equal, diagonals, edge)
    return b.apply(Where(), kept, x, constant(0, x.dtype))


@translates("ReverseSequence")
def reverse_sequence(
    b: Builder, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    fits = x.rank >= 2 and {batch_axis, time_axis} == {0, 1}
    b.check.that(fits, f"the batch and time must be the first two axes of {x.shape}")
    times = counting(b, x.shape[time_axis], trailing=x.rank - 1 - time_axis)
    ends = reshape(b, lengths, (x.shape[batch_axis], *[1] * (x.rank - 1 - batch_axis)))
    mirrored = b.apply(subtract, b.apply(subtract, ends, 1), times)
    sources = b.apply(Where(), b.apply(less, times, ends), mirrored, times)
    return b.apply(GatherElements(time_axis), x, broadcast_to(b, sources, x.shape))
