"""Short calls, which never release the GIL. Only free-threaded Python runs them at the same time.

Each test has a process of its own, since a race would corrupt its heap.
"""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from tests.processes import on_linux, python
from tests.servers.models import WEIGHTS, layers, network_file, rows

THREADS = 4
IS_FREE_THREADED = "free-threading" in sys.version
CALLS = 20_000 if IS_FREE_THREADED else 500


def at_once(work):
    """The results of `work(number)` on threads that start together."""
    start = threading.Barrier(THREADS)

    def when_all_are_ready(number):
        start.wait()
        return work(number)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(when_all_are_ready, range(THREADS)))


def in_a_process(function):
    python(f"from {__name__} import *; {function.__name__}()")


def call_every_way_in():
    ways = [
        (lw.tanh, np.tanh),
        (lambda x: lw.maximum(x, 0.5), lambda x: np.maximum(x, 0.5)),
        (lambda x: lw.matmul(x, WEIGHTS), lambda x: x @ WEIGHTS),
        (lambda x: lw.split_v(x, [90, 6], axis=1)[1], lambda x: x[:, 90:]),
        (lw.jit(layers), expected_of_layers),
        (lw.trace(layers, rows(1)), expected_of_layers),
    ]
    for ours, theirs in ways:

        def work(number, ours=ours, theirs=theirs):
            x = rows(1) * (1 + number)
            first, references = ours(x), sys.getrefcount(x)
            np.testing.assert_allclose(first, theirs(x), atol=1e-5)
            right = first.tobytes()
            assert all(ours(x).tobytes() == right for _ in range(CALLS))
            assert sys.getrefcount(x) == references

        at_once(work)


def expected_of_layers(x):
    return np.tanh(np.tanh(x @ WEIGHTS) @ WEIGHTS)


def test_every_way_in_gives_each_thread_its_own_results():
    in_a_process(call_every_way_in)


def outgrow_arenas():
    function, x = lw.jit(layers), rows(64)
    right = expected_of_layers(x)

    def work(number):
        for count in range(1 + number, len(x)):
            results = {function(x[:count]).tobytes() for _ in range(CALLS // 100)}
            assert len(results) == 1
            np.testing.assert_allclose(function(x[:count]), right[:count], atol=1e-5)

    at_once(work)


def test_arenas_are_replaced_while_others_borrow_them():
    in_a_process(outgrow_arenas)


def start_one_pool():
    file, x = network_file(), rows(200)
    before = set(Path("/proc/self/task").iterdir())

    def work(_):
        lw.load(file, threads=3)(x)
        return Path(f"/proc/self/task/{threading.get_native_id()}")

    callers = at_once(work)  # They may take a moment to go.
    workers = set(Path("/proc/self/task").iterdir()) - before - set(callers)
    assert len(workers) == 2


@on_linux
def test_threads_that_start_together_share_one_pool():
    in_a_process(start_one_pool)


@pytest.mark.skipif(not IS_FREE_THREADED, reason="needs free-threaded Python")
def test_nothing_turns_the_gil_back_on():
    """A module that can't do without it turns it on when it is imported."""
    python("""
        import importlib, pkgutil, sys
        import lanewise

        for module in pkgutil.walk_packages(lanewise.__path__, "lanewise."):
            if not module.name.endswith(("__main__", "cluster")) and "pytorch" not in module.name:
                importlib.import_module(module.name)
        import onnx.reference, PIL.Image, soundfile
        lanewise.tanh([1.0])
        assert not sys._is_gil_enabled()
    """)
