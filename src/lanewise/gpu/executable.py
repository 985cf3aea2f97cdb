"""A graph on the GPU. Its weights and workspace stay there, and a run is one submission."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lanewise.base.recent import Recent
from lanewise.gpu.arrays import Resident
from lanewise.gpu.device import Device, Launch, Memory, default_device
from lanewise.gpu.lowering import GPU, Plan
from lanewise.gpu.planner import lowered, workspace
from lanewise.gpu.wgsl.shader import Dispatch
from lanewise.graph import Buffer, Graph, NDArray, OpenSizeError
from lanewise.graph.dims import fixed, symbols_in
from lanewise.graph.tensor import U32
from lanewise.passes.pipeline import optimise
from lanewise.runtime.executable import Executable
from lanewise.runtime.machine import Machine
from lanewise.runtime.steps import StepInfo

_KEPT_BINDINGS = 4
#: A profile repeats a step for about this long, so that the wait for the device hardly counts.
_PROFILED_SECONDS = 1e-3
_MOST_REPEATS = 256


@dataclass(frozen=True)
class _Bound:
    """The steps, for certain buffers as the inputs and outputs."""

    launches: list[Launch]
    #: Commands for the next run, which were encoded while the device was busy with the last.
    encoded: list[Any] = field(default_factory=list)


def compile(graph: Graph, machine: Machine) -> "GpuExecutable":
    default_device()  # A missing adapter is told now, even if the sizes are not yet known.
    if graph.symbols or symbols_in(tuple(x.shape for x in graph.inputs)):
        raise OpenSizeError("the GPU's programs are made for exact shapes")
    return GpuExecutable(optimise(graph, GPU), machine)


class GpuExecutable(Executable):
    """Its results lie where its inputs do."""

    def __init__(self, optimised: Graph, machine: Machine) -> None:
        device = default_device()
        program = lowered(optimised, Plan(device.most_threads))
        super().__init__(optimised, (), machine)
        self._device, self._infos = device, program.infos
        self._ports = [x.buffer for x in (*program.inputs, *program.outputs)]
        self._results = [(fixed(x.shape), x.dtype, int(x.buffer.size)) for x in program.outputs]
        used = dict.fromkeys(x for step in program.dispatches for x in step.buffers)
        for buffer in (*self._ports, *used):
            device.require_room(int(buffer.size))
        slots, sizes = workspace(program)
        with device.in_use():
            shared = list(map(device.allocate, sizes))
            self._memory = {x: shared[slot] for x, slot in slots.items()}
            self._memory |= {x: device.upload(x.data) for x in used if x.data is not None}
            self._dispatches = [
                (step, device.upload(np.array(step.numbers, U32), "uniform"))
                for step in program.dispatches
            ]
            #: The launches of the steps that touch no input or output.
            self._inner = [
                self._launch(step, numbers, self._memory)
                if all(x in self._memory for x in step.buffers)
                else None
                for step, numbers in self._dispatches
            ]
            for step in program.dispatches:
                device.pipeline(step)
        self._bound: Recent[_Bound] = Recent(_KEPT_BINDINGS)

    def run(self, arrays: Sequence[Any], sizes: object = None, states: object = None) -> list[Any]:
        like = next((x for x in arrays if isinstance(x, Resident)), None)
        return self._from_host(arrays) if like is None else self._on_device(arrays, type(like))

    def _from_host(self, arrays: Sequence[NDArray]) -> list[NDArray]:
        device = self._device
        with device.in_use():
            outputs = self._allocated()
            staging, copies = device.staged(outputs)
            inputs = list(map(device.upload, arrays))
            bound = self._bind(inputs + outputs, [staging])
            is_ready = bound.encoded and inputs
            device.submit(
                bound.encoded.pop() if is_ready else device.encoded(bound.launches, copies)
            )
            bound.encoded[:] = [device.encoded(bound.launches, copies)]
            results = [np.empty(shape, dtype) for shape, dtype, _ in self._results]
            device.read(staging, copies, results)
        return results

    def _on_device(self, arrays: Sequence[Any], kind: type[Resident]) -> list[Resident]:
        """It returns as soon as the work is queued."""
        device = self._device
        with device.in_use():
            outputs = self._allocated()
            inputs = [x.memory if isinstance(x, Resident) else device.upload(x) for x in arrays]
            device.submit(device.encoded(self._bind(inputs + outputs).launches))
        return [
            kind(device, memory, shape, dtype)
            for memory, (shape, dtype, _) in zip(outputs, self._results, strict=True)
        ]

    def steps(self, sizes: dict[str, int] | None = None) -> list[StepInfo]:
        return list(self._infos)

    def profile(self, arrays: Sequence[NDArray], repeats: int) -> list[StepInfo]:
        """Each step's time is what one more launch of it adds to a submission."""
        with self._device.in_use():
            ports = [*map(self._device.upload, arrays), *self._allocated()]
            launches = self._bind(ports).launches
            seconds = [_seconds(self._device, launch, repeats) for launch in launches]
        return [replace(x, seconds=t) for x, t in zip(self._infos, seconds, strict=True)]

    def _allocated(self) -> list[Memory]:
        return [self._device.allocate(size) for *_, size in self._results]

    def _bind(self, ports: Sequence[Memory], staging: Sequence[Memory] = ()) -> _Bound:
        def bind() -> _Bound:
            memory = self._memory | dict(zip(self._ports, ports, strict=True))
            pairs = zip(self._inner, self._dispatches, strict=True)
            return _Bound([inner or self._launch(*step, memory) for inner, step in pairs])

        return self._bound.get(tuple(x.buffer for x in (*ports, *staging)), bind)

    def _launch(self, step: Dispatch, numbers: Memory, memory: dict[Buffer, Memory]) -> Launch:
        return self._device.launch(step, [numbers, *(memory[x] for x in step.buffers)])


def _seconds(device: Device, launch: Launch, repeats: int) -> float:
    def timed(count: int) -> float:
        commands = device.encoded([launch] * count)
        start = time.perf_counter()
        device.submit(commands)
        device.wait()
        return time.perf_counter() - start

    more = 1
    while more < _MOST_REPEATS and timed(more) < _PROFILED_SECONDS:
        more *= 4
    return max(statistics.median(timed(1 + more) - timed(1) for _ in range(repeats)) / more, 0)
