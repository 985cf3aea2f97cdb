"""Convolution by minimal filtering: transform patches, multiply matrices, transform back.

For 8-bit inputs the spectra are int16, which the transform's gain of up to 100 can't overflow, and
the products int32. Those may wrap around, as long as the true sums are within `largest_sum`.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from lanewise.cpu.output import Output
from lanewise.cpu.product.winograd.transforms import MinimalFilter
from lanewise.graph.dims import ceil_div
from lanewise.graph.tensor import I16
from lanewise.lang import Array, Callee, Lanes, Size, Vec, Work, convert, kernel, target
from lanewise.lang.control import loop, when
from lanewise.lang.index import both, choose, least
from lanewise.lang.launch import unravel
from lanewise.ops.windows import Window


@dataclass(frozen=True)
class Axis:
    """How one axis of the output is cut into patches. With dilation, patches interleave."""

    window: Window
    filter: MinimalFilter

    @property
    def parts(self) -> int:
        """A long window is a sum of short ones, whose inputs then count as further channels."""
        return int(ceil_div(self.window.size, self.filter.taps))

    @property
    def reach(self) -> int:
        """The inputs of a patch, in all its parts."""
        return self.filter.outputs + self.parts * self.filter.taps - 1

    def patches(self, outputs: Any) -> Any:
        """For a dimension or an index."""
        dilation = self.window.dilation
        return ceil_div(outputs, self.filter.outputs * dilation) * dilation

    def output(self, patch: Size, step: Size) -> Size:
        dilation = self.window.dilation
        return (patch // dilation * self.filter.outputs + step) * dilation + patch % dilation

    def source(self, patch: Size, step: Size) -> Size:
        return self.window.source(self.output(patch, step))

    def sources(self, patch: Size, part: Size) -> list[Size]:
        return [self.source(patch, part * self.filter.taps + at) for at in range(self.filter.size)]


Axes = tuple[Axis, Axis]
Grid = Sequence[Sequence[Vec]]


def _scale(axes: Axes) -> tuple[int, int]:
    """As an odd factor and a shift."""
    scale = axes[0].filter.scale * axes[1].filter.scale
    shift = (scale & -scale).bit_length() - 1
    return scale >> shift, shift


def largest_sum(axes: Axes) -> int:
    return (1 << 31 - _scale(axes)[1]) - 1


def _unscaled(x: Vec, axes: Axes) -> Vec:
    """An odd factor has an inverse modulo 2^32, so only the shift costs bits."""
    odd, shift = _scale(axes)
    return x * pow(odd, -1, 1 << 32) >> shift if shift else x


def pixel_or_padding(x: Array, padding: Array, row: Size, column: Size) -> Array:
    height, width, depth = x.shape
    inside = both(both(row >= 0, row < height), both(column >= 0, column < width))
    address = choose(inside, x.at(row, column).address, padding.address)
    return Array.at_address(address, x.dtype, (depth,))


def _centred(pixel: Array, padding: Array, lanes: Lanes) -> Vec:
    if pixel.dtype.kind == "f":
        return pixel[lanes]
    return convert(pixel[lanes], I16) - convert(padding.load(lanes, unchanging=True), I16)


def _both_ways(
    grid: Grid, down: Callable[..., list[Vec]], across: Callable[..., list[Vec]]
) -> Grid:
    columns = [down(column) for column in zip(*grid, strict=True)]
    return [across(row) for row in zip(*columns, strict=True)]


@kernel
def transform_inputs(
    work: Work, x: Array, padding: Array, spectra: Array, axes: Axes, grid: tuple[Size, ...]
) -> None:
    """An item is a patch of the `grid`. `spectra` is (point, point, patch, channel), and wraps
    around on its patches. `padding` is the pixel that means 0, for each image."""
    if x.dtype.kind != "f":
        spectra = spectra.bits_as(I16)
    depth = x.shape[-1]
    parts = (axes[0].parts, axes[1].parts)
    for patch, part in ((patch, part) for patch in work for part in loop(math.prod(parts))):
        image, *place = unravel(patch, grid)
        rows, columns = map(Axis.sources, axes, place, unravel(part, parts))
        own, zero = x.at(image), padding.at(image)
        pixels = [[pixel_or_padding(own, zero, row, column) for column in columns] for row in rows]
        slot = patch % spectra.shape[2]
        for lanes in x.vectors(target().vector_bytes // spectra.dtype.itemsize):
            values = [[_centred(each, zero, lanes) for each in row] for row in pixels]
            spectrum = _both_ways(values, *(axis.filter.of_inputs for axis in axes))
            for i, j in itertools.product(range(len(rows)), range(len(columns))):
                spectra[i, j, slot, lanes + part * depth] = spectrum[i][j]


@kernel
def transform_products(
    work: Work,
    products: Array,
    bias: Array | None,
    y: Output[Array],
    axes: Axes,
    grid: tuple[Size, ...],
) -> None:
    _, height, width, _ = y.shape
    for patch in work:
        image, *place = unravel(patch, grid)
        rows, columns = (
            [axis.output(number, step) for step in range(axis.filter.outputs)]
            for axis, number in zip(axes, place, strict=True)
        )
        slot = patch % products.shape[2]
        for lanes in y.array.vectors():
            points = [range(axis.filter.size) for axis in axes]
            values = [[products[i, j, slot, lanes] for j in points[1]] for i in points[0]]
            results = _both_ways(values, *(axis.filter.of_products for axis in axes))
            for row, of_row in zip(rows, results, strict=True):
                with when(_fits(axes[0], height) or row < height):
                    for column, value in zip(columns, of_row, strict=True):
                        with when(_fits(axes[1], width) or column < width):
                            total = _unscaled(value, axes)
                            y[image, row, column, lanes] = total + bias[lanes] if bias else total


def _fits(axis: Axis, outputs: Size) -> bool:
    """Whether the patches are known to end with the axis."""
    return outputs % (axis.filter.outputs * axis.window.dilation) == 0


@kernel
def winograd(
    work: Work, stages: tuple[Callee, ...], product_items: int, patches: Size, block: int
) -> None:
    """An item is a block of patches, which goes through all the stages in the cache."""
    inputs, multiply, *outputs = stages
    for start in loop(work.start * block, work.stop * block, block):
        stop = least(start + block, patches)
        inputs(start, stop)
        multiply(0, product_items)
        for stage in outputs:
            stage(start, stop)
