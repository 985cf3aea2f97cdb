"""Writes a planner's steps down as the tables of a program."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lanewise.base.memory import ALIGNMENT, aligned_zeros
from lanewise.cpu.elementwise.maps import copy
from lanewise.cpu.schedule.planner import Planner
from lanewise.cpu.schedule.steps import Step
from lanewise.cpu.schedule.workspace import Lifetime, in_slots, stack, through_loops
from lanewise.graph import Buffer, Dim, Graph, NDArray, View
from lanewise.graph.dims import round_up, symbols_in, typical
from lanewise.lang import Target
from lanewise.lang.launch import Place, Specialised, specialise
from lanewise.ops.elementwise import Elementwise
from lanewise.runtime.cpython.entry import ARENA_BASE, CONSTANTS_BASE, FIRST_PORT_BASE
from lanewise.runtime.program import Formulas, Program
from lanewise.runtime.walker import STEP


def plan(graph: Graph, target: Target) -> Program:
    """The program for an optimised graph, all of whose nodes have kernels."""
    inputs = (*graph.inputs, *(state.before for state in graph.states))
    ports = [View.fresh(x.shape, x.dtype) for x in (*inputs, *graph.outputs)]
    updates = [View.fresh(state.after.shape, state.after.dtype) for state in graph.states]
    planner = Planner(target)
    stateless = replace(graph, inputs=inputs, outputs=graph.results, states=())
    planner.inline(stateless, ports[: len(inputs)], ports[len(inputs) :] + updates)
    first_update = len(planner.steps)
    for update, state in zip(updates, ports[len(graph.inputs) :], strict=False):
        copy(planner, update, state)

    steps = planner.steps
    tables = _Tables([port.buffer for port in ports])
    rows = [tables.add(number, step) for number, step in enumerate(steps)]
    loops = [
        Lifetime(x.jumps.step, n) for n, x in enumerate(steps) if x.jumps and x.jumps.step <= n
    ]
    lifetimes = through_loops(tables.lifetimes, loops)
    sizes = [buffer.size for buffer in tables.buffers]
    likely, per_thread = list(map(typical, sizes)), [x.per_thread for x in tables.buffers]
    return Program(
        inputs=inputs,
        outputs=graph.outputs,
        kernels=tuple(kernel for _, kernel in tables.kernels.values()),
        constants=tables.packed_constants(),
        steps=np.array(rows, STEP),
        first_update=first_update,
        items=Formulas.of([step.items for step in steps]),
        cycles=Formulas.of([step.cycles for step in steps]),
        grains=np.array([step.grain for step in steps], np.int64),
        words=Formulas.of(tables.words),
        buffer_bytes=Formulas.of(sizes),
        per_thread=np.array(per_thread, bool),
        stacking=stack(lifetimes, likely),
        slots=in_slots(lifetimes, likely, per_thread),
        arena_words=np.array(tables.arena_words, np.intp).reshape(-1, 2),
        failures=tuple(f"{', '.join(x.info.origin) or x.info.name}: {x.fails}" for x in steps),
        infos=tuple(step.info for step in steps),
        works_in_place=len(steps) == 1 and _is_one_map(graph),
        symbols=tuple(sorted(graph.symbols | symbols_in(tuple(x.shape for x in inputs)))),
    )


def _is_one_map(graph: Graph) -> bool:
    """Whether each element of the output is written after the one read of that place."""
    if len(graph.nodes) != 1 or not isinstance(graph.nodes[0].op, Elementwise):
        return False
    # An input that is broadcast has fewer bytes than the output, unless its type is wider.
    return all(x.dtype.itemsize <= graph.outputs[0].dtype.itemsize for x in graph.inputs)


class _Tables:
    """Numbers the kernels and buffers of steps, and writes down their words."""

    def __init__(self, ports: Sequence[Buffer]) -> None:
        self.kernels: dict[str, tuple[int, Specialised]] = {}
        self.words: list[Dim] = []
        self.buffers: dict[Buffer, int] = {}
        self.lifetimes: list[Lifetime] = []
        self.arena_words: list[tuple[int, int]] = []
        self._ports = {buffer: FIRST_PORT_BASE + at for at, buffer in enumerate(ports)}
        self._constants: dict[Buffer, int] = {}
        self._constant_bytes = 0

    def add(self, number: int, step: Step) -> tuple[int, ...]:
        kernel, words = specialise(step.launch)
        jump = step.jumps.step if step.jumps else -1
        row = (self._number(kernel), len(self.words), 0, 0, jump, 0)
        for word in words:
            if isinstance(word, Place):
                base, offset = self._locate(word.buffer, number)
                self.words += [base, offset + word.offset, 0]
            else:
                self.words.append(self._number(word) if isinstance(word, Specialised) else word)
        return row

    def packed_constants(self) -> NDArray:
        """In the order of their use, which the CPU's prefetchers follow."""
        packed = aligned_zeros(self._constant_bytes)
        for buffer, offset in self._constants.items():
            data = buffer.data
            assert data is not None
            packed[offset : offset + data.nbytes].view(data.dtype).reshape(data.shape)[...] = data
        return packed

    def _number(self, kernel: Specialised) -> int:
        return self.kernels.setdefault(kernel.key, (len(self.kernels), kernel))[0]

    def _locate(self, buffer: Buffer, step: int) -> tuple[int, int]:
        """The buffer's base, and its offset as far as that is known before the sizes are."""
        if buffer in self._ports:
            return self._ports[buffer], 0
        if buffer.data is not None:
            if buffer not in self._constants:
                self._constants[buffer] = self._constant_bytes
                self._constant_bytes += round_up(buffer.data.nbytes, ALIGNMENT)
            return CONSTANTS_BASE, self._constants[buffer]
        number = self.buffers.setdefault(buffer, len(self.buffers))
        if number == len(self.lifetimes):
            self.lifetimes.append(Lifetime(step, step))
        self.lifetimes[number] = replace(self.lifetimes[number], last=step)
        self.arena_words.append((len(self.words) + 1, number))
        return ARENA_BASE, 0
