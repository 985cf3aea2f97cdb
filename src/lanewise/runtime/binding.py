"""Gives a program its code and its sizes, which makes it callable."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NoReturn

import numpy as np

from lanewise.base import limits
from lanewise.base.errors import ArgumentError, LimitError, OutOfMemoryError
from lanewise.base.memory import ALIGNMENT
from lanewise.graph import NDArray, Tensor
from lanewise.graph.dims import evaluate_all, round_up
from lanewise.lang.host import REFERENCE, find_target
from lanewise.llvm import code
from lanewise.runtime.cpython.entry import Arenas, Call, Port, arena_header_bytes, rerun
from lanewise.runtime.cpython.objects import address_of, builtin_maker
from lanewise.runtime.machine import Machine
from lanewise.runtime.pool import pool_of
from lanewise.runtime.program import Program

#: What it costs to hand out one piece of a step. With n pieces a step takes cycles / n plus n times
#: this, which is least where n is the root of their ratio.
_CYCLES_A_UNIT = 750
#: More pieces than threads, so that a slow thread can be helped out.
_UNITS_A_THREAD = 16
#: A whole run with less to share than this would spend its gain on waking the workers. Of each
#: step, the first few cycles only pay for moving its data between cores.
_CYCLES_TO_SHARE, _CYCLES_TO_MEET = 36_000, 4_000
#: A shorter run keeps the GIL, since getting it back can take far longer than the run.
_CYCLES_TO_RELEASE_GIL = 40_000


class LinkedProgram:
    def __init__(self, program: Program, machine: Machine) -> None:
        self.machine = machine
        self._code = code.load(program.kernels, machine.target)
        self.program = replace(program, kernels=tuple(function.file for function in self._code))
        self._addresses = np.array([function.address for function in self._code], np.int64)
        self._arenas = Arenas()

    def bind(self, sizes: Mapping[str, int], ticks: NDArray | None = None) -> Call:
        """Evaluates sizes and offsets, and compiles nothing. `ticks` gets each step's time."""
        program, failures = self.program, self.program.failures
        inputs, outputs = _ports(program.inputs, sizes), _ports(program.outputs, sizes)
        try:
            steps, is_long = self._steps(sizes)
            is_shared = bool((steps["units"] > 1).any())
            words, arena_bytes = self._words(sizes, self.machine.threads if is_shared else 1)
        except OverflowError:
            raise OutOfMemoryError("the tensors of this run are too large to address") from None

        def fail(step: int) -> NoReturn:
            is_loop = steps["jump"][step] >= 0
            raise (LimitError if is_loop else ArgumentError)(failures[step])

        pool = self.machine.pool().address if is_shared else 0
        released = program.first_update if is_long else 0
        timing = 0 if ticks is None else address_of(ticks)
        return Call(
            (address_of(steps), len(steps), address_of(words), pool, released, timing),
            inputs=inputs,
            outputs=outputs,
            kernels=self._addresses,
            constants=program.constants,
            arenas=self._arenas,
            arena_bytes=arena_bytes,
            in_place=program.works_in_place,
            fail=fail,
            keep=(steps, words, ticks, self._code),
        )

    def _steps(self, sizes: Mapping[str, int]) -> tuple[NDArray, bool]:
        steps, threads = self.program.steps.copy(), self.machine.threads
        steps["cycles"] = cycles = self.program.cycles.evaluate(sizes)
        steps["items"] = items = self.program.items.evaluate(sizes)
        best = np.sqrt(np.maximum(cycles, 0) / _CYCLES_A_UNIT).astype(np.int64)
        units = np.minimum(np.minimum(best, items), threads * _UNITS_A_THREAD)
        units = np.minimum(units, np.maximum(items // self.program.grains, threads))
        if threads > 1 and (cycles[units > 1] - _CYCLES_TO_MEET).sum() >= _CYCLES_TO_SHARE:
            is_even = (units > threads) & (units < items)
            steps["units"] = np.where(is_even, units // threads * threads, units)
        may_loop = (steps["jump"] >= 0).any()
        return steps, bool(may_loop or cycles.sum() >= _CYCLES_TO_RELEASE_GIL)

    def _words(self, sizes: Mapping[str, int], threads: int) -> tuple[NDArray, int]:
        program = self.program
        words = program.words.evaluate(sizes)
        exact = program.buffer_bytes.evaluate(sizes)
        limits.require("tensor_bytes", int(exact.max(initial=0)), "a tensor takes {} bytes")
        each = round_up(exact, ALIGNMENT)
        header = arena_header_bytes(len(program.inputs) + len(program.outputs))
        whole = np.where(program.per_thread, each * threads, each)
        layout = program.slots if threads > 1 else program.stacking
        offsets, end = layout.offsets(whole.tolist(), header)
        limits.require("arena_bytes", end, "the tensors of a run take {} bytes at once")
        at, buffers = program.arena_words.T
        words[at] += np.array(offsets, np.int64)[buffers]
        words[at + 1] = each[buffers]
        return words, end


def _ports(tensors: Sequence[Tensor], sizes: Mapping[str, int]) -> list[Port]:
    ports = [Port(tuple(evaluate_all(x.shape, sizes)), x.dtype) for x in tensors]
    for port in ports:
        limits.require_tensor(port.shape, port.dtype.itemsize)
    return ports


def compile_runtime() -> None:
    """Compiles what a program needs only on several threads, or in a prepared call."""
    if find_target() != REFERENCE:
        pool_of(2)
        builtin_maker(rerun, "run")
