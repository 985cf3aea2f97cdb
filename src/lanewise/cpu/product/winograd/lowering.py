"""Lowers minimal filtering, for convolutions with stride 1 and constant filters."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from lanewise.cpu.costs import Cpu
from lanewise.cpu.lowering import Plan
from lanewise.cpu.output import Output
from lanewise.cpu.product.direct.lowering import product_step
from lanewise.cpu.product.layer import Layer
from lanewise.cpu.product.winograd.guard import channel_shares, guard_stage
from lanewise.cpu.product.winograd.kernel import (
    Axes,
    largest_sum,
    transform_inputs,
    transform_products,
    winograd,
)
from lanewise.cpu.product.winograd.schemes import Scheme, all_schemes, may_suit, patch_grid
from lanewise.graph import Buffer, Dim, DType, NDArray, View
from lanewise.graph.dims import ceil_div, product, round_up
from lanewise.graph.tensor import F32, F64, I16, I32
from lanewise.lang import Launch
from lanewise.lang.dots import FLOAT32, INT16, Dot
from lanewise.ops.windows import Window


@dataclass(frozen=True)
class Winograd:
    scheme: Scheme
    #: For floats, what the guard needs to know of the filters.
    shares: NDArray | None = None

    @property
    def cycles(self) -> float:
        return self.scheme.cycles

    def lower(self, plan: Plan, layer: Layer) -> None:
        layer, filters = _as_images(layer)
        axes, (images, *_, depth) = self.scheme.axes, layer.x.shape
        if self.shares is not None:
            padding = View.of(np.zeros(depth, layer.x.dtype)).broadcast_to((images, depth))
            weights = _transformed(filters.astype(F64), axes).astype(F32)
            guard = guard_stage(plan, layer, padding, filters, self.shares, axes)
            _run(plan, self.scheme, layer, padding, weights, FLOAT32, guard)
            return
        assert layer.zero is not None
        zero = layer.zero.pick(2, 0).pick(1, 0)
        zero = zero if zero.strides[0] != 0 else zero.slice(0, 0, 1)
        padding = plan.dense(zero.insert_axis(1).broadcast_to((zero.shape[0], depth)))
        weights = _in_pairs(_transformed(filters.astype(F32), axes))
        _run(plan, self.scheme, layer, padding.broadcast_to((images, depth)), weights, INT16)


def minimal_filtering(layer: Layer, target: Cpu) -> Winograd | None:
    is_batch = layer.x.rank == len(layer.windows) + 2
    suits = is_batch and may_suit(layer.windows, *layer.weights.shape[-2:])
    if not suits or layer.rounding or layer.filters is None:
        return None
    layer, filters = _as_images(layer)
    dot = INT16 if layer.zero else FLOAT32
    schemes = all_schemes(layer.windows, layer.out.shape, filters.shape[-2], target, dot)
    if layer.zero:
        best = best_scheme(filter(_exactness_for(filters), schemes))
        return Winograd(best) if best else None
    best, shares = best_scheme(schemes), channel_shares(filters, layer.windows)
    return Winograd(best, shares) if best and shares is not None else None


def best_scheme(schemes: Iterable[Scheme]) -> Scheme | None:
    return min(schemes, key=lambda scheme: scheme.cycles, default=None)


def _as_images(layer: Layer) -> tuple[Layer, NDArray]:
    """With two spatial axes, and its filters."""
    if len(layer.windows) == 1:
        x, weights = layer.x.insert_axis(1), layer.weights.insert_axis(1)
        out = layer.out.each(lambda view: view.insert_axis(1))
        layer = replace(layer, x=x, weights=weights, out=out, windows=(Window(1), *layer.windows))
    filters = layer.filters
    assert filters is not None
    return layer, filters


def _exactness_for(filters: NDArray) -> Callable[[Scheme], bool]:
    """Whether a scheme's integers hold the sums of these 8-bit filters, whatever the input."""
    rows = filters.reshape(-1, filters.shape[-1])
    # An input less its zero point lies in a range of 255 around 0, so the signs can't both add.
    sides = (rows.clip(*side).sum(0, np.int64) for side in ((0, None), (None, 0)))
    heaviest = max(int(abs(side).max()) for side in sides)
    largest = max(-int(rows.min()), int(rows.max()))

    def is_exact(scheme: Scheme) -> bool:
        growth = math.prod(axis.filter.filter_growth for axis in scheme.axes)
        return largest * growth <= np.iinfo(I16).max and 255 * heaviest <= largest_sum(scheme.axes)

    return is_exact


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
    layer: Layer,
    padding: View,
    weights: NDArray,
    dot: Dot,
    *later: tuple[Launch, Dim],
) -> None:
    """The `later` stages come with their cycles for a patch."""
    x, bias, out = layer.x, layer.bias, layer.out
    axes, grid = scheme.axes, patch_grid(scheme.axes, out.shape)
    patches, (depth, channels) = product(grid), weights.shape[2:]
    spectra, products = (_planes(scheme, patches, n, weights.dtype) for n in (depth, channels))
    forward = transform_inputs(x=x, padding=padding, spectra=spectra, axes=axes, grid=grid)
    back = transform_products(products=products, bias=bias, y=out, axes=axes, grid=grid)
    points = Layer(spectra, View.of(weights).insert_axis(2), None, Output(products), dot=dot)
    multiply, items, cycles = product_step(plan, points)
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
    full = np.pad(filters, [*missing, (0, 0), (0, 0)])
    cut = full.reshape(*cuts[0], *cuts[1], *filters.shape[2:])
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
