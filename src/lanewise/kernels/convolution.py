"""Convolution and matrix product, which is a convolution with a window of one.

The operands are floats, or else int32 that each hold two int16, whose products are added up.
"""

from collections.abc import Mapping, Sequence

from lanewise.graph.dims import ceil_div
from lanewise.graph.tensor import U8
from lanewise.kernels.channel_blocks import Passes, blocks_of
from lanewise.kernels.output import Output
from lanewise.kernels.tiles import Tile
from lanewise.kernels.windows import Strip, Window, rows_inside, strips_of
from lanewise.lang import (
    Array,
    IndexVar,
    Lanes,
    Size,
    Span,
    Var,
    Vec,
    Work,
    cut,
    kernel,
    least,
    loop,
    most,
    splat,
    target,
    unravel,
    vectors,
    when,
)  # fmt: skip
from lanewise.lang.conversions import register_type
from lanewise.lang.dots import add_product
from lanewise.lang.index import as_condition
from lanewise.lang.lanes import count_of
from lanewise.lang.shuffles import deinterleave, repeat
from lanewise.lang.targets import CACHE_LINE

#: A loop of up to this many steps is unrolled.
_FEW_STEPS = 4


class Lookahead:
    """Brings the weights from `block` on into the L2 cache, a little with each step, so that the
    next pass's have arrived when the `strips` of this one are done."""

    def __init__(self, panels: Array, block: Size, strips: Work) -> None:
        self._next = IndexVar(panels.at(block).address)
        step_bytes = panels.shape[-1] * panels.dtype.itemsize
        self._pace = least(ceil_div(step_bytes, strips.stop - strips.start), CACHE_LINE)

    def step(self) -> None:
        Array.at_address(self._next.value, U8, ()).prefetch((), level=2)
        self._next.value += self._pace


class Sums:
    """A tile of accumulators: for each pixel, the sums of a block of output channels."""

    def __init__(
        self,
        pixels: int,
        block: Sequence[Lanes],
        fold: int,
        bias: Array | Vec,
        ahead: Lookahead | None = None,
    ) -> None:
        self.block = block
        self._fold = fold
        self._ahead = ahead
        columns = block
        if fold > 1:
            columns = cut(block[0].start * fold, count_of(block) * fold)
        starts = [bias if isinstance(bias, Vec) else bias[lanes] for lanes in columns]
        self._sums = [[Var(start) for start in starts] for _ in range(pixels)]

    def add_products(self, inputs: Mapping[int, Array], weights: Array, depth: Size) -> None:
        """For each pixel in `inputs`, adds its `depth` values times the rows of `weights`."""
        fold = self._fold
        steps = depth // fold

        def step(number: Size, count: int) -> None:
            self.add_step(
                {pixel: x[Lanes(number * fold, count, fold)] for pixel, x in inputs.items()},
                weights.at(number),
            )

        for number in (
            range(steps) if isinstance(steps, int) and steps <= _FEW_STEPS else loop(steps)
        ):
            step(number, fold)
        if isinstance(depth, int) and depth % fold:
            step(steps, depth % fold)

    def add_step(self, values: Mapping[int, Vec], weights: Array) -> None:
        """For each pixel in `values`, adds its `fold` values times one row of weights."""
        width = target().lanes
        self.add_row(values, [weights[Lanes.whole(at * width)] for at in range(len(self._sums[0]))])

    def add_row(self, values: Mapping[int, Vec], weights: Sequence[Vec]) -> None:
        """Likewise for weights in registers."""
        for pixel, value in values.items():
            for total, weight in zip(self._sums[pixel], weights, strict=True):
                total.value = add_product(total.value, repeat(value, weight.width), weight)
        if self._ahead:
            self._ahead.step()

    def values(self) -> list[list[Vec]]:
        """The sums of each pixel, for a tile without a fold."""
        return [[total.value for total in sums] for sums in self._sums]

    def store(self, y: Output[Array], joined: Output[Array] | None, pixels: Span) -> None:
        """`y` is the row. In `joined`, each `fold` pixels of it are one, to fill the vectors."""
        together = self._fold if joined and pixels.count % self._fold == 0 else 1
        for pixel in range(0, pixels.count, together):
            values = [
                total.value for sums in self._sums[pixel : pixel + together] for total in sums
            ]
            for _ in range(self._fold.bit_length() - 1):
                pairs = zip(values[::2], [*values[1::2], values[-1]], strict=False)
                values = [even + odd for even, odd in (deinterleave(*pair) for pair in pairs)]
            row, block = (
                (joined, cut(0, count_of(self.block) * together))
                if joined and together > 1
                else (y, self.block)
            )
            for lanes, value in zip(block, values, strict=True):
                row[pixels.start // together + pixel // together, lanes] = value


@kernel
def convolve(
    work: Work,
    x: Array,
    weights: Array,
    bias: Array | None,
    y: Output[Array],
    joined: Output[Array] | None,
    windows: tuple[Window, ...],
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
    accumulate, across = (_add_runs, Window(1)) if in_runs else (_add_taps, windows[-1])
    columns = tile.columns(target().lanes)
    shared = len(y.shape) - len(windows) - 1 - separate
    zero = splat(0, register_type(x.dtype))

    def convolve_one(
        work: Work, x: Array, panels: Array, bias: Array | None, y: Output[Array]
    ) -> None:
        for blocks, part in passes.over(work, y.shape, tile.rows, columns):
            ahead = Lookahead(panels, blocks.stop, part) if passes.look_ahead else None
            for row, strip in strips_of(part, y if in_runs else x, y, across, tile.rows):
                for block, first, lanes in blocks_of(y.shape[-1], columns, blocks):
                    sums = Sums(strip.pixels.count, lanes, tile.fold, bias or zero, ahead)
                    panel = panels.at(block).from_column(first)
                    accumulate(sums, x.at(*row[:shared]), panel, windows, row[shared:], strip)
                    sums.store(y.at(*row), joined and joined.at(*row), strip.pixels)

    items = passes.items(y.shape[separate:], tile.rows, columns)
    whole: list[tuple[Size, Work]] = [(0, work)]
    for number, part in work.runs(items) if separate else whole:
        at = unravel(number, y.shape[:separate])
        own = (*at, *[0] * shared)
        convolve_one(part, x.at(*at), weights.at(*own), bias and bias.at(*own), y.at(*at))


def _add_taps(
    sums: Sums, x: Array, panel: Array, windows: Sequence[Window], row: Sequence[Size], strip: Strip
) -> None:
    for taps, source in rows_inside(windows[:-1], row, x.shape):
        line = x.at(*source)
        for tap, columns in strip.taps():
            inputs = {pixel: line.at(column) for pixel, column in columns.items()}
            sums.add_products(inputs, panel.at(*taps, tap), x.shape[-1])


def _add_runs(
    sums: Sums, x: Array, panel: Array, windows: Sequence[Window], row: Sequence[Size], strip: Strip
) -> None:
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
                for lanes in cut(0, length):
                    padded[lanes] = 0
                inside = most(first, 0)
                for lanes in vectors(inside, most(least(first + length, width * depth), inside)):
                    padded[lanes + -first] = line[lanes]
                start.value = padded.address
        values = Array.at_address(start.value, x.dtype, (length,))
        inputs = {
            i: values.from_column(i * window.stride * depth) for i in range(strip.pixels.count)
        }
        sums.add_products(inputs, panel.at(*taps, 0), window.size * depth)
