"""How a product is cut into register tiles: pure rules, apart from the kernels that follow them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from lanewise.cpu.costs import LATENCY, PIPES, Costs, Cpu
from lanewise.cpu.tiles import Tile, even_size
from lanewise.graph import Dim
from lanewise.graph.dims import ceil_div, typical
from lanewise.lang import Target
from lanewise.lang.dots import FLOAT32, Dot

_MOST_ROWS = 16
SPLITS = (1, 2, 4, 8, 16)


@dataclass(frozen=True)
class Product:
    """The sizes of one row of a convolution, or of one matrix product."""

    pixels: Dim
    depth: Dim
    taps: int
    channels: Dim
    #: About how many instructions the epilogue takes for a vector.
    epilogue: int = 0
    #: The splits for which neighbouring pixels of the output can be stored as one.
    joinable: tuple[int, ...] = ()
    dot: Dot = FLOAT32

    def is_joined(self, tile: Tile, target: Target) -> bool:
        fits = tile.columns(target.lanes) == self.channels and tile.rows % tile.split == 0
        return fits and tile.split in self.joinable

    def cycles(self, tile: Tile, target: Cpu) -> float:
        """An estimate, from the busiest part of the core."""
        pixels, depth, channels = map(typical, (self.pixels, self.depth, self.channels))
        costs = target.costs
        steps = self.taps * ceil_div(depth, tile.split)
        vectors = ceil_div(channels * tile.split, target.lanes)
        streams = steps * vectors * target.vector_bytes > target.l1_bytes // 2
        weight_cycles = target.vector_bytes / costs.l2_rate if streams else 0
        total, each = 0.0, costs.dot(self.dot, target)
        for rows, row_times in _pieces(pixels, tile.rows):
            for width, times in _pieces(vectors, tile.vectors):
                arithmetic = rows * width * each
                loads = (rows + width) / PIPES
                step = max(arithmetic, loads, LATENCY, width * weight_cycles)
                step += costs.float_load * loads
                is_joined = self.is_joined(tile, target) and rows % tile.split == 0
                together = tile.split if is_joined else 1
                finishing = self._finishing(width * together, tile.split, costs)
                finish = costs.float_tile + rows / together * finishing
                total += row_times * times * (steps * step + finish)
        return total

    def _finishing(self, vectors: int, split: int, costs: Costs) -> float:
        """Cycles to add up the partial sums in `vectors`, and store the results."""
        additions = sum(ceil_div(vectors, 2 << level) for level in range(split.bit_length() - 1))
        stores = ceil_div(vectors, split) * (1 + self.epilogue / 2)
        return float(costs.lane_sum * additions + stores)


def _pieces(length: int, size: int) -> list[tuple[int, int]]:
    """(size, how many) for the whole pieces and for what is left."""
    return [(n, k) for n, k in ((size, length // size), (length % size, 1)) if n and k]


def _tiles(target: Target, splits: tuple[int, ...], dot: Dot) -> Iterator[Tile]:
    # Besides accumulators and weights, the broadcast inputs and a product that is yet to be added.
    spare = target.input_registers + (not dot.is_fused(target)) + dot.in_pairs
    for split, vectors in itertools.product(splits, range(1, 9)):
        room = target.registers - spare - vectors
        fitting = (room + 1) // (vectors + 1) if target.hoists_loads else room // vectors
        most_rows = min(fitting, _MOST_ROWS)
        if split <= target.lanes:
            yield from (Tile(n, vectors, split) for n in range(1, most_rows + 1))


@lru_cache(maxsize=1024)
def register_tile(product: Product, target: Cpu, splits: tuple[int, ...]) -> Tile:
    """The tile with the fewest cycles among those whose accumulators stay in registers."""
    pixels, channels = product.pixels, typical(product.channels)

    def is_candidate(tile: Tile) -> bool:
        if tile.vectors > ceil_div(channels * tile.split, target.lanes):
            return False
        if tile.split > 1 and (channels % target.lanes == 0 or product.dot != FLOAT32):
            return False
        return tile.rows == even_size(pixels, tile.rows) or (
            product.is_joined(tile, target) and tile.rows <= typical(pixels)
        )

    def cycles(tile: Tile) -> float:
        if isinstance(pixels, int):
            return product.cycles(tile, target)
        # An open number may be anything: it has to suit a long row, and the likely one.
        long = replace(product, pixels=64 * tile.rows)
        per_pixel = long.cycles(tile, target) / (64 * tile.rows)
        return per_pixel * max(typical(pixels), 16) + product.cycles(tile, target) / 8

    tiles = _tiles(target, splits, product.dot)
    return min(filter(is_candidate, tiles), key=cycles)
