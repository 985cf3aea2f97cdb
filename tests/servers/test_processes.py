"""Forks at awkward moments, spawned workers, and the end of a process."""

import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import lanewise as lw
from lanewise.llvm import compiler
from tests.processes import PATIENCE, forks, in_a_fork, on_linux, python
from tests.servers.models import count, counter, network_file, rows

pytestmark = forks


@contextmanager
def busy(work):
    """Another thread does `work` over and over."""
    began, stop, failures = threading.Event(), threading.Event(), []

    def keep_working():
        try:
            while not stop.is_set():
                began.set()
                work()
        except Exception as error:
            failures.append(error)

    thread = threading.Thread(target=keep_working)
    thread.start()
    began.wait(PATIENCE)
    try:
        yield
    finally:
        stop.set()
        thread.join()
    assert not failures


@on_linux
def test_a_fork_during_a_run():
    model, x = lw.load(network_file(), threads=2), rows(200)
    expected = model(x).tobytes()
    with busy(lambda: model(x)):
        for _ in range(5):
            assert in_a_fork(lambda: model(x).tobytes()) == expected


@on_linux
def test_a_fork_during_a_run_with_state_gets_a_whole_state_and_its_turn():
    model = counter()
    count(model)
    with busy(lambda: count(model, np.array(3))):
        for _ in range(5):
            first, second = in_a_fork(lambda: (count(model), count(model)))
            assert second == first + 1


@on_linux
def test_a_fork_during_a_compile(monkeypatch, tmp_path):
    monkeypatch.setenv("LANEWISE_CACHE", str(tmp_path))
    compiling, compile_object = threading.Event(), compiler.compile_object

    def slowly(*arguments):
        compiling.set()
        time.sleep(0.1)
        return compile_object(*arguments)

    def scaled(factor):
        return lw.jit(lambda x: x * factor)(np.ones(3, np.float32)).tolist()

    monkeypatch.setattr(compiler, "compile_object", slowly)
    with busy(lambda: scaled(1234.5)):
        assert compiling.wait(PATIENCE)
        assert in_a_fork(lambda: scaled(5432.5)) == [5432.5] * 3


@on_linux
def test_a_fork_while_the_first_load_imports_the_reader(tmp_path):
    (tmp_path / "model.tflite").write_bytes(network_file())
    program = f"""
        import faulthandler, os, signal, sys, threading, time
        import lanewise as lw

        importing = threading.Event()

        class Slow:
            def find_spec(self, name, *_):
                if name == "lanewise.formats.tflite.schema":
                    importing.set()
                    time.sleep(0.2)

        def load():
            return lw.load({str(tmp_path / "model.tflite")!r}, cache=False)

        sys.meta_path.insert(0, Slow())
        threading.Thread(target=load).start()
        importing.wait()
        if os.fork() == 0:
            signal.alarm({PATIENCE // 2})
            print(load().format, flush=True)
            os._exit(0)
        os.wait()
    """
    assert python(program).stdout.strip() == "tflite"


def test_nothing_is_printed_as_the_operators_are_freed_at_exit():
    program = """
        import numpy as np, lanewise as lw
        from lanewise.api.operators import activations
        for _ in range(3):
            lw.prelu(np.ones((1, 2), np.float32), np.ones(2, np.float32))
    """
    assert python(program).stderr == ""


def test_a_model_goes_to_a_spawned_worker():
    model, x = lw.load(network_file(), threads=2), rows(200)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(model, x).result(PATIENCE).tobytes() == model(x).tobytes()


@pytest.mark.parametrize(
    "work",
    [
        "model(ONCE, FIELD)",
        pytest.param("model(ENDLESS, FIELD)", marks=pytest.mark.slow),
        pytest.param("lw.jit(lambda x: layers(x) * random())(rows(9))", marks=pytest.mark.slow),
    ],
    ids=["between runs", "in a long run", "in a compile"],
)
def test_the_process_ends_cleanly_while_a_daemon_thread_is_at_work(work):
    program = f"""
        import threading, time
        from random import random
        from tests.servers.models import *

        def serve():
            while True:
                {work}

        model = counter()
        count(model)
        threading.Thread(target=serve, daemon=True).start()
        time.sleep(0.3)
        print("done")
    """
    assert python(program).stdout.strip() == "done"
