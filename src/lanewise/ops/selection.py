"""Picking elements by their values: top-k, non-zero, unique and non-maximum suppression."""

from dataclasses import replace

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.graph import Builder, DType, NDArray, Tensor
from lanewise.graph.tensor import F64, I64
from lanewise.ops.arithmetic import Where
from lanewise.ops.long_tail import OnNumpy
from lanewise.ops.movement import Slice
from lanewise.ops.reduction import ArgExtreme
from lanewise.ops.rounding import is_nan
from lanewise.ops.shapes import reshape, resolve_axis

#: From this length on, a row repays a call of its own.
_LONG_ROW = 512


def scanned_for(b: Builder, op: ArgExtreme, x: Tensor) -> Tensor:
    """The index that a scan finds by comparing with the best so far: only a first NaN wins."""
    found = b.apply(replace(op, nan_wins=False), x)
    if x.dtype.kind != "f":
        return found
    return b.apply(Where(), b.apply(is_nan, b.apply(Slice(op.axis, 0, 1), x)), 0, found)


def top_k(
    b: Builder, x: Tensor, k: Tensor, axis: int, largest: bool = True, index_type: DType = I64
) -> tuple[Tensor, ...]:
    """Values and their indices, best first. Ties go to the lower index, and NaN is largest."""
    axis, k = resolve_axis(axis, x.rank), reshape(b, k, ())
    b.check.same_type(k, kinds="iu")
    if k.value is not None:
        b.check.at_least(x.shape[axis], k.value.item(), "to hold k elements, the axis")
    shape = (*x.shape[:axis], "k" if k.value is None else k.value.item(), *x.shape[axis + 1 :])
    results = ((shape, x.dtype), (shape, index_type))
    return b.apply_all(OnNumpy("top_k", _top_k, results, (axis, largest)), x, k)


def _top_k(x: NDArray, k: NDArray, axis: int, largest: bool) -> tuple[NDArray, NDArray]:
    size = x.shape[axis]
    if not 0 <= k <= size:
        raise ArgumentError(f"k is {k}, but must be from 0 to {size}")
    rows, count = np.moveaxis(x, axis, -1), int(k)
    if size < _LONG_ROW or count == 0:
        best = _ranking(rows, largest)[..., :count]
    else:
        best = np.empty((*rows.shape[:-1], count), I64)
        for at in np.ndindex(rows.shape[:-1]):
            best[at] = _best_of_long_row(rows[at], count, largest)
    indices = np.moveaxis(best, -1, axis)
    return np.take_along_axis(x, indices, axis), indices


def _ranking(rows: NDArray, largest: bool) -> NDArray:
    if not largest:
        return np.argsort(rows, stable=True)
    # Negating would not do: integers overflow, and NaN stays last.
    return np.asarray(rows.shape[-1] - 1 - np.argsort(rows[..., ::-1], stable=True)[..., ::-1])


def _best_of_long_row(row: NDArray, count: int, largest: bool) -> NDArray:
    """Sorts only the elements that are no worse than the last one to be kept."""
    place = len(row) - count if largest else count - 1
    bar = np.partition(row, place)[place]
    candidates = np.flatnonzero(~(row < bar if largest else row > bar))
    return np.asarray(candidates[_ranking(row[candidates], largest)[:count]])


def non_zero(b: Builder, x: Tensor) -> Tensor:
    """As `numpy.argwhere`: int64 of shape (count, rank)."""
    # Exporters repeat this for every use of a mask. One node makes their counts the same size.
    for node in reversed(b.nodes):
        if node.inputs == (x,) and node.op.name == "non_zero":
            return node.output
    return b.apply(OnNumpy("non_zero", np.argwhere, (((None, x.rank), I64),)), x)


def unique(
    b: Builder, x: Tensor, axis: int, *, ascending: bool, index_type: DType = I64
) -> tuple[Tensor, ...]:
    """The distinct slices along `axis`, where each first occurs, which of them each slice of `x`
    is, and how often each occurs. Unless `ascending`, they are in order of first occurrence."""
    axis = resolve_axis(axis, x.rank)
    values = ((*x.shape[:axis], "count", *x.shape[axis + 1 :]), x.dtype)
    each, inverse = (("count",), index_type), ((x.shape[axis],), index_type)
    op = OnNumpy("unique", _unique, (values, each, inverse, each), (axis, ascending))
    return b.apply_all(op, x)


def _unique(x: NDArray, axis: int, ascending: bool) -> tuple[NDArray, ...]:
    _, first, inverse, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(first)) if ascending else np.argsort(first)
    inverse = np.argsort(order)[inverse.reshape(-1)]
    return x.take(first[order], axis), first[order], inverse, counts[order]


def suppress_overlaps(
    boxes: NDArray,
    scores: NDArray,
    most: int,
    overlap_limit: float,
    score_limit: float = -np.inf,
    sigma: float = 0.0,
) -> tuple[NDArray, NDArray]:
    """Greedy non-maximum suppression on arrays: the indices of the boxes kept, and their scores.

    A box is two opposite corners. It is dropped if its score is not above `score_limit`, or if its
    intersection over union with a kept one is above `overlap_limit`. With a positive `sigma`,
    a smaller overlap o scales its score by exp(−o² / 2·sigma).
    """
    candidates = np.flatnonzero(scores > score_limit)
    corners = boxes[candidates].reshape(-1, 2, 2)
    low, high = corners.min(1), corners.max(1)
    areas = (high - low).prod(1)
    scores, left = scores[candidates].astype(F64), np.arange(len(candidates))
    kept: list[int] = []
    while len(left) and len(kept) < most:
        best = left[np.argmax(scores[left])]
        kept.append(best)
        left = left[left != best]
        sides = np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])
        shared = np.maximum(sides, 0).prod(1)
        overlap = shared / np.where(shared > 0, areas[left] + areas[best] - shared, 1)
        if sigma > 0:
            scores[left] *= np.exp(-0.5 / sigma * overlap**2)
        left = left[(overlap <= overlap_limit) & (scores[left] > score_limit)]
    return candidates[kept], scores[kept]


def non_max_suppression(b: Builder, boxes: Tensor, scores: Tensor, *limits: Tensor) -> Tensor:
    """Rows of (batch, class, box) for boxes (batch, count, 4) and scores (batch, classes, count).

    `limits` are the scalars of `suppress_overlaps` from `most` on, and hold for each class.
    """
    b.check.that(scores.rank == 3, f"scores {scores.shape} are not (batch, classes, count)")
    b.check.same_shape(boxes.shape, (scores.shape[0], scores.shape[2], 4), "the boxes' shapes")
    op = OnNumpy("non_max_suppression", _suppress_each_class, (((None, 3), I64),))
    return b.apply(op, boxes, scores, *(reshape(b, limit, ()) for limit in limits))


def _suppress_each_class(boxes: NDArray, scores: NDArray, *limits: NDArray) -> NDArray:
    numbers = [limit.item() for limit in limits]
    rows = [
        (batch, kind, box)
        for batch, kind in np.ndindex(scores.shape[:2])
        for box in suppress_overlaps(boxes[batch], scores[batch, kind], *numbers)[0]
    ]
    return np.array(rows, I64).reshape(-1, 3)
