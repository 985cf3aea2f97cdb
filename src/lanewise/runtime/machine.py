"""What a graph is compiled for and run on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from lanewise.base.forking import no_fork
from lanewise.base.limits import Limits
from lanewise.base.precision import Precision
from lanewise.base.settings import Settings
from lanewise.base.system import usable_cores
from lanewise.graph import Graph
from lanewise.lang import Target
from lanewise.lang.host import find_target
from lanewise.llvm.selfcheck import verified
from lanewise.runtime.power import pinned_cores


@dataclass(frozen=True)
class Machine:
    target: Target
    threads: int = 1
    #: A core for each thread, if the power mode pins them.
    cores: tuple[int, ...] = ()
    limits: Limits = field(default_factory=Limits)
    precision: Precision = "float32"
    #: What tuning does to the layers of each graph, in place of narrowing them.
    instrument: Callable[[Graph], Graph] | None = None

    @staticmethod
    @no_fork()
    def of(settings: Settings, target: Target | None = None) -> Machine:
        """`target` takes the place of the one that the settings name."""
        threads = settings.threads or usable_cores()
        cores = pinned_cores(settings.power_mode, threads)
        target = verified(target or find_target(settings.target))
        return Machine(target, len(cores) or threads, cores, settings.limits, settings.precision)
