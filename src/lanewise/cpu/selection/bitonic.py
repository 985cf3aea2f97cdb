"""Batcher's bitonic sort, on vectors of keys.

Each merge starts by comparing mirrored positions, so every comparison puts the larger key first.
A length that is no power of two then needs no padding: comparisons past the end are left out.
"""

from lanewise.graph.tensor import BOOL, F64
from lanewise.lang import Array, IndexVar, Lanes, Size, Vec, as_scalar, maximum, minimum, select
from lanewise.lang.control import forever, loop, when
from lanewise.lang.index import as_index, least
from lanewise.lang.shuffles import shuffle
from lanewise.lang.vec import lanes_of


def sort_descending(keys: Array, count: Size, width: int) -> None:
    """Sorts `count` vectors of `width` keys as one list."""
    keys = keys.bits_as(F64)
    halvings = [width >> times for times in range(1, width.bit_length())]

    def within_vectors(partners: list[int]) -> None:
        for at in loop(count):
            x = keys[Lanes.whole(at * width, width)]
            for partner in partners:
                x = _exchange_lanes(x, partner)
            keys[Lanes.whole(at * width, width)] = x

    def between_vectors(distance: Size, *, mirrored: bool) -> None:
        below = as_scalar(distance - 1)
        rest = as_index(as_scalar(count) & (2 * below + 1))
        order = range(width)[:: -1 if mirrored else 1]
        for pair in loop(as_index(as_scalar(count - rest) >> 1) + least(rest, distance)):
            first = pair + as_index(as_scalar(pair) & ~below)
            second = as_index(as_scalar(first) ^ (2 * below + 1)) if mirrored else first + distance
            with when(second < count):
                upper, lower = (Lanes.whole(at * width, width) for at in (first, second))
                a, b = keys[upper], shuffle(keys[lower], order)
                keys[upper] = maximum(a, b, nan=False)
                keys[lower] = shuffle(minimum(a, b, nan=False), order)

    within_vectors([x for half in halvings[::-1] for x in _merge(half, halvings)])
    run = IndexVar(1)
    with forever() as leave_if:
        leave_if(run.value >= count)
        between_vectors(run.value, mirrored=True)
        distance = IndexVar(run.value)
        with forever() as finish_if:
            distance.value //= 2
            finish_if(distance.value < 1)
            between_vectors(distance.value, mirrored=False)
        within_vectors(halvings)
        run.value *= 2


def _merge(run: int, halvings: list[int]) -> list[int]:
    """The exchanges that make one sorted run of each two."""
    return [2 * run - 1, *(distance for distance in halvings if distance < run)]


def _exchange_lanes(x: Vec, partner: int) -> Vec:
    """Orders each lane i with lane i ^ `partner`."""
    others = [lane ^ partner for lane in range(x.width)]
    y, is_first = shuffle(x, others), lanes_of([a < b for a, b in enumerate(others)], BOOL)
    return select(is_first, maximum(x, y, nan=False), minimum(x, y, nan=False))
