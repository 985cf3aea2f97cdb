import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from lanewise.runtime.power import read_clusters
from tests.api.catalogue import floats
from tests.processes import forks, in_a_fork, on_linux, sleeping_workers

pytestmark = forks

X, WEIGHTS = floats(300, 257), floats(257, 129)


def network(**settings):
    with lw.configure(**settings):
        return lw.trace(lambda x: lw.softmax(lw.tanh(x @ WEIGHTS)).sum(0), X)


@pytest.fixture(scope="module")
def expected():
    return network(threads=1)(X).tobytes()


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_results_are_the_same_for_any_count_of_threads(threads, expected):
    model = network(threads=threads)
    assert all(model(X).tobytes() == expected for _ in range(20))


def test_callers_share_the_pool(expected):
    with ThreadPoolExecutor(4) as callers:
        results = callers.map(network(threads=2), [X] * 40)
        assert {x.tobytes() for x in results} == {expected}


@on_linux
def test_a_fork_starts_its_own_workers_which_sleep_and_wake(expected):
    model = network(threads=3)
    model(X)

    def child():
        return [(model(X).tobytes(), len(sleeping_workers())) for _ in range(2)]

    assert in_a_fork(child) == [(expected, 2)] * 2
    assert model(X).tobytes() == expected


@on_linux
def test_small_work_starts_no_thread():
    def child():
        with lw.configure(threads=4):
            lw.add(np.ones(100, np.float32), 1)
        return sleeping_workers()

    assert in_a_fork(child) == []


@on_linux
def test_one_allowed_core_is_enough(expected, monkeypatch):
    monkeypatch.delenv("LANEWISE_THREADS", raising=False)

    def child():
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        counts = network().threads, network(threads=4, power_mode="high").threads
        return counts, network(threads=4)(X).tobytes()

    assert in_a_fork(child) == ((1, 1), expected)


@on_linux
@pytest.mark.parametrize("mode", ["high", "low", "full", "no_bind"])
def test_workers_are_pinned_and_the_caller_is_not(mode, expected):
    def child():
        result = network(threads=3, power_mode=mode)(X).tobytes()
        return result, [os.sched_getaffinity(x) for x in (0, *sleeping_workers())]

    allowed = os.sched_getaffinity(0)
    cores = read_clusters(allowed).cores_for(mode, 3)
    workers = [allowed] * 2 if mode == "no_bind" else [{core} for core in cores[1:]]
    assert in_a_fork(child) == (expected, [allowed, *workers])


@on_linux
def test_a_rotating_mode_moves_on_with_each_model():
    clusters = read_clusters(os.sched_getaffinity(0))
    fast = clusters.fast or clusters.efficient
    models = [network(threads=1, power_mode="rand_high") for _ in fast[:3]]
    assert len({model._engine.machine.cores for model in models}) == len(models)
