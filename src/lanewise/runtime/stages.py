"""The parts of a run: native programs, and the steps between them that run on NumPy."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import OutOfMemoryError
from lanewise.base.forking import no_fork
from lanewise.base.lazy import cached_property
from lanewise.graph import NDArray, Node, Tensor
from lanewise.graph.dims import evaluate_all
from lanewise.graph.interpreter import run_node
from lanewise.graph.nodes import as_sequence
from lanewise.runtime.cpython.calls import Builtin, Call, Form, builtin_of, dense
from lanewise.runtime.cpython.objects import CPYTHON
from lanewise.runtime.linking import LinkedProgram
from lanewise.runtime.machine import Machine
from lanewise.runtime.program import Program
from lanewise.runtime.steps import StepInfo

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
    """A program."""

    def __init__(self, program: Program, machine: Machine) -> None:
        self.linked = LinkedProgram(program, machine, CPYTHON)
        self.inputs, self.outputs, self.infos = program.inputs, program.outputs, program.infos

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeStage, (self.linked.program, self.linked.machine)

    @cached_property
    def call(self) -> Call:
        return Call(self.linked, Form(may_spoil_out=True))

    @cached_property
    @no_fork()
    def attempt(self) -> Builtin:
        """`attempt(inputs, None)`, as `builtin_of` describes it."""
        return builtin_of([self.call], is_bare=True)

    def arguments(self, values: Values, sizes: Mapping[str, int]) -> list[NDArray]:
        gauges = self.linked.program.gauges
        empty = [np.empty(evaluate_all(x.shape, sizes), x.dtype) for x in gauges]
        return [values[tensor] for tensor in self.inputs] + empty

    def compute(self, arrays: Sequence[NDArray], run: Builtin | None = None) -> Sequence[NDArray]:
        """New results, from arrays that may have any strides and byte order."""
        run = run or self.attempt
        if (results := run(tuple(arrays), None)) is None:
            results = run(self._dense(arrays), None)
        if results is None:
            size = sum(x.size * x.dtype.itemsize for x in self.linked.results(arrays))
            raise OutOfMemoryError(f"the results need {size:,} bytes of memory, which can't be had")
        return as_sequence(results)

    def write(self, arrays: Sequence[NDArray], outs: Sequence[NDArray]) -> bool:
        """Whether it could compute straight into `outs`. If not, it has done nothing."""
        out = outs[0] if len(outs) == 1 else tuple(outs)
        return builtin_of([self.call])(self._dense(arrays), out) is not None

    def run(self, values: Values, sizes: dict[str, int]) -> None:
        results = self.compute(self.arguments(values, sizes))
        values.update(zip(self.linked.program.outputs, results, strict=True))

    def timed(self, values: Values, sizes: dict[str, int]) -> list[float]:
        ticks = np.zeros(len(self.infos), np.int64)
        run = builtin_of([Call(self.linked, Form(), ticks)], is_bare=True)
        arrays, start = self.arguments(values, sizes), time.perf_counter()
        results = self.compute(arrays, run)
        seconds = (time.perf_counter() - start) * ticks / max(ticks.sum(), 1)
        values.update(zip(self.linked.program.outputs, results, strict=True))
        return [float(each) for each in seconds]

    def _dense(self, arrays: Sequence[NDArray]) -> tuple[NDArray, ...]:
        ports = self.linked.program.ports
        return tuple(dense(x, port.dtype) for x, port in zip(arrays, ports, strict=False))


class NumpyStage(Stage):
    """One node, on its reference."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self.inputs, self.unknowns = node.inputs, node.unknowns
        self.infos = [
            StepInfo(
                name=node.op.name,
                origin=node.origin,
                runs_on="onnx.reference" if node.op.is_fallback else "numpy",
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
