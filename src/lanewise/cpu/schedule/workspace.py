"""Lays out buffers in one arena, so that those in use at the same time never overlap."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import heappop, heappush

import numpy as np

from lanewise.base.memory import ALIGNMENT
from lanewise.graph import NDArray
from lanewise.graph.dims import round_up

#: Fitting buffers around one another takes the square of how many are in use at once.
_MOST_RIVALS = 128


@dataclass(frozen=True)
class Lifetime:
    """The first and last step that use a buffer."""

    first: int
    last: int


@dataclass(frozen=True)
class Stacking:
    """Which buffers lie on which. It gives a valid layout for any sizes, and a tight one for
    sizes in the proportions that it was made for."""

    #: From the bottom up: a buffer, and those that must end before it starts.
    order: tuple[tuple[int, tuple[int, ...]], ...]

    def offsets(self, sizes: Sequence[int], start: int) -> tuple[list[int], int]:
        """Each buffer's offset, and the end of them all."""
        starts, ends = [0] * len(sizes), [0] * len(sizes)
        for buffer, below in self.order:
            starts[buffer] = max([ends[other] for other in below], default=start)
            ends[buffer] = starts[buffer] + sizes[buffer]
        return starts, max(ends, default=start)


def stack(lifetimes: Sequence[Lifetime], sizes: Sequence[int]) -> Stacking:
    """Largest first, each buffer goes into the lowest gap that is free for its whole life."""
    apart = _crowded_out(lifetimes)
    rivals = _rivals(lifetimes, set(apart))
    sizes = [round_up(max(size, 1), ALIGNMENT) for size in sizes]
    starts: dict[int, int] = {}
    for buffer in sorted(sorted(rivals), key=lambda buffer: -sizes[buffer]):
        start = 0
        for at, other in sorted((starts[x], x) for x in rivals[buffer] if x in starts):
            if at - start >= sizes[buffer]:
                break
            start = max(start, at + sizes[other])
        starts[buffer] = start
    fitted = (
        (buffer, tuple(other for other in rivals[buffer] if starts[other] < starts[buffer]))
        for buffer in sorted(starts, key=starts.__getitem__)
    )
    on_top = zip(apart, [tuple(starts), *zip(apart)], strict=False)
    return Stacking((*fitted, *on_top))


@dataclass(frozen=True)
class Slots:
    """A layout for runs that threads share. Buffers take turns in slots, each in the middle of its
    own. A thread has the same part of every step, so it mostly writes to memory that it had last,
    and need not win that back from another core's cache."""

    #: Each buffer's slot.
    numbers: NDArray

    def offsets(self, sizes: Sequence[int], start: int) -> tuple[list[int], int]:
        """As `Stacking.offsets`."""
        widths = np.zeros(self.numbers.max(initial=0) + 1, np.int64)
        np.maximum.at(widths, self.numbers, sizes)
        ends = start + np.cumsum(widths)
        margins = (widths[self.numbers] - sizes) // (2 * ALIGNMENT) * ALIGNMENT
        return ((ends - widths)[self.numbers] + margins).tolist(), int(ends[-1])


def in_slots(lifetimes: Sequence[Lifetime], sizes: Sequence[int], kinds: Sequence[object]) -> Slots:
    """Each buffer takes the free slot of its kind that is nearest to it in size."""
    numbers, widths = np.zeros(len(sizes), np.intp), list[int]()
    busy: list[tuple[int, int]] = []
    free: dict[object, list[tuple[int, int]]] = defaultdict(list)
    for buffer in _in_order(lifetimes):
        while busy and busy[0][0] < lifetimes[buffer].first:
            done = heappop(busy)[1]
            insort(free[kinds[done]], (widths[numbers[done]], numbers[done]))
        own, size = free[kinds[buffer]], sizes[buffer]
        if own:
            at = bisect_left(own, (size, 0))
            near = range(max(at - 1, 0), min(at + 1, len(own)))
            _, slot = own.pop(min(near, key=lambda at: abs(own[at][0] - size)))
            widths[slot] = max(widths[slot], size)
        else:
            slot = len(widths)
            widths.append(size)
        numbers[buffer] = slot
        heappush(busy, (lifetimes[buffer].last, buffer))
    return Slots(numbers)


def through_loops(lifetimes: Sequence[Lifetime], loops: Sequence[Lifetime]) -> list[Lifetime]:
    """A buffer that is used both inside and outside a loop has to last for all of its trips."""
    around: dict[int, list[Lifetime]] = defaultdict(list)
    for loop in loops:
        for step in range(loop.first, loop.last + 1):
            around[step].append(loop)
    return [_extended(x, around[x.first] + around[x.last]) for x in lifetimes]


def _extended(lifetime: Lifetime, loops: Sequence[Lifetime]) -> Lifetime:
    first, last = lifetime.first, lifetime.last
    for loop in sorted(loops, key=lambda loop: loop.last - loop.first):
        overlaps = first <= loop.last and loop.first <= last
        if overlaps and not (loop.first <= first and last <= loop.last):
            first, last = min(first, loop.first), max(last, loop.last)
    return Lifetime(first, last)


def _in_order(lifetimes: Sequence[Lifetime]) -> list[int]:
    return sorted(range(len(lifetimes)), key=lambda buffer: lifetimes[buffer].first)


def _crowded_out(lifetimes: Sequence[Lifetime]) -> list[int]:
    """The buffers that get memory of their own: wherever too many are in use, the longest-lived."""
    apart: list[int] = []
    alive: list[tuple[int, int]] = []
    for buffer in _in_order(lifetimes):
        del alive[: bisect_left(alive, (lifetimes[buffer].first, 0))]
        insort(alive, (lifetimes[buffer].last, buffer))
        if len(alive) > _MOST_RIVALS:
            apart.append(alive.pop()[1])
    return apart


def _rivals(lifetimes: Sequence[Lifetime], apart: set[int]) -> dict[int, list[int]]:
    rivals: dict[int, list[int]] = {}
    alive: list[int] = []
    for buffer in (buffer for buffer in _in_order(lifetimes) if buffer not in apart):
        alive = [other for other in alive if lifetimes[other].last >= lifetimes[buffer].first]
        rivals[buffer] = list(alive)
        for other in alive:
            rivals[other].append(buffer)
        alive.append(buffer)
    return rivals
