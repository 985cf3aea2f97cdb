"""The binder, the walker and the pool need nothing of CPython, and run in another host."""

import ctypes
import re
import sys

import numpy as np
import pytest

import lanewise as lw
from lanewise.base.memory import address_of
from lanewise.lang.control import finish
from lanewise.lang.host import find_target
from lanewise.lang.system import Record, atomic_add, call, words
from lanewise.llvm.code import Routine
from lanewise.llvm.compiler import keep_forever
from lanewise.ops.softmax import softmax
from lanewise.runtime.binder import bind
from lanewise.runtime.host import HOST, Host
from lanewise.runtime.linking import LinkedProgram
from lanewise.runtime.pool import worker
from lanewise.runtime.program import FIRST_PORT_BASE, WORKSPACE
from lanewise.runtime.walker import SUCCEEDED, walk
from tests.support import compiled, graph_of, noise


def run(workspace, host):
    finish(walk(Record(workspace, WORKSPACE), Record(host, HOST), 0))


@pytest.mark.parametrize("body", [bind, run, worker])
def test_it_calls_nothing_by_name(body):
    ir = str(Routine(body).trace("own", find_target()))
    assert all(name.startswith("llvm.") for name in re.findall(r"declare .*@([\w.]+)", ir))


def posix_host():
    """POSIX threads and semaphores. It counts how often it is left and entered."""
    libc, counts = ctypes.CDLL(None), keep_forever(np.zeros(3, np.int64))

    def address(function):
        return ctypes.cast(function, ctypes.c_void_p).value

    def leave():
        finish(atomic_add(address_of(counts), 1) + 1)

    def enter(token):
        words(address_of(counts))[1] = token

    def poll():
        pass

    def spawn(function, argument):
        call(address(libc.pthread_create), address_of(counts[2:]), 0, function, argument)

    def new_signal():
        semaphore = keep_forever(ctypes.create_string_buffer(64))
        libc.sem_init(semaphore, 0, 0)
        return ctypes.addressof(semaphore)

    places = f"{address_of(counts)},{address(libc.pthread_create)}"
    own = [Routine(body, places).load_forever({}) for body in (leave, enter, poll, spawn)]
    system = map(address, (libc.sem_wait, libc.sem_post, libc.sched_yield))
    return Host(address_of(keep_forever(np.array([(*own, *system)], HOST))), new_signal), counts


@pytest.mark.skipif(sys.platform != "linux", reason="its host is made of glibc's functions")
def test_a_program_runs_on_the_threads_of_another_host():
    x, y = noise(300, 999), np.zeros((300, 999), np.float32)
    host, counts = posix_host()
    graph = graph_of(lambda b, x: softmax(b, softmax(b, x, 1), 0), x)
    own = compiled(graph, threads=2).whole.linked
    other = LinkedProgram(own.program, own.machine, host)
    workspace = other.bound([x.shape])
    other.workspaces[workspace.address] = workspace
    other.provide(workspace.address)
    workspace.tables[len(WORKSPACE) + FIRST_PORT_BASE :][:2] = address_of(x), address_of(y)
    word = ctypes.c_int64
    native = ctypes.CFUNCTYPE(word, word, word)(Routine(run).load_forever({}))
    assert native(workspace.address, host.address) == SUCCEEDED
    np.testing.assert_allclose(y, lw.softmax(lw.softmax(x), 0), rtol=1e-5)
    left, entered, thread = counts.tolist()
    assert (left, entered, bool(thread)) == (1, 1, True)
