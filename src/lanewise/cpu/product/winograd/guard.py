"""Which float filters may go through Winograd's transform, and the step that guards their results.

An output's error must be small beside its own terms. Whether it is depends on the input, so each
patch is checked at run time against what the filters have in common.
"""

import math

import numpy as np

from lanewise.cpu.lowering import Plan
from lanewise.cpu.product.direct.lowering import packed
from lanewise.cpu.product.layer import Layer
from lanewise.cpu.product.winograd.guard_kernel import LARGEST, WIDEST_SPREAD, sum_uneven_patches
from lanewise.cpu.product.winograd.kernel import Axes
from lanewise.cpu.product.winograd.schemes import patch_grid
from lanewise.cpu.tiles import Tile
from lanewise.graph import Dim, NDArray, View
from lanewise.graph.dims import bounds, product
from lanewise.graph.tensor import F32
from lanewise.lang import Launch
from lanewise.ops.windows import Window

#: Weights of so few bits, as in a box or a binomial filter, are chosen for their exact sums.
_FEW_BITS = 8
#: A tap under this part of its filter's others on that channel is a hole in the window.
_NEGLIGIBLE = 2.0**-14
_MOST_HOLES = 1 / 8


def channel_shares(filters: NDArray, windows: tuple[Window, ...]) -> NDArray | None:
    """The least and the most of its weight that any filter gives to each input channel, or None if
    the direct sum must be taken. The filters are (*window, depth, channels)."""
    if any(bounds(pad)[1] >= w.extent for w in windows for pad in (w.before, w.after)):
        return None  # Some outputs may have no terms at all.
    weights = np.abs(filters, dtype=F32).reshape(-1, *filters.shape[-2:])
    largest = weights.max((0, 1))
    if not 1 / LARGEST <= largest.max() <= LARGEST:
        return None
    if not largest.all():
        weights, largest = weights[..., largest > 0], largest[largest > 0]
    by_channel = weights.mean(0)
    holes = (weights < by_channel * _NEGLIGIBLE).mean(1)
    if holes.max() > _MOST_HOLES or _any_is_coarse(weights, largest):
        return None
    each = by_channel / by_channel.sum(0)
    shares = np.stack([each.min(1), each.max(1)])
    # Filters that read quite different channels, as blocks on a diagonal do, pass on no input.
    return shares if np.linalg.norm(shares[1]) <= WIDEST_SPREAD / 3 * shares[0].sum() else None


def _any_is_coarse(weights: NDArray, largest: NDArray) -> bool:
    """Whether a filter holds whole numbers alone, or few bits of multiples of a power of two."""
    shifts = np.maximum(_FEW_BITS - np.frexp(largest)[1], 0)
    for part in (weights[:1], weights):  # The first tap nearly always settles it.
        scaled = np.ldexp(part, shifts)
        if not (scaled == np.rint(scaled)).all((0, 1)).any():
            return False
    return True


def guard_stage(
    plan: Plan, layer: Layer, padding: View, filters: NDArray, shares: NDArray, axes: Axes
) -> tuple[Launch, Dim]:
    """The launch that follows the transform back, and the cycles of a patch that passes."""
    outputs = math.prod(axis.filter.outputs for axis in axes)
    rows = max(n for n in range(1, 7) if outputs % n == 0)
    tile = Tile(rows, min((plan.target.registers - 2) // (rows + 1), 3))
    panels = np.moveaxis(packed(filters.astype(F32), tile.columns(plan.target.lanes)), -3, 0)
    launch = sum_uneven_patches(
        x=layer.x,
        padding=padding,
        shares=View.of(shares),
        panels=View.of(panels),
        bias=layer.bias,
        y=layer.out,
        axes=axes,
        grid=patch_grid(axes, layer.out.shape),
        tile=tile,
    )
    a_pixel = len(shares[0]) // plan.target.lanes + 2
    return launch, product([axis.reach for axis in axes]) * a_pixel
