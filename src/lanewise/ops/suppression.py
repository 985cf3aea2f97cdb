"""Non-maximum suppression (NMS) within each class."""

from dataclasses import dataclass

import numpy as np

from lanewise.graph import Builder, Checks, Dim, NDArray, Op, Tensor
from lanewise.graph.dims import LARGEST_SIZE, larger, smaller
from lanewise.graph.tensor import F64, I32, I64
from lanewise.ops.arithmetic import greater_equal
from lanewise.ops.casts import cast
from lanewise.ops.indexing import GatherND
from lanewise.ops.selection import non_zero
from lanewise.ops.shapes import concat, expand_dims, reshape, slice_axis


@dataclass(frozen=True)
class Suppress(Op):
    """`(boxes, scores, most, overlap_limit, score_limit[, sigma])`: the boxes kept for each class.

    `boxes` are (batch, count, 4) and `scores` (batch, classes, count). The rest are the scalars of
    `suppress_overlaps`. The result is (batch, classes, `places`), with −1 after the last box kept.
    With `sigma`, a second result has their lowered scores, and then zeros.
    """

    places: Dim
    #: Whether an overlap that just reaches the limit drops a box.
    drops_at_limit: bool = False

    def infer(self, check: Checks, boxes: Tensor, scores: Tensor, *limits: Tensor) -> list[Tensor]:
        check.that(scores.rank == 3, f"scores {scores.shape} are not (batch, classes, count)")
        check.same_shape(boxes.shape, (scores.shape[0], scores.shape[2], 4), "the boxes' shapes")
        check.that(all(x.shape == () for x in limits), "each limit must be one number")
        check.same_type(limits[0], kinds="i")
        dtype = check.same_type(boxes, scores, *limits[1:], kinds="f")
        shape = (*scores.shape[:2], self.places)
        return [Tensor(shape, I32), Tensor(shape, dtype)][: len(limits) - 2]

    def reference(self, boxes: NDArray, scores: NDArray, *limits: NDArray) -> list[NDArray]:
        most, *others = (limit.item() for limit in limits)
        if self.drops_at_limit:
            others[0] = np.nextafter(limits[1], -np.inf, dtype=limits[1].dtype).item()
        shape = (*scores.shape[:2], int(self.places))
        chosen, lowered = np.full(shape, -1), np.zeros(shape)
        for at in np.ndindex(shape[:2]) if chosen.size else ():
            kept, left = suppress_overlaps(boxes[at[0]], scores[at], min(most, shape[2]), *others)
            chosen[at][: len(kept)], lowered[at][: len(kept)] = kept, left
        return [chosen, lowered][: len(limits) - 2]


def non_max_suppression(
    b: Builder, boxes: Tensor, scores: Tensor, most: Tensor, *limits: Tensor
) -> Tensor:
    """Rows of (batch, class, box), for the operands of `Suppress`."""
    b.check.that(scores.rank == 3, f"scores {scores.shape} are not (batch, classes, count)")
    b.check.same_type(most, kinds="iu")
    most, places = cast(b, reshape(b, most, ()), I64), scores.shape[2]
    if most.data is not None:
        places = smaller(places, larger(min(most.data.item(), LARGEST_SIZE), 0))
    limits = tuple(cast(b, reshape(b, x, ()), scores.dtype) for x in limits)
    kept = b.apply(Suppress(places), boxes, scores, most, *limits)
    found = non_zero(b, b.apply(greater_equal, kept, 0))
    box = expand_dims(b, cast(b, b.apply(GatherND(), kept, found), I64), [1])
    return concat(b, [slice_axis(b, found, 1, 0, 2), box], 1)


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
    given = scores.copy()
    kept: list[int] = []
    while len(left) and len(kept) < most:
        # Scaling raises a negative score, which does not move its box up the queue.
        best = left[np.argmax(np.minimum(scores, given)[left])]
        kept.append(best)
        left = left[left != best]
        sides = np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])
        shared = np.maximum(sides, 0).prod(1)
        overlap = shared / np.where(shared > 0, areas[left] + areas[best] - shared, 1)
        overlap = np.where(overlap > 0, overlap, 0)  # A box that holds a NaN overlaps none.
        if sigma > 0:
            scores[left] *= np.exp(-0.5 / sigma * overlap**2)
        left = left[(overlap <= overlap_limit) & (scores[left] > score_limit)]
    return candidates[kept], scores[kept]
