"""Lays out buffers in a workspace, so that those in use at the same time never overlap."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import accumulate

from lanewise.base.memory import ALIGNMENT
from lanewise.cpu.schedule.formulas import Formulas, Value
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

    def offsets(self, f: Formulas, sizes: Sequence[Value]) -> tuple[list[Value], Value]:
        """Each buffer's offset, and the end of them all."""
        starts: list[Value] = [0] * len(sizes)
        ends = starts.copy()
        for buffer, below in self.order:
            starts[buffer] = f.most(*[ends[other] for other in below] or [0])
            ends[buffer] = starts[buffer] + sizes[buffer]
        return starts, f.most(*ends or [0])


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
    numbers: tuple[int, ...]

    def offsets(self, f: Formulas, sizes: Sequence[Value]) -> tuple[list[Value], Value]:
        """As `Stacking.offsets`."""
        widths: list[Value] = [0] * len(set(self.numbers))
        for slot, size in zip(self.numbers, sizes, strict=True):
            widths[slot] = f.most(widths[slot], size)
        *starts, end = accumulate(widths, initial=0)
        return [
            starts[slot] + (widths[slot] - size) // (2 * ALIGNMENT) * ALIGNMENT
            for slot, size in zip(self.numbers, sizes, strict=True)
        ], end


def in_slots(lifetimes: Sequence[Lifetime], sizes: Sequence[int], kinds: Sequence[object]) -> Slots:
    """Each buffer takes the free slot of its kind that is nearest to it in size."""
    numbers, widths = [0] * len(sizes), list[int]()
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
    return Slots(tuple(numbers))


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
