"""Lowers 8-bit depthwise convolutions: chooses the kernel and its tiles, and packs the weights."""

import math
from dataclasses import replace

import numpy as np

from lanewise.cpu.depthwise import tiles
from lanewise.cpu.depthwise.interleaved_kernel import Joining, convolve_channels
from lanewise.cpu.depthwise.packing import depthwise_weights, in_paired_order, paired_weights
from lanewise.cpu.depthwise.paired_kernel import STORED, convolve_pairs, paired_tile
from lanewise.cpu.lowering import Plan
from lanewise.cpu.output import Output
from lanewise.cpu.product.int8.lowering import Windows, patch_buffer, zero_point_of
from lanewise.graph import NDArray, View
from lanewise.graph.dims import ceil_div, is_fixed, product, round_up
from lanewise.graph.tensor import I32
from lanewise.lang.dots import INT16, UINT8_IN_PAIRS, byte_dot
from lanewise.ops.windows import Window

#: The kernel that takes pairs has code for each tap.
_MOST_PAIRED_TAPS = 49


def run_int8_depthwise(
    plan: Plan, x: View, zero: View, filters: NDArray, out: Output[View], windows: Windows
) -> None:
    """As `run_convolution`, for filters of (channel, height, width) and one zero point an image."""
    is_small = math.prod(window.size for window in windows) <= _MOST_PAIRED_TAPS
    in_pairs = is_small and byte_dot(plan.target) == UINT8_IN_PAIRS
    run = _run_in_pairs if in_pairs else _run_interleaved
    x, zero = plan.dense(x, rows_only=True), zero.broadcast_to((out.shape[0], 1, 1))
    run(plan, x, zero, filters, out, windows)


def _run_in_pairs(
    plan: Plan, x: View, zero: View, filters: NDArray, out: Output[View], windows: Windows
) -> None:
    target, (down, across), channels = plan.target, windows, len(filters)
    joined_pixels = target.vector_bytes // math.gcd(channels, target.vector_bytes)
    is_thin = channels < target.vector_bytes and across.stride == 1 and joined_pixels <= 4
    y = out.side_by_side(joined_pixels) if is_thin and is_fixed(out.shape[2:]) else None
    y, joined_pixels = (y, joined_pixels) if y else (out, 1)
    batch, height, width, _ = y.shape
    pixels, vectors = tiles.paired_shape(width, channels * joined_pixels, target)
    tile, taps = paired_tile(windows, pixels, vectors, joined_pixels)
    size = vectors * target.lanes
    ordered = in_paired_order(np.tile(filters, (joined_pixels, 1, 1)), vectors, target.lanes)
    pixel_bytes = channels * joined_pixels * across.stride * down.stride
    patch = tiles.paired_patch((height, width), windows, pixel_bytes, pixels, target)

    is_inside = not any(map(_may_pad, windows)) and down.dilation == 1
    is_whole = channels % size == 0 and (pixels == 1 or width % pixels == 0)
    in_place = is_inside and is_whole and x.dtype == STORED.inputs
    whole = replace(patch, columns=round_up(patch.columns, pixels) * joined_pixels)
    launch = convolve_pairs(
        x=x,
        zero=zero_point_of(plan, zero, ordered, STORED),
        weights=View.of(paired_weights(ordered, taps, size)),
        y=y,
        windows=windows,
        tile=tile,
        patch=patch,
        buffer=None if in_place else patch_buffer(whole, windows, channels, STORED, target),
    )
    cycles = out.array.size * (filters[0].size // 2 + 3) // target.lanes
    plan.run(launch, items=product((batch, *patch.grid(height, width))), cycles=cycles)


def _may_pad(window: Window) -> bool:
    return not is_fixed([window.before, window.after]) or window.is_padded


def _run_interleaved(
    plan: Plan, x: View, zero: View, filters: NDArray, out: Output[View], windows: Windows
) -> None:
    target, (down, across) = plan.target, windows
    for dot in filter(None, (byte_dot(target), INT16)):
        size = target.lanes * dot.depth
        joining, joined_x, y = _joined(x, out, across, size)
        tiled = np.tile(filters, (joining.of_output, 1, 1))
        rows = tiles.depthwise_rows(out.shape[1], down, dot)
        weights = depthwise_weights(tiled, dot, rows, down.stride // down.dilation, size)
        if weights is not None:
            break
    assert weights is not None

    batch, height, width, _ = y.shape
    groups, vectors = weights.shape[1], ceil_div(min(len(tiled), size), target.lanes)
    pixels = tiles.depthwise_pixels(width, rows, vectors, dot, target)
    step = joining.of_output * across.stride
    pixel_bytes = ceil_div(groups * step * size * I32.itemsize, joining.of_input)
    whole = pixels * joining.of_input // joining.of_output
    patch = tiles.depthwise_patch(width, rows, pixel_bytes, whole, target)
    # A vector may reach past the last pixel, and the first may lie inside a joined one.
    columns = ceil_div(patch.columns * step + across.extent, joining.of_input) + 2
    launch = convolve_channels(
        x=joined_x,
        zero=zero_point_of(plan, zero, tiled, dot),
        weights=View.of(weights),
        y=y,
        windows=windows,
        dot=dot,
        joining=joining,
        patch=patch,
        pixels=pixels,
        buffer=View.fresh((groups, columns, size), I32, per_thread=True),
    )
    cycles = out.array.size * (groups * across.size + 3) // (2 * target.lanes)
    plan.run(launch, items=product((batch, *patch.grid(height, width))), cycles=cycles)


def _joined(
    x: View, out: Output[View], across: Window, size: int
) -> tuple[Joining, View, Output[View]]:
    """With as many pixels taken as one as make `size` channels, where the rows allow it."""
    times, rest = divmod(size, int(x.shape[-1]))

    def join(view: View) -> View | None:
        *rows, width, channels = view.shape
        shape = (*rows, width // times, channels * times)
        if not is_fixed([width]) or width % times:
            return None
        if set(view.strides[:-1]) == {0} and view.strides[-1] != 0:  # One value for each channel.
            values = view.pick(0, 0).pick(0, 0).pick(0, 0).data
            return None if values is None else View.of(np.tile(values, times)).broadcast_to(shape)
        return view.reshape(shape)

    joined = join(x) if times > 1 and not rest and is_fixed([across.before]) else None
    if joined is None or not joined.has_dense_rows:
        return Joining(), x, out
    parts = [part for part in map(join, out.parts) if part]
    if across.stride > 1 or len(parts) < len(out.parts):
        return Joining(times), joined, out
    return Joining(times, times), joined, out.with_parts(parts)
