"""The values of one subgraph's tensors while it is translated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import numpy as np

from lanewise.base import limits
from lanewise.base.errors import ModelError
from lanewise.formats.blame import blaming
from lanewise.formats.tflite import schema
from lanewise.formats.tflite.file import File
from lanewise.formats.tflite.tensors import value_of
from lanewise.formats.tflite.variables import Key, Variables
from lanewise.graph import Builder, NDArray, Tensor, constant
from lanewise.graph.interpreter import interpret


@dataclass(frozen=True)
class Handle:
    """The value of a resource tensor. Which variable it names is known at load."""

    key: Key


Value: TypeAlias = Tensor | Handle


@dataclass
class Scope:
    file: File
    index: int
    builder: Builder
    variables: Variables
    #: Translates a scope's operators from the given inputs, and gives its outputs.
    run: Callable[[Scope, Sequence[Value]], list[Value]]
    #: The operators that have been translated, in all the scopes of a graph.
    nodes: limits.Tally = field(
        default_factory=lambda: limits.Tally("nodes", "subgraphs expand to {} operators or more")
    )
    #: How many calls lead to this subgraph.
    depth: int = 0
    values: dict[int, Value] = field(default_factory=dict)

    @property
    def subgraph(self) -> schema.SubGraph:
        return self.file.model.subgraphs[self.index]

    @cached_property
    def makers(self) -> dict[int, schema.Operator]:
        """The operator that gives each tensor."""
        return {index: x for x in self.subgraph.operators for index in x.outputs}

    def call(
        self,
        subgraph: int,
        inputs: Sequence[Value],
        builder: Builder,
        variables: Variables,
    ) -> list[Value]:
        origin = builder.origin
        inner = Scope(self.file, subgraph, builder, variables, self.run, self.nodes, self.depth + 1)
        outputs = self.run(inner, inputs)
        builder.origin = origin
        return outputs

    def initialise(self, subgraph: int) -> dict[Key, NDArray]:
        """Runs an initialiser now, and gives what it assigns."""
        limits.require("depth", self.depth + 1, "initialisers nest {} deep")
        others = {key: at for key, at in self.variables.initialisers.items() if at != subgraph}
        builder, variables = Builder(), Variables(initialisers=others)
        variables.initial.update(self.variables.initial)
        self.call(subgraph, [], builder, variables)
        states = variables.states()
        graph = builder.finish([], [], list(states.values()))
        values = interpret(graph, [state.initial for state in graph.states])
        return {k: x for k, x in zip(states, values, strict=True) if k in variables.assigned}

    def value(self, index: int) -> Value:
        stored = self.subgraph.tensors[index]
        if stored.is_variable and index not in self.subgraph.inputs:
            return self.variables.read((self.index, index), stored)
        if index not in self.values:
            with blaming(f"tensor {stored.name!r}"):
                self.values[index] = self._constant(stored)
        return self.values[index]

    def tensor(self, index: int) -> Tensor:
        if isinstance(value := self.value(index), Handle):
            name = self.subgraph.tensors[index].name
            raise ModelError(f"tensor {name!r} is a resource, where numbers are needed")
        return value

    def _constant(self, stored: schema.Tensor) -> Tensor:
        raw = self.file.buffer(stored.buffer)
        if stored.type not in schema.DTYPES or (raw is None and all(stored.shape)):
            raise ModelError("it has no data, and nothing has computed it yet")
        return constant(value_of(stored, np.empty(0, np.uint8) if raw is None else raw))
