"""Compiles in other processes too, since LLVM does one thing at a time in each.

This process traces, and hands out the text. A worker is a new interpreter that imports little but
llvmlite, and never the user's program, so it needs no `__main__` guard. Nobody waits for a worker:
whatever one has not finished, this process compiles. One that fails only costs its help.
"""

from __future__ import annotations

import contextlib
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lanewise.base.system import usable_cores
from lanewise.llvm import compiler

#: A worker takes as long to start as several kernels take to compile.
_KERNELS_A_WORKER = 12
#: Tracing can't keep more of them busy.
_MOST_WORKERS = 4
#: A dead worker's pipes stay open while another process has them, such as a launcher's child.
_FEEDER_SECONDS = 1.0
_START = "import sys; sys.path[:] = sys.argv[1:]; from {0} import serve; serve()"


class _Processor(NamedTuple):
    """As much of a target as LLVM needs. The whole would have a worker import NumPy."""

    triple: str
    cpu: str
    features: tuple[str, ...]


def worker_count(kernels: int) -> int:
    # In a frozen program, or a server that embeds Python, the executable is something else.
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    if getattr(sys, "frozen", False) or not is_python or kernels < _KERNELS_A_WORKER:
        return 0
    return min(kernels // _KERNELS_A_WORKER, usable_cores() - 1, _MOST_WORKERS)


def compile_all(
    traces: Sequence[Callable[[], str]],
    target: compiler.Processor,
    workers: int,
    deliver: Callable[[int, bytes], None],
) -> None:
    """Compiles the IR that each of `traces` gives, and delivers its position and object file."""
    batch = _Batch(_Processor(target.triple, target.cpu, target.features))
    unfinished: dict[int, str] = {}

    def collect() -> None:
        while not batch.results.empty():
            position, image = batch.results.get()
            if unfinished.pop(position, None) is not None:
                deliver(position, image)

    def do_one() -> None:
        job = None
        with contextlib.suppress(queue.Empty):
            job = batch.jobs.get_nowait()
        position, ir = job or next(iter(unfinished.items()))
        batch.results.put((position, compiler.compile_object(ir, target)))

    with contextlib.ExitStack() as running:
        with contextlib.suppress(OSError, RuntimeError):  # The system may refuse a process.
            for _ in range(workers):
                running.enter_context(_worker(batch))
        for position, trace in enumerate(traces):
            unfinished[position] = trace()
            batch.jobs.put((position, unfinished[position]))
            if not workers:
                do_one()
            collect()
        while unfinished:
            do_one()
            collect()


class _Batch:
    def __init__(self, processor: _Processor) -> None:
        self.processor = processor
        self.jobs: queue.SimpleQueue[tuple[int, str] | None] = queue.SimpleQueue()
        self.results: queue.SimpleQueue[tuple[int, bytes]] = queue.SimpleQueue()


@contextlib.contextmanager
def _worker(batch: _Batch) -> Iterator[None]:
    import llvmlite

    homes = [str(Path(__file__).parents[2]), str(Path(llvmlite.__file__).parents[1])]
    window = None
    if sys.platform == "win32":  # It shares our console, or gets a hidden one.
        window = subprocess.STARTUPINFO(dwFlags=subprocess.STARTF_USESHOWWINDOW)
    process = subprocess.Popen(
        [sys.executable, "-S", "-c", _START.format(__name__), *map(str, sys.path), *homes],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        startupinfo=window,
    )
    feeder = threading.Thread(target=_feed, args=(process, batch), daemon=True)
    try:
        feeder.start()
        yield
    finally:
        process.kill()
        process.wait()
        batch.jobs.put(None)
        if feeder.is_alive():
            feeder.join(_FEEDER_SECONDS)


def _feed(process: subprocess.Popen[bytes], batch: _Batch) -> None:
    """It closes the pipes itself, since closing one waits for whoever is reading it."""
    assert process.stdin
    assert process.stdout
    if hasattr(signal, "pthread_sigmask"):  # The program may have let a broken pipe be fatal.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
    ended = contextlib.suppress(OSError, EOFError, pickle.UnpicklingError)
    with ended, process.stdout, process.stdin as requests:
        if pickle.load(process.stdout) != _identity():
            return
        for position, ir in iter(batch.jobs.get, None):
            pickle.dump((ir, batch.processor), requests)
            requests.flush()
            batch.results.put((position, pickle.load(process.stdout)))
        batch.jobs.put(None)  # It may have been meant for another worker.


def serve() -> None:
    """All that a worker does. It ends when its parent does."""
    reply: object = _identity()
    while True:
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        reply = compiler.compile_object(*pickle.load(sys.stdin.buffer))


def _identity() -> tuple[str, str]:
    return compiler.llvm_version(), str(Path(__file__).resolve())
