"""Lowers depthwise convolutions."""

from lanewise.cpu.blocks import Passes
from lanewise.cpu.depthwise.kernel import depthwise
from lanewise.cpu.depthwise.tiles import depthwise_tile
from lanewise.cpu.lowering import Plan
from lanewise.cpu.output import Output
from lanewise.cpu.strips import strip_count
from lanewise.cpu.tiles import Tile
from lanewise.graph import View
from lanewise.graph.dims import product, typical
from lanewise.ops.windows import Window


def run_depthwise(
    plan: Plan,
    x: View,
    weights: View,
    bias: View | None,
    out: Output[View],
    windows: tuple[Window, ...],
) -> None:
    """The weights are (*taps, channels)."""
    tile = depthwise_tile(out.shape[-2], out.shape[-1], windows[-1].size, plan.target)
    weights = plan.dense(weights)
    passes = _depthwise_passes(plan, x, windows, tile)
    launch = depthwise(
        x=x, weights=weights, bias=bias, y=out, windows=windows, tile=tile, passes=passes
    )
    taps = product(window.size for window in windows)
    cycles = out.array.size * (taps + 8) // (2 * plan.target.lanes)
    plan.run(launch, items=strip_count(out.shape, tile.rows), cycles=cycles)


def _depthwise_passes(plan: Plan, x: View, windows: tuple[Window, ...], tile: Tile) -> Passes:
    """Few enough channels at a time that the rows of a window stay in the L1 cache."""
    rows = typical(product(window.size for window in windows[:-1]))
    columns = tile.columns(plan.target.lanes)
    block_bytes = rows * typical(x.shape[-2]) * columns * x.dtype.itemsize
    fitting = plan.target.l1_bytes * 3 // 5 // max(block_bytes, 1)
    is_useful = fitting * columns * x.dtype.itemsize >= 2 * 64 and fitting * columns < x.shape[-1]
    return Passes(fitting) if is_useful and rows > 1 and not plan.works_by_rows else Passes()
