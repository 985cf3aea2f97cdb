"""Finds the patches on which Winograd's rounding errors would show, and sums those directly.

The transforms spread the errors of a patch's largest values over all its outputs. That is harmless
while every pixel adds terms of about that size. It is not beside a run of zeros, a spike or a NaN.
"""

import math
import operator
from collections.abc import Sequence
from functools import reduce

from lanewise.cpu.accumulators import Accumulators
from lanewise.cpu.blocks import blocks_of
from lanewise.cpu.output import Output
from lanewise.cpu.product.direct.kernel import add_products, start_sums
from lanewise.cpu.product.winograd.kernel import Axes, pixel_or_padding
from lanewise.cpu.tiles import Tile, even_size
from lanewise.graph.dims import ceil_div
from lanewise.lang import Array, Running, Size, Span, Vec, Work, kernel, maximum, minimum, target
from lanewise.lang.control import loop, when
from lanewise.lang.index import both, least, most
from lanewise.lang.launch import unravel
from lanewise.lang.reductions import across_each, across_lanes

#: How far the values that make errors may exceed the terms of a patch's weakest pixel. At this
#: ratio an error is about 1e-4 of its output's terms. Trained layers are mostly under 20.
WIDEST_SPREAD = 40
#: Between this and its inverse, neither the squares here nor the transforms leave float32's range.
LARGEST = 2.0**40


@kernel
def sum_uneven_patches(
    work: Work,
    x: Array,
    padding: Array,
    shares: Array,
    panels: Array,
    bias: Array | None,
    y: Output[Array],
    axes: Axes,
    grid: tuple[Size, ...],
    tile: Tile,
) -> None:
    """An item is a patch. `shares` is (2, depth): the least and the most of its weight that any
    filter gives to each channel. `panels` is (block, *taps, depth, column)."""
    for patch in work:
        image, *place = unravel(patch, grid)
        with when(~_is_even(x.at(image), shares, axes, place), rarely=True):
            _sum_directly(
                x.at(image), padding.at(image), panels, bias, y.at(image), axes, place, tile
            )


def _is_even(x: Array, shares: Array, axes: Axes, place: Sequence[Size]) -> Vec:
    (height, width, _), (down, across) = x.shape, axes
    size = even_size(across.reach, min(target().lanes, 8))
    groups = int(ceil_div(across.reach, size))
    energy, peak = Running(operator.add, 0), Running(_larger, 0)
    weakest = Running(minimum, math.inf, width=1 << (size - 1).bit_length())

    for step in loop(down.reach):
        row = down.source(place[0], step)
        with when(both(both(row >= 0, row < height), width > 0)):
            for group in loop(groups):
                # Padding adds no terms and no errors. A pixel that counts twice changes nothing.
                steps = (least(group * size + at, across.reach - 1) for at in range(size))
                columns = (least(most(across.source(place[1], at), 0), width - 1) for at in steps)
                pixels = [x.at(row, column) for column in columns]
                terms = Accumulators.zeros(1, size)
                for lanes in x.vectors():
                    magnitudes = [abs(pixel[lanes]) for pixel in pixels]
                    terms.add_row(0, shares[0, lanes], magnitudes)
                    largest = reduce(_larger, magnitudes)
                    noise = largest * shares[1, lanes]
                    energy.take(noise * noise)
                    peak.take(largest)
                weakest.take(across_each(operator.add, terms.values()[0]))

    # A NaN anywhere is in `floor`, and fails the last comparison.
    floor, top = across_lanes(minimum, weakest.value), peak.across_lanes()
    is_in_range = (top <= LARGEST) & ((floor >= 1 / LARGEST) | top.equals(0))
    allowed = WIDEST_SPREAD**2 * down.reach * groups
    return is_in_range & (energy.across_lanes() <= floor * floor * allowed)


def _larger(a: Vec, b: Vec) -> Vec:
    return maximum(a, b, nan=False)


def _sum_directly(
    x: Array,
    padding: Array,
    panels: Array,
    bias: Array | None,
    y: Output[Array],
    axes: Axes,
    place: Sequence[Size],
    tile: Tile,
) -> None:
    height, width, channels = y.shape
    outputs = tuple(axis.filter.outputs for axis in axes)
    down, across = (axis.window for axis in axes)
    columns = tile.columns(target().lanes)
    for block, _, vectors in blocks_of(channels, columns, Work(0, panels.shape[0])):
        for first in loop(0, math.prod(outputs), tile.rows):
            steps = (unravel(number, outputs) for number in Span(first, tile.rows))
            pixels = [(axes[0].output(place[0], i), axes[1].output(place[1], j)) for i, j in steps]
            sums = start_sums(tile.rows, vectors, bias)
            for i, j in Work(0, down.size * across.size).over(down.size, across.size):
                inputs = (
                    pixel_or_padding(x, padding, down.source(row, i), across.source(column, j))
                    for row, column in pixels
                )
                add_products(sums, dict(enumerate(inputs)), panels.at(block, i, j), x.shape[-1])
            for (row, column), values in zip(pixels, sums.values(), strict=True):
                with when(both(row < height, column < width)):
                    for lanes, value in zip(vectors, values, strict=True):
                        y[row, column, lanes] = value
