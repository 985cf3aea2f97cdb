"""A model that runs step by step, where no one graph describes a run."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from lanewise.base.errors import ArgumentError, LimitError, ModelError
from lanewise.base.forking import no_fork
from lanewise.base.lazy import cached_property
from lanewise.graph import Graph, NDArray, OpenSizeError, Source
from lanewise.graph.source import GeneralPath, StateValues
from lanewise.runtime.executable import Executable
from lanewise.runtime.steps import StepInfo


class Stepwise(Executable):
    """Its steps are known only as it runs, so it lists none, and a profile shows it as one."""

    def __init__(
        self, source: Source, outputs: Sequence[str] | None, compile: Callable[[Graph], Executable]
    ) -> None:
        self._source, self._wanted, self._compile = source, outputs, compile
        self.initial_states, self.whole, self._stages = {}, None, []

    def run(
        self,
        arrays: Sequence[NDArray],
        sizes: dict[str, int] | None = None,
        states: StateValues | None = None,
    ) -> list[NDArray]:
        try:
            results = self._general_path(arrays, {} if states is None else states)
            return [np.array(x, order="C") for x in results]
        except LimitError:
            raise
        except (ModelError, OpenSizeError) as error:
            raise ArgumentError(f"the model can't run on these inputs: {error}") from None

    def profile(self, arrays: Sequence[NDArray], repeats: int) -> list[StepInfo]:
        results, times = self.run(arrays), []
        for _ in range(repeats):
            start = time.perf_counter()
            self.run(arrays)
            times.append(time.perf_counter() - start)
        shapes = tuple(x.shape for x in arrays), results[0].shape
        size = sum(x.nbytes for x in (*arrays, *results))
        return [StepInfo("stepwise", (), "numpy", "", *shapes, 0, size, float(np.median(times)))]

    @cached_property
    @no_fork()
    def _general_path(self) -> GeneralPath:
        compile = self._compile
        return self._source.stepwise(self._wanted, lambda graph: compile(graph).run)
