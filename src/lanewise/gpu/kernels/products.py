"""Matrix products and convolutions, as one implicit GEMM with a register tile for each thread."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lanewise.gpu.kernels.reductions import run_gemv
from lanewise.gpu.kernels.windows import run_depthwise, sources
from lanewise.gpu.lowering import GPU, Plan
from lanewise.gpu.wgsl.memory import LANES, Array, Output
from lanewise.gpu.wgsl.shader import Shader, every, power_of_two
from lanewise.gpu.wgsl.teams import SUM, Team
from lanewise.graph import View
from lanewise.graph.destination import Destination
from lanewise.graph.dims import ceil_div, fixed, product
from lanewise.ops.convolution import Conv, ConvTranspose
from lanewise.ops.matmul import MatMul
from lanewise.ops.windows import Window

_LARGEST_TEAM = 32
#: The loads that one trip of the loop may have in flight.
_LOADS = 24


@dataclass(frozen=True)
class Tile:
    """A thread keeps `rows` by `columns` vectors of sums, and shares their depth with its team."""

    rows: int
    columns: int
    team: int = 1

    def count(self, rows: int, columns: int) -> int:
        return int(ceil_div(rows, self.rows) * ceil_div(columns, self.columns))


_TILES = (Tile(8, 2), Tile(4, 2), Tile(4, 1), Tile(2, 1), Tile(1, 1))


def choose(batch: int, rows: int, columns: int, steps: int, busy_threads: int) -> Tile:
    """The largest tile, and so the fewest loads, that still keeps the device busy. If not even the
    smallest does, teams split the depth."""
    for tile in _TILES:
        fits = tile.rows <= rows and columns % tile.columns == 0
        if fits and batch * tile.count(rows, columns) >= busy_threads:
            return tile
    wanted = min(busy_threads / (batch * rows * columns), steps / 2, _LARGEST_TEAM)
    return Tile(1, 1, power_of_two(wanted))


def run_product(
    plan: Plan,
    x: View,
    weights: View,
    bias: Sequence[View],
    out: Destination[View],
    windows: Sequence[Window],
    *,
    is_transposed: bool = False,
) -> None:
    """(*batch, *space, depth) by (*batch, *taps, depth, columns), with a window for each axis of
    space. The bias is (*batch, columns)."""
    split = x.rank - 1 - len(windows)
    batch, space = fixed(out.shape[:split]), fixed(out.shape[split:-1])
    depth, width = fixed(weights.shape[-2:])
    depths = (*(window.size for window in windows), ceil_div(depth, LANES))
    rows, columns, steps = int(product(space)), ceil_div(width, LANES), int(product(depths))
    tile = choose(int(product(batch)), rows, columns, steps, plan.busy_threads)
    grid = (*batch, ceil_div(rows, tile.rows), columns // tile.columns)

    k = Shader("product", max(64, 8 * tile.team))
    a, b, y = Array(k, x), Array(k, _packed(weights)), Output(k, out)
    team = Team(k, int(product(grid)), tile.team, adjacent=False)
    *outer, first_row, first_column = k.unravel(team.item, grid)
    # A tile's rows and columns lie far apart, so that neighbouring threads have neighbouring ones.
    own_rows = [k.let(f"{first_row} + {at * grid[-2]}u") for at in range(tile.rows)]
    pixels = [k.unravel(k.let(f"min({row}, {rows - 1}u)"), space) for row in own_rows]
    lanes = [k.let(f"({first_column} + {at * grid[-1]}u) * 4u") for at in range(tile.columns)]
    sums = [[k.var("vec4f()") for _ in lanes] for _ in pixels]

    unroll = max(_LOADS // (tile.rows + LANES * tile.columns), 1)
    for trip in k.loop(ceil_div(steps, tile.team), unroll):
        step = k.let(f"{trip} * {tile.team}u + {team.member}")
        is_step = k.let(f"{step} < {steps}u") if steps % tile.team else "true"
        *taps, deep = k.unravel(step, depths)
        blocks = []
        for column in lanes:
            parts = []
            for at in (k.let(f"{deep} * 4u + {lane}u") for lane in range(LANES)):
                inside = every(is_step, f"{at} < {depth}u" if depth % LANES else "true")
                parts.append(f"floats({b.load([*outer, *taps, at, column], inside, fill=0)})")
            blocks.append(parts)
        for pixel, own in zip(pixels, sums, strict=True):
            read, inside = sources(k, windows, pixel, taps, x.shape[split:-1], is_transposed)
            position = [*outer, *read, k.let(f"{deep} * 4u")]
            value = k.let(f"floats({a.load(position, every(is_step, inside), fill=0)})")
            for (total, block), lane in itertools.product(zip(own, blocks, strict=True), range(4)):
                k.do(f"{total} = fma(vec4f({value}[{lane}]), {block[lane]}, {total});")

    added = [[f"floats({Array(k, z).load([*outer, column])})" for z in bias] for column in lanes]
    for row, pixel, own in zip(own_rows, pixels, sums, strict=True):
        for column, total, terms in zip(lanes, own, added, strict=True):
            position = [*outer, *pixel, column]
            operands = y.operands(position)
            value = " + ".join([team.combined(total, SUM, "f32"), *terms])
            y.store(position, f"bits({value})", every(team.is_leader, f"{row} < {rows}u"), operands)
    plan.run(k.finished(out.array.buffer, team.groups))


def _packed(weights: View) -> View:
    """Constant weights with dense rows of whole vectors. Those that a batch shares stay shared."""
    outer = zip(weights.shape[:-1], weights.strides, strict=False)
    own = (*(min(size, 1) if stride == 0 else size for size, stride in outer), weights.shape[-1])
    if (data := replace(weights, shape=own).data) is None:
        return weights
    padded = np.pad(data, [(0, 0)] * (data.ndim - 1) + [(0, -data.shape[-1] % LANES)])
    return View.of(padded).broadcast_to((*weights.shape[:-1], padded.shape[-1]))


@GPU.lowers(MatMul, takes_epilogue=True)
def lower_matmul(
    op: MatMul, plan: Plan, a: View, b: View, *bias: View, out: Destination[View]
) -> None:
    *batch, rows, columns = out.shape
    a, b = (x.broadcast_to((*batch, *x.shape[-2:])) for x in (a, b))
    if rows == 1:
        run_gemv(plan, b, a.move_axis(-1, -2), *bias, out=out)
    elif columns == 1:
        across = out.each(lambda x: x.move_axis(-1, -2))
        run_gemv(plan, a.move_axis(-1, -2), b, *bias, out=across)
    else:
        biases = [x.broadcast_to((*batch, columns)) for x in bias]
        run_product(plan, a, b.insert_axis(len(batch)), biases, out, [Window(1)])


@GPU.lowers(
    Conv, ConvTranspose, takes_epilogue=True, takes_short_operands=lambda op: op.groups == 1
)
def lower_conv(
    op: Conv | ConvTranspose,
    plan: Plan,
    x: View,
    filters: View,
    *bias: View,
    out: Destination[View],
) -> None:
    def by_group(view: View) -> View:
        return view.split_last(op.groups, view.shape[-1] // op.groups).move_axis(-2, 0)

    weights = filters.move_axis(0, -1)
    is_transposed = isinstance(op, ConvTranspose)
    if not is_transposed and x.shape[-1] == out.shape[-1] == op.groups > 1:
        run_depthwise(plan, x, _packed(weights.pick(-2, 0)), bias, out, op.windows)
        return
    x, out, weights = by_group(x), out.each(by_group), by_group(weights).insert_axis(1)
    windows = [Window(1), *op.windows]
    biases = list(map(by_group, bias))
    run_product(plan, x, weights, biases, out, windows, is_transposed=is_transposed)
