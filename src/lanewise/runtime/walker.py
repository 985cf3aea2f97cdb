"""The native loop over a program's steps."""

import numpy as np

from lanewise.graph.tensor import I32
from lanewise.lang import IndexVar, Size, Status, choose, either, forever, same, when
from lanewise.lang.launch import KERNELS_BASE
from lanewise.lang.system import Record, call, clock, words
from lanewise.runtime.pool import POOL, run_shared, start_workers

#: `kernel` and `words` are positions in their tables. A step of under two `units` is not shared.
STEP = np.dtype([(name, "i8") for name in ("kernel", "words", "items", "units", "jump", "cycles")])

#: The addresses of the tables, and how to run. The first `released` steps run without the GIL.
#: `ticks`, unless it is 0, sums each step's time.
SCHEDULE = np.dtype(
    [(name, "i8") for name in ("steps", "step_count", "words", "pool", "released", "ticks")]
)
SUCCEEDED, INTERRUPTED = -1, -2

#: About a tenth of a second. Taking the GIL back from a busy thread takes 5 ms.
_CYCLES_BETWEEN_SIGNALS = 1 << 28
_CYCLES_TO_CALL = 16


def walk(schedule: Record, bases: Size) -> Size:
    """Runs the steps, and returns the number of one that failed, or `SUCCEEDED`.

    It is entered with the GIL. While it has released that, it lets Python's signal handlers run
    now and then. If one raises, it returns `INTERRUPTED` with the exception set.
    """
    pool = Record(schedule["pool"], POOL)
    with when(pool.address > 0):
        start_workers(pool)
    interpreter = IndexVar(0)

    def release_gil() -> None:
        interpreter.value = call("PyEval_SaveThread")

    def take_gil() -> None:
        with when(interpreter.value > 0):
            call("PyEval_RestoreThread", interpreter.value)
            interpreter.value = 0

    with when(schedule["released"] > 0):
        release_gil()
    number, outcome, cycles = IndexVar(0), IndexVar(SUCCEEDED), IndexVar(0)
    with forever() as leave_if:
        leave_if(number.value >= schedule["step_count"])
        with either(number.value >= schedule["released"]) as otherwise:
            take_gil()
            otherwise()
            with when(cycles.value > _CYCLES_BETWEEN_SIGNALS, rarely=True):
                cycles.value = 0
                take_gil()
                outcome.value = choose(
                    call("PyErr_CheckSignals", result=I32) < 0, INTERRUPTED, SUCCEEDED
                )
                release_gil()
        leave_if(same(outcome.value, INTERRUPTED))

        step = Record(schedule["steps"] + number.value * STEP.itemsize, STEP)
        cycles.value += step["cycles"] + _CYCLES_TO_CALL
        _count_time(schedule, number.value, -1)
        status = _run(step, schedule, pool, bases)
        _count_time(schedule, number.value, 1)
        failed = same(status, Status.FAILED.value)
        outcome.value = choose(failed, number.value, SUCCEEDED)
        leave_if(failed)
        number.value = choose(same(status, Status.JUMP.value), step["jump"], number.value + 1)
    take_gil()
    return outcome.value


def _run(step: Record, schedule: Record, pool: Record, bases: Size) -> Size:
    kernel = words(words(bases)[KERNELS_BASE])[step["kernel"]]
    arguments = schedule["words"] + 8 * step["words"]
    status = IndexVar(Status.DONE.value)
    with either(step["units"] > 1) as otherwise:
        status.value = run_shared(pool, kernel, bases, arguments, step["items"], step["units"])
        otherwise()
        with when(step["items"] > 0):
            status.value = call(kernel, bases, arguments, 0, step["items"], 0)
    return status.value


def _count_time(schedule: Record, number: Size, sign: int) -> None:
    with when(schedule["ticks"] > 0, rarely=True):
        words(schedule["ticks"])[number] += sign * clock()
