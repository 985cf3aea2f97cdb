"""The walker: the native loop over the steps of a bound workspace."""

from lanewise.graph.tensor import I32
from lanewise.lang import IndexVar, Size, Status
from lanewise.lang.control import either, finish, forever, when
from lanewise.lang.index import both, choose, same
from lanewise.lang.launch import KERNELS_BASE
from lanewise.lang.system import Record, Words, call, clock, words
from lanewise.runtime.host import HOST
from lanewise.runtime.pool import POOL, run_shared, start_workers
from lanewise.runtime.program import STEP, WORKSPACE

SUCCEEDED, INTERRUPTED = -1, -2

#: About a tenth of a second. Entering CPython again, beside a busy thread, takes 5 ms.
_CYCLES_BETWEEN_POLLS = 1 << 28
_CYCLES_TO_CALL = 16


def bases_of(workspace: Record) -> Words:
    return words(workspace.address + WORKSPACE.itemsize)


def walk(workspace: Record, host: Record, ticks: Size) -> Size:
    """Runs the steps. Returns the number of one that failed, or `SUCCEEDED`, or `INTERRUPTED` if
    the host's `poll` said so. Unless `ticks` is 0, each step's time is added up there."""
    with when(workspace["is_shared"] > 0):
        start_workers(Record(workspace["pool"], POOL))
    token = IndexVar(0)

    def leave() -> None:
        token.value = call(host["leave"])

    def enter() -> None:
        with when(token.value > 0):
            call(host["enter"], token.value)
            token.value = 0

    def count_time(sign: int) -> None:
        with when(ticks > 0, rarely=True):
            words(ticks)[number.value] += sign * clock()

    with when(workspace["released"] > 0):
        leave()
    number, outcome, cycles = IndexVar(0), IndexVar(SUCCEEDED), IndexVar(0)
    with forever() as leave_if:
        leave_if(number.value >= workspace["step_count"])
        with either(number.value >= workspace["released"]) as otherwise:
            enter()
            otherwise()
            with when(cycles.value > _CYCLES_BETWEEN_POLLS, rarely=True):
                cycles.value = 0
                enter()
                outcome.value = choose(call(host["poll"], result=I32) < 0, INTERRUPTED, SUCCEEDED)
                leave_if(same(outcome.value, INTERRUPTED))
                leave()

        steps = workspace.address + 8 * workspace["steps"]
        step = Record(steps + number.value * STEP.itemsize, STEP)
        cycles.value += step["cycles"] + _CYCLES_TO_CALL
        count_time(-1)
        status = _run(step, workspace)
        count_time(1)
        failed = same(status, Status.FAILED.value)
        outcome.value = choose(failed, number.value, SUCCEEDED)
        leave_if(failed)
        number.value = choose(same(status, Status.JUMP.value), step["jump"], number.value + 1)
    enter()
    return outcome.value


def walker(workspace: Size, host: Size) -> None:
    """`walk` as a function of its own, for a host that is written in C."""
    finish(walk(Record(workspace, WORKSPACE), Record(host, HOST), 0))


def _run(step: Record, workspace: Record) -> Size:
    bases = bases_of(workspace)
    kernel = words(bases[KERNELS_BASE])[step["kernel"]]
    arguments = (bases.array.address, workspace.address + 8 * step["words"])
    status = IndexVar(Status.DONE.value)
    with either(both(workspace["is_shared"] > 0, step["units"] > 1)) as otherwise:
        pool = Record(workspace["pool"], POOL)
        status.value = run_shared(pool, kernel, *arguments, step["items"], step["units"])
        otherwise()
        with when(step["items"] > 0):
            status.value = call(kernel, *arguments, 0, step["items"], 0)
    return status.value
