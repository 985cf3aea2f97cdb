"""Power modes: which cores are fast or efficient, and which of them a pool's threads get."""

import itertools
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from lanewise.base.system import read_setting

#: Cores of one design differ by a few percent, where the maker has marked the best of them.
_LEAST_GAP = 1.15
_TOP_FREQUENCY = "cpufreq/cpuinfo_max_freq"
_turns = itertools.count()


@dataclass(frozen=True)
class Clusters:
    """The cores that this process may use, each list in the order in which they are best taken."""

    fast: tuple[int, ...]
    efficient: tuple[int, ...] = ()

    def cores_for(self, mode: str, threads: int, turn: int = 0) -> tuple[int, ...]:
        """A core for each thread, of which a mode that is limited to one cluster may give fewer."""
        if mode == "full":
            return tuple(itertools.islice(itertools.cycle(self.fast + self.efficient), threads))
        own, other = (self.fast, self.efficient) if "high" in mode else (self.efficient, self.fast)
        cluster = own or other
        first = turn % len(cluster) if mode.startswith("rand") else 0
        return (cluster[first:] + cluster[:first])[:threads]


def pinned_cores(mode: str, threads: int) -> tuple[int, ...]:
    """Empty where threads go wherever the system puts them, as they do outside Linux."""
    if mode == "no_bind" or not hasattr(os, "sched_getaffinity"):
        return ()
    clusters = read_clusters(os.sched_getaffinity(0))
    # Processes that start together begin their rotation at different cores.
    return clusters.cores_for(mode, threads, os.getpid() + next(_turns))


def read_clusters(
    allowed: Collection[int], root: Path = Path("/sys/devices/system/cpu")
) -> Clusters:
    """Clusters are told apart among all the cores that are online, and then cut to `allowed`."""
    online = _numbers(read_setting(root / "online"))
    usable = [core for core in online if core in allowed]
    if not usable:
        online = usable = sorted(allowed)
    speeds = _speeds(online, root, "cpu_capacity") or _speeds(online, root, _TOP_FREQUENCY)
    speeds = speeds or dict.fromkeys(online, 1)

    def rank(core: int) -> tuple[int, int, int]:
        """Two threads of one core share its arithmetic, so every core gets one thread first."""
        siblings = _numbers(read_setting(root / f"cpu{core}/topology/thread_siblings_list"))
        return sum(x < core and x in usable for x in siblings), -speeds[core], core

    ordered, limit = sorted(usable, key=rank), _fastest_efficient(list(speeds.values()))
    fast = tuple(core for core in ordered if speeds[core] > limit)
    return Clusters(fast, tuple(core for core in ordered if speeds[core] <= limit))


def _speeds(cores: Sequence[int], root: Path, setting: str) -> dict[int, int]:
    """Empty unless every core has the setting, and it tells some of them apart."""
    texts = {core: read_setting(root / f"cpu{core}" / setting).strip() for core in cores}
    speeds = {core: int(text) for core, text in texts.items() if text.isdecimal() and int(text)}
    return speeds if len(speeds) == len(cores) and len(set(speeds.values())) > 1 else {}


def _fastest_efficient(speeds: Sequence[int]) -> int:
    """The speed below the widest gap, or 0 if the cores are all of a kind."""
    neighbours = itertools.pairwise(sorted(set(speeds)))
    gap, below = max(((high / low, low) for low, high in neighbours), default=(1, 0))
    return below if gap >= _LEAST_GAP else 0


def _numbers(text: str) -> list[int]:
    """Linux's lists of cores, such as "0-3,6"."""
    ranges = [part.split("-") for part in text.strip().split(",")]
    if not all(end.isdecimal() for ends in ranges for end in ends):
        return []
    return [core for ends in ranges for core in range(int(ends[0]), int(ends[-1]) + 1)]
