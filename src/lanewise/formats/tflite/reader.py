"""Reads a .tflite file as a source of graphs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from lanewise.base.errors import ArgumentError, UnsupportedError
from lanewise.formats.tflite import schema
from lanewise.formats.tflite.file import File
from lanewise.formats.tflite.metadata import Metadata, read_metadata
from lanewise.formats.tflite.operators import translation_of
from lanewise.formats.tflite.scope import Scope
from lanewise.formats.tflite.tensors import quant_of
from lanewise.formats.tflite.translation import translate
from lanewise.formats.tflite.validation import require_supported, validate
from lanewise.formats.tflite.variables import Key, Variables
from lanewise.graph import Builder, Graph, NDArray, OpenSizeError, Source, Tensor, TensorInfo
from lanewise.graph.dims import symbol
from lanewise.graph.interpreter import Evaluator, interpret, known
from lanewise.graph.source import Compile, GeneralPath, StateValues
from lanewise.graph.tensor import is_bfloat16
from lanewise.ops.bfloat16 import FromBfloat16, ToBfloat16


def read_tflite(data: bytes, subgraph: int = 0) -> TfliteSource:
    """Checks all that does not depend on shapes, which are checked as a graph is made."""
    file = File(data)
    validate(file)
    require_supported(file, subgraph)
    return TfliteSource(file, subgraph)


class TfliteSource(Source):
    """One subgraph of a file: by default the first, which is the model itself."""

    format = "tflite"

    def __init__(self, file: File, index: int = 0) -> None:
        self.file, self.index = file, index
        self.subgraph = file.model.subgraphs[index]
        #: The name of each tensor. One that is empty or shared has the tensor's index added.
        self.names = _unique_names(self.subgraph.tensors)
        self.inputs = tuple(map(self._info, self.subgraph.inputs))
        self.outputs = tuple(map(self._info, self.subgraph.outputs))
        self.steering = self._steering_inputs()
        stored = [self.subgraph.tensors[index] for index in self.subgraph.outputs]
        if not self.steering and not all(tensor.shape or tensor.has_rank for tensor in stored):
            self.outputs = self._inferred_outputs()

    @cached_property
    def metadata(self) -> Metadata:
        """What the model's maker says of its inputs and outputs."""
        return read_metadata(self.file)

    def graph(self, inputs: Sequence[Tensor], outputs: Sequence[str] | None = None) -> Graph:
        return self._finished(self.translated(inputs), inputs, outputs)

    def stepwise(self, outputs: Sequence[str] | None, compile: Compile) -> GeneralPath:
        """Each operator is computed as it is translated."""

        def run(arrays: Sequence[NDArray], values: StateValues) -> Sequence[NDArray]:
            scope = self._scope(Evaluator())
            scope.variables.current = values
            _translate_from_outside(scope, [*map(known, arrays)])
            graph = self._finished(scope, [], outputs)
            befores = [values.get(state.key, state.initial) for state in graph.states]
            results = interpret(graph, befores)
            count = len(graph.outputs)
            for state, after in zip(graph.states, results[count:], strict=True):
                values.setdefault(state.key, after)[...] = after
            return results[:count]

        return run

    def translated(self, inputs: Sequence[Tensor]) -> Scope:
        scope = self._scope(Builder())
        _translate_from_outside(scope, inputs)
        return scope

    def initialised_by(self, subgraph: int) -> dict[Key, NDArray]:
        """What an initialiser gives the variables that are not constants."""
        scope = self._scope(Builder())
        values = scope.initialise(subgraph)
        return {key: values[key] for key in values.keys() - scope.variables.frozen}

    def _scope(self, builder: Builder) -> Scope:
        return Scope(self.file, self.index, builder, Variables.of(self.file), translate)

    def _finished(
        self, scope: Scope, inputs: Sequence[Tensor], names: Sequence[str] | None
    ) -> Graph:
        wanted = self.subgraph.outputs if names is None else map(self._index_of, names)
        results = [_for_outside(scope, index) for index in wanted]
        states = scope.variables.states()
        for key, state in states.items():
            try:
                scope.builder.check.same_shape(state.before.shape, state.after.shape, "its shapes")
            except ArgumentError as error:
                raise UnsupportedError(f"variable {key[1]!r} changes: {error}") from None
        return scope.builder.finish(inputs, results, list(states.values()))

    def stored(self) -> tuple[bytes, dict[str, bytes]]:
        return self.file.data, {}

    def _index_of(self, name: str) -> int:
        if name not in self.names:
            outputs = ", ".join(repr(output.name) for output in self.outputs)
            raise ArgumentError(f"the model has no tensor {name!r}; its outputs are {outputs}")
        return self.names.index(name)

    def _steering_inputs(self) -> tuple[int, ...]:
        read: set[int] = set()
        for operator in self.subgraph.operators:
            if translation := translation_of(self.file.kind(operator), self.file.name(operator)):
                read.update(x for at, x in enumerate(operator.inputs) if at in translation.steering)
        return tuple(at for at, index in enumerate(self.subgraph.inputs) if index in read)

    def _info(self, index: int) -> TensorInfo:
        tensor = self.subgraph.tensors[index]
        if tensor.type not in schema.DTYPES or tensor.type in schema.PACKED_BITS:
            kind = schema.TYPES[tensor.type]
            raise UnsupportedError(f"{tensor.name!r} is an input or output of type {kind}")
        shape = tuple(None if size < 0 else size for size in tensor.shape_signature or tensor.shape)
        return TensorInfo(
            self.names[index], shape, schema.outer_dtype(tensor.type), quant_of(tensor)
        )

    def _inferred_outputs(self) -> tuple[TensorInfo, ...]:
        """For a file that leaves its outputs' shapes out, as converters do for custom operators."""
        inputs = [
            Tensor(
                tuple(
                    n if isinstance(n, int) else symbol(f"{i}.{a}") for a, n in enumerate(x.shape)
                ),
                x.dtype,
            )
            for i, x in enumerate(self.inputs)
        ]
        try:
            results = self.graph(inputs).outputs
        except OpenSizeError:
            return self.outputs
        return tuple(
            replace(info, shape=tuple(n if isinstance(n, int) else None for n in result.shape))
            for info, result in zip(self.outputs, results, strict=True)
        )


def _translate_from_outside(scope: Scope, inputs: Sequence[Tensor]) -> None:
    """Inside the graph, bfloat16 is held as float32."""
    apply = scope.builder.apply
    translate(scope, [apply(FromBfloat16(), x) if is_bfloat16(x.dtype) else x for x in inputs])


def _for_outside(scope: Scope, index: int) -> Tensor:
    y = scope.tensor(index)
    if (code := scope.subgraph.tensors[index].type) != schema.BFLOAT16:
        return y
    return scope.builder.apply(ToBfloat16(schema.outer_dtype(code)), y)


def _unique_names(tensors: Sequence[schema.Tensor]) -> list[str]:
    counts = Counter(tensor.name for tensor in tensors)
    names = []
    for index, tensor in enumerate(tensors):
        name = tensor.name
        if not name or counts[name] > 1:
            name += f"#{index}"
            while name in counts:
                name += f"#{index}"
        names.append(name)
    return names
