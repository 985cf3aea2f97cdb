"""The emulated side of `on_qemu.py`: an arm64 Python that runs the functions that it is sent.

Emulation is some twenty times slower than the host, so the guest hands back two jobs that test
nothing of ARM: LLVM's code generation, and the arithmetic of comparing a result with the truth.
"""

import contextlib
import traceback
from functools import partial
from multiprocessing.connection import Connection
from unittest import mock

from llvmlite.binding import ObjectFileRef

import lanewise as lw
from lanewise import arena
from lanewise.arena import checking
from lanewise.lang.families import target_for
from lanewise.lang.host import find_target
from lanewise.llvm import compiler, workers
from lanewise.llvm.code import Routine
from lanewise.llvm.selfcheck import mismatches
from lanewise.runtime.cpython.arguments import is_finite_array

THREADS = 2
_compile_object, _measure = compiler.compile_object, checking.measure


class Peer:
    """Either end of the connection. While it waits for an answer, it serves the other."""

    def __init__(self, connection):
        self._connection = connection

    def call(self, function, *arguments):
        self._connection.send(("call", (function, arguments)))
        return self.serve()

    def serve(self):
        while (message := self._connection.recv())[0] == "call":
            function, arguments = message[1]
            try:
                reply = ("return", function(*arguments))
            except Exception:
                reply = ("raise", traceback.format_exc())
            self._connection.send(reply)
        if message[0] == "raise":
            raise RuntimeError(message[1])
        return message[1]


def features():
    return find_target().features


def wrong_instructions():
    return [instruction.name for instruction in mismatches(find_target())]


def findings(operator):
    return list(arena.check_operators([operator]))


def outputs(path, inputs):
    """On two threads and then on one, with what each step runs on."""
    models = [lw.load(path, threads=threads) for threads in (THREADS, 1)]
    steps = models[0].steps({name: x.shape for name, x in inputs.items()})
    results = [list(model.run(inputs).values()) for model in models]
    return models[0].target, {step.runs_on for step in steps}, *results


def sections_for_windows():
    """The names of those that hold anything. LLVM assembles only for the CPU that it runs on."""
    target = target_for("neon", "aarch64-pc-windows-msvc")
    ir = str(Routine(is_finite_array).trace("own", target))
    file = ObjectFileRef.from_data(compiler.compile_object(ir, target))
    return [section.name() for section in file.sections() if section.size()]


def run_pytest(*arguments):
    import pytest

    return int(pytest.main(["-q", "-p", "no:cacheprovider", "--assert=plain", *arguments]))


def unaided(function, *arguments):
    """With the guest's own LLVM."""
    with mock.patch.object(compiler, "compile_object", _compile_object):
        return function(*arguments)


def compile_object(ir, target):
    return _compile_object(ir, target)


def main(descriptor):
    host = Peer(Connection(int(descriptor)))
    compiler.compile_object = partial(host.call, compile_object)
    checking.measure = partial(host.call, _measure)
    workers.worker_count = lambda kernels: 0  # qemu can't start another arm64 program.
    lw.configure(threads=THREADS)
    with contextlib.suppress(EOFError):
        host.serve()
