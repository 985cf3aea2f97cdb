"""Maximum and average pools."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from lanewise.cpu.depthwise.tiles import depthwise_tile
from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.cpu.strips import rows_inside, strip_count, strips_of
from lanewise.cpu.tiles import Tile
from lanewise.graph import View
from lanewise.graph.backend import Tensors
from lanewise.graph.dims import product
from lanewise.graph.tensor import F16, F32
from lanewise.lang import Array, Lanes, Launch, Size, Var, Vec, Work, as_scalar, kernel
from lanewise.lang.conversions import convert, register_type
from lanewise.lang.index import most, volume
from lanewise.lang.lanes import vector_groups
from lanewise.lang.vec import maximum, splat
from lanewise.ops.pooling import AveragePool, MaxPool, Pool, lowest
from lanewise.ops.windows import Window

_TRAITS: dict[str, Any] = {
    "takes_epilogue": True,
    "takes_short_operands": lambda op: True,
    "row_windows": lambda op, x: op.windows[:1],
}


def _has_maximum(op: MaxPool, inputs: Tensors, outputs: Tensors) -> bool:
    return inputs[0].dtype in (F16, F32) or inputs[0].dtype.kind in "iu"


@CPU.lowers(MaxPool, when=_has_maximum, **_TRAITS)
def lower_max_pool(op: MaxPool, plan: Plan, x: View, *, out: Output[View]) -> None:
    _run(op, plan, max_pool, x, out, start=lowest(x.dtype))


@CPU.lowers(AveragePool, **_TRAITS)
def lower_average_pool(op: AveragePool, plan: Plan, x: View, *, out: Output[View]) -> None:
    counted = op.counted or ((0, 0),) * len(op.windows)
    _run(op, plan, average_pool, x, out, counted=counted)


def _run(
    op: Pool, plan: Plan, kernel: Callable[..., Launch], x: View, out: Output[View], **extra: object
) -> None:
    x = plan.dense(x, rows_only=True)
    tile = depthwise_tile(out.shape[-2], out.shape[-1], 7, plan.target)
    launch = kernel(x=x, y=out, windows=op.windows, tile=tile, **extra)
    taps = product(window.size for window in op.windows)
    cycles = out.array.size * (taps + 2) // plan.target.lanes
    plan.run(launch, items=strip_count(out.shape, tile.rows), cycles=cycles)


@kernel
def max_pool(
    work: Work, x: Array, y: Output[Array], windows: tuple[Window, ...], tile: Tile, start: float
) -> None:
    for pixel, lanes, peak in _pooled(work, x, y, windows, tile, maximum, start):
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
