"""Convolution and matrix product, which is a convolution with a window of one.

An element of the operands is a whole lane of the `Dot`: a float, or the numbers packed into it.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from lanewise.cpu.accumulators import Accumulators
from lanewise.cpu.blocks import Passes, blocks_of
from lanewise.cpu.output import Output
from lanewise.cpu.strips import Strip, rows_inside, strips_of
from lanewise.cpu.tiles import Tile
from lanewise.graph.dims import ceil_div
from lanewise.graph.tensor import F32, U8
from lanewise.lang import Array, IndexVar, Lanes, Size, Span, Work, convert, kernel, splat, target
from lanewise.lang.control import loop, when
from lanewise.lang.dots import FLOAT32, Dot
from lanewise.lang.index import as_condition, least, most
from lanewise.lang.lanes import count_of, unrolled_vectors, vectors
from lanewise.lang.launch import unravel
from lanewise.lang.shuffles import deinterleave
from lanewise.lang.targets import CACHE_LINE
from lanewise.ops.rounded import Rounding
from lanewise.ops.windows import Window

#: A loop of up to this many steps is unrolled.
_FEW_STEPS = 4


class Lookahead:
    """Brings the weights from `block` on into the L2 cache, a little with each step, so that the
    next pass's have arrived when the `strips` of this one are done."""

    def __init__(self, panels: Array, block: Size, strips: Work) -> None:
        self._next = IndexVar(panels.at(block).address)
        step_bytes = panels.shape[-1] * panels.dtype.itemsize
        self._bytes = least(ceil_div(step_bytes, strips.stop - strips.start), CACHE_LINE)

    def step(self) -> None:
        Array.at_address(self._next.value, U8, ()).prefetch((), level=2)
        self._next.value += self._bytes


def start_sums(
    pixels: int, block: Sequence[Lanes], bias: Array | None, dot: Dot = FLOAT32, split: int = 1
) -> Accumulators:
    """For each pixel, the sums of a block of output channels."""
    columns = (
        unrolled_vectors(block[0].start * split, count_of(block) * split) if split > 1 else block
    )
    starts = [bias[lanes] if bias else splat(0, dot.sums) for lanes in columns]
    return Accumulators([starts] * pixels, dot)


def add_products(
    sums: Accumulators,
    inputs: Mapping[int, Array],
    weights: Array,
    depth: Size,
    split: int = 1,
    ahead: Lookahead | None = None,
) -> None:
    """For each pixel in `inputs`, adds its `depth` values times the rows of `weights`."""

    def step(number: Size, count: int) -> None:
        values = {pixel: x[Lanes(number * split, count, split)] for pixel, x in inputs.items()}
        row = [
            weights[number, lanes] for lanes in unrolled_vectors(0, sums.columns * target().lanes)
        ]
        for pixel, value in values.items():
            sums.add_row(pixel, value, row)
        if ahead:
            ahead.step()

    steps = depth // split
    for number in range(steps) if isinstance(steps, int) and steps <= _FEW_STEPS else loop(steps):
        step(number, split)
    if isinstance(depth, int) and depth % split:
        step(steps, depth % split)


def add_scaled_products(
    totals: Accumulators,
    inputs: Mapping[int, Array],
    weights: Array,
    depth: Size,
    rounding: Rounding,
    ahead: Lookahead | None,
) -> None:
    """As `add_products`, for records of integers, whose exact sums are scaled one by one."""
    columns = unrolled_vectors(0, totals.columns * target().lanes)
    for first in loop(0, depth, rounding.record):
        records = dict(enumerate(x.from_column(first) for x in inputs.values()))
        own, scale, zero = weights.at(slice(first, None)), rounding.steps, rounding.steps + 1
        sums = Accumulators.zeros(len(records), len(columns), rounding.dot)
        add_products(sums, records, own, rounding.steps, ahead=ahead)
        scales = [own[scale, lanes].bits_as(F32) for lanes in columns]
        for pixel, record, row in zip(inputs, records.values(), sums.values(), strict=True):
            for column, (lanes, total) in enumerate(zip(columns, row, strict=True)):
                if zero < rounding.record:
                    total += record[zero] * own[zero, lanes]
                factor = record[scale].bits_as(F32) * scales[column]
                totals.add(pixel, column, convert(total, F32), factor)
        if ahead:
            for _ in range(rounding.trailer):
                ahead.step()


