"""Lowers the direct sum: chooses the tile, and packs the weights for it."""

from dataclasses import dataclass, replace

import numpy as np

from lanewise.cpu.blocks import Passes
from lanewise.cpu.costs import PIPES, Cpu
from lanewise.cpu.elementwise.lowering import lower_movement
from lanewise.cpu.elementwise.maps import copy
from lanewise.cpu.lowering import Plan, RowItems
from lanewise.cpu.output import Output
from lanewise.cpu.product.direct.kernel import convolve
from lanewise.cpu.product.direct.tiles import SPLITS, Product, register_tile
from lanewise.cpu.product.layer import Layer
from lanewise.cpu.strips import plain_strips, strip_count
from lanewise.cpu.tiles import Tile, even_size
from lanewise.graph import Dim, NDArray, View
from lanewise.graph.dims import bounds, ceil_div, product, round_up, typical
from lanewise.graph.tensor import F16, F32
from lanewise.lang import Launch, Target
from lanewise.ops.movement import Pad
from lanewise.ops.windows import Window

#: Over this few strips, the first reading of the weights from far memory is much of the time.
_FEW_STRIPS = 40
#: The pixels in a tile, where its edges matter before it has been chosen.
_USUAL_STRIP = 6
#: With up to this many, a product waits for its weights and not for its arithmetic.
_FEW_PIXELS = 4


@dataclass(frozen=True)
class Direct:
    cycles: float

    def lower(self, plan: Plan, layer: Layer) -> None:
        x, windows = layer.x, layer.windows
        if not plan.works_by_rows and _has_slow_edges(x, layer.weights, layer.out, windows[-1]):
            x, windows = _padded_across(plan, x, windows)
        launch, items, cycles = product_step(plan, replace(layer, x=x, windows=windows))
        given = dict(launch.arguments)
        makes = None if given["passes"].are_items else RowItems(layer.out.array, given["tile"].rows)
        plan.run(launch, items=items, cycles=cycles, makes=makes)


def direct(layer: Layer, target: Cpu) -> Direct | None:
    if layer.zero:
        return None
    weights = typical(product(layer.weights.shape[-len(layer.windows) - 2 :]))
    vectors = typical(product(layer.out.shape[:-1])) * weights / target.lanes
    costs = target.costs
    if rounding := layer.rounding:
        # No split of the depth fills the lanes here, and each record's sums must be scaled.
        channels = max(typical(layer.out.shape[-1]), 1)
        record = (
            rounding.steps * costs.dot(rounding.dot, target) + rounding.trailer * costs.scaled_sum
        )
        vectors *= round_up(channels, target.lanes) / channels * PIPES * record / rounding.record
    return Direct(costs.with_fetching(vectors / costs.direct_rate, 4 * weights))


def _has_slow_edges(x: View, weights: View, out: Output[View], window: Window) -> bool:
    """Whether so many pixels would go one at a time that a padded copy of `x` is quicker."""
    pads, width = (window.before, window.after), out.shape[-2]
    if _takes_runs(x, weights, window) or any(bounds(pad)[0] < 0 for pad in pads):
        return False
    if plain_strips(window, x.shape[-2], width, _USUAL_STRIP) is not None:
        return False
    edge = typical(sum(pads)) // window.stride
    products = typical(product(weights.shape[-3:])) // max(typical(x.shape[-1]), 1)
    return edge <= 2 * typical(width) and edge * products > 64 * typical(width)


def _padded_across(
    plan: Plan, x: View, windows: tuple[Window, ...]
) -> tuple[View, tuple[Window, ...]]:
    *others, last = windows
    width = last.before + x.shape[-2] + last.after
    padded = View.fresh((*x.shape[:-2], width, x.shape[-1]), x.dtype)
    widths = (*[(0, 0)] * (x.rank - 2), (last.before, last.after), (0, 0))
    lower_movement(Pad(widths), plan, x, out=Output(padded))
    return padded, (*others, replace(last, before=0, after=0))


