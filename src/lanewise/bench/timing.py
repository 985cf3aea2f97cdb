"""Timing contenders in turns, so that a busy or slowing machine treats them all alike."""

import gc
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np

#: Long enough for the clock's cost to vanish, and short enough to take many turns.
_TURN_SECONDS = 0.004
#: Idle workers of a thread pool spin for a while, on the cores that the next contender needs.
_REST_SECONDS = 0.05
_FEWEST_TURNS, _MOST_TURNS = 5, 60


@dataclass(frozen=True)
class Timing:
    """Seconds for one call, over the turns. Within a turn, calls are averaged."""

    median: float
    mean: float
    minimum: float
    #: The width of the middle half of the turns, over the median. A busy machine widens it.
    spread: float
    turns: int

    @staticmethod
    def of(times: Sequence[float]) -> "Timing":
        low, median, high = np.percentile(times, (25, 50, 75)).tolist()
        return Timing(
            median, statistics.fmean(times), min(times), (high - low) / median, len(times)
        )


def time_in_turns(
    calls: Mapping[str, Callable[[], object]],
    *,
    warmup: int = 2,
    repeats: int | None = None,
    seconds: float = 1.0,
    threads: int = 1,
) -> dict[str, Timing]:
    """Gives each call `repeats` turns, by default as many as fit in about `seconds` in all.

    With several `threads` the machine rests between turns, and the turns are longer.
    """
    rest = _REST_SECONDS if threads > 1 and len(calls) > 1 else 0.0
    turn = _TURN_SECONDS * (5 if rest else 1)
    once = {name: _estimate(call, warmup) for name, call in calls.items()}
    # An untimed call takes the caches back from the contender before. A long one needs none.
    lead_in = {name: each if each < 10 * turn else 0.0 for name, each in once.items()}
    if repeats is None:
        one_round = sum(rest + lead_in[name] + max(turn, once[name]) for name in calls)
        repeats = min(max(round(seconds / one_round), _FEWEST_TURNS), _MOST_TURNS)

    samples: dict[str, list[float]] = {name: [] for name in calls}
    collecting = gc.isenabled()
    gc.disable()
    try:
        for _ in range(repeats):
            for name, call in calls.items():
                if rest:
                    time.sleep(rest)
                if lead_in[name]:
                    call()
                samples[name].append(_seconds_each(call, math.ceil(turn / once[name])))
    finally:
        if collecting:
            gc.enable()
    return {name: Timing.of(times) for name, times in samples.items()}


def _estimate(call: Callable[[], object], warmup: int) -> float:
    for _ in range(warmup - 1):
        call()
    first = max(_seconds_each(call, 1), 1e-7)
    count = int(_TURN_SECONDS / 4 / first)
    return max(_seconds_each(call, count), 1e-8) if count else first


def _seconds_each(call: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    for _ in repeat(None, count):
        call()
    return (time.perf_counter() - start) / count
