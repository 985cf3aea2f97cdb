"""Many threads on one model and on many, and none when there is nothing to do."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from tests.processes import forks, in_a_fork, on_linux, sleeping_workers
from tests.servers.models import WEIGHTS, count, counter, layers, network_file, rows


@pytest.fixture
def threads():
    """They take the GIL from each other as often as they can."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(8) as pool:
        yield pool
    sys.setswitchinterval(interval)


def assert_right(y, x):
    np.testing.assert_allclose(y, np.tanh(np.tanh(x @ WEIGHTS) @ WEIGHTS), atol=2e-6)


def test_one_function_on_sizes_that_keep_changing(threads):
    """More sizes than it keeps tables for, with arenas that are outgrown on the way."""
    function = lw.jit(layers)
    inputs = [rows(n) for n in np.random.default_rng(0).integers(1, 400, 600)]

    def shared(x):
        with lw.configure(threads=2):
            return function(x)

    for y, x in zip(threads.map(shared, inputs), inputs, strict=True):
        assert_right(y, x)


def test_one_model_gives_each_thread_its_own_results(threads):
    model = lw.load(network_file(), threads=2)
    inputs = [rows(200) * n for n in range(8)] * 20
    expected = [model(x).tobytes() for x in inputs]
    assert [y.tobytes() for y in threads.map(model, inputs)] == expected


def test_many_models_are_loaded_run_and_dropped_at_once(threads):
    file, x = network_file(), rows(200)

    def serve(number):
        return lw.load(file, threads=1 + number % 3, cache=number % 2 == 0)(x)

    results = list(threads.map(serve, range(32)))
    assert_right(results[0], x)
    assert len({y.tobytes() for y in results}) == 1


def test_runs_of_a_model_with_state_take_turns(threads):
    assert sorted(threads.map(count, [counter()] * 40)) == list(range(1, 41))


def test_clones_keep_their_states_apart(threads):
    first = counter()
    models = [first.clone() for _ in range(4)]
    assert sorted(threads.map(count, models * 3)) == [1] * 4 + [2] * 4 + [3] * 4


@on_linux
@forks
def test_an_idle_worker_is_never_woken():
    model = lw.load(network_file(), threads=3)

    def switches(worker):
        lines = Path(f"/proc/self/task/{worker}/status").read_text().splitlines()
        return [line for line in lines if "ctxt_switches" in line]

    def child():
        model(rows(200))
        workers = sleeping_workers()
        before = list(map(switches, workers))
        time.sleep(0.3)
        return len(workers), list(map(switches, sleeping_workers())) == before

    assert in_a_fork(child) == (2, True)
