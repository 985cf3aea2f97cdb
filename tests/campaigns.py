"""Runs a check on many seeds in child processes, so that a crash or a hang is one more result."""

import faulthandler
import multiprocessing
import signal
import time
from collections import deque
from itertools import islice
from multiprocessing.connection import wait
from typing import NamedTuple

#: Seconds of CPU time for one seed, so that a busy machine makes no difference.
_MOST_CPU_SECONDS = 60
#: A deadlock takes no CPU time.
_MOST_SECONDS = 600
#: A new child now and then lets go of the code that the last one compiled.
_SEEDS_A_CHILD = 500


class Death(NamedTuple):
    """The result of a seed that ended its process."""

    cause: str


def campaign(check, seeds, jobs=1):
    """Each seed with `check(seed)` or a `Death`, as they finish."""
    seeds = iter(seeds)
    children = deque(_Child(check, seed) for seed in islice(seeds, jobs))
    while children:
        ready = wait([child.pipe for child in children], timeout=1)
        child = next((x for x in children if x.pipe in ready or x.is_overdue()), None)
        if child is None:
            continue
        children.remove(child)
        result = child.result()
        yield child.seed, result
        seed = next(seeds, None)
        if seed is None or isinstance(result, Death) or child.count == _SEEDS_A_CHILD:
            child.end()
            child = None if seed is None else _Child(check, seed)
        else:
            child.give(seed)
        children.extend([child] if child else [])


class _Child:
    def __init__(self, check, seed):
        self.pipe, far_end = multiprocessing.Pipe()
        self._process = multiprocessing.Process(target=_serve, args=(check, far_end), daemon=True)
        self._process.start()
        far_end.close()
        self.count = 0
        self.give(seed)

    def give(self, seed):
        self.seed, self._deadline = seed, time.monotonic() + _MOST_SECONDS
        self.count += 1
        self.pipe.send(seed)

    def is_overdue(self):
        return time.monotonic() > self._deadline

    def result(self):
        if not self.pipe.poll():
            return Death("hangs")
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
        status = self._process.exitcode
        if status >= 0:
            return Death(f"exits with {status}")
        return Death("hangs" if -status == signal.SIGPROF else signal.Signals(-status).name)

    def end(self):
        self._process.kill()
        self._process.join()
        self.pipe.close()


def _serve(check, pipe):
    faulthandler.enable(2)
    while True:
        seed = pipe.recv()
        signal.setitimer(signal.ITIMER_PROF, _MOST_CPU_SECONDS)
        pipe.send(check(seed))
