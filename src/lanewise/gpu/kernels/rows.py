"""Rows: sets of elements that differ only along some axes, each walked by a team of threads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from lanewise.gpu.lowering import Plan
from lanewise.gpu.wgsl.memory import LANES, Array, Output, in_vectors, is_aligned, vector_at
from lanewise.gpu.wgsl.shader import Shader, every, power_of_two
from lanewise.gpu.wgsl.teams import Team
from lanewise.graph import View
from lanewise.graph.destination import Destination
from lanewise.graph.dims import ceil_div, product, round_up
from lanewise.graph.views import merge_axes

#: How many vectors a thread keeps in registers, or loads before it waits.
_HELD = 8
#: Neighbouring threads whose vectors fill a line of the cache.
_COALESCED = 8
_FEWEST_THREADS = 128


def team_size(rows: int, steps: int, plan: Plan, *, along: bool, trips: int) -> int:
    """Enough threads to walk `steps` in `trips`, and more if the device would otherwise idle."""
    wanted = max(steps / trips, min(plan.busy_threads / rows, steps / 2))
    if along:
        return min(power_of_two(max(wanted, min(steps, _COALESCED))), plan.most_threads)
    return min(power_of_two(wanted), plan.most_threads // min(power_of_two(rows), _COALESCED))


@dataclass(frozen=True)
class Place:
    """Where a vector of a row lies."""

    position: list[str]
    inside: str


class Rows:
    """Lanes go where the first view is dense: `along` a row, or else across four rows.

    `out` either has the views' shape, or `reduces` each of `axes` to 1.
    """

    def __init__(
        self,
        name: str,
        plan: Plan,
        views: Sequence[View],
        out: Destination[View],
        axes: Sequence[int],
        *,
        reduces: bool = False,
    ) -> None:
        first, count = views[0], len(views)
        axes = [axis % first.rank for axis in axes]
        order = sorted(range(first.rank), key=lambda axis: -abs(int(first.strides[axis])))
        long = [axis for axis in order if first.shape[axis] != 1]
        self._along = along = not long or long[-1] in axes
        outer = [axis for axis in order if (axis in axes) != along]
        inner = [axis for axis in order if (axis in axes) == along]
        parts = (x.broadcast_to(first.shape) for x in (*views, *out.parts))
        merged, split = _merged([x.transpose(outer + inner) for x in parts], len(outer))
        self._outer, self._inner = merged[0].shape[:split], merged[0].shape[split:]
        if reduces:
            reduced = (
                (*self._outer, *[1] * len(self._inner)) if along else (*[1] * split, *self._inner)
            )
            merged[count:] = [replace(x, shape=reduced) for x in merged[count:]]

        sizes = int(product(self._outer)), int(product(in_vectors(self._inner)))
        rows, self._steps = sizes if along else sizes[::-1]
        size = team_size(rows, self._steps, plan, along=along, trips=_HELD * (4 if reduces else 1))
        threads = size if along else size * min(power_of_two(rows), _COALESCED)
        self.k = k = Shader(name, max(threads, _FEWEST_THREADS), general=True)
        self._plan, self._out = plan, out.array.buffer
        self._team = team = Team(k, rows, size, adjacent=along)
        self._row = self._unravel(team.item, is_inner=not along)
        # Where lanes are loaded one by one, members take turns, so that each load is coalesced.
        takes_turns = along and len(self._inner) == 1 and not is_aligned(merged[0])
        self._pitch = pitch = size if takes_turns else 1
        self.arrays = [Array(k, view, pitch) for view in merged[:count]]
        self._y = Output(k, out.with_parts(merged[count:]), pitch=pitch)
        self._trips: int = ceil_div(self._steps, size)
        self._held: list[tuple[Place, str]] = []

    @property
    def fits_registers(self) -> bool:
        return self._trips <= _HELD

    def places(self) -> Iterator[Place]:
        """Loops over this thread's share of its row."""
        k, team = self.k, self._team
        trips = self._trips if self.fits_registers else round_up(self._trips, _HELD)
        is_by_element = self._pitch > 1
        steps = k.number(self._inner[0] if is_by_element else self._steps)
        for trip in k.loop(trips, _HELD):
            step = k.let(f"{trip} * {team.size * (LANES if is_by_element else 1)}u + {team.member}")
            at = [step] if is_by_element else self._unravel(step, is_inner=self._along)
            position = self._row + at if self._along else at + self._row
            yield Place(position, k.let(f"{step} < {steps}"))

    def values(self, fill: int) -> Iterator[tuple[Place, str]]:
        """Loops over the first view. A row that fits in registers is loaded only once."""
        loaded = ((x, self.arrays[0].load(x.position, x.inside, fill)) for x in self.places())
        if not self.fits_registers:
            return loaded
        self._held = self._held or list(loaded)
        return iter(self._held)

    def lanes_inside(self, place: Place) -> str:
        """Which of a vector's lanes belong to the row."""
        if not self._along:
            return place.inside
        lanes = f"{place.position[-1]} + vec4u(0u, 1u, 2u, 3u) * {self._pitch}u"
        return f"vec4<bool>({place.inside}) & ({lanes} < vec4u({self.k.number(self._inner[-1])}))"

    def combined(self, value: str, combine: str, element: str = "f32") -> str:
        """What the threads have gathered, as one result for each row, in every lane of that row."""
        if not self._along:
            return self._team.combined(value, combine, element)
        own = self.k.let(reduce(combine.format, (f"{value}.{lane}" for lane in "xyzw")))
        return self.k.let(f"vec4({self._team.combined(own, combine, element, width=1)})")

    @property
    def origin(self) -> list[str]:
        """The position of the row's first element."""
        zeros = [self.k.let("0u")] * len(self._inner if self._along else self._outer)
        return self._row + zeros if self._along else zeros + self._row

    def store(self, place: Place, value: str) -> None:
        self._y.store(place.position, value, every(self._team.is_live, place.inside))

    def store_reduced(self, value: str) -> None:
        self._y.store(self.origin, value, self._team.is_leader)

    def run(self) -> None:
        self._plan.run(self.k.finished(self._out, self._team.groups))

    def _unravel(self, index: str, *, is_inner: bool) -> list[str]:
        if is_inner:
            return vector_at(self.k, index, self._inner)
        return self.k.unravel(index, self._outer)


def _merged(views: list[View], split: int) -> tuple[list[View], int]:
    """With as few axes as can be on each side of `split`, and where that then lies."""
    after = views[0].rank - split
    for _ in range(2):
        views = merge_axes(views, keep=after)
        after = views[0].rank - after
        views = [x.transpose([*range(after, x.rank), *range(after)]) for x in views]
    return views, views[0].rank - after
