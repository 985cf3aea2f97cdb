"""Lowers the 8-bit direct sum: chooses the dot product and the tiles, and packs the weights."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lanewise.cpu.costs import Cpu
from lanewise.cpu.lowering import Plan
from lanewise.cpu.product.int8 import tiles
from lanewise.cpu.product.int8.kernel import convolve_integers
from lanewise.cpu.product.int8.packing import DepthStepList
from lanewise.cpu.product.int8.sums import ZeroPoint, input_shift
from lanewise.cpu.product.layer import Layer
from lanewise.graph import Dim, NDArray, View
from lanewise.graph.dims import ceil_div, product, round_up, typical
from lanewise.graph.tensor import I32, I64
from lanewise.lang import Target
from lanewise.lang.dots import PICKED_FROM, UINT8_IN_PAIRS, Dot
from lanewise.lang.targets import CACHE_LINE
from lanewise.ops.windows import Window

Windows = tuple[Window, Window]
ONE_PIXEL: Windows = (Window(1), Window(1))

#: About this many weights are packed on trial, to see which scheme suits them.
_SAMPLE = 1 << 14


@dataclass(frozen=True)
class Int8Direct:
    scheme: tiles.Scheme
    tile: tiles.ProductTile
    cycles: float

    def lower(self, plan: Plan, layer: Layer) -> None:
        x, zero, out, (down, across) = layer.x, layer.zero, layer.out, layer.windows
        assert zero is not None
        scheme, tile, target, windows = self.scheme, self.tile, plan.target, (down, across)
        *images, height, width, _ = out.shape
        runs, inputs = _in_runs(layer), int(layer.weights.shape[-2])
        outputs = len(runs)
        dot = scheme.dot
        pixel_bytes = inputs * down.stride * across.stride * dot.inputs.itemsize + outputs
        patch = tiles.product_patch((height, width), windows, pixel_bytes, tile.pixels, target)

        buffer, starts = None, np.zeros(1, int)
        is_whole = inputs >= PICKED_FROM if scheme.picks else inputs % dot.depth == 0
        if windows != ONE_PIXEL or x.dtype != dot.inputs or not is_whole:
            buffer = patch_buffer(patch, windows, inputs, dot, target)
            taps = np.arange(runs.shape[1] // down.size) * across.dilation
            rows = np.arange(down.size) * int(buffer.shape[1])
            starts = np.add.outer(rows, taps).ravel() * inputs

        by_tap = _taps_as_channels(runs, scheme.taps, target.lanes)
        steps = DepthStepList.of(by_tap, starts, scheme, tile.vectors * scheme.taps, target.lanes)
        blocks, count = steps.plain
        passes = patch.rows * ceil_div(min(patch.columns, max(typical(width), 1)), tile.pixels)
        if runs.size > target.l1_bytes and passes > 1:
            block_bytes = count * (tile.vectors * scheme.taps + scheme.picks) * target.vector_bytes
            tile = replace(tile, ahead=min(ceil_div(block_bytes, passes * CACHE_LINE), count))
        launch = convolve_integers(
            x=x,
            zero=zero_point_of(plan, zero, runs, dot),
            steps=steps.packed(tile.unroll, as_bytes=passes == 1),
            y=out,
            windows=windows,
            tile=tile,
            patch=patch,
            buffer=buffer,
        )
        items = product((*images, *patch.grid(height, width), blocks))
        vectors = product(out.shape[:-1]) * ceil_div(outputs, target.lanes)
        each = count * scheme.taps // (2 if dot.is_fused(target) else 1)
        plan.run(launch, items=items, cycles=vectors * (each + 2))


def int8_direct(layer: Layer, target: Cpu) -> Int8Direct | None:
    if not layer.zero:
        return None
    runs, (*rows, width, _) = _in_runs(layer), layer.out.shape
    schemes = tiles.schemes(layer.windows[-1], int(layer.weights.shape[-2]), len(runs), target)
    scheme, tile, each = _quickest_scheme(schemes, runs, width, target)
    cycles = each * typical(product(rows if isinstance(width, int) else (*rows, width)))
    return Int8Direct(scheme, tile, target.costs.with_fetching(cycles, runs.size))


def _in_runs(layer: Layer) -> NDArray:
    """The weights as (channel, run, input). Without dilation, a row of the window is one run of
    neighbours, however few its channels."""
    filters, across = layer.filters, layer.windows[-1]
    assert filters is not None
    length = filters.shape[-2] * (across.size if across.dilation == 1 else 1)
    return np.moveaxis(filters, -1, 0).reshape(filters.shape[-1], -1, length)


def _taps_as_channels(runs: NDArray, taps: int, lanes: int) -> NDArray:
    """One vector of channels as a vector for each tap, with that tap's part of every run."""
    if taps == 1:
        return runs
    return np.concatenate(np.split(np.pad(runs, [(0, lanes - len(runs)), (0, 0), (0, 0)]), taps, 2))


def _quickest_scheme(
    schemes: list[tiles.Scheme], runs: NDArray, width: Dim, target: Cpu
) -> tuple[tiles.Scheme, tiles.ProductTile, float]:
    """With its cycles for a row, or for a pixel if the width is open.

    The quicker a scheme, the more steps it must add where weights are too large for it.
    """
    outputs, number, length = runs.shape
    best, least = None, math.inf
    for scheme in schemes:
        count = number * ceil_div(length, scheme.dot.depth)
        tile = tiles.product_tile(width, outputs, count, scheme, target)
        cycles = partial(tiles.product_cycles, tile, width, outputs, scheme=scheme, target=target)
        if len(schemes) == 1:
            return scheme, tile, cycles(count)
        if cycles(count) >= least:
            continue
        columns = tile.vectors * target.lanes
        every = ceil_div(runs.size, max(_SAMPLE, columns * number * length))
        sample = runs[np.arange(outputs) // columns % every == 0]
        most = 2 * count if scheme.dot == UINT8_IN_PAIRS else math.inf
        starts = np.zeros(number, int)
        steps = DepthStepList.of(sample, starts, scheme, tile.vectors, target.lanes, most)
        if (needed := cycles(len(steps.blocks) / steps.plain[0])) < least:
            best, least = (scheme, tile), needed
    assert best is not None
    return *best, least


def patch_buffer(
    patch: tiles.Patch, windows: Windows, channels: int, dot: Dot, target: Target
) -> View:
    rows, columns = patch.inputs(windows, patch.rows, patch.columns)
    # A step or a vector of padding may reach past the last pixel.
    spare = ceil_div(target.vector_bytes, columns * channels)
    whole = View.fresh((rows + spare, columns, channels), dot.inputs, per_thread=True)
    return whole.slice(0, 0, rows)


def zero_point_of(plan: Plan, zero: View, filters: NDArray, dot: Dot) -> ZeroPoint[View]:
    starts = np.zeros(round_up(len(filters), plan.target.lanes), I64)
    starts[: len(filters)] = -filters.sum(tuple(range(1, filters.ndim)), I64)
    known = zero.buffer.data
    if known is not None and known.size == 1:
        starts *= known.item() + input_shift(zero.dtype, dot)
    return ZeroPoint(zero, View.of(starts.astype(I32)), known is not None and known.size == 1)
