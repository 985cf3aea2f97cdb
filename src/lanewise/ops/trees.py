"""Ensembles of decision trees: random forests and boosted trees."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntFlag
from graphlib import CycleError, TopologicalSorter
from typing import Literal, NamedTuple

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.graph import Checks, Dim, NDArray, Op, Tensor
from lanewise.graph.tensor import BOOL

#: The reference takes as many rows at a time as reach about this many weights.
_WEIGHTS_AT_ONCE = 1 << 18


class Outcome(IntFlag):
    """How a feature compares with a threshold. A node's test is the outcomes that pass it."""

    LESS = 1
    EQUAL = 2
    GREATER = 4
    NAN = 8


class Forest(NamedTuple):
    """A place is the index of a node, or for a leaf the complement of its index."""

    #: A place for each tree.
    roots: NDArray
    #: These three have one entry for each node.
    features: NDArray
    thresholds: NDArray
    tests: NDArray
    #: (nodes, 2): the places to go to if the test fails, and if it passes.
    children: NDArray
    #: Both (leaves, the most weights of a leaf). A target of −1 fills the rows.
    targets: NDArray
    weights: NDArray


@dataclass(frozen=True)
class TreeEnsemble(Op):
    """`(x, *forest)`: the scores (rows, targets), and whether each had a weight. If not, it is 0.

    Weights are combined in their own type and in the order of the trees, since the rounding
    decides a tied vote.
    """

    targets: int
    combine: Literal["sum", "min", "max"] = "sum"

    def infer(self, check: Checks, x: Tensor, *tables: Tensor) -> list[Tensor]:
        check.that(x.rank == 2, f"the shape {x.shape} is not (rows, features)")
        check.that(self.targets > 0, f"there can't be {self.targets} targets")
        forest = Forest(*(table.data for table in tables if table.data is not None))
        _check_forest(check, forest, self.targets)
        needed = int(forest.features.max(initial=-1)) + 1
        check.at_least(x.shape[1], needed, "the number of features")
        shape = (x.shape[0], self.targets)
        return [Tensor(shape, forest.weights.dtype), Tensor(shape, BOOL)]

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return inputs[0].shape[0] * inputs[1].size * inputs[-1].shape[1]

    def reference(self, x: NDArray, *tables: NDArray) -> tuple[NDArray, NDArray]:
        forest = Forest(*tables)
        combine, start = {
            "sum": (np.add, 0.0),
            "min": (np.minimum, np.inf),
            "max": (np.maximum, -np.inf),
        }[self.combine]
        # A spare column, before the others, takes the filling.
        scores = np.full((len(x), 1 + self.targets), start, forest.weights.dtype)
        reached = np.zeros(scores.shape, BOOL)
        step = 1 + _WEIGHTS_AT_ONCE // (1 + len(forest.roots) * forest.weights.shape[1])
        for first in range(0, len(x), step):
            leaves = _leaves(x[first : first + step], forest)
            rows = np.arange(first, first + len(leaves))[:, None, None]
            places = (rows * scores.shape[1] + 1 + forest.targets[leaves]).ravel()
            combine.at(scores.reshape(-1), places, forest.weights[leaves].ravel())
            reached.reshape(-1)[places] = True
        return np.where(reached, scores, 0)[:, 1:], reached[:, 1:]


def _leaves(x: NDArray, forest: Forest) -> NDArray:
    """Where each row ends in each tree. All go down one level at a time."""
    trees = len(forest.roots)
    places = np.tile(forest.roots, len(x))
    moving = np.flatnonzero(places >= 0)
    while len(moving):
        nodes = places[moving]
        value, threshold = x[moving // trees, forest.features[nodes]], forest.thresholds[nodes]
        outcomes = np.packbits(
            [value < threshold, value == threshold, value > threshold, np.isnan(value)], 0, "little"
        )
        passes = outcomes[0] & forest.tests[nodes] != 0
        places[moving] = reached = forest.children[nodes, passes.view(np.uint8)]
        moving = moving[reached >= 0]
    return np.asarray(~places).reshape(len(x), trees)


def _check_forest(check: Checks, forest: Forest, targets: int) -> None:
    """Every walk must end, and stay inside the tables."""
    places = np.append(forest.roots, forest.children)
    is_place = (places < len(forest.children)) & (~places < len(forest.weights))
    check.that(bool(is_place.all()), "a tree leads to a node or a leaf that does not exist")
    check.that(forest.features.min(initial=0) >= 0, "a node tests a feature of a negative index")
    check.that(forest.targets.max(initial=0) < targets, f"a leaf's target is not below {targets}")
    nodes = np.arange(len(forest.children))[:, None]
    if np.any((forest.children >= 0) & (forest.children <= nodes)):
        try:
            TopologicalSorter(dict(enumerate(forest.children.tolist()))).prepare()
        except CycleError:
            raise ArgumentError("a tree has a cycle") from None
