"""Windows that keep channels apart: depthwise convolution and pooling."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from lanewise.cpu.accumulators import Accumulators
from lanewise.cpu.channel_blocks import Passes, blocks_of
from lanewise.cpu.tiles import Tile
from lanewise.graph.tensor import F32
from lanewise.kernels.output import Output
from lanewise.kernels.windows import Strip, Window, rows_inside, strips_of
from lanewise.lang import (
    Array,
    Lanes,
    Size,
    Var,
    Vec,
    Work,
    as_scalar,
    convert,
    kernel,
    maximum,
    most,
    register_type,
    splat,
    target,
    vector_groups,
)  # fmt: skip
from lanewise.lang.index import volume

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


@kernel
def max_pool(
    work: Work, x: Array, y: Output[Array], windows: tuple[Window, ...], tile: Tile, lowest: float
) -> None:
    for pixel, lanes, peak in _pooled(work, x, y, windows, tile, maximum, lowest):
        y[*pixel, lanes] = peak


@kernel
def average_pool(
    work: Work,
    x: Array,
    y: Output[Array],
    windows: tuple[Window, ...],
    tile: Tile,
    counted: tuple[tuple[Size, Size], ...],
) -> None:
    def count(window: Window, output: Size, length: Size, pads: tuple[Size, Size]) -> Size:
        rest = replace(window, before=window.before - pads[0], after=window.after - pads[1])
        start, stop = rest.taps_inside(output, length + pads[0] + pads[1])
        return most(stop - start, 1)

    for pixel, lanes, total in _pooled(work, x, y, windows, tile, Vec.__add__, 0):
        taps = volume(map(count, windows, pixel[1:], x.shape[1:], counted))
        y[*pixel, lanes] = total * (1 / convert(as_scalar(taps), F32))


def _pooled(
    work: Work,
    x: Array,
    y: Output[Array],
    windows: Sequence[Window],
    tile: Tile,
    combine: Callable[[Vec, Vec], Vec],
    start: float,
) -> Iterator[tuple[tuple[Size, ...], Lanes, Vec]]:
    """Loops over the output: (pixel, lanes, the combination of its window)."""
    for (image, *row), strip in strips_of(work, x, y, windows[-1], tile.rows):
        for group in vector_groups(x.shape[-1], size=tile.vectors):
            initial = splat(start, register_type(x.dtype))
            totals = [[Var(initial) for _ in group] for _ in strip.pixels]
            for _, source in rows_inside(windows[:-1], row, x.shape[1:]):
                for _, columns in strip.taps():
                    for pixel, column in columns.items():
                        for lanes, total in zip(group, totals[pixel], strict=True):
                            total.value = combine(total.value, x[image, *source, column, lanes])
            for column, of_pixel in zip(strip.pixels, totals, strict=True):
                for lanes, total in zip(group, of_pixel, strict=True):
                    yield (image, *row, column), lanes, total.value
