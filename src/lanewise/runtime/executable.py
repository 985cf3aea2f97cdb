"""A graph, compiled and ready to run."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from lanewise.graph import Dim, Expr, Graph, NDArray, Requirement, Tensor
from lanewise.graph.checks import SizeError, require_all
from lanewise.graph.dims import evaluate, symbols_in, with_sizes
from lanewise.graph.interpreter import value_of
from lanewise.graph.nodes import as_sequence
from lanewise.graph.source import StateValues
from lanewise.runtime.machine import Machine
from lanewise.runtime.stages import NativeStage, Stage, Values
from lanewise.runtime.steps import StepInfo


class Executable:
    """Its arrays are the graph's inputs and then its states, which a run updates in place.

    It keeps the packed weights, and not the graph.
    """

    #: What runs instead when a size that comes from data breaks an assumption.
    otherwise: "Executable | None" = None
    #: The file's nodes that run on `onnx.reference`.
    on_reference: tuple[str, ...] = ()

    def __init__(
        self, graph: Graph, stages: NativeStage | Sequence[Stage], machine: Machine
    ) -> None:
        self.machine, self.outputs = machine, graph.outputs
        self.initial_states = {state.key: state.initial for state in graph.states}
        self.state_keys = tuple(self.initial_states)
        self._inputs = (*graph.inputs, *(state.before for state in graph.states))
        #: The one program that is the whole run and stores the states too, if there is one.
        self.whole = stages if isinstance(stages, NativeStage) else None
        self._stages = [stages] if isinstance(stages, NativeStage) else stages
        self._updates = () if self.whole else tuple(state.after for state in graph.states)
        self._requirements = _by_stage(graph.requirements, self._stages)
        self._spent = _spent_after(self._stages, graph.results)
        #: The results that a program makes, and that need no copy to be the caller's.
        self._fresh = {
            x for stage in self._stages if isinstance(stage, NativeStage) for x in stage.outputs
        }.intersection(x for x in graph.results if graph.results.count(x) == 1)
        self.on_reference = tuple(
            name for node in graph.nodes if node.op.is_fallback for name in node.origin
        )

    def sizes_of(self, shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
        """The open sizes, from the shapes of the arrays. Raises `SizeError` if they don't fit."""
        sizes: dict[str, int] = {}

        def fits(dim: Dim, size: int) -> bool:
            if not isinstance(dim, Expr):
                return size == dim
            return size == (sizes.setdefault(dim.name, size) if dim.name else evaluate(dim, sizes))

        for tensor, shape in zip(self._inputs, shapes, strict=False):
            if len(shape) != len(tensor.shape) or not all(map(fits, tensor.shape, shape)):
                raise SizeError(f"an input has shape {shape}, but must have {tensor.shape}")
        require_all(self._requirements[0], sizes)
        return sizes

    def run(
        self,
        arrays: Sequence[NDArray],
        sizes: dict[str, int] | None = None,
        states: StateValues | None = None,
    ) -> list[NDArray]:
        """The arrays must have their tensors' types, in any byte order. The results are new.

        `states` are all those of the model, of which `otherwise` may use any.
        """
        if self.whole and (results := self.whole.attempt(tuple(arrays), None)) is not None:
            return list(as_sequence(results))
        try:
            sizes = self.sizes_of([x.shape for x in arrays]) if sizes is None else sizes
            if self.whole:
                return list(self.whole.compute(arrays))
            return self._run(arrays, sizes, lambda stage, values, sizes: stage.run(values, sizes))
        except SizeError:
            if self.otherwise is None:
                raise
        return self.otherwise.run(self._without_states(arrays), None, states)

    def steps(self, sizes: dict[str, int] | None = None) -> list[StepInfo]:
        """Sizes that are not given, or depend on data, stay open."""
        infos = [info for stage in self._stages for info in stage.infos]
        known = sizes or {}
        return [with_sizes(x, known) if symbols_in(x) <= known.keys() else x for x in infos]

    def profile(self, arrays: Sequence[NDArray], repeats: int) -> list[StepInfo]:
        """Each step with its median time. It updates the states as a run does."""
        sizes = self.sizes_of([array.shape for array in arrays])
        runs: list[list[float]] = []

        def timed(stage: Stage, values: Values, learnt: dict[str, int]) -> None:
            runs[-1] += stage.timed(values, learnt)
            found.update(learnt)

        found = dict(sizes)
        try:
            for _ in range(repeats + 1):
                runs.append([])
                self._run(arrays, sizes, timed)
        except SizeError:
            if self.otherwise is None:
                raise
            return self.otherwise.profile(self._without_states(arrays), repeats)
        medians = np.median(runs[1:], axis=0).tolist()
        return [replace(x, seconds=t) for x, t in zip(self.steps(found), medians, strict=True)]

    def _without_states(self, arrays: Sequence[NDArray]) -> Sequence[NDArray]:
        return arrays[: len(arrays) - len(self.initial_states)]

    def _run(
        self,
        arrays: Sequence[NDArray],
        sizes: dict[str, int],
        run: Callable[[Stage, Values, dict[str, int]], None],
    ) -> list[NDArray]:
        values, sizes = dict(zip(self._inputs, arrays, strict=True)), dict(sizes)
        for number, stage in enumerate(self._stages):
            run(stage, values, sizes)
            require_all(self._requirements[number + 1], sizes)
            for tensor in self._spent[number]:
                del values[tensor]
        # A reference may return a view of an input or a constant, and results are the caller's.
        results = [
            values[x]
            if x in self._fresh
            else np.array(value_of(x, values, sizes), x.dtype, order="C")
            for x in (*self.outputs, *self._updates)
        ]
        count = len(self.outputs)
        for state, update in zip(
            arrays[len(arrays) - len(self._updates) :], results[count:], strict=True
        ):
            state[...] = update
        return results[:count]


def _by_stage(
    requirements: Sequence[Requirement], stages: Sequence[Stage]
) -> list[list[Requirement]]:
    """Those that can be checked at the start, and then after each stage."""
    known_after = {name: at for at, stage in enumerate(stages, 1) for name in stage.unknowns}
    groups: list[list[Requirement]] = [[] for _ in range(len(stages) + 1)]
    for requirement in requirements:
        groups[max(known_after.get(x, 0) for x in requirement.excess.symbols)].append(requirement)
    return groups


def _spent_after(stages: Sequence[Stage], results: Sequence[Tensor]) -> list[list[Tensor]]:
    """For each stage, the tensors that it is the last to read."""
    last = {x: at for at, stage in enumerate(stages) for x in stage.inputs if x.value is None}
    spent: list[list[Tensor]] = [[] for _ in stages]
    for tensor in last.keys() - set(results):
        spent[last[tensor]].append(tensor)
    return spent