def product_step(plan: Plan, layer: Layer) -> tuple[Launch, Dim, Dim]:
    """The layer's launch, with its items and cycles."""
    x, weights, bias, out, windows = layer.x, layer.weights, layer.bias, layer.out, layer.windows
    target = plan.target
    outer = out.shape[: -len(windows) - 1]
    in_runs = _takes_runs(x, weights, windows[-1])
    if in_runs:
        *leading, taps, depth, channels = weights.shape
        weights = plan.dense(weights).reshape((*leading, 1, taps * depth, channels)) or weights
    taps = typical(product(weights.shape[len(outer) : -2]))
    # Outer axes up to the last along which the weights differ are products of their own.
    separate = max((at for at, n in enumerate(weights.shape[: len(outer)], 1) if n != 1), default=0)
    is_constant = weights.data is not None and (bias is None or bias.data is not None)
    splits = SPLITS if is_constant and x.has_dense_rows else (1,)
    joins = {
        n: out.side_by_side(n)
        for n in splits[1:]
        if not separate and out.shape[-1] * n <= 8 * target.lanes
    }
    sizes = Product(
        out.shape[-2],
        weights.shape[-2],
        taps,
        out.shape[-1],
        len(out.operands) + 2 * bool(out.epilogue),
        tuple(n for n in joins if joins[n]),
        layer.dot,
    )
    tile = register_tile(sizes, target, splits)
    is_plain = plain_strips(windows[-1], x.shape[-2], out.shape[-2], tile.rows) is not None
    if sizes.joinable and not (is_plain or in_runs or windows[-1] == Window(1)):
        sizes = replace(sizes, joinable=())
        tile = register_tile(sizes, target, splits)
    pixels = product(out.shape[separate:-1])
    if weights.data is not None and isinstance(pixels, int) and pixels <= _FEW_PIXELS:
        weights = View.of(_in_fewest_bytes(weights.data, target))
    panels = _panels(plan, weights, tile, len(outer))
    if bias is not None and tile.split > 1:
        bias = View.of(_spaced(bias.data, tile.split))

    blocks = panels.shape[len(outer)]
    block_bytes = typical(product(panels.shape[len(outer) + 1 :])) * panels.dtype.itemsize
    each = typical(strip_count(out.shape[separate:], tile.rows))
    passes = _passes(plan, each, typical(blocks), block_bytes, is_constant)
    launch = convolve(
        x=x.broadcast_to((*outer, *x.shape[len(outer) :])),
        weights=panels.broadcast_to((*outer, *panels.shape[len(outer) :])),
        bias=bias and bias.broadcast_to((*outer, bias.shape[-1])),
        y=out,
        joined=joins[tile.split] if sizes.is_joined(tile, target) else None,
        windows=windows,
        dot=layer.dot,
        scaled=layer.rounding if layer.rounding and layer.rounding.trailer else None,
        tile=tile,
        passes=passes,
        in_runs=in_runs,
        separate=separate,
    )
    multiplies = product(out.shape[:-1]) * sizes.taps * sizes.depth * (sizes.channels + 8)
    cycles = multiplies // (2 * target.lanes) + weights.size // 4
    return launch, passes.items(out.shape, tile.rows, tile.columns(target.lanes)), cycles


def _in_fewest_bytes(weights: NDArray, target: Target) -> NDArray:
    """As float16 if that is what they were, for a product whose time goes on reading them."""
    if weights.dtype != F32 or not target.converts_float16 or weights.nbytes <= target.l1_bytes:
        return weights
    with np.errstate(over="ignore"):
        are_halves = all((x.astype(F16) == x).all() for x in (weights[..., :1], weights))
        return weights.astype(F16) if are_halves else weights


def _takes_runs(x: View, weights: View, window: Window) -> bool:
    depth = x.shape[-1]
    is_thin = isinstance(depth, int) and 0 < depth < 8 and x.strides[-2] == depth
    is_short = window.stride <= window.size and 1 < window.size <= 512
    return is_thin and is_short and window.dilation == 1 and weights.data is not None


def _passes(plan: Plan, strips: int, blocks: int, block_bytes: int, is_constant: bool) -> Passes:
    target = plan.target
    is_short = strips <= _FEW_STRIPS and not plan.works_by_rows
    is_large = blocks * block_bytes > target.l1_bytes // 8
    look_ahead = is_short and is_constant and strips > 1 and is_large
    if is_short and (look_ahead or strips < 8):
        return Passes(1, are_items=strips < 8, look_ahead=look_ahead)
    most = max(target.l2_bytes // 4 // max(block_bytes, 1), 1)
    return Passes(even_size(blocks, most)) if blocks > most else Passes()


def _panels(plan: Plan, weights: View, tile: Tile, outer: int) -> View:
    """The weights as (*outer, block, *taps, step, column): each block's in the order of use."""
    columns = tile.columns(plan.target.lanes)
    *leading, depth, channels = weights.shape
    blocks = ceil_div(channels, columns)
    if (data := weights.data) is not None:
        return View.of(np.moveaxis(packed(data, columns, tile.split), -3, outer))
    panels = View.fresh((*leading[:outer], blocks, *leading[outer:], depth, columns), weights.dtype)
    by_block, whole = panels.move_axis(outer, -2), channels // columns
    copy(plan, weights.split_last(whole, columns), by_block.slice(-2, 0, whole))
    left = channels - whole * columns
    rest = by_block.pick(-2, whole).slice(-1, 0, left)
    copy(plan, weights.slice(-1, whole * columns, left), rest)
    return panels


def packed(weights: NDArray, columns: int, split: int = 1) -> NDArray:
    """(…, depth, channels) to (…, block, step, column · split), filled up with zeros."""
    *leading, depth, channels = weights.shape
    steps, blocks = ceil_div(depth, split), ceil_div(channels, columns)
    if (steps * split, blocks * columns) != (depth, channels):
        full = np.zeros((*leading, steps * split, blocks * columns), weights.dtype)
        full[..., :depth, :channels] = weights
        weights = full
    parts = weights.reshape(*leading, steps, split, blocks, columns)
    ordered = np.moveaxis(parts, (-2, -3), (-4, -1))
    return ordered.reshape(*leading, blocks, steps, columns * split)


def _spaced(bias: NDArray | None, split: int) -> NDArray:
    """The bias in the first of each channel's partial sums."""
    assert bias is not None
    spaced = np.zeros((*bias.shape[:-1], bias.shape[-1] * split), F32)
    spaced[..., ::split] = bias
    return spaced
