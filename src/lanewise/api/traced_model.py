"""`trace`: a Python function of operators as a `Model`."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from lanewise.api.compiled import graph_of
from lanewise.api.jitting import check_callable
from lanewise.api.model import Model
from lanewise.base import settings
from lanewise.base.errors import ArgumentError
from lanewise.graph import Graph, Source, Tensor, TensorInfo
from lanewise.tracing.arrays import as_array
from lanewise.tracing.functions import Nest, Trace, split_arguments, trace_call


def trace(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Model:
    """The model of `function(*args, **kwargs)`, for arrays of just these shapes and types.

    Its inputs are named after the function's parameters. Its outputs are named after the keys of
    a returned dict, and otherwise `output`, or `output_0`, `output_1` and so on.

    >>> import numpy as np, lanewise as lw
    >>> model = lw.trace(lambda x: x * x + 1, np.zeros(2, np.float32))
    >>> model.run({"x": np.array([2, 3], np.float32)})
    {'output': array([ 5., 10.], dtype=float32)}
    """
    check_callable(function, "trace")
    arguments, given = split_arguments(args, kwargs)
    traced = trace_call(function, arguments, [as_array(x, "an argument") for x in given])
    model = Model(TracedSource(traced, _input_names(function, arguments)), settings.current())
    model.compile()
    return model


class TracedSource(Source):
    format = "traced"

    def __init__(self, traced: Trace, input_names: Sequence[str]) -> None:
        self._traced = traced
        recording = traced.recording
        names = _distinct([*input_names, *traced.results.names("output")])
        infos = tuple(map(_info, names, recording.inputs + recording.outputs))
        self.inputs, self.outputs = infos[: len(input_names)], infos[len(input_names) :]

    def graph(self, inputs: Sequence[Tensor], outputs: Sequence[str] | None = None) -> Graph:
        graph = graph_of(self._traced.build, inputs)
        if outputs is None:
            return graph
        names = [info.name for info in self.inputs + self.outputs]
        by_name = dict(zip(names, graph.inputs + graph.outputs, strict=True))
        if unknown := [name for name in outputs if name not in by_name]:
            raise ArgumentError(f"the model has no tensor {unknown[0]!r}; it has {names}")
        return replace(graph, outputs=tuple(by_name[name] for name in outputs)).pruned()

    def stored(self) -> tuple[bytes, dict[str, bytes]]:
        from lanewise.exporting.tflite import as_tflite

        return as_tflite(self), {}


def _info(name: str, tensor: Tensor) -> TensorInfo:
    return TensorInfo(
        name, tuple(n if type(n) is int else None for n in tensor.shape), tensor.dtype
    )


def _input_names(function: Callable[..., Any], arguments: Nest) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    named = [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    by_position, by_keyword = arguments.parts
    labels = (*named, *(f"input_{at}" for at in range(len(named), len(by_position.parts))))
    pairs = zip(by_position.parts, labels, strict=False)
    return [name for part, label in pairs for name in part.names(label)] + by_keyword.names("")


def _distinct(names: Sequence[str]) -> list[str]:
    seen: dict[str, None] = {}
    for name in names:
        while name in seen:
            name += "_"
        seen[name] = None
    return list(seen)
