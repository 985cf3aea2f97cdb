"""What `Model.profile` gives: each step's time, beside the limits of the machine."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Literal

from lanewise.api.backends import adapter_of
from lanewise.cpu.roofline import Roofs, measured_roofs
from lanewise.runtime.steps import StepInfo


@dataclass(frozen=True)
class TimedStep(StepInfo):
    seconds: float = 0.0
    #: Measuring the limits takes a moment, so it waits until someone asks.
    limits: Callable[[], Roofs | None] = field(kw_only=True, repr=False, compare=False)

    @property
    def gflops(self) -> float:
        return self.flops / self.seconds / 1e9 if self.seconds else 0.0

    @property
    def gigabytes_per_second(self) -> float:
        return self.bytes / self.seconds / 1e9 if self.seconds else 0.0

    @property
    def arithmetic(self) -> Literal["float32", "16-bit", "8-bit"]:
        """The narrowest of the step's products."""
        if re.search(r"(^|> )(integer|int8|paired-int8)_", self.name):
            return "8-bit"
        return "16-bit" if re.search(r"(^|> )(int16|bfloat16)_", self.name) else "float32"

    @property
    def limit(self) -> str | None:
        """What would bind the step at best: "compute" or "memory". None without compiled code."""
        least = self._least_seconds()
        return max(least, key=least.__getitem__, default=None)

    @property
    def of_limit(self) -> float | None:
        """The least time that this limit allows, over the time taken."""
        least = self._least_seconds()
        return max(least.values()) / self.seconds if least else None

    def _least_seconds(self) -> dict[str, float]:
        limits = self.limits()
        if limits is None or not self.seconds:
            return {}
        peak = limits.peak(self.arithmetic)
        return {"compute": self.flops / peak, "memory": self.bytes / limits.bandwidth(self.bytes)}


class Profile(list[TimedStep]):
    """The steps of a run, in their order. It prints as a table."""

    def __init__(self, steps: Iterable[StepInfo], target: str, threads: int) -> None:
        self.target, self.threads = target, threads
        limits = partial(measured_roofs, target, threads)
        super().__init__(_timed(step, limits) for step in steps)

    @property
    def adapter(self) -> str | None:
        return adapter_of(self.target)

    @property
    def limits(self) -> Roofs | None:
        return measured_roofs(self.target, self.threads)

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self)

    @property
    def gflops(self) -> float:
        return sum(step.flops for step in self) / self.seconds / 1e9 if self.seconds else 0.0

    def __repr__(self) -> str:
        lines = [f"step {'µs':>9} {'GFLOP/s':>8} {'GB/s':>6} {'of limit':>8}  runs"]
        for position, x in enumerate(self):
            of_limit = "" if x.of_limit is None else f"{x.of_limit:.0%}"
            lines.append(
                f"{position:4} {x.seconds * 1e6:9.1f} {x.gflops:8.1f} "
                f"{x.gigabytes_per_second:6.1f} {of_limit:>8}  {x.name}"
            )
        return "\n".join([*lines, f" all {self.seconds * 1e6:9.1f} {self.gflops:8.1f}"])


def _timed(step: StepInfo, limits: Callable[[], Roofs | None]) -> TimedStep:
    given = {each.name: getattr(step, each.name) for each in fields(StepInfo)}
    # A size that only a branch not taken would have settled is still open.
    given |= {key: 0 for key in ("flops", "bytes") if not isinstance(given[key], int)}
    return TimedStep(**given, limits=limits)
