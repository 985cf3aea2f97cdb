"""How depthwise layers are cut up: pure rules, apart from the kernels that follow them."""

from collections.abc import Sequence

from lanewise.cpu.costs import IN_FLIGHT
from lanewise.cpu.product.int8.tiles import Patch, segment, spare_registers
from lanewise.cpu.tiles import Tile, even_size
from lanewise.graph import Dim
from lanewise.graph.dims import ceil_div, round_up, typical
from lanewise.lang import Target
from lanewise.lang.dots import Dot
from lanewise.ops.windows import Window


def depthwise_tile(pixels: Dim, channels: Dim, taps: int, target: Target) -> Tile:
    """As many pixels as fit beside one row of weights, and more channels if those are too few."""
    room = max(target.registers - min(taps, 7) - 2, 4)
    rows = even_size(pixels, min(room, 16 if isinstance(pixels, int) else 8))
    enough = ceil_div(IN_FLIGHT, rows)
    return Tile(rows, max(min(enough, room // rows, typical(channels) // target.lanes), 1))


def depthwise_rows(height: Dim, down: Window, dot: Dot) -> int:
    """2 if the groups of input rows that make one row of the output also make the next."""
    spare = -down.size % dot.depth
    shares = down.stride % down.dilation == 0 and down.stride // down.dilation <= spare
    return 2 if shares and height != 1 else 1


def depthwise_pixels(width: Dim, rows: int, vectors: int, dot: Dot, target: Target) -> int:
    room = target.registers - spare_registers(dot, target) - rows
    most = max(min(room, 24) // (rows * vectors), 1)
    return even_size(width, min(most, 8 if isinstance(width, int) else 4))


def depthwise_patch(width: Dim, rows: int, pixel_bytes: int, tile: int, target: Target) -> Patch:
    """As many columns as keep their buffer, with `pixel_bytes` each, in the L1 cache."""
    return Patch(rows, segment(width, max(target.l1_bytes // 3 // pixel_bytes, tile), tile))


def paired_shape(width: Dim, channels: int, target: Target) -> tuple[int, int]:
    """The pixels and vectors of a tile that takes its inputs in pairs."""
    # Narrower pairs take more shuffles to make.
    costs = {4: 1.0, 2: 1.08, 1: 1.5}
    vectors = min(costs, key=lambda n: round_up(channels, n * target.lanes) * costs[n])
    return even_size(width, min(IN_FLIGHT // vectors, 4)), vectors


def paired_patch(
    grid: tuple[Dim, Dim], windows: Sequence[Window], pixel_bytes: int, tile: int, target: Target
) -> Patch:
    """What fits the L1 cache, but enough rows that few are copied twice. Two threads get as many
    patches each."""
    height, width = grid
    fewest = 2 * max(windows[0].size // windows[0].stride - 1, 1)
    columns = segment(width, max(target.l2_bytes // 8 // (fewest * pixel_bytes), tile), tile)
    if windows[0].dilation > 1:
        return Patch(1, columns)
    line = max(min(columns, typical(width)), 1) * pixel_bytes
    rows = max(target.l1_bytes // 2 // line, fewest)
    if isinstance(height, int):
        rows = ceil_div(height, round_up(ceil_div(height, rows), 2))
    return Patch(rows, columns)
