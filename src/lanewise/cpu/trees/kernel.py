"""Predicated tree traversal: several walks at a time, so that one's loads hide another's latency.

Gathers would put the walks into lanes, but take longer than the scalar loads that they replace.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Generic

import numpy as np

from lanewise.cpu.output import Memory
from lanewise.cpu.trees.packing import COUNT, FEATURE, LOW, NEUTRAL, NEXT
from lanewise.graph.tensor import I64
from lanewise.lang import Array, IndexVar, Size, Vec, Work, convert, kernel, splat, target
from lanewise.lang.control import forever, loop, spans
from lanewise.lang.index import as_index, least
from lanewise.lang.vec import is_nan, maximum, minimum, select

#: As many as leave x86's 16 registers enough for the addresses.
WALKS = 8

_COMBINE: dict[str, Callable[[Vec, Vec], Vec]] = {
    "sum": operator.add,
    "min": minimum,
    "max": maximum,
}


@dataclass(frozen=True)
class PackedForest(Generic[Memory]):
    trees: int
    slots: Memory
    #: None if all are 0.
    firsts: Memory | None
    weights: Memory
    combine: str

    def walk(self: "PackedForest[Array]", walks: Sequence[tuple[Size, Array]]) -> list[Size]:
        """The leaf in which each pair of a tree and a row of keys ends."""
        places = [IndexVar(tree) for tree, _ in walks]
        with forever() as leave_if:
            slots = [self.slots.at(place.value) for place in places]
            leave_if(reduce(operator.or_, (slot[COUNT] for slot in slots)).equals(0))
            for place, slot, (_, keys) in zip(places, slots, walks, strict=True):
                passes = keys[as_index(slot[FEATURE])] - slot[LOW] < slot[COUNT]
                place.value = as_index(convert(slot[NEXT], I64) + convert(passes, I64))
        return [as_index(self.slots[place.value, LOW]) for place in places]

    def add_leaf(self: "PackedForest[Array]", leaf: Size, totals: Array) -> None:
        first = 0 if self.firsts is None else as_index(self.firsts[leaf])
        width = self.weights.shape[1]
        assert isinstance(width, int)
        for lanes in self.weights.vectors(min(width, target().lanes)):
            at = lanes + first
            totals[at] = _COMBINE[self.combine](totals[at], self.weights[leaf, lanes])


def _key(x: Vec) -> Vec:
    signed = np.dtype(f"i{x.dtype.itemsize}")
    bits, largest = x.bits_as(signed), np.iinfo(signed).max
    key = select(is_nan(x), largest, select(bits < 0, -(bits & largest), bits))
    return key.bits_as(np.dtype(f"u{signed.itemsize}"))


@kernel
def tree_ensemble(
    work: Work,
    x: Array,
    forest: PackedForest[Array],
    keys: Array,
    totals: Array,
    scores: Array,
    reached: Array,
) -> None:
    """An item is `WALKS` rows. `keys` and `totals` hold a block of rows, which goes through one
    tree after the other, so that each tree is fetched once."""
    neutral = splat(NEUTRAL[forest.combine], totals.dtype, 1)
    end = least(work.stop * WALKS, x.shape[0])
    for start in loop(work.start * WALKS, end, keys.shape[0]):
        rows = least(keys.shape[0], end - start)
        for row in loop(rows):
            for lanes in x.vectors():
                keys[row, lanes] = _key(x[start + row, lanes])
            for lanes in totals.vectors():
                totals[row, lanes] = neutral

        grouped = rows - rows % WALKS
        for tree in loop(least(grouped, 1) * forest.trees):
            for first in loop(0, grouped, WALKS):
                leaves = forest.walk([(tree, keys.at(first + at)) for at in range(WALKS)])
                for at, leaf in enumerate(leaves):
                    forest.add_leaf(leaf, totals.at(first + at))
        for row in loop(grouped, rows):  # Too few to go together, so trees do instead.
            for trees in spans(0, forest.trees, WALKS):
                for leaf in forest.walk([(tree, keys.at(row)) for tree in trees]):
                    forest.add_leaf(leaf, totals.at(row))

        for row in loop(rows):
            for lanes in scores.vectors():
                total = totals[row, lanes]
                is_reached = ~total.bits_as(keys.dtype).equals(neutral.bits_as(keys.dtype))
                scores[start + row, lanes] = select(is_reached, total, 0)
                reached[start + row, lanes] = is_reached
