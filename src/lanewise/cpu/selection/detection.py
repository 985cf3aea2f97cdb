"""A single-shot detector's best boxes: non-maximum suppression over all classes in one race."""

from math import inf

from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.cpu.selection.suppression import area_of, intersection_over_union
from lanewise.graph import View
from lanewise.graph.backend import Tensors
from lanewise.graph.tensor import F32, I32
from lanewise.lang import Array, Lanes, Running, Size, Vec, Work, as_scalar, convert, kernel
from lanewise.lang.control import loop, when
from lanewise.lang.index import as_index
from lanewise.lang.vec import maximum, minimum, select
from lanewise.ops.detection import Detect

_NO_POSITION = 2**31 - 1


def _peak(row: Array) -> Vec:
    peak = Running(maximum, start=-inf)
    for lanes in row.vectors():
        peak.take(row[lanes], lanes)
    return peak.across_lanes()


def _first(row: Array, value: Vec) -> Size:
    """The first position of a value that is in the row."""
    first = Running(minimum, start=_NO_POSITION, dtype=I32)
    for lanes in row.vectors():
        first.take(select(row[lanes].equals(value), lanes.positions(), _NO_POSITION), lanes)
    return as_index(first.across_lanes())


def _overlap(corners: Array, box: Size, others: Lanes) -> Vec:
    one, many = ([corners[side, at] for side in range(4)] for at in (box, others))
    return intersection_over_union([*one, area_of(*one)], [*many, area_of(*many)])


@kernel
def detect(
    work: Work,
    corners: Array,
    scores: Array,
    left: Array,
    peaks: Array,
    counts: Array,
    results: tuple[Array, Array, Array],
    thresholds: tuple[int, float, float],
) -> None:
    """`left` holds the scores that are still in the race, and `peaks` each class's best of them."""
    boxes, classes, found = results
    most_of_class, overlap_limit, least_score = thresholds
    for kind in loop(scores.shape[0]):
        for lanes in scores.vectors():
            score = scores[kind, lanes]
            left[kind, lanes] = select(score >= least_score, score, -inf)
        peaks[kind], counts[kind] = _peak(left.at(kind)), 0

    for place in loop(found.shape[0]):
        best = _peak(peaks)
        boxes[place], classes[place], found[place] = 0, 0, best > -inf
        with when(best > -inf):
            kind = _first(peaks, best)
            row = left.at(kind)
            box = _first(row, best)
            boxes[place], classes[place] = (convert(as_scalar(at), I32) for at in (box, kind))
            row[box] = -inf
            for lanes in row.vectors():
                row[lanes] = select(_overlap(corners, box, lanes) > overlap_limit, -inf, row[lanes])
            counts[kind] = count = counts[kind] + 1
            peaks[kind] = select(count < most_of_class, _peak(row), -inf)


def _has_kernel(op: Detect, inputs: Tensors, outputs: Tensors) -> bool:
    return inputs[0].dtype == F32


@CPU.lowers(Detect, when=_has_kernel)
def lower_detect(
    op: Detect, plan: Plan, corners: View, scores: View, *, out: tuple[Output[View], ...]
) -> None:
    classes, boxes = scores.shape
    launch = detect(
        corners=plan.dense(corners, rows_only=True),
        scores=scores,
        left=View.fresh(scores.shape, F32),
        peaks=View.fresh((classes,), F32),
        counts=View.fresh((classes,), I32),
        results=tuple(result.array for result in out),
        thresholds=(op.most_of_class, op.overlap_limit, op.least_score),
    )
    plan.run(launch, items=1, cycles=scores.size + op.most * boxes)
