"""Lowers minimal filtering, for convolutions with stride 1 and constant filters."""

import math
from collections.abc import Iterator

import numpy as np

from lanewise.graph import Buffer, Dim, DType, NDArray, View
from lanewise.graph.dims import ceil_div, product, round_up, typical
from lanewise.graph.tensor import F32, I16, I32
from lanewise.kernels.output import Output
from lanewise.kernels.windows import Window
from lanewise.kernels.winograd import (
    Axes,
    largest_sum,
    transform_inputs,
    transform_products,
    winograd,
)
from lanewise.lang import Launch
from lanewise.ops.lowering import Plan
from lanewise.ops.products import product_step
from lanewise.ops.winograd_guard import channel_shares, guard_stage
from lanewise.ops.winograd_schemes import (
    Scheme,
    all_schemes,
    best_scheme,
    may_suit,
    patch_grid,
    with_fetching,
)


def try_winograd(
    plan: Plan,
    x: View,
    filters: View,
    bias: View | None,
    out: Output[View],
    windows: tuple[Window, ...],
) -> bool:
    """Adds the steps if they beat the direct sum, and says whether it did."""
    if filters.data is None or not may_suit(windows, *filters.shape[-2:]):
        return False
    if len(windows) == 1:
        x, filters, windows = x.insert_axis(1), filters.insert_axis(0), (Window(1), *windows)
        out = out.each(lambda view: view.insert_axis(1))
    depth, count = int(x.shape[-1]), int(filters.size)
    direct = typical(product(out.shape[:-1])) * count / (1.9 * plan.target.lanes)
    schemes = all_schemes(windows, out.shape, depth, plan.target, is_whole=False)
    scheme, data = best_scheme(schemes, with_fetching(direct, 4 * count)), np.asarray(filters.data)
    if scheme is None or (shares := channel_shares(data, windows)) is None:
        return False
    padding = View.of(np.zeros((1, depth), x.dtype)).broadcast_to((x.shape[0], depth))
    weights = _transformed(data.astype(np.float64), scheme.axes).astype(F32)
    guard = guard_stage(plan, x, padding, data, shares, bias, out, scheme.axes)
    _run(plan, scheme, x, padding, weights, bias, out, guard)
    return True


def try_integer_winograd(
    plan: Plan,
    x: View,
    zero: View,
    filters: NDArray,
    out: Output[View],
    windows: tuple[Window, Window],
    direct: float,
) -> bool:
    """Likewise for 8-bit images, which each have a `zero` point, and with exact sums.

    The filters are (channels, *window, depth), and the `direct` sum takes so many cycles.
    """
    depth = filters.shape[-1]
    if not may_suit(windows, depth, len(filters)):
        return False
    rows = filters.reshape(len(filters), -1)
    # An input less its zero point lies in a range of 255 around 0, so the signs can't both add.
    heaviest = max(int(abs(side).max()) for side in _sums_by_sign(rows))
    largest = max(-int(rows.min()), int(rows.max()))

    def is_exact(scheme: Scheme) -> bool:
        growth = math.prod(axis.filter.filter_growth for axis in scheme.axes)
        return largest * growth <= np.iinfo(I16).max and 255 * heaviest <= largest_sum(scheme.axes)

    schemes = filter(is_exact, all_schemes(windows, out.shape, depth, plan.target, is_whole=True))
    if scheme := best_scheme(schemes, with_fetching(direct, filters.size)):
        weights = _transformed(np.moveaxis(filters, 0, -1).astype(F32), scheme.axes)
        zero = zero if zero.strides[0] != 0 else zero.slice(0, 0, 1)
        padding = plan.dense(zero.insert_axis(1).broadcast_to((zero.shape[0], depth)))
        padding = padding.broadcast_to((x.shape[0], depth))
        _run(plan, scheme, x, padding, _in_pairs(weights), None, out)
    return scheme is not None


def _sums_by_sign(rows: NDArray) -> Iterator[NDArray]:
    return (rows.clip(*side).sum(1, np.int64) for side in ((0, None), (None, 0)))


def _in_pairs(weights: NDArray) -> NDArray:
    """(…, depth, channels) of whole numbers, with each two rows as the halves of one of int32."""
    *points, depth, channels = weights.shape
    pairs = np.zeros((*points, ceil_div(depth, 2), channels, 2), I16)
    pairs[..., 0], pairs[..., : depth // 2, :, 1] = weights[..., ::2, :], weights[..., 1::2, :]
    return pairs.view(I32)[..., 0]


def _transformed(filters: NDArray, axes: Axes) -> NDArray:
    """(*window, depth, channels) as (point, point, parts and depth, channels)."""
    weights = _in_parts(filters, axes)
    for number, axis in enumerate(axes):
        weights = axis.filter.of_filters(weights, number)
    return weights


def _run(
    plan: Plan,
    scheme: Scheme,
    x: View,
    padding: View,
    weights: NDArray,
    bias: View | None,
    out: Output[View],
    *later: tuple[Launch, Dim],
) -> None:
    """x and the output have two spatial axes. `later` stages come with their cycles a patch."""
    axes, grid = scheme.axes, patch_grid(scheme.axes, out.shape)
    patches, (depth, channels) = product(grid), weights.shape[2:]
    spectra, products = (_planes(scheme, patches, n, weights.dtype) for n in (depth, channels))
    forward = transform_inputs(x=x, padding=padding, spectra=spectra, axes=axes, grid=grid)
    back = transform_products(products=products, bias=bias, y=out, axes=axes, grid=grid)
    transformed = View.of(weights).insert_axis(2)
    multiply, items, cycles = product_step(
        plan, spectra, transformed, None, Output(products), (Window(1),)
    )
    each = 2 * product(spectra.shape[:2]) // plan.target.lanes + 1
    last = [(back, channels * each), *later]
    if scheme.block is None:
        plan.run(forward, items=patches, cycles=patches * depth * each)
        plan.run(multiply, items=items, cycles=cycles)
        for stage, a_patch in last:
            plan.run(stage, items=patches, cycles=patches * a_patch)
        return
    blocks = ceil_div(patches, scheme.block)
    stages = (forward, multiply, *(stage for stage, _ in last))
    launch = winograd(stages=stages, product_items=items, patches=patches, block=scheme.block)
    a_patch = depth * each + sum(cost for _, cost in last)
    plan.run(launch, items=blocks, cycles=blocks * cycles + patches * a_patch)


def _in_parts(filters: NDArray, axes: Axes) -> NDArray:
    """With the windows that the axes transform, and their parts before the depth."""
    cuts = [(axis.parts, axis.filter.taps) for axis in axes]
    missing = [(0, -axis.window.size % axis.filter.taps) for axis in axes]
    cut = np.pad(filters, [*missing, (0, 0), (0, 0)]).reshape(
        *cuts[0], *cuts[1], *filters.shape[2:]
    )
    return cut.transpose(1, 3, 0, 2, 4, 5).reshape(cuts[0][1], cuts[1][1], -1, filters.shape[3])


def _planes(scheme: Scheme, patches: Dim, channels: int, dtype: DType) -> View:
    """(point, point, patch, channel). An odd number of cache lines from one point to the next
    keeps a patch's values out of each other's cache sets."""
    rows, columns = (axis.filter.size for axis in scheme.axes)
    count = scheme.block or patches
    plane = round_up(count * channels, 32) + 16
    buffer = Buffer(4 * rows * columns * plane, per_thread=scheme.block is not None)
    strides = (columns * plane, plane, channels, 1)
    return View(buffer, dtype, (rows, columns, count, channels), strides)
