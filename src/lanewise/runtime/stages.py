"""The parts of a run: native programs, and the steps between them that run on NumPy."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import OutOfMemoryError
from lanewise.base.recent import Recent
from lanewise.graph import NDArray, Node, Tensor
from lanewise.graph.interpreter import run_node
from lanewise.graph.nodes import as_sequence
from lanewise.runtime.binding import LinkedProgram
from lanewise.runtime.cpython.entry import Call
from lanewise.runtime.machine import Machine
from lanewise.runtime.program import Program
from lanewise.runtime.steps import StepInfo

#: How many sets of sizes a program keeps its tables for.
_KEPT_SIZES = 64

Values = dict[Tensor, NDArray]


class Stage(ABC):
    inputs: Sequence[Tensor]
    infos: Sequence[StepInfo]
    #: The sizes that are known once it has run.
    unknowns: Sequence[str] = ()

    @abstractmethod
    def run(self, values: Values, sizes: dict[str, int]) -> None:
        """Adds the stage's results to `values`."""

    def timed(self, values: Values, sizes: dict[str, int]) -> list[float]:
        """Runs, and returns the seconds of each step."""
        start = time.perf_counter()
        self.run(values, sizes)
        return [time.perf_counter() - start]


class NativeStage(Stage):
    def __init__(self, program: Program, machine: Machine) -> None:
        self._linked = LinkedProgram(program, machine)
        self.inputs, self._outputs, self.infos = program.inputs, program.outputs, program.infos
        self._symbols = program.symbols
        self._calls: Recent[Call] = Recent(_KEPT_SIZES)

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeStage, (self._linked.program, self._linked.machine)

    def call(self, sizes: dict[str, int]) -> Call:
        key = tuple([sizes[name] for name in self._symbols])
        return self._calls.get(key, lambda: self._linked.bind(sizes))

    def run(self, values: Values, sizes: dict[str, int]) -> None:
        self._run(self.call(sizes), values)

    def timed(self, values: Values, sizes: dict[str, int]) -> list[float]:
        ticks = np.zeros(len(self.infos), np.int64)
        call = self._linked.bind(sizes, ticks)
        start = time.perf_counter()
        self._run(call, values)
        seconds = (time.perf_counter() - start) * ticks / max(ticks.sum(), 1)
        return [float(each) for each in seconds]

    def _run(self, call: Call, values: Values) -> None:
        arrays = [values[tensor] for tensor in self.inputs]
        results = call.run(*arrays)
        if results is None:
            results = call.run(*(p.conform(x) for p, x in zip(call.inputs, arrays, strict=True)))
        assert results is not None, "an operator's result has another shape than it promised"
        values.update(zip(self._outputs, as_sequence(results), strict=True))


class HostStage(Stage):
    """One node, on its reference."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self.inputs, self.unknowns = node.inputs, node.unknowns
        self.infos = [
            StepInfo(
                name=node.op.name,
                origin=node.origin,
                runs_on="onnx.reference" if getattr(node.op, "is_fallback", False) else "numpy",
                kernel="",
                input_shapes=tuple(x.shape for x in node.inputs),
                output_shape=node.outputs[0].shape,
                flops=node.op.flops(node.inputs, node.outputs),
                bytes=sum(x.size * x.dtype.itemsize for x in (*node.inputs, *node.outputs)),
            )
        ]

    def run(self, values: Values, sizes: dict[str, int]) -> None:
        try:
            run_node(self._node, values, sizes)
        except OutOfMemoryError:
            raise
        except MemoryError as error:
            raise OutOfMemoryError(f"{self._node.op.name}: {error}") from None
