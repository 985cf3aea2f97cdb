"""RoI align. A bin's sums for many channels stay in registers over all of its samples."""

import itertools
from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.graph import View
from lanewise.graph.backend import Tensors
from lanewise.graph.tensor import F32, I64
from lanewise.lang import Array, Lanes, Size, Var, Vec, Work, as_scalar, convert, kernel, target
from lanewise.lang.control import either, loop
from lanewise.lang.index import as_index, least
from lanewise.lang.lanes import vector_groups
from lanewise.lang.launch import fail_if
from lanewise.lang.vec import ceil, clamp, fma, maximum, select, splat
from lanewise.ops.sampling import MOST_SAMPLES, RoiAlign


class _Side(NamedTuple):
    """A box along one axis of its image."""

    start: Vec
    bin_length: Vec
    samples: Size
    pixels: Size

    def taps(self, number: Size, missed: Var) -> Iterator[list[tuple[Size, Vec]]]:
        """Loops over those samples of a bin that lie in the image, as two pixels with weights."""
        start, size = self.start + _real(number) * self.bin_length, _real(self.pixels)
        for sample in loop(self.samples):
            at = start + (_real(sample) + 0.5) * self.bin_length / _real(self.samples)
            with either((at >= -1) & (at <= size) & (size > 0)) as otherwise:
                at = clamp(at, 0, size - 1)
                below = least(as_index(convert(at, I64)), self.pixels - 1)
                past = at - _real(below)
                yield [(below, 1 - past), (least(below + 1, self.pixels - 1), past)]
                otherwise()
                missed.value = 0


def _real(size: Size) -> Vec:
    return convert(as_scalar(size), F32)


def _side(op: RoiAlign, ends: list[Vec], bins: int, pixels: Size) -> _Side:
    start, end = (x * op.scale - (0.5 if op.half_pixel else 0) for x in ends)
    fail_if(~((abs(start) < inf) & (abs(end) < inf)))
    bin_length = (end - start if op.half_pixel else maximum(end - start, 1)) / bins
    if op.samples:
        return _Side(start, bin_length, op.samples, pixels)
    fail_if(bin_length > MOST_SAMPLES)
    return _Side(start, bin_length, as_index(convert(ceil(maximum(bin_length, 0)), I64)), pixels)


@kernel
def roi_align(
    work: Work, op: RoiAlign, x: Array, boxes: Array, images: Array, y: Output[Array]
) -> None:
    """An item is a row of a box's bins."""
    for box, row in work.over(*y.shape[:2]):
        image = as_index(images[box])
        fail_if(image < 0)
        fail_if(image >= x.shape[0])
        down = _side(op, [boxes[box, 1], boxes[box, 3]], op.bins[0], x.shape[1])
        across = _side(op, [boxes[box, 0], boxes[box, 2]], op.bins[1], x.shape[2])
        for column in loop(op.bins[1]):
            for group in vector_groups(x.shape[3], size=target().registers // 2):
                pooled = _pool(op, x.at(image), (down, row), (across, column), group)
                for lanes, value in zip(group, pooled, strict=True):
                    y[box, row, column, lanes] = value


def _pool(
    op: RoiAlign,
    image: Array,
    vertical: tuple[_Side, Size],
    horizontal: tuple[_Side, Size],
    group: list[Lanes],
) -> list[Vec]:
    (down, row), (across, column) = vertical, horizontal
    count = _real(down.samples * across.samples)
    totals = [Var(splat(0 if op.mode == "mean" else -inf)) for _ in group]
    # A sample outside the image counts as 0, and so does a bin without any.
    lowest = Var(select(count > 0, -inf, 0))
    for rows in down.taps(row, lowest):
        for columns in across.taps(column, lowest):
            for (i, height), (j, breadth) in itertools.product(rows, columns):
                for lanes, total in zip(group, totals, strict=True):
                    pixel, weight = image[i, j, lanes], height * breadth
                    if op.mode == "mean":
                        total.value = fma(pixel, weight, total.value)
                    else:
                        total.value = maximum(total.value, pixel * weight)
    if op.mode == "mean":
        return [total.value * (1 / maximum(count, 1)) for total in totals]
    return [maximum(total.value, lowest.value) for total in totals]


def _has_kernel(op: RoiAlign, inputs: Tensors, outputs: Tensors) -> bool:
    return inputs[0].dtype == F32


@CPU.lowers(RoiAlign, when=_has_kernel, takes_epilogue=True)
def lower_roi_align(
    op: RoiAlign, plan: Plan, x: View, boxes: View, images: View, *, out: Output[View]
) -> None:
    launch = roi_align(op=op, x=plan.dense(x, rows_only=True), boxes=boxes, images=images, y=out)
    cycles = 8 * (op.samples or 2) ** 2 * out.array.size // plan.target.lanes
    fails = (
        f"a box names an image outside the batch of {x.shape[0]}, has a corner that is not a "
        f"finite number, or has bins over the limit of {MOST_SAMPLES} pixels a side"
    )
    plan.run(launch, items=out.shape[0] * op.bins[0], cycles=cycles, fails=fails)
