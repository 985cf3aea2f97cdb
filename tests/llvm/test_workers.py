import os
import subprocess
import sys
import threading
from functools import partial

import pytest

from lanewise.lang.control import finish
from lanewise.lang.host import find_target
from lanewise.llvm import compiler, workers
from lanewise.llvm.code import Routine


def double(x):
    finish(2 * x)


@pytest.fixture
def started(monkeypatch):
    """The workers' processes, which must all have ended by the end of the test."""
    processes, start, threads = [], subprocess.Popen, threading.active_count()

    def noting(*arguments, **options):
        processes.append(start(*arguments, **options))
        return processes[-1]

    monkeypatch.setattr(subprocess, "Popen", noting)
    yield processes
    assert all(process.returncode is not None for process in processes)
    assert threading.active_count() == threads


def check_compiling(count, before_each=lambda number: None):
    def trace(number):
        before_each(number)
        return irs[number]

    irs = [str(Routine(double).trace(f"double{n}", find_target())) for n in range(3)]
    traces, images = [partial(trace, number) for number in range(3)], []
    workers.compile_all(traces, find_target(), count, lambda *result: images.append(result))
    expected = (compiler.compile_object(ir, find_target()) for ir in irs)
    assert sorted(images) == list(enumerate(expected))


def test_a_worker_makes_the_same_code(started, monkeypatch):
    batch = workers._Batch(None)

    def wait_for_the_worker(number):
        if number == 1:  # Until all is traced, this process compiles nothing.
            batch.results.put(batch.results.get(timeout=60))

    monkeypatch.setattr(workers, "_Batch", lambda x: setattr(batch, "processor", x) or batch)
    check_compiling(1, wait_for_the_worker)


@pytest.mark.parametrize(
    "program", ["raise SystemExit", "print('hello')", "import time; time.sleep(600)"]
)
def test_workers_that_end_or_hang_are_done_without(started, monkeypatch, program):
    monkeypatch.setattr(workers, "_START", program)
    check_compiling(2)
    assert len(started) == 2


def test_pipes_that_outlive_their_worker_are_not_waited_for(monkeypatch):
    ends = [os.pipe() for _ in range(2)]
    start = subprocess.Popen

    def with_our_pipes(*arguments, **options):
        process = start([sys.executable, "-c", ""])
        process.stdin, process.stdout = os.fdopen(ends[0][1], "wb"), os.fdopen(ends[1][0], "rb")
        return process

    monkeypatch.setattr(subprocess, "Popen", with_our_pipes)
    others = set(threading.enumerate())
    check_compiling(1)
    (feeder,) = set(threading.enumerate()) - others
    os.close(ends[0][0])
    os.close(ends[1][1])
    feeder.join()


def test_a_worker_that_cannot_start_is_done_without(started, monkeypatch):
    monkeypatch.setattr(sys, "executable", "no such python")
    check_compiling(1)


def test_an_interrupt_ends_the_workers(started):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        workers.compile_all([interrupt], find_target(), 2, print)
    assert len(started) == 2


def test_workers_are_for_many_kernels_spare_cores_and_a_real_interpreter(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/usr/bin/python3")
    for cores, counts in {1: [0, 0, 0], 2: [0, 1, 1], 64: [0, 2, 4]}.items():
        monkeypatch.setattr(workers, "usable_cores", lambda cores=cores: cores)
        assert [workers.worker_count(kernels) for kernels in (5, 30, 500)] == counts
    for executable in ("/usr/bin/uwsgi", "", None):
        monkeypatch.setattr(sys, "executable", executable)
        assert workers.worker_count(500) == 0
    monkeypatch.setattr(sys, "executable", "/opt/python-app")
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    assert workers.worker_count(500) == 0
