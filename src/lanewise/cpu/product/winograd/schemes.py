"""The ways to cut a convolution up for minimal filtering, and what each costs."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from lanewise.cpu.costs import Cpu
from lanewise.cpu.product.direct.tiles import SPLITS, Product, register_tile
from lanewise.cpu.product.winograd.kernel import Axes, Axis
from lanewise.cpu.product.winograd.transforms import MinimalFilter
from lanewise.graph import Dim, Shape
from lanewise.graph.dims import ceil_div, product, round_up, typical
from lanewise.lang.dots import Dot
from lanewise.ops.windows import Window

#: Rounding errors grow with the product of the two axes' sizes. This keeps them near 1e-5.
_MOST_POINTS = 36
_WIDEST = 16
#: Three taps in all save about half of the work, for twice the weights and several times the error.
#: That is worth it only up to this many weights a tap.
_MOST_WEIGHTS_OF_THREE_TAPS = 1 << 16


@dataclass(frozen=True)
class Scheme:
    axes: Axes
    #: Patches that go through the three stages together, or None for all at once.
    block: int | None
    cycles: float


def may_suit(windows: tuple[Window, ...], depth: Dim, channels: Dim) -> bool:
    sizes = [window.size for window in windows]
    fits = len(sizes) <= 2 and 2 < max(sizes) <= _WIDEST
    if product(sizes) == 3 and depth * channels > _MOST_WEIGHTS_OF_THREE_TAPS:
        return False
    return fits and all(w.stride == 1 for w in windows) and min(depth, channels) >= 12


def all_schemes(
    windows: tuple[Window, ...], shape: Shape, inputs: int, target: Cpu, dot: Dot
) -> Iterator[Scheme]:
    """All for an output of `shape`."""
    channels, costs, is_integer = int(shape[-1]), target.costs, dot.sums.kind == "i"
    for down, across in itertools.product(*(_axes_for(window, is_integer) for window in windows)):
        axes, depth = (down, across), ceil_div(inputs * down.parts * across.parts, dot.depth)
        points = axes[0].filter.size * axes[1].filter.size
        if points > _MOST_POINTS:
            continue
        all_patches = product(patch_grid(axes, shape))
        patches = typical(all_patches)
        weight_bytes = 4 * points * depth * channels
        vectors = ceil_div(depth, target.lanes) + ceil_div(channels, target.lanes)
        transforms = patches * points * (1 + costs.winograd_transform * vectors)
        for chosen, blocks in _blockings(all_patches):
            block = chosen or patches
            sizes = Product(block, depth, 1, channels, dot=dot)
            each = points * sizes.cycles(register_tile(sizes, target, SPLITS), target)
            scratch = 4 * points * block * (depth + channels)
            is_far = weight_bytes + scratch > target.l2_bytes * 3 // 4
            fetching = costs.with_fetching(each, weight_bytes)
            cycles = fetching * blocks if is_far else fetching + each * (blocks - 1)
            # Spectra are written and read once, and the nearer their cache the cheaper that is.
            rate = costs.spectra_l1_rate if scratch < target.l1_bytes else costs.spectra_l2_rate
            rate = rate if scratch < target.l2_bytes // 2 else costs.spectra_far_rate
            cycles += transforms + blocks * scratch / rate
            # Stages that threads share each in its own way pass every value from core to core.
            cycles += 0 if chosen else scratch / costs.core_to_core_rate
            yield Scheme(axes, chosen, cycles * costs.winograd_excess)


def _blockings(patches: Dim) -> Iterator[tuple[int | None, float]]:
    """Sizes of a block, each with the number of blocks."""
    for most in (8, 12, 24, 48):
        if isinstance(patches, int):  # An even number, for threads to share.
            block = ceil_div(patches, round_up(ceil_div(patches, most), 2))
            if ceil_div(patches, block) % 2 == 0:
                yield block, ceil_div(patches, block)
        else:  # The last block costs as much as any, however few patches are left for it.
            yield most, typical(patches) / most + 1
    yield None, 1


def _axes_for(window: Window, is_integer: bool) -> list[Axis]:
    if window.size == 1:
        return [Axis(window, MinimalFilter(1, 1, is_integer))]
    lengths = [window.size] if window.size <= 7 else []
    lengths += [3, 4, 5] if window.size > 5 else []
    sizes = (4, 6) if is_integer else (4, 6, 8)
    pairs = ((size - taps + 1, taps) for taps in lengths for size in sizes if size > taps)
    return [Axis(window, MinimalFilter(*pair, is_integer)) for pair in pairs]


def patch_grid(axes: Axes, shape: Shape) -> Shape:
    return shape[0], axes[0].patches(shape[1]), axes[1].patches(shape[2])