def store_tile(
    sums: Accumulators,
    y: Output[Array],
    pixels: Span,
    block: Sequence[Lanes],
    split: int = 1,
    joined: Output[Array] | None = None,
) -> None:
    """`y` is the row. In `joined`, each `split` pixels of it are one, to fill the vectors."""
    together, by_pixel = 1, sums.values()
    if joined and pixels.count % split == 0:
        together, y, block = split, joined, unrolled_vectors(0, count_of(block) * split)
    for pixel in range(0, pixels.count, together):
        values = [value for own in by_pixel[pixel : pixel + together] for value in own]
        for _ in range(split.bit_length() - 1):
            pairs = zip(values[::2], [*values[1::2], values[-1]], strict=False)
            values = [even + odd for even, odd in (deinterleave(*pair) for pair in pairs)]
        for lanes, value in zip(block, values, strict=True):
            y[pixels.start // together + pixel // together, lanes] = value


@kernel
def convolve(
    work: Work,
    x: Array,
    weights: Array,
    bias: Array | None,
    y: Output[Array],
    joined: Output[Array] | None,
    windows: tuple[Window, ...],
    dot: Dot,
    scaled: Rounding | None,
    tile: Tile,
    passes: Passes,
    in_runs: bool,
    separate: int,
) -> None:
    """x is (*outer, *space, depth), y is (*outer, *space, channels), and the weights are
    (*outer, block, *taps, step, column). They differ only along the first `separate` axes.

    With `in_runs`, the pixels under a row of the window lie side by side and count as one tap,
    which makes long steps out of few channels.
    """
    taps_of, across = (_runs, Window(1)) if in_runs else (_taps, windows[-1])
    depth = x.shape[-1] * (windows[-1].size if in_runs else 1)
    columns = tile.columns(target().lanes)
    shared = len(y.shape) - len(windows) - 1 - separate

    def convolve_one(
        work: Work, x: Array, panels: Array, bias: Array | None, y: Output[Array]
    ) -> None:
        for blocks, part in passes.over(work, y.shape, tile.rows, columns):
            ahead = Lookahead(panels, blocks.stop, part) if passes.look_ahead else None
            for row, strip in strips_of(part, y if in_runs else x, y, across, tile.rows):
                for block, first, lanes in blocks_of(y.shape[-1], columns, blocks):
                    sums = start_sums(
                        strip.pixels.count, lanes, bias, FLOAT32 if scaled else dot, tile.split
                    )
                    panel = panels.at(block).from_column(first)
                    for taps, inputs in taps_of(x.at(*row[:shared]), windows, row[shared:], strip):
                        if scaled:
                            add_scaled_products(sums, inputs, panel.at(*taps), depth, scaled, ahead)
                        else:
                            add_products(sums, inputs, panel.at(*taps), depth, tile.split, ahead)
                    side_by_side = joined and joined.at(*row)
                    store_tile(sums, y.at(*row), strip.pixels, lanes, tile.split, side_by_side)

    items = passes.items(y.shape[separate:], tile.rows, columns)
    whole: list[tuple[Size, Work]] = [(0, work)]
    for number, part in work.runs(items) if separate else whole:
        at = unravel(number, y.shape[:separate])
        own = (*at, *[0] * shared)
        convolve_one(part, x.at(*at), weights.at(*own), bias and bias.at(*own), y.at(*at))


#: Loops over the taps of a window, with the inputs that each has for the pixels of a strip.
_Taps: TypeAlias = Iterator[tuple[tuple[Size, ...], dict[int, Array]]]


def _taps(x: Array, windows: Sequence[Window], row: Sequence[Size], strip: Strip) -> _Taps:
    for taps, source in rows_inside(windows[:-1], row, x.shape):
        line = x.at(*source)
        for tap, columns in strip.taps():
            yield (*taps, tap), {pixel: line.at(column) for pixel, column in columns.items()}


def _runs(x: Array, windows: Sequence[Window], row: Sequence[Size], strip: Strip) -> _Taps:
    window, (width, depth) = windows[-1], x.shape[-2:]
    assert isinstance(depth, int)
    first = window.source(strip.pixels.start) * depth
    length = ((strip.pixels.count - 1) * window.stride + window.size) * depth
    padded = Array.on_stack((length,), x.dtype)
    for taps, source in rows_inside(windows[:-1], row, x.shape):
        line = x.at(*source).flat(width * depth)
        start = IndexVar(line.at(first).address)
        if window.is_padded:
            with when(as_condition(first < 0) | (first + length > width * depth)):
                for lanes in unrolled_vectors(0, length):
                    padded[lanes] = 0
                inside = most(first, 0)
                for lanes in vectors(inside, most(least(first + length, width * depth), inside)):
                    padded[lanes + -first] = line[lanes]
                start.value = padded.address
        values = Array.at_address(start.value, x.dtype, (length,))
        pixels = range(strip.pixels.count)
        yield (*taps, 0), {i: values.from_column(i * window.stride * depth) for i in pixels}
