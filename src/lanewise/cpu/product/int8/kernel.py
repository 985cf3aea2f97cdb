"""Convolution and matrix product of 8-bit integers.

The output is cut into patches. The input of a patch is first copied to a small buffer, with its
padding and in the type that the dot product takes, so the arithmetic has no edges. A sum is then
a list of steps, each with a few neighbouring inputs and their weights.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic

from lanewise.cpu.accumulators import Accumulators
from lanewise.cpu.output import Memory, Output
from lanewise.cpu.product.int8.patches import extent, gather, pixel_spans, vector_starts
from lanewise.cpu.product.int8.sums import ZeroPoint, store_sums
from lanewise.cpu.product.int8.tiles import Patch, ProductTile, Scheme
from lanewise.graph.dims import ceil_div
from lanewise.graph.tensor import I32, U8
from lanewise.lang import Array, IndexVar, Lanes, Size, Span, Var, Vec, Work, kernel, target
from lanewise.lang.control import loop, materialised, when
from lanewise.lang.conversions import convert
from lanewise.lang.dots import PICKED_FROM, add_halves, half_sums
from lanewise.lang.index import as_index, least
from lanewise.lang.isa import isa
from lanewise.lang.lanes import unrolled_vectors
from lanewise.lang.launch import unravel
from lanewise.lang.targets import CACHE_LINE
from lanewise.ops.windows import Window


@dataclass(frozen=True)
class DepthSteps(Generic[Memory]):
    """The steps of every block of output channels, one block after the other."""

    scheme: Scheme
    #: Where each block's steps start, and the last one's end. A number if all have that many.
    firsts: Memory | int
    #: For each step, how far its inputs lie from the first element of the window.
    offsets: Memory
    #: (step, channel and depth), then any picks. They may be narrower than the dot product's.
    weights: Memory

    def of_block(self: "DepthSteps[Array]", block: Size) -> tuple[Size, Size]:
        if isinstance(self.firsts, int):
            return block * self.firsts, (block + 1) * self.firsts
        return as_index(self.firsts[block]), as_index(self.firsts[block + 1])


@kernel
def convolve_integers(
    work: Work,
    x: Array,
    zero: ZeroPoint[Array],
    steps: DepthSteps[Array],
    y: Output[Array],
    windows: tuple[Window, Window],
    tile: ProductTile,
    patch: Patch,
    buffer: Array | None,
) -> None:
    """x and y are (*images, height, width, channels). Without a buffer, x is read in place."""
    *images, height, width, channels = y.shape
    (down, across), dot = windows, steps.scheme.dot
    size = tile.vectors * target().lanes
    reach = x.shape[-1] if buffer is None else buffer.shape[0] * buffer.shape[1] * buffer.shape[2]
    grid = (*images, *patch.grid(height, width))
    for number, blocks in work.runs(ceil_div(channels, size)):
        *image, band, segment = unravel(number, grid)
        top, left = band * patch.rows, segment * patch.columns
        rows, columns = extent(top, patch.rows, height), extent(left, patch.columns, width)
        if buffer is None:
            source = x.at(*image, slice(top, None), slice(left, None))
        else:
            padding = zero.values[*image, 0, 0]
            corner = (down.source(top), across.source(left))
            sizes = patch.inputs(windows, rows, columns)
            gather(buffer, x.at(*image), corner, sizes, padding, down.dilation, dot)
            source = buffer
        for index, block in _blocks(blocks, channels, size):
            first, stop = steps.of_block(index)
            upcoming = IndexVar(steps.weights.at(stop).address)
            for row in loop(rows):
                line = source.at(row * down.stride)
                for pixels in pixel_spans(columns, width, tile.pixels):
                    places = [(*image, top + row, left + pixel) for pixel in pixels]
                    starts = [
                        [zero.start(place, channel, dot) for channel in vector_starts(block)]
                        for place in places
                    ]
                    start = line.at(pixels.start * across.stride).address
                    inputs = Array.at_address(
                        start, dot.inputs, (pixels.count + steps.scheme.taps - 1, reach)
                    )
                    inputs = replace(inputs, strides=(line.strides[0] * across.stride, 1))
                    _fetch_ahead(upcoming, tile.ahead)
                    sums = _sums(starts, inputs, steps, first, stop, tile.unroll)
                    for place, values in zip(places, sums, strict=True):
                        store_sums(y, place, block, values)


def _fetch_ahead(address: IndexVar, lines: int) -> None:
    """Brings the next few lines into the L2 cache."""
    for _ in loop(lines):
        Array.at_address(address.value, U8, ()).prefetch((), level=2)
        address.value += CACHE_LINE


def _sums(
    starts: Sequence[Sequence[Vec]],
    inputs: Array,
    steps: DepthSteps[Array],
    first: Size,
    stop: Size,
    unroll: int,
) -> list[list[Vec]]:
    """Takes a tile of sums, pixels by vectors, through the steps from `first` to `stop`."""
    scheme, tile = steps.scheme, ProductTile(len(starts), len(starts[0]), unroll)
    sums = Accumulators(starts, scheme.dot, tile.copies if scheme.dot.is_fused(target()) else 1)
    for base in loop(first, stop, unroll):
        for at in range(0, unroll, scheme.together):
            if scheme.taps > 1:
                _add_sliding(sums, inputs, steps, base + at, turn=at)
            elif scheme.together == 1:
                sums.add_outer(*_factors(sums, inputs, steps, base + at), turn=at)
            else:
                _add_in_int16(sums, inputs, steps, Span(base + at, scheme.together))
    return sums.values()


def _add_sliding(
    sums: Accumulators, x: Array, steps: DepthSteps[Array], step: Size, turn: int
) -> None:
    """With one vector of weights for each tap."""
    (*inputs,), weights = _factors(sums, x, steps, step)
    for tap, own in enumerate(weights):
        sums.add_outer(inputs[tap:][: sums.rows], [own], turn)


def _add_in_int16(sums: Accumulators, x: Array, steps: DepthSteps[Array], span: Span) -> None:
    halves: dict[Var, Vec] = {}
    for step in span:
        inputs, weights = _factors(sums, x, steps, step)
        for pixel, own in enumerate(inputs):
            for column, weight in enumerate(weights):
                total, new = sums.at(pixel, column), half_sums(own, weight)
                halves[total] = materialised(halves[total] + new if total in halves else new)
    for total, value in halves.items():
        total.value = add_halves(total.value, value)


def _factors(
    sums: Accumulators, x: Array, steps: DepthSteps[Array], step: Size
) -> tuple[Iterator[Vec], list[Vec]]:
    """What one step has for a tile: each pixel's inputs, and each vector's weights."""
    dot, lanes, pixels = sums.dot, target().lanes, range(sums.rows + steps.scheme.taps - 1)
    offset, record, width = as_index(steps.offsets[step]), steps.weights.at(step), lanes * dot.depth
    length = sums.columns * steps.scheme.taps * width
    weights = [convert(record[at], dot.weights) for at in unrolled_vectors(0, length, width)]
    if not steps.scheme.picks:
        own = Lanes.whole(offset, dot.depth)
        return (x[pixel, own].bits_as(I32).spread(lanes) for pixel in pixels), weights
    picks = record[Lanes.whole(record.shape[0] - width, width)]
    own = Lanes.whole(offset, PICKED_FROM)
    return (isa().shuffle_bytes(x[pixel, own], picks).bits_as(I32) for pixel in pixels), weights


def _blocks(part: Work, channels: Size, size: int) -> Iterator[tuple[Size, Lanes]]:
    """Loops over blocks of channels. The body is traced again for a last, shorter one."""
    assert isinstance(channels, int)
    whole, left = divmod(channels, size)
    if whole:
        for index in loop(part.start, least(part.stop, whole)):
            yield index, Lanes.whole(index * size, size)
    if left:
        with when(part.holds(whole)):
            yield whole, Lanes(whole * size, left, size)
