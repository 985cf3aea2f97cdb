"""Writes a planner's steps down as the tables of a program."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lanewise.base.errors import ArgumentError, LimitError
from lanewise.base.memory import ALIGNMENT, aligned_zeros
from lanewise.cpu.elementwise.maps import copy
from lanewise.cpu.schedule.binding import Binding
from lanewise.cpu.schedule.planner import Planner
from lanewise.cpu.schedule.steps import Step
from lanewise.cpu.schedule.workspace import Lifetime, in_slots, stack, through_loops
from lanewise.graph import Buffer, Dim, Expr, Graph, NDArray, Tensor, View
from lanewise.graph.dims import round_up, symbol, symbols_in, typical
from lanewise.graph.tensor import U8
from lanewise.graph.updates import originals
from lanewise.lang import Target
from lanewise.lang.launch import Place, Specialised, specialise
from lanewise.ops.elementwise import Elementwise
from lanewise.runtime.binder import FORMULA
from lanewise.runtime.program import CONSTANTS_BASE, FIRST_PORT_BASE, MEMORY_BASE, Program


def plan(graph: Graph, target: Target) -> Program:
    """The program for an optimised graph, all of whose nodes have kernels."""
    inputs = (*graph.inputs, *(state.before for state in graph.states))
    ports = [View.fresh(x.shape, x.dtype) for x in (*inputs, *graph.outputs)]
    updated = originals(graph)
    updates = [
        port if updated.get(x.after) is x.before else View.fresh(x.after.shape, x.after.dtype)
        for x, port in zip(graph.states, ports[len(graph.inputs) :], strict=False)
    ]
    planner = Planner(target)
    stateless = replace(graph, inputs=inputs, outputs=graph.results, states=())
    planner.inline(stateless, ports[: len(inputs)], ports[len(inputs) :] + updates)
    first_update = len(planner.steps)
    for update, state in zip(updates, ports[len(graph.inputs) :], strict=False):
        copy(planner, update, state)

    steps, gauges = planner.steps, _gauges(graph, inputs)
    ports[len(inputs) : len(inputs)] = [View.fresh(x.shape, x.dtype) for x in gauges]
    tables = _Tables([port.buffer for port in ports])
    rows = [tables.add(number, step) for number, step in enumerate(steps)]
    loops = [
        Lifetime(x.jumps.step, n) for n, x in enumerate(steps) if x.jumps and x.jumps.step <= n
    ]
    lifetimes = through_loops(tables.lifetimes, loops)
    likely = [typical(buffer.size) for buffer in tables.buffers]
    slots = in_slots(lifetimes, likely, [x.per_thread for x in tables.buffers])

    binding = Binding((*inputs, *gauges), graph.outputs, graph.requirements)
    binding.add_steps(rows, tables.words)
    binding.lay_out(list(tables.buffers), tables.uses, stack(lifetimes, likely))
    # The states are stored inside the host, so that neither a signal nor a fork finds some of them
    # stored and others not.
    binding.share([x.grain for x in steps], slots, planner.target.costs, first_update)
    return Program(
        inputs=inputs,
        gauges=gauges,
        outputs=graph.outputs,
        kernels=tuple(kernel for _, kernel in tables.kernels.values()),
        constants=tables.packed_constants(),
        tables=np.array(binding.tables(), np.int64),
        shapes=binding.shapes,
        formulas=np.array(binding.rows, FORMULA),
        failures={number: _failure(x) for number, x in enumerate(steps) if x.fails},
        infos=tuple(step.info for step in steps),
        works_in_place=len(steps) == 1 and _is_one_map(graph),
        updates={
            at: inputs.index(updated[y])
            for at, y in enumerate(graph.outputs)
            if updated.get(y) in graph.inputs and graph.results.count(y) == 1
        },
    )


def _gauges(graph: Graph, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    shapes = tuple(x.shape for x in inputs)
    shown = {dim.name for shape in shapes for dim in shape if isinstance(dim, Expr)}
    hidden = (graph.symbols | symbols_in(shapes)) - shown
    return tuple(Tensor((symbol(name), 0), U8) for name in sorted(hidden))


def _failure(step: Step) -> tuple[type[Exception], str]:
    where = ", ".join(step.info.origin) or step.info.name
    return LimitError if step.jumps else ArgumentError, f"{where}: {step.fails}"


def _is_one_map(graph: Graph) -> bool:
    """Whether each element of the output is written after the one read of that place."""
    return len(graph.nodes) == 1 and isinstance(graph.nodes[0].op, Elementwise)


class _Tables:
    """Numbers the kernels and buffers of steps, and writes down their words."""

    def __init__(self, ports: Sequence[Buffer]) -> None:
        self.kernels: dict[str, tuple[int, Specialised]] = {}
        self.words: list[Dim] = []
        self.buffers: dict[Buffer, int] = {}
        self.lifetimes: list[Lifetime] = []
        #: Pairs of a word that holds an offset into a buffer, and that buffer.
        self.uses: list[tuple[int, int]] = []
        self._ports = {buffer: FIRST_PORT_BASE + at for at, buffer in enumerate(ports)}
        self._constants: dict[Buffer, int] = {}
        self._constant_bytes = 0

    def add(self, number: int, step: Step) -> dict[str, Dim]:
        kernel, words = specialise(step.launch)
        row: dict[str, Dim] = {"kernel": self._number(kernel), "words": len(self.words)}
        row |= {"items": step.items, "cycles": step.cycles}
        row["jump"] = step.jumps.step if step.jumps else -1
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
        self.uses.append((len(self.words) + 1, number))
        return MEMORY_BASE, 0
