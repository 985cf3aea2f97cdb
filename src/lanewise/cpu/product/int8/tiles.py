"""How 8-bit products are cut up: pure rules, apart from the kernels that follow them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from lanewise.cpu.costs import IN_FLIGHT, LATENCY, PIPES, Cpu
from lanewise.cpu.tiles import even_size
from lanewise.graph import Dim
from lanewise.graph.dims import ceil_div, round_up, typical
from lanewise.lang import Target
from lanewise.lang.dots import INT16, UINT8_IN_PAIRS, Dot, byte_dot
from lanewise.ops.windows import Window

_MOST_PIXELS, _MOST_TAPS = 12, 7
#: The vectors of a tile pick the same inputs. For more than this, no order may suit them all.
_MOST_SHARING_PICKS = 3
#: A patch passes over all the weights, which takes this many pixels to be worth it.
_FEWEST_PATCH_PIXELS = 64


@dataclass(frozen=True)
class Scheme:
    """How a product's steps multiply. `together` and `picks` are for `UINT8_IN_PAIRS`."""

    dot: Dot
    #: This many steps are added up in 16 bits, which takes small weights.
    together: int = 1
    #: Whether each lane picks its own inputs, so that a large weight meets one of the other sign.
    picks: bool = False
    #: A step takes so many neighbouring taps, so that one load of an input serves as many pixels.
    taps: int = 1

    def fits(self, pixels: int, vectors: int, target: Target) -> bool:
        """Whether the registers hold a tile's sums and weights, an input and what it leads to."""
        sums = pixels * vectors * min(self.together, 2)
        spare = spare_registers(self.dot, target) + self.picks - (self.together > 1)
        inputs = pixels + self.taps - 2 if self.taps > 1 or target.hoists_loads else 0
        return sums + inputs + vectors + spare <= target.registers

    def step_cycles(self, pixels: int, vectors: int, target: Cpu) -> float:
        costs, loads = target.costs, (pixels + vectors + self.picks) / PIPES
        arithmetic = pixels * vectors * costs.dot(self.dot, target, self.together)
        return max(arithmetic, loads) + loads * costs.int8_load + self.picks * pixels * costs.pick


def schemes(across: Window, inputs: int, outputs: int, target: Target) -> list[Scheme]:
    """Those that the target has for a layer with so many channels, from the quickest on."""
    dot = byte_dot(target) or INT16
    if dot != UINT8_IN_PAIRS:
        # With one vector of outputs, there would be a load for every dot product.
        slides = across.stride == across.dilation == 1 and across.size <= _MOST_TAPS
        is_thin = outputs <= target.lanes and inputs % dot.depth == 0
        return [Scheme(dot, taps=across.size if slides and is_thin else 1)]
    return [*(Scheme(dot, n) for n in (8, 4, 2, 1)), Scheme(dot, picks=True), Scheme(INT16)]


@dataclass(frozen=True)
class ProductTile:
    """`pixels` by `vectors` sums, which stay in registers."""

    pixels: int
    vectors: int
    #: The number of a block's steps is a multiple of this.
    unroll: int = 1
    #: Before each tile, this many cache lines of the next block's weights are fetched.
    ahead: int = 0

    @property
    def copies(self) -> int:
        """How many steps it takes at once to keep the core busy."""
        wanted = max(IN_FLIGHT // (self.pixels * self.vectors), 1)
        return min(1 << wanted.bit_length() - 1, self.unroll)


@dataclass(frozen=True)
class Patch:
    """The outputs whose inputs are brought together at one time."""

    rows: int
    columns: int

    def grid(self, height: Any, width: Any) -> tuple[Any, Any]:
        return ceil_div(height, self.rows), ceil_div(width, self.columns)

    @staticmethod
    def inputs(windows: Sequence[Window], rows: Any, columns: Any) -> tuple[Any, Any]:
        """The rows and columns that so many outputs read. Rows that a dilation skips are left
        out, for which the patch must be one row high."""
        down, across = windows
        return (rows - 1) * down.stride + down.size, (columns - 1) * across.stride + across.extent


def spare_registers(dot: Dot, target: Target) -> int:
    """For the inputs, a product that is yet to be added, and the ones that widen it."""
    return 1 + (not dot.is_fused(target)) + (dot == UINT8_IN_PAIRS)


def product_cycles(
    tile: ProductTile, width: Dim, channels: int, steps: float, scheme: Scheme, target: Cpu
) -> float:
    """An estimate for a row of `width` pixels, with `steps` in each sum."""
    # An open number may be anything, and what is left of it goes in ever smaller tiles.
    length = width if isinstance(width, int) else 16 * tile.pixels
    is_waiting = scheme.dot.is_fused(target) and typical(width) > tile.pixels

    def cycles_of(pixels: int, vectors: int) -> float:
        step = max(scheme.step_cycles(pixels, vectors, target), LATENCY * is_waiting)
        stores = vectors // 4 + (vectors % 4).bit_count()
        return steps * step + target.costs.int8_tile + pixels * stores if pixels and vectors else 0

    rows, rows_left = divmod(length, tile.pixels)
    blocks, left = divmod(ceil_div(channels, target.lanes), tile.vectors)
    total = sum(
        times * (blocks * cycles_of(pixels, tile.vectors) + cycles_of(pixels, left))
        for pixels, times in ((tile.pixels, rows), (rows_left, 1))
    )
    # Each remainder is more code to compile and to fetch.
    total *= 1 + 0.01 * (bool(rows_left) + bool(left))
    return total if isinstance(width, int) else total / length * (1 + tile.pixels / 50)


@lru_cache(maxsize=1024)
def product_tile(width: Dim, channels: int, steps: int, scheme: Scheme, target: Cpu) -> ProductTile:
    """The tile with the fewest cycles for a row of `width` pixels."""
    widest = min(ceil_div(channels, target.lanes), _MOST_SHARING_PICKS if scheme.picks else 4)
    tiles = (
        ProductTile(pixels, vectors)
        for vectors in range(1, widest + 1)
        for pixels in range(1, _MOST_PIXELS + 1)
        if scheme.fits(pixels, vectors, target) and pixels == even_size(width, pixels)
    )
    best = min(tiles, key=lambda x: product_cycles(x, width, channels, steps, scheme, target))
    smallest = ProductTile(min(best.pixels, max(typical(width), 1)), best.vectors, IN_FLIGHT)
    unroll = max(smallest.copies if steps >= 16 else 1, scheme.together)
    return ProductTile(best.pixels, best.vectors, unroll)


def segment(width: Dim, wanted: int, multiple: int) -> int:
    """About `wanted` columns in whole tiles, or all if there are hardly more."""
    if isinstance(width, int):
        if width <= wanted + wanted // 2:
            return width
        wanted = even_size(width, wanted)
    return int(round_up(wanted, multiple))


def product_patch(
    grid: tuple[Dim, Dim], windows: Sequence[Window], pixel_bytes: int, tile: int, target: Target
) -> Patch:
    """As many pixels as leave the L1 cache room for weights, if each takes `pixel_bytes`."""
    height, width = grid
    pixels = max(target.l1_bytes // 2 // pixel_bytes, _FEWEST_PATCH_PIXELS)
    # Several rows of outputs share most of their rows of inputs.
    rows = min(windows[0].size, max(typical(height), 1))
    columns = segment(width, max(pixels // rows, tile), tile)
    if windows[0].dilation > 1:
        return Patch(1, columns)
    return Patch(even_size(height, max(pixels // min(columns, typical(width) or 1), 1)), columns)
