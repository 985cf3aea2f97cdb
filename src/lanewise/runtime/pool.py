"""The thread pool.

Each thread has a seat, in which the caller puts that thread's share of a step: the same part of
every step, so that a thread finds its last results in its own cache. A thread that runs out takes
from the far end of the others' shares. Nobody waits for a thread that has not begun, so one that
is asleep, descheduled or lost in a fork only costs its help.
"""

import ctypes
import os

import numpy as np

from lanewise.base.memory import address_of, aligned_zeros
from lanewise.graph.tensor import I32, NDArray
from lanewise.lang import IndexVar, Size, Status
from lanewise.lang.control import either, forever, loop, when
from lanewise.lang.index import choose, least, most, same
from lanewise.lang.isa import isa
from lanewise.lang.system import (
    Record,
    atomic_add,
    atomic_load,
    atomic_replace,
    atomic_store,
    atomic_swap,
    call,
)  # fmt: skip
from lanewise.llvm.code import Routine
from lanewise.llvm.compiler import keep_forever
from lanewise.runtime.host import HOST, Host


def _lines(*lines: str) -> np.dtype[np.void]:
    """A record of words, with each group on cache lines of its own."""
    places = {
        name: 128 * i + 8 * j for i, x in enumerate(lines) for j, name in enumerate(x.split())
    }
    layout = {"names": list(places), "offsets": list(places.values()), "itemsize": 128 * len(lines)}
    return np.dtype({**layout, "formats": ["i8"] * len(places)})  # type: ignore[call-overload, no-any-return]


POOL = _lines("threads seats worker started pin mask_bytes host", "taken", "finished failed")
#: `share` holds the first unit of work that is left in its low half, and the end in its high half.
SEAT = _lines("share kernel bases words items units", "asleep signal pool thread mask")
_HALF = 1 << 32
#: About a third of a millisecond.
_SPINS_BEFORE_SLEEP = 20_000


class Pool:
    """`threads − 1` workers beside the caller, started by the first run that has work for them.

    With `cores`, each worker pins itself to its own. The first is left for the caller, who is free.
    """

    def __init__(self, host: Host, threads: int, cores: tuple[int, ...] = ()) -> None:
        self._host, self.threads = host, threads
        self._masks = keep_forever(_affinity_masks(threads, cores))
        self._pin = _address_of_pin() if cores else 0
        self._record = keep_forever(aligned_zeros(POOL.itemsize).view(POOL))
        self._seats = keep_forever(aligned_zeros(SEAT.itemsize * threads).view(SEAT))
        self.address = address_of(self._record)
        self._worker = Routine(worker).load_forever({})
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        workers = (self.threads, address_of(self._seats), self._worker, 0)
        self._record[0] = (*workers, self._pin, self._masks[0].nbytes, self._host.address, 0, 0, 0)
        for thread, mask in enumerate(self._masks):
            own = (self._host.new_signal(), self.address, thread, address_of(mask))
            self._seats[thread] = (0, 0, 0, 0, 0, 0, 0, *own)


_pools: dict[tuple[Host, int, tuple[int, ...]], Pool] = {}


def pool_of(host: Host, threads: int, cores: tuple[int, ...] = ()) -> Pool:
    """Threads that ask at once get the same pool, which `functools.cache` does not promise."""
    key = (host, threads, cores)
    return _pools.get(key) or _pools.setdefault(key, Pool(*key))


