"""Depthwise convolution of 8-bit integers.

A dot product sums within a lane, so a channel's inputs have to meet there: rows of the input are
interleaved, four bytes or two int16 to a lane. One instruction then does a column of the window.
Where that leaves a row to spare, the same lanes serve two rows of the output.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

from lanewise.cpu.accumulators import Accumulators
from lanewise.cpu.output import Output
from lanewise.cpu.product.int8.patches import extent, pixel_spans, vector_starts
from lanewise.cpu.product.int8.sums import ZeroPoint, as_inputs, store_sums
from lanewise.cpu.product.int8.tiles import Patch
from lanewise.graph.dims import ceil_div
from lanewise.graph.tensor import I16, I32
from lanewise.lang import Array, Lanes, Size, Span, Vec, Work, kernel, target
from lanewise.lang.control import loop, when
from lanewise.lang.dots import Dot
from lanewise.lang.index import both, choose, least, most
from lanewise.lang.lanes import vectors
from lanewise.lang.shuffles import interleave, shuffle
from lanewise.ops.windows import Window


@dataclass(frozen=True)
class Joining:
    """Where channels are few, several pixels count as one with more channels."""

    of_input: int = 1
    of_output: int = 1


@kernel
def convolve_channels(
    work: Work,
    x: Array,
    zero: ZeroPoint[Array],
    weights: Array,
    y: Output[Array],
    windows: tuple[Window, Window],
    dot: Dot,
    joining: Joining,
    patch: Patch,
    pixels: int,
    buffer: Array,
) -> None:
    """x and y are (batch, height, width, channels), and the buffer is (group of rows, column,
    channel). The weights are (block of channels, group of rows, tap, output row, channel)."""
    batch, height, width, channels = y.shape
    down, across = windows
    size = target().lanes * dot.depth
    #: How far apart neighbours in a row of the input lie in the buffer.
    pitch = size // joining.of_input
    depth = min(dot.depth, down.size + (patch.rows - 1) * (down.stride // down.dilation))
    padding = Array.on_stack((size,), x.dtype)
    for image, band, segment in work.over(batch, *patch.grid(height, width)):
        top, left = band * patch.rows, segment * patch.columns
        columns = extent(left, patch.columns, width)
        padding[Lanes.whole(0, size)] = zero.values[image, 0, 0]
        # Joined pixels are copied whole, so the buffer may start a little before the first window.
        early = -across.before % joining.of_input if joining.of_input > 1 else 0
        first = _joined(across.source(left * joining.of_output) - early, joining)
        last = (columns * joining.of_output - 1) * across.stride + across.extent + early
        for block in vectors(channels, width=size):
            lanes = block if joining.of_input == 1 else Lanes.whole(0, size)
            for group in loop(buffer.shape[0]):
                rows = [down.source(top, tap) for tap in Span(group * dot.depth, depth)]
                line = buffer.at(group, slice(ceil_div(last, joining.of_input)))
                _interleave_rows(line, x.at(image), rows, first, lanes, padding, dot)

            starts = [zero.start((image, 0, 0), at, dot) for at in vector_starts(block)]
            for span in pixel_spans(columns, width, pixels):
                step = joining.of_output * across.stride
                firsts = [(pixel * step + early) * pitch for pixel in span]
                filters = weights.at(block.start // size)
                sums = _sums(starts, buffer, firsts, across.dilation * pitch, filters, dot)
                for row, by_pixel in enumerate(sums):
                    with when(row == 0 or height % patch.rows == 0 or top + row < height):
                        for pixel, totals in zip(span, by_pixel, strict=True):
                            store_sums(y, (image, top + row, left + pixel), block, totals)


def _joined(column: Size, joining: Joining) -> Size:
    return column if joining.of_input == 1 else column // joining.of_input


def _sums(
    starts: Sequence[Vec],
    buffer: Array,
    firsts: Sequence[Size],
    tap_step: int,
    weights: Array,
    dot: Dot,
) -> list[list[list[Vec]]]:
    """A tile of sums, by output row, pixel and vector. `firsts` are the pixels' places in a line
    of the buffer."""
    groups, taps, rows, _ = weights.shape
    assert isinstance(rows, int)
    sums = [Accumulators([starts] * len(firsts), dot) for _ in range(rows)]
    for group in loop(groups):
        line = buffer.at(group).flat(buffer.strides[0])
        for tap in loop(taps):
            for vector in range(len(starts)):
                lanes = Lanes.whole(vector * target().lanes)
                by_row = [weights[group, tap, row, lanes] for row in range(rows)]
                for pixel, first in enumerate(firsts):
                    inputs = line[lanes + first + tap * tap_step]
                    for row, weight in zip(sums, by_row, strict=True):
                        row.add(pixel, vector, inputs, weight)
    return [row.values() for row in sums]


def _interleave_rows(
    line: Array,
    image: Array,
    rows: Sequence[Size],
    first: Size,
    lanes: Lanes,
    padding: Array,
    dot: Dot,
) -> None:
    """Fills `line` with these rows and channels of the image, from column `first` on."""
    height, width, _ = image.shape
    count = line.shape[0]
    start = least(most(-first, 0), count)
    stop = most(least(width - first, count), start)
    assert isinstance(lanes.count, int)
    places = [Lanes.whole(at) for at in range(0, lanes.count, target().lanes)]

    filler = as_inputs(padding[Lanes.whole(0, lanes.width)], dot).bits_as(I32)
    for column in (at for edge in ((0, start), (stop, count)) for at in loop(*edge)):
        for place in places:
            line[column, place] = filler

    def source(row: Size) -> Array:
        """A row outside the image is the one pixel of padding, again and again."""
        inside, real = both(row >= 0, row < height), image.at(row, slice(first + start, None))
        address = choose(inside, real.address + lanes.start, padding.address)
        pixels = Array.at_address(address, image.dtype, (stop - start, lanes.count))
        return replace(pixels, strides=(choose(inside, real.strides[0], 0), 1))

    sources = list(map(source, rows))
    for column in loop(stop - start):
        values = [as_inputs(row[column, replace(lanes, start=0)], dot) for row in sources]
        for place, packed in zip(places, _interleaved(values, dot.depth), strict=False):
            line[start + column, place] = packed.bits_as(I32)


def _interleaved(rows: Sequence[Vec], depth: int) -> Sequence[Vec]:
    """`depth` values of one channel in each lane. Places past the last row have no weight."""
    upper = interleave(rows[0], rows[:2][-1])
    if depth == 2:
        return upper
    if len(rows) == 4:
        halves = zip(upper, interleave(*rows[2:]), strict=True)
        return [x for a, b in halves for x in interleave(a.bits_as(I16), b.bits_as(I16))]
    width, lanes = rows[0].width, target().lanes

    def joined(vector: int) -> Vec:
        channels = range(vector * lanes, (vector + 1) * lanes)
        picks = ((2 * c % width, 2 * c % width + 1, width + c, width + c) for c in channels)
        return shuffle(upper[vector // 2], chain(*picks), rows[-1])

    return list(map(joined, range(depth)))
