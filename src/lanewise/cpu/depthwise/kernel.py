"""Depthwise convolution of floats."""

from collections.abc import Iterator

from lanewise.cpu.accumulators import Accumulators
from lanewise.cpu.blocks import Passes, blocks_of
from lanewise.cpu.output import Output
from lanewise.cpu.strips import Strip, rows_inside, strips_of
from lanewise.cpu.tiles import Tile
from lanewise.lang import Array, Lanes, Vec, Work, kernel, splat, target
from lanewise.ops.windows import Window

#: A wider row of weights would not stay in registers.
_MOST_UNROLLED_TAPS = 7


@kernel
def depthwise(
    work: Work,
    x: Array,
    weights: Array,
    bias: Array | None,
    y: Output[Array],
    windows: tuple[Window, ...],
    tile: Tile,
    passes: Passes,
) -> None:
    """x and y are (batch, *space, channels), and the weights (*taps, channels)."""
    columns = tile.columns(target().lanes)
    for blocks, part in passes.over(work, y.shape, tile.rows, columns):
        for (image, *row), strip in strips_of(part, x, y, windows[-1], tile.rows):
            for _, _, group in blocks_of(x.shape[-1], columns, blocks):
                starts = [splat(0) if bias is None else bias[lanes] for lanes in group]
                sums = Accumulators([starts] * strip.pixels.count)
                for taps, source in rows_inside(windows[:-1], row, x.shape[1:]):
                    line, filters = x.at(image, *source), weights.at(*taps)
                    for vector, lanes in enumerate(group):
                        for pixel, value, weight in _factors(line, filters, lanes, strip):
                            sums.add(pixel, vector, value, weight)
                for column, values in zip(strip.pixels, sums.values(), strict=True):
                    for lanes, value in zip(group, values, strict=True):
                        y[image, *row, column, lanes] = value


def _factors(
    line: Array, filters: Array, lanes: Lanes, strip: Strip
) -> Iterator[tuple[int, Vec, Vec]]:
    """For one row of the window: each pixel with each of its inputs and weights."""
    if strip.window.size > _MOST_UNROLLED_TAPS:
        for tap, columns in strip.taps():
            weight = filters[tap, lanes]
            for pixel, column in columns.items():
                yield pixel, line[column, lanes], weight
        return
    weights = [filters[tap, lanes] for tap in range(strip.window.size)]
    for column, readers in strip.columns():
        value = line[column, lanes]  # Loaded once, for every tap that reads it.
        for pixel, tap in readers:
            yield pixel, value, weights[tap]
