"""Tree reductions and horizontal reductions."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from lanewise.lang.shuffles import part, shuffle
from lanewise.lang.vec import Vec

Combine: TypeAlias = Callable[[Vec, Vec], Vec]


def pairwise(combine: Combine, parts: Sequence[Vec]) -> Vec:
    """Combines vectors lane by lane in a balanced tree, which is quick and rounds least."""
    if len(parts) == 1:
        return parts[0]
    half = (len(parts) + 1) // 2
    return combine(pairwise(combine, parts[:half]), pairwise(combine, parts[half:]))


def across_lanes(combine: Combine, x: Vec) -> Vec:
    """Combines a power of two of lanes into a scalar, always in the same order."""
    while x.width > 1:
        half = x.width // 2
        x = combine(part(x, 0, half), part(x, half, half))
    return x


def across_each(combine: Combine, parts: Sequence[Vec]) -> Vec:
    """Lane i is `across_lanes(combine, parts[i])`, at about two shuffles for each vector.

    There are at most as many vectors as lanes. The result's width is the next power of two.
    """
    width, count = parts[0].width, 1 << (len(parts) - 1).bit_length()
    partial = [*parts, *[parts[-1]] * (count - len(parts))]
    half = width // 2
    while half:
        # Every block of 2·half lanes is halved, and makes room for another vector's.
        low = [lane - half + width if lane & half else lane for lane in range(width)]
        high = [lane + half for lane in low]
        pairs = zip(partial, partial[len(partial) // 2 :], strict=False)
        partial = [combine(shuffle(a, low, b), shuffle(a, high, b)) for a, b in pairs]
        half //= 2
    return partial[0] if count == width else shuffle(partial[0], range(0, width, width // count))
