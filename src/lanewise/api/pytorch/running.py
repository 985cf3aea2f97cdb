"""Runs one of Dynamo's graphs on a model, with all the effects that it would have in PyTorch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from lanewise.api.model import Model
from lanewise.api.pytorch import gradients
from lanewise.api.pytorch.exporting import as_array
from lanewise.api.pytorch.graphs import Captured, Function
from lanewise.api.pytorch.layouts import Layout, evaluated, laid_out, memory_of
from lanewise.api.pytorch.weights import Weights
from lanewise.base.errors import ArgumentError, UnsupportedError
from lanewise.base.recent import Recent

_KEPT_LAYOUTS = 64
#: Relative errors that no rounding explains, in float32 and in anything narrower.
_GROSS, _GROSS_IF_NARROW = 0.01, 0.3


class RefusedError(Exception):
    """These arguments can't be run, though others may. Nothing has been written yet."""


class Runner:
    def __init__(
        self,
        graph: Captured,
        function: Function,
        arguments: Sequence[Any],
        options: Mapping[str, Any],
    ) -> None:
        self._graph, self.function = graph, function
        self._exported = function.exported(arguments)
        names = (x.name for x in self._exported.proto.graph.input)
        self._positions = dict(zip(names, function.fed, strict=False))
        self._places: Recent[list[Any]] = Recent(_KEPT_LAYOUTS)
        self._is_checked = False
        # A module's weights stay off the disk, since they may change at any time.
        self._options = {"threads": torch.get_num_threads(), "cache": False, **options}
        compares = self._options.pop("compare_weights", True)
        packed = [at for at in graph.weights if at not in function.written]
        self._weights = Weights(packed, arguments, compares)

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        graph, written = self._graph, self.function.written
        places = self._places_for(arguments)
        values = self._computed(arguments) if graph.computed or written else []
        tensors = dict(zip(graph.computed, values, strict=False))
        updates = dict(zip(written, values[len(tensors) :], strict=True))
        for at in graph.computed:
            if (layout := graph.results[at]).sharers[0] == at:
                shared = [tensors[x].to(layout.dtype) for x in layout.sharers]
                placed = laid_out(shared, [places[x] for x in layout.sharers])
                tensors.update(zip(layout.sharers, placed, strict=True))
        if graph.needs_gradients:
            marked = [x for at, x in tensors.items() if graph.results[at].requires_grad]
            marked += [x for at, x in updates.items() if at in graph.with_history]
            gradients.mark(marked, arguments)
        for at, update in updates.items():
            with torch.set_grad_enabled(update.requires_grad):
                arguments[at].copy_(update)
        if graph.grad_mode is not None:
            torch.set_grad_enabled(graph.grad_mode)

        def result(at: int, layout: Any) -> Any:
            if not isinstance(layout, Layout):
                return places[at]
            return tensors[at] if layout.base is None else layout.view(arguments, places[at])

        return [result(*each) for each in enumerate(graph.results)]

    def _places_for(self, arguments: Sequence[Any]) -> list[Any]:
        """For each result, where a tensor lies, or a number's value."""
        graph = self._graph
        sizes = {x: arguments[at] for at, x in graph.integers.items()}
        sizes |= {x: arguments[at].shape[axis] for x, (at, axis) in graph.axes.items()}

        def place(x: Any) -> Any:
            return x.strided.at(sizes) if isinstance(x, Layout) else evaluated(x, sizes)

        return self._places.get(tuple(sizes.values()), lambda: [*map(place, graph.results)])

    def _computed(self, arguments: Sequence[Any]) -> list[Any]:
        if written := self.function.written:
            memories = [memory_of(arguments[at]) for at in self._graph.shapes]
            if any(memories.count(memory_of(arguments[at])) > 1 for at in written):
                raise RefusedError("it writes to an argument that shares its memory with another")
        model = self._weights.model_for(arguments, self._built)
        given = (arguments[self._positions[info.name]] for info in model.inputs)
        try:
            results = model(*[np.array(x) if type(x) is int else as_array(x) for x in given])
        except ArgumentError as error:
            raise RefusedError(error) from None
        values = [*map(torch.from_numpy, results if type(results) is tuple else [results])]
        if not self._is_checked:
            self._check(values, arguments, model)
        return values

    def _built(self, constants: Mapping[int, Any]) -> Model:
        named = self._positions.items()
        weights = {name: as_array(constants[at]) for name, at in named if at in constants}
        return self._exported.loaded({**self._exported.weights, **weights}, self._options)

    def _check(self, values: Sequence[Any], arguments: Sequence[Any], model: Model) -> None:
        """The exporter mistranslates a few operators, so PyTorch repeats the first call."""
        with torch.no_grad():
            expected = self.function([arguments[at] for at in self.function.fed])
        types = {x.dtype for x in (*expected, *(arguments[at] for at in self._graph.shapes))}
        is_narrow = types & {torch.float16, torch.bfloat16} or torch.is_autocast_enabled("cpu")
        allowed = _GROSS_IF_NARROW if is_narrow or model.precision != "float32" else _GROSS
        for pair in zip(values, expected, strict=True):
            ours, theirs = (x.double().nan_to_num(0, 0, 0) for x in pair)
            noise = 1e-5 * theirs.numel() ** 0.5
            if (
                ours.shape != theirs.shape
                or (ours - theirs).norm() > allowed * theirs.norm() + noise
            ):
                raise UnsupportedError("as it was exported, it gives other results than PyTorch")
        self._is_checked = True
