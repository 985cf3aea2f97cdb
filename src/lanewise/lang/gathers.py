"""Gathers and transposes of small blocks of an array, by shuffles.

A gather instruction would be shorter, but it takes several cycles for each lane.
"""

from collections.abc import Callable, Sequence

from lanewise.lang.index import Size
from lanewise.lang.lanes import Lanes
from lanewise.lang.memory import Array
from lanewise.lang.shuffles import join, shuffle
from lanewise.lang.vec import Vec

#: Up to this stride, it is cheaper to load whole vectors and drop the lanes in between.
NEAR = 8
#: Shuffles within this many bytes of a register are the cheapest on every target.
_NEIGHBOURHOOD = 16


def is_near(stride: object) -> bool:
    return isinstance(stride, int) and abs(stride) <= NEAR


def load_cells(block: Array, cells: Sequence[tuple[int, ...]], width: int) -> Vec:
    """A vector of the elements at `cells`, in a block of fixed shape. Spare lanes hold anything.

    No byte before the block's first element or after its last is read, but some between are.
    """
    sizes = [size for size in block.shape if isinstance(size, int)]
    near = _near_strides(sizes, block.strides)
    low = sum(min(stride * (size - 1), 0) for size, stride in zip(sizes, near, strict=True))
    length = 1 + sum(abs(stride) * (size - 1) for size, stride in zip(sizes, near, strict=True))
    if length == 1:
        scalars = [block.load(cell, unchanging=True) for cell in cells]
        return join(scalars + scalars[:1] * (width - len(cells)))
    sources: dict[str, Vec] = {}
    picks = []
    for cell in cells:
        run = block.at(*(0 if stride else index for index, stride in zip(cell, near, strict=True)))
        offset = sum(index * stride for index, stride in zip(cell, near, strict=True)) - low
        start = max(min(offset - offset % width, length - width), 0)
        window = Lanes(low + start, min(width, length), width)
        source = run.flat(length).load(window, unchanging=True)
        sources.setdefault(source.name, source)
        picks.append(list(sources).index(source.name) * width + offset - start)
    return _pick(list(sources.values()), picks + picks[:1] * (width - len(cells)))


def _near_strides(sizes: Sequence[int], strides: Sequence[Size]) -> list[int]:
    """The stride of each axis whose elements lie close together in memory, and 0 for the rest."""
    near = [0] * len(sizes)
    known = [(abs(s), axis, s) for axis, s in enumerate(strides) if isinstance(s, int)]
    reach = 0
    for distance, axis, stride in sorted(known):
        if sizes[axis] > 1 and distance <= reach + NEAR:
            near[axis] = stride
            reach += distance * (sizes[axis] - 1)
    return near


def _pick(sources: Sequence[Vec], picks: Sequence[int]) -> Vec:
    """`shuffle` for any number of vectors, each as wide as the result."""
    width = len(picks)
    result, places = sources[0], [pick % width for pick in picks]
    if len(sources) == 1:
        return shuffle(result, places)
    for number, source in enumerate(sources[1:], 1):
        owned = (pick % width + width if pick // width == number else None for pick in picks)
        order = [place if new is None else new for place, new in zip(places, owned, strict=True)]
        result, places = shuffle(result, order, source), list(range(width))
    return result


def transposed(rows: Sequence[Vec]) -> list[Vec]:
    """The columns of a square of vectors, with as few shuffles across a register as can be."""
    count = len(rows)
    near = min(max(_NEIGHBOURHOOD // rows[0].dtype.itemsize, 1), count)

    def within_neighbourhoods(half: int) -> list[int]:
        return [i - i % near + half * near // 2 + i % near // 2 + i % 2 * count for i in lanes]

    def of_neighbourhoods(half: int) -> list[int]:
        return [(2 * (i // near) + half) * near + i % near for i in lanes]

    lanes = range(count)
    groups = [rows[start : start + near] for start in range(0, count, near)]
    squares = [_rounds(group, within_neighbourhoods, neighbours=False) for group in groups]
    columns = [_rounds(x, of_neighbourhoods, neighbours=True) for x in zip(*squares, strict=True)]
    return [column for group in zip(*columns, strict=True) for column in group]


def _rounds(
    vectors: Sequence[Vec], order: Callable[[int], list[int]], *, neighbours: bool
) -> list[Vec]:
    """Transposes by interleaving far vectors, or by taking `neighbours` apart, log₂ n times."""
    result, half = list(vectors), len(vectors) // 2
    for _ in range(half.bit_length()):
        if neighbours:
            pairs = list(zip(result[::2], result[1::2], strict=True))
            result = [shuffle(a, order(side), b) for side in (0, 1) for a, b in pairs]
        else:
            pairs = list(zip(result[:half], result[half:], strict=True))
            result = [shuffle(a, order(side), b) for a, b in pairs for side in (0, 1)]
    return result
