"""A race between lanewise and its peers on one piece of work, and what it shows."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from statistics import geometric_mean
from typing import Any

from lanewise.bench.timing import Timing, time_in_turns

OURS = "lanewise"
#: With more spread than this in either time, a lead is not to be relied on.
_STEADY = 0.1


@dataclass(frozen=True)
class Conditions:
    """How a race is run. Every contender gets the same."""

    threads: int = 1
    target: str | None = None
    power_mode: str | None = None
    warmup: int = 2
    #: Turns for each contender. None picks them by the time that they take.
    repeats: int | None = None
    #: Whether results are compared before they are timed.
    check: bool = True
    #: The peers, or None for the usual ones.
    against: tuple[str, ...] | None = None
    #: A word or a recipe's path. Each peer comes as near to it as it can.
    precision: str = "float32"

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments for `lanewise.load` or `lanewise.configure`."""
        return {x: getattr(self, x) for x in ("threads", "target", "power_mode", "precision")}


@dataclass(frozen=True)
class Contender:
    #: None if it can't do the work.
    call: Callable[[], object] | None
    #: Why it can't, or what is wrong with its result. Either way it doesn't count.
    problem: str | None = None
    #: False for a yardstick, such as a plain copy, which is timed but is no rival.
    rival: bool = True
    #: What it was asked to compute in, and its result's distance from the format's own runtime's.
    precision: str | None = None
    error: float | None = None


@dataclass(frozen=True)
class Work:
    """What one call does, for rates. Zero where it is not known or doesn't apply."""

    elements: int = 0
    bytes: int = 0
    operations: int = 0


@dataclass(frozen=True)
class Race:
    name: str
    group: str
    timings: Mapping[str, Timing]
    problems: Mapping[str, str]
    #: The peers that ran and were right.
    rivals: tuple[str, ...]
    work: Work = field(default_factory=Work)
    #: The most memory that each contender's process took, where each had one of its own.
    peak_bytes: Mapping[str, int] = field(default_factory=dict)
    #: As in `Contender`, for models.
    precisions: Mapping[str, str] = field(default_factory=dict)
    errors: Mapping[str, float] = field(default_factory=dict)

    @property
    def fastest_rival(self) -> str | None:
        return min(self.rivals, key=lambda name: self.timings[name].median, default=None)

    @property
    def lead(self) -> float | None:
        """The fastest rival's time over ours. A wrong result has no lead."""
        if self.fastest_rival is None or OURS in self.problems:
            return None
        return self.timings[self.fastest_rival].median / self.timings[OURS].median

    @property
    def is_noisy(self) -> bool:
        deciding = (who for who in (OURS, self.fastest_rival) if who in self.timings and who)
        return any(self.timings[who].spread > _STEADY for who in deciding)

    def as_json(self) -> dict[str, Any]:
        def described(timing: Timing) -> dict[str, float]:
            amounts = asdict(self.work).items()
            rates = {f"{unit}_per_second": n / timing.median for unit, n in amounts if n}
            return asdict(timing) | rates

        return {
            "name": self.name,
            "group": self.group,
            "lead": self.lead,
            "noisy": self.is_noisy,
            "fastest_peer": self.fastest_rival,
            "seconds": {name: described(timing) for name, timing in self.timings.items()},
            "problems": dict(self.problems),
            "precisions": dict(self.precisions),
            "errors": dict(self.errors),
        } | ({"peak_bytes": dict(self.peak_bytes)} if self.peak_bytes else {})


def run_race(
    name: str,
    group: str,
    contenders: Mapping[str, Contender],
    conditions: Conditions,
    work: Work | None = None,
    seconds: float = 2.0,
) -> Race:
    timings = time_in_turns(
        {who: each.call for who, each in contenders.items() if each.call},
        warmup=conditions.warmup,
        repeats=conditions.repeats,
        seconds=seconds,
        threads=conditions.threads,
    )
    problems = {who: each.problem for who, each in contenders.items() if each.problem}
    rivals = [who for who in timings if contenders[who].rival and who not in (OURS, *problems)]
    precisions = {who: each.precision for who, each in contenders.items() if each.precision}
    errors = {who: each.error for who, each in contenders.items() if each.error is not None}
    return Race(
        name, group, timings, problems, tuple(rivals), work or Work(), {}, precisions, errors
    )


@dataclass(frozen=True)
class Standing:
    """A group's leads in brief. Races without a lead are left out, so `counted` matters."""

    geometric_mean: float | None
    smallest: float | None
    counted: int
    races: int


def standings(races: Iterable[Race]) -> dict[str, Standing]:
    groups: dict[str, list[float | None]] = {}
    for race in races:
        groups.setdefault(race.group, []).append(race.lead)
    found = {}
    for group, every in groups.items():
        leads = [lead for lead in every if lead is not None]
        mean = geometric_mean(leads) if leads else None
        found[group] = Standing(mean, min(leads, default=None), len(leads), len(every))
    return found
