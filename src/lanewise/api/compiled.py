"""What eager calls, `jit` and `prepare` share: a built graph, run on arrays of any layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.api.outputs import as_returned, checked_outs
from lanewise.api.patterns import Template, open_shape
from lanewise.base import limits, scopes, settings
from lanewise.base.errors import ArgumentError, OutOfMemoryError
from lanewise.graph import Builder, Graph, NDArray, OpenSizeError, Tensor
from lanewise.graph.checks import SizeError
from lanewise.graph.nodes import as_sequence
from lanewise.ops.indexing import Indexing
from lanewise.runtime.executable import Executable
from lanewise.runtime.machine import Machine
from lanewise.tracing.recording import Build


@scopes.once_per_scope
def in_force(scope: scopes.Scope) -> tuple[scopes.Scope, Machine]:
    """The caller's scope, and its machine. Another thread may change the defaults at any time."""
    return scope, Machine.of(settings.of(scope))


default_machine = scopes.once_per_scope(lambda _: in_force()[1])


def graph_of(build: Build, inputs: Sequence[Tensor]) -> tuple[Graph, bool]:
    """The graph, and whether `build` returned one tensor rather than a sequence."""
    b = Builder()
    results = build(b, *inputs)
    return b.finish(inputs, as_sequence(results)), isinstance(results, Tensor)


class Compiled:
    """A graph for a machine. Its inputs may have open sizes."""

    def __init__(self, graph: Graph, is_single: bool, machine: Machine) -> None:
        self.executable, self.machine = Executable(graph, machine), machine
        self.is_single = is_single
        #: Whether an index from the data can end a run halfway.
        self.may_fail = any(isinstance(node.op, Indexing) for node in graph.nodes)

    @staticmethod
    def general(
        build: Build, shapes: Sequence[Template], arrays: Sequence[NDArray], machine: Machine
    ) -> Compiled | None:
        """None if it takes fixed sizes to build the graph, or to say what is wrong with it."""
        inputs = [Tensor(open_shape(n), x.dtype) for n, x in zip(shapes, arrays, strict=True)]
        try:
            return Compiled(*graph_of(build, inputs), machine)
        except (OpenSizeError, ArgumentError):
            return None

    def sized(self, shapes: Sequence[tuple[int, ...]]) -> Sized | None:
        """None if these shapes break an assumption of the graph."""
        try:
            return Sized(self, self.executable.sizes_of(shapes))
        except SizeError:
            return None


class Sized:
    """A compiled graph with all its sizes known."""

    def __init__(self, compiled: Compiled, sizes: dict[str, int]) -> None:
        self.compiled, self.sizes = compiled, sizes
        self.call = compiled.executable.call(sizes)
        #: The native call, if `run(*arrays)` and `run(*arrays, out)` do all that `self.run` does.
        self.quick: Callable[..., Any] | None = None
        if self.call and compiled.is_single and not compiled.may_fail:
            self.quick = self.call.run

    @staticmethod
    def exact(build: Build, arrays: Sequence[NDArray], machine: Machine) -> Sized:
        inputs = [Tensor(x.shape, x.dtype) for x in arrays]
        return Sized(Compiled(*graph_of(build, inputs), machine), {})

    def run(self, arrays: Sequence[NDArray], out: Any = None) -> Any:
        """One array or a tuple, as the graph's builder returned. `out` must be likewise."""
        try:
            results = self._new(arrays) if out is None else self._into(arrays, out)
        except MemoryError as error:
            raise OutOfMemoryError(str(error) or "there is no memory for the result") from None
        return results[0] if self.compiled.is_single else tuple(results)

    def _new(self, arrays: Sequence[NDArray]) -> Sequence[NDArray]:
        if self.call and (results := self.call.run(*arrays)) is not None:
            return as_sequence(results)
        with limits.applied(self.compiled.machine.limits):
            return self.compiled.executable.run(arrays, self.sizes)

    def _into(self, arrays: Sequence[NDArray], out: Any) -> Sequence[NDArray]:
        is_single = self.compiled.is_single
        if self.call and not self.compiled.may_fail:
            outs = checked_outs(out, self.call.outputs, is_single=is_single)
            dense = [port.conform(x) for port, x in zip(self.call.inputs, arrays, strict=True)]
            results = None if self.call.run(*dense, *outs) is not None else self._new(dense)
        else:
            results = self._new(arrays)
            outs = checked_outs(out, results, is_single=is_single)
        # Going through new arrays is what makes any overlap with the inputs harmless.
        for destination, result in zip(outs, results or (), strict=False):
            np.copyto(destination, result)
        return as_returned(out, outs, is_single=is_single)
