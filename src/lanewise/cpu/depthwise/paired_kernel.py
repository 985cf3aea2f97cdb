"""Depthwise convolution of 8-bit integers, where a dot product of bytes could saturate.

Two int16 go to a lane, so the inputs under a few neighbouring windows are taken in pairs. Each
pair is made in registers, and added to the sums of all the windows that cover either half of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.cpu.output import Output
from lanewise.cpu.product.int8.patches import extent, gather, pixel_spans, vector_starts
from lanewise.cpu.product.int8.sums import ZeroPoint, store_sums
from lanewise.cpu.product.int8.tiles import Patch
from lanewise.lang import Array, Lanes, Vec, Work, kernel, target
from lanewise.lang.control import loop, materialised
from lanewise.lang.dots import INT16, UINT8, in_plain_order, paired_int16
from lanewise.lang.lanes import vectors
from lanewise.ops.windows import Window

#: The dot product whose inputs the buffer holds.
STORED = UINT8


class Cell(NamedTuple):
    """An input under a tile: its row of the window, and its pixel from the tile's first on."""

    row: int
    column: int


@dataclass(frozen=True)
class Pair:
    cells: tuple[Cell, Cell]
    #: (pixel of the tile, which of the layer's pairs of weights it multiplies them by).
    uses: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class PairedTile:
    pixels: int
    vectors: int
    #: Where channels are few, this many pixels of the output count as one with more channels.
    joined_pixels: int
    pairs: tuple[Pair, ...]


#: Two taps, each as (row, column). None has no weight.
Taps = tuple[tuple[int, int] | None, ...]


def paired_tile(
    windows: Sequence[Window], pixels: int, vectors: int, joined_pixels: int
) -> tuple[PairedTile, list[Taps]]:
    """The tile, and the taps whose weights its pairs refer to."""
    down, across = windows
    readers: dict[Cell, dict[int, tuple[int, int]]] = {}
    for pixel in range(pixels):
        for tap in ((row, column) for row in range(down.size) for column in range(across.size)):
            column = pixel * joined_pixels * across.stride + tap[1] * across.dilation
            readers.setdefault(Cell(tap[0], column), {})[pixel] = tap
    # The same windows cover two cells above each other. An odd row has to pair with itself.
    cells = sorted(readers, key=lambda cell: (cell.row // 2, cell.column, cell.row))
    taps: dict[Taps, int] = {}
    pairs = []
    for at in range(0, len(cells), 2):
        first, *second = cells[at : at + 2]
        halves = readers[first], readers[second[0]] if second else {}
        uses = (
            (pixel, taps.setdefault(tuple(half.get(pixel) for half in halves), len(taps)))
            for pixel in sorted(halves[0] | halves[1])
        )
        pairs.append(Pair((first, second[0] if second else first), tuple(uses)))
    return PairedTile(pixels, vectors, joined_pixels, tuple(pairs)), list(taps)


@kernel
def convolve_pairs(
    work: Work,
    x: Array,
    zero: ZeroPoint[Array],
    weights: Array,
    y: Output[Array],
    windows: tuple[Window, Window],
    tile: PairedTile,
    patch: Patch,
    buffer: Array | None,
) -> None:
    """x and y are (batch, height, width, channels), y with its pixels joined. The weights are
    (block of channels, pair, channel), and they and the sums' starts are in `paired_order`.
    Without a buffer, x is read in place."""
    batch, height, width, channels = y.shape
    down, across = windows
    size = tile.vectors * target().lanes
    for image, band, segment in work.over(batch, *patch.grid(height, width)):
        top, left = band * patch.rows, segment * patch.columns
        rows, columns = extent(top, patch.rows, height), extent(left, patch.columns, width)
        corner = (down.source(top), across.source(left * tile.joined_pixels))
        source = buffer or x.at(image, *(slice(start, None) for start in corner))
        if buffer:
            sizes = patch.inputs(windows, rows, columns * tile.joined_pixels)
            padding = zero.values[image, 0, 0]
            gather(buffer, x.at(image), corner, sizes, padding, down.dilation, STORED)
        for block in vectors(channels, width=size):
            filters, whole = weights.at(block.start // size), Lanes.whole(block.start, size)
            for row in loop(rows):
                for span in pixel_spans(columns, width, tile.pixels):
                    starts = [zero.start((image, 0, 0), at, STORED) for at in vector_starts(whole)]
                    first = (row * down.stride, span.start * tile.joined_pixels * across.stride)
                    inputs = source.at(*(slice(start, None) for start in first))
                    sums = _sums([list(starts) for _ in span], inputs, whole, filters, tile.pairs)
                    for pixel, totals in zip(span, sums, strict=True):
                        used = in_plain_order(totals)[: len(vector_starts(block))]
                        store_sums(y, (image, top + row, left + pixel), block, used)


def _sums(
    sums: list[list[Vec]], inputs: Array, block: Lanes, weights: Array, pairs: Sequence[Pair]
) -> list[list[Vec]]:
    """Adds the pairs to a tile of sums, pixels by vectors, which may lack its last pixels."""
    for pair in pairs:
        if uses := [(sums[pixel], number) for pixel, number in pair.uses if pixel < len(sums)]:
            halves = (inputs[*cell, block] for cell in pair.cells)
            for at, both in enumerate(paired_int16(*halves)):
                for totals, number in uses:
                    factors = weights[number, Lanes.whole(at * target().lanes)]
                    totals[at] = materialised(INT16.add(totals[at], both, factors))
    return sums