def _affinity_masks(threads: int, cores: tuple[int, ...]) -> NDArray:
    masks = np.zeros((threads, max(cores, default=0) // 64 + 1), np.uint64)
    for mask, core in zip(masks, cores, strict=False):
        mask[core // 64] = 1 << core % 64
    return masks


def _address_of_pin() -> int:
    return ctypes.cast(ctypes.CDLL(None).sched_setaffinity, ctypes.c_void_p).value or 0


def start_workers(pool: Record) -> None:
    """The first caller does. If the system refuses a thread, the others do its share."""
    started = pool.place("started")
    with when(same(atomic_load(started), 0), rarely=True), when(atomic_replace(started, 0, 1)):
        for thread in loop(1, pool["threads"]):
            call(_host(pool)["spawn"], pool["worker"], _seat(pool, thread).address)


def run_shared(
    pool: Record, kernel: Size, bases: Size, words: Size, items: Size, units: Size
) -> Size:
    """Runs a kernel over `items`, cut into `units`, and returns its status.

    One caller has the pool at a time. Another runs its step alone, with the same result.
    """
    status = IndexVar(0)
    with either(atomic_replace(pool.place("taken"), 0, 1)) as otherwise:
        pool["finished"] = pool["failed"] = 0
        threads = pool["threads"]
        for thread in loop(threads):
            seat = _seat(pool, thread)
            seat["kernel"], seat["bases"], seat["words"] = kernel, bases, words
            seat["items"], seat["units"] = items, units
            first, end = ((units * t + threads - 1) // threads for t in (thread, thread + 1))
            atomic_store(seat.place("share"), first + end * _HALF)
            with when(first < end), when(atomic_load(seat.place("asleep")) > 0, rarely=True):
                atomic_swap(seat.place("asleep"), 0)
                call(_host(pool)["wake"], seat["signal"])
        _wait_for(pool, units - _work(pool, 0))
        status.value = pool["failed"]
        atomic_store(pool.place("taken"), 0)
        otherwise()
        status.value = call(kernel, bases, words, 0, items, 0)
    return status.value


def worker(address: Size) -> None:
    seat = Record(address, SEAT)
    pool = Record(seat["pool"], POOL)
    with when(pool["pin"] > 0):  # If the system refuses, the worker stays free.
        call(pool["pin"], 0, pool["mask_bytes"], seat["mask"], result=I32)
    spins = IndexVar(0)
    with forever() as leave_if:
        share = atomic_load(seat.place("share"))
        with either(share % _HALF < share // _HALF) as otherwise:
            finished = _work(pool, seat["thread"])
            with when(finished > 0):
                atomic_add(pool.place("finished"), finished)
            spins.value = 0
            otherwise()
            isa().pause()
            spins.value += 1
            with when(spins.value > _SPINS_BEFORE_SLEEP, rarely=True):
                atomic_swap(seat.place("asleep"), 1)
                leave_if(same(call(_host(pool)["park"], seat["signal"], 1, result=I32), 0))
                spins.value = 0


def _host(pool: Record) -> Record:
    return Record(pool["host"], HOST)


def _seat(pool: Record, thread: Size) -> Record:
    return Record(pool["seats"] + thread * SEAT.itemsize, SEAT)


def _work(pool: Record, thread: Size) -> Size:
    """Does this thread's share and then what is left of the others'. Returns the units done."""
    finished = IndexVar(0)
    threads = pool["threads"]
    for turn in loop(threads):
        is_own = same(turn, 0)
        seat = _seat(pool, choose(thread + turn < threads, thread + turn, thread + turn - threads))
        with forever() as leave_if:
            share = atomic_load(seat.place("share"))
            first, end = share % _HALF, share // _HALF
            leave_if(first >= end)
            count = most((end - first) * choose(is_own, 3, 2) // 4, 1)
            rest = choose(is_own, share + count, share - count * _HALF)
            # The step can't end before this part has, so from here on the seat describes it.
            with when(atomic_replace(seat.place("share"), share, rest)):
                first = choose(is_own, first, end - count)
                start, stop = (seat["items"] * x // seat["units"] for x in (first, first + count))
                status = call(seat["kernel"], seat["bases"], seat["words"], start, stop, thread)
                with when(status > Status.DONE.value, rarely=True):
                    pool["failed"] = status
                finished.value += count
    return finished.value


def _wait_for(pool: Record, units: Size) -> None:
    spins = IndexVar(0)
    with forever() as leave_if:
        leave_if(atomic_load(pool.place("finished")) >= units)
        isa().pause()
        spins.value = least(spins.value + 1, _SPINS_BEFORE_SLEEP)
        with when(same(spins.value, _SPINS_BEFORE_SLEEP), rarely=True):
            call(_host(pool)["give_way"])  # The worker may be waiting for this very core.
