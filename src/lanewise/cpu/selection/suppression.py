"""Greedy non-maximum suppression (NMS) and soft NMS, for each class apart.

Candidates come off a binary heap, best first, so those after the last one kept are never sorted.
Each is compared with a vector of kept boxes at a time.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.cpu.selection.keys import LONGEST_ROW, key_of, position_of
from lanewise.graph import View
from lanewise.graph.backend import Tensors
from lanewise.graph.tensor import F32, I32, I64
from lanewise.lang import Array, IndexVar, Lanes, Running, Size, Var, Vec, Work, kernel, math
from lanewise.lang.control import forever, loop, when
from lanewise.lang.conversions import convert
from lanewise.lang.emitter import target
from lanewise.lang.index import as_condition, as_index, as_scalar, choose, least
from lanewise.lang.lanes import scan_width, true_lanes
from lanewise.lang.launch import fail_if
from lanewise.lang.shuffles import any_lane
from lanewise.lang.vec import maximum, minimum, select
from lanewise.ops.suppression import Suppress


def intersection_over_union(one: Sequence[Vec], other: Sequence[Vec]) -> Vec:
    """A box is its top, left, bottom and right, and then its area, which carries any NaN."""
    low = (maximum(one[side], other[side], nan=False) for side in (0, 1))
    high = (minimum(one[side], other[side], nan=False) for side in (2, 3))
    shared = area_of(*low, *high)
    return shared / (one[4] + other[4] - shared)


def area_of(top: Vec, left: Vec, bottom: Vec, right: Vec) -> Vec:
    return maximum(bottom - top, 0) * maximum(right - left, 0)


class _Heap:
    """A binary max-heap of the first `size` keys."""

    def __init__(self, keys: Array, size: IndexVar) -> None:
        self.keys, self.size = keys, size
        parents = size.value // 2
        for done in loop(parents):
            self.sink(parents - 1 - done, keys[parents - 1 - done])

    def sink(self, start: Size, key: Vec) -> None:
        """Puts `key` in the place of the one at `start`."""
        keys, size, place = self.keys, self.size.value, IndexVar(start)
        with forever() as leave_if:
            left = 2 * place.value + 1
            leave_if(left >= size)
            right = least(left + 1, size - 1)
            a, b = keys[left], keys[right]
            leave_if(key > maximum(a, b))
            keys[place.value] = maximum(a, b)
            place.value = choose(b > a, right, left)
        keys[place.value] = key


@dataclass
class _Kept:
    """The boxes that have been chosen: a row for each side, and one for their areas."""

    rows: Array
    count: IndexVar

    def add(self, box: Sequence[Vec]) -> None:
        for side, value in enumerate(box):
            self.rows[side, self.count.value] = value
        self.count.value += 1

    def compare(self, box: Sequence[Vec], drops: Callable[[Vec], Vec]) -> tuple[Vec, Running]:
        """Whether the overlap with any `drops` the box, and if none does, their sum of squares."""
        width, count, start = target().lanes, self.count.value, IndexVar(0)
        squares, is_hit = Running(operator.add, 0), Var(as_condition(False))
        with forever() as leave_if:
            leave_if(start.value >= count)
            whole = Lanes.whole(start.value)
            overlap = intersection_over_union(box, [self.rows[side, whole] for side in range(5)])
            is_box = whole.positions() < convert(as_scalar(count), I32)
            overlap = select(is_box & (overlap > 0), overlap, 0)
            squares.take(overlap * overlap)
            is_hit.value = any_lane(drops(overlap))
            leave_if(is_hit.value)
            start.value += width
        return is_hit.value, squares


@kernel
def suppress(
    work: Work,
    boxes: Array,
    scores: Array,
    limits: tuple[Array, ...],
    results: tuple[Array, ...],
    keys: Array,
    sides: Array,
    drops_at_limit: bool,
) -> None:
    most, overlap_limit, score_limit, *sigma = (limit[()] for limit in limits)
    drops = overlap_limit.__le__ if drops_at_limit else overlap_limit.__lt__
    fail_if(scores.shape[2] > LONGEST_ROW)
    for image, kind in work.over(*scores.shape[:2]):
        row, (chosen, *lowered) = scores.at(image, kind), (y.at(image, kind) for y in results)
        for result, nothing in zip((chosen, *lowered), (-1, 0), strict=False):
            for lanes in result.vectors():
                result[lanes] = nothing
        heap, kept = _candidates(row, score_limit, keys), _Kept(sides, IndexVar(0))
        with forever() as leave_if:
            leave_if(heap.size.value < 1)
            leave_if(kept.count.value >= least(as_index(most), chosen.shape[0]))
            key = keys[0]
            at = position_of(key)
            box, score = _box(boxes.at(image, at)), row[at]
            is_hit, squares = kept.compare(box, drops)
            now = key
            if sigma:  # A score is lowered only once it is the best. It then queues again.
                decay = math.exp(squares.across_lanes() * (-0.5 / sigma[0]))
                score = select(sigma[0] > 0, score * decay, score)
                is_hit, now = is_hit | ~(score > score_limit), key_of(score, at)
            with when(~is_hit & (now >= key)):
                chosen[kept.count.value] = convert(as_scalar(at), I32)
                for result in lowered:
                    result[kept.count.value] = score
                kept.add(box)
            successor = Var(now)
            with when(is_hit | (now >= key)):
                heap.size.value -= 1
                successor.value = keys[heap.size.value]
            heap.sink(0, successor.value)


def _candidates(scores: Array, limit: Vec, keys: Array) -> _Heap:
    count = IndexVar(0)
    for lanes in scores.vectors(scan_width()):
        for position in true_lanes(scores[lanes] > limit, lanes):
            keys[count.value] = key_of(scores[position], position)
            count.value += 1
    return _Heap(keys, count)


def _box(corners: Array) -> list[Vec]:
    ends = [corners[0], corners[1]], [corners[2], corners[3]]
    sides = [*map(minimum, *ends), *map(maximum, *ends)]
    return [*sides, area_of(*sides)]


def _has_kernel(op: Suppress, inputs: Tensors, outputs: Tensors) -> bool:
    return inputs[0].dtype == F32


@CPU.lowers(Suppress, when=_has_kernel)
def lower_suppress(
    op: Suppress,
    plan: Plan,
    boxes: View,
    scores: View,
    *limits: View,
    out: Output[View] | tuple[Output[View], ...],
) -> None:
    images, classes, count = scores.shape
    launch = suppress(
        boxes=boxes,
        scores=plan.dense(scores, rows_only=True),
        limits=limits,
        results=tuple(y.array for y in (out if isinstance(out, tuple) else (out,))),
        keys=View.fresh((count,), I64, per_thread=True),
        sides=View.fresh((5, op.places + plan.target.lanes), F32, per_thread=True),
        drops_at_limit=op.drops_at_limit,
    )
    fails = f"there must not be more than {LONGEST_ROW} boxes"
    cycles = images * classes * (count + 100 * op.places)
    plan.run(launch, items=images * classes, cycles=cycles, fails=fails)
