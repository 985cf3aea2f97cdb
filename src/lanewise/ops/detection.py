"""Choosing a detector's best boxes."""

from dataclasses import dataclass

import numpy as np

from lanewise.graph import Checks, NDArray, Op, Tensor
from lanewise.graph.tensor import BOOL, I32


@dataclass(frozen=True)
class Detect(Op):
    """`(corners, scores)`: greedy non-maximum suppression within each class, best scores first.

    `corners` are the rows top, left, bottom and right, and `scores` a row for each class. Gives
    `most` boxes, their classes, and whether each was found. One that was not is box 0 of class 0.
    Ties go to the lower class, and then to the lower box.
    """

    most: int
    most_of_class: int
    #: A box is dropped if its intersection over union with a chosen one is above this.
    overlap_limit: float
    least_score: float

    def infer(self, check: Checks, corners: Tensor, scores: Tensor) -> list[Tensor]:
        check.that(scores.rank == 2, f"scores of shape {scores.shape} are not (classes, boxes)")
        check.same_shape(corners.shape, (4, scores.shape[1]), "the shapes of the corners")
        check.at_least(scores.size, 1, "the number of scores")
        check.same_type(corners, scores, kinds="f")
        return [Tensor((self.most,), dtype) for dtype in (I32, I32, BOOL)]

    def reference(self, corners: NDArray, scores: NDArray) -> tuple[NDArray, ...]:
        low, high = corners[:2], corners[2:]
        areas = (high - low).prod(0)
        left = np.where(scores >= self.least_score, scores, -np.inf)
        boxes, classes, found = np.zeros((3, self.most), I32)
        for place in range(self.most):
            kind, box = np.unravel_index(left.argmax(), left.shape)
            if left[kind, box] == -np.inf:
                break
            boxes[place], classes[place], found[place] = box, kind, True
            sides = np.minimum(high, high[:, [box]]) - np.maximum(low, low[:, [box]])
            shared = np.maximum(sides, 0).prod(0)
            overlaps = shared / (areas + areas[box] - shared) > self.overlap_limit
            is_full = np.count_nonzero(classes[: place + 1] == kind) == self.most_of_class
            left[kind, overlaps | is_full] = left[kind, box] = -np.inf
        return boxes, classes, found
