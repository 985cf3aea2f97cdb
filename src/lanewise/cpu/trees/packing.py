"""Packs a forest so that every kind of node takes the same few instructions, and no branch.

A feature becomes a *key*, an integer in the order of the floats with NaN as the largest. Integers
wrap around, so the outcomes lie on a circle: less, equal, greater, NaN, and less again. A test is
an arc of that circle, and passes if `key − low < count` in unsigned arithmetic.
"""

from typing import NamedTuple

import numpy as np

from lanewise.base import limits
from lanewise.graph import NDArray
from lanewise.ops.trees import Forest, Outcome

#: The fields of a slot. A walk goes on to the slot `NEXT` if the test fails, and else to the one
#: after. A leaf has a `COUNT` of 0, is its own `NEXT`, and keeps its number in `LOW`.
FEATURE, LOW, COUNT, NEXT = range(4)

#: By the way to combine weights: one that changes nothing, and that no real weight can lead to.
NEUTRAL = {"sum": -0.0, "min": np.inf, "max": -np.inf}


class Leaves(NamedTuple):
    """Each leaf has weights for a run of neighbouring targets, from its first."""

    firsts: NDArray
    weights: NDArray


def packed_nodes(forest: Forest) -> NDArray:
    """A slot for each tree's root, and then two for each node, which hold its children."""
    forest = _with_single_arcs(forest)
    low, count = _arcs(forest.thresholds, forest.tests)
    pairs = len(forest.roots) + 2 * np.arange(len(low))
    nodes = np.stack([x.astype(low.dtype) for x in (forest.features, low, count, pairs)], 1)
    places = np.append(forest.roots, forest.children)
    slots, is_leaf = np.zeros((len(places), 4), low.dtype), places < 0
    slots[~is_leaf] = nodes[places[~is_leaf]]
    slots[is_leaf, LOW], slots[is_leaf, NEXT] = ~places[is_leaf], np.flatnonzero(is_leaf)
    return slots


def packed_leaves(forest: Forest, combine: str, lanes: int) -> Leaves:
    """The runs fill whole vectors, since a load can't take its value from a masked store."""
    targets, is_real = forest.targets, forest.targets >= 0
    lasts = targets.max(1, initial=0)
    firsts = np.where(is_real, targets, lasts[:, None]).min(1)
    width = int((lasts - firsts).max(initial=0)) + 1
    if 2 * width > lasts.max(initial=0) + 1:  # Runs that overlap in part would stall likewise.
        firsts, width = np.zeros_like(firsts), int(lasts.max(initial=0)) + 1
    width = 1 << (width - 1).bit_length() if width < lanes else -(-width // lanes) * lanes
    size = len(targets) * width * forest.weights.itemsize
    limits.require("unpacked_bytes", size, "the leaves unpack to {} bytes")
    weights = np.full((len(targets), width), NEUTRAL[combine], forest.weights.dtype)
    places = np.nonzero(is_real)[0], (targets - firsts[:, None])[is_real]
    ufunc = {"sum": np.add, "min": np.minimum, "max": np.maximum}[combine]
    ufunc.at(weights, places, forest.weights[is_real] + 0)  # That makes −0 into 0.
    return Leaves(firsts.astype(np.uint32), weights)


def _with_single_arcs(forest: Forest) -> Forest:
    """A test of two opposite outcomes becomes two nodes, with one each."""
    opposite = [Outcome.LESS | Outcome.GREATER, Outcome.EQUAL | Outcome.NAN]
    nodes, first = np.flatnonzero(np.isin(forest.tests, opposite)), len(forest.tests)
    features, thresholds, tests, children = (np.concatenate([x, x[nodes]]) for x in forest[1:5])
    tests[nodes] &= int(Outcome.LESS | Outcome.EQUAL)
    tests[first:] ^= tests[nodes]
    children[nodes, 0] = first + np.arange(len(nodes))
    return forest._replace(features=features, thresholds=thresholds, tests=tests, children=children)


def _arcs(thresholds: NDArray, tests: NDArray) -> tuple[NDArray, NDArray]:
    """The lowest key that passes each test, and how many do."""
    signed = np.dtype(f"i{thresholds.itemsize}")
    unused, nan = np.iinfo(signed).min, np.iinfo(signed).max
    key = np.where(thresholds < 0, -1, 1).astype(signed) * abs(thresholds).view(signed)
    tests = np.where(np.isnan(thresholds), tests & int(Outcome.NAN), tests)
    passes = (tests >> np.arange(4, dtype=np.uint8)[:, None] & 1).astype(bool)
    first = (passes & ~np.roll(passes, 1, 0)).argmax(0)
    last = (first + passes.sum(0) - 1) % 4
    low = np.choose(first, [signed.type(unused + 1), key, key + 1, signed.type(nan)])
    high = np.choose(last, [key - 1, key, signed.type(nan - 1), signed.type(nan)])
    low, high = (np.where(tests == 0, signed.type(unused), x) for x in (low, high))
    unsigned = np.dtype(f"u{signed.itemsize}")
    return low.view(unsigned), (high - low + 1).view(unsigned)
