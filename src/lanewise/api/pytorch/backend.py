"""The back end of `torch.compile(module, backend="lanewise")`, which an entry point names."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lanewise.api.pytorch import gradients
from lanewise.api.pytorch.graphs import Captured, Function
from lanewise.api.pytorch.running import RefusedError, Runner
from lanewise.base.errors import ModelError, UnsupportedError


def backend(
    module: Any,
    examples: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Sequence[Any]]:
    """`options` are those of `load`, and `compare_weights`. A `mode` changes nothing."""
    return _Compiled(module, examples, dict(options or {})).__call__


class _Compiled:
    """Exports at its first call. What lanewise can't run is left to PyTorch."""

    def __init__(self, module: Any, examples: Sequence[Any], options: dict[str, Any]) -> None:
        self._module, self._options = module, options
        self._runner: Runner | None = None
        self._graph: Captured | None = None
        try:
            self._graph = Captured(module, examples)
        except UnsupportedError as error:
            self._give_up(error)

    def __call__(self, *arguments: Any) -> Any:
        if graph := self._graph:
            if graph.needs_gradients:
                gradients.refuse_sources(arguments)
            try:
                return self._runner_for(graph, arguments).run(arguments)
            except (UnsupportedError, ModelError) as error:
                self._give_up(error)
            except RefusedError as error:
                results = self._module(*arguments)  # If the arguments are wrong, PyTorch says how.
                self._complain(error)
                return results
        return self._module(*arguments)

    def _runner_for(self, graph: Captured, arguments: Sequence[Any]) -> Runner:
        """A float is a constant, as many operators need it to be, until it is seen to change."""
        if runner := self._runner:
            numbers = runner.function.numbers
            constants = [at for at, value in numbers.items() if arguments[at].item() == value]
            if len(constants) == len(numbers):
                return runner
        function = Function(graph, arguments, constants if runner else graph.floats)
        self._runner = Runner(graph, function, arguments, self._options)
        return self._runner

    def _give_up(self, error: Exception) -> None:
        self._complain(error)
        self._graph = self._runner = None

    def _complain(self, error: Exception) -> None:
        if not self._options.get("fallback", True):
            raise UnsupportedError(f"lanewise can't run this graph: {error}") from error
        warnings.warn(f"PyTorch runs a graph that lanewise can't: {error}", RuntimeWarning, 2)
