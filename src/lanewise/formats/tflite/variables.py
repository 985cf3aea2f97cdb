"""What a model keeps between runs: variable tensors, resource variables and random counters."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from lanewise.base import limits
from lanewise.base.errors import ModelError
from lanewise.formats.tflite import schema
from lanewise.formats.tflite.file import File
from lanewise.formats.tflite.tensors import quant_of
from lanewise.graph import NDArray, State, Tensor, constant
from lanewise.graph.interpreter import known
from lanewise.graph.source import StateValues

#: A tensor's (subgraph, index), or a resource variable's (container, name).
Key: TypeAlias = tuple[int, int] | tuple[str, str]


@dataclass
class Variables:
    """The variables as they stand at one point of a graph."""

    #: The resource variables that nothing but one initialiser assigns. They are constants.
    frozen: frozenset[Key] = frozenset()
    #: The subgraph that gives each resource variable its first value, whichever signature calls it.
    initialisers: Mapping[Key | None, int] = field(default_factory=dict)
    initial: dict[Key, NDArray] = field(default_factory=dict)
    #: Each variable as the graph receives it.
    before: dict[Key, Tensor] = field(default_factory=dict)
    assigned: dict[Key, Tensor] = field(default_factory=dict)
    #: What earlier runs have left, for a graph that is computed as it is made.
    current: StateValues | None = None
    unpacked: limits.Tally = field(
        default_factory=lambda: limits.Tally("unpacked_bytes", "variables take {} bytes or more")
    )

    @staticmethod
    def of(file: File) -> Variables:
        """Before anything has run."""
        if all(code.builtin != "VAR_HANDLE" for code in file.model.operator_codes):
            return Variables()
        subgraphs = range(len(file.model.subgraphs))
        once = {index for caller in subgraphs for index in file.initialisers(caller)}
        initialisers = {
            key: index
            for index in sorted(once, reverse=True)
            for reached in file.reached_from(index)
            for key in _assigned_in(file, reached)
        }
        changed = {
            key
            for index in subgraphs
            for key in _assigned_in(file, index)
            if initialisers.get(key) != index
        }
        named = {resource_key(file, x) for at in subgraphs for x in file.of_kind("VAR_HANDLE", at)}
        return Variables(frozenset(() if None in changed else named - changed), initialisers)

    def __getitem__(self, key: Key) -> Tensor:
        if key in self.assigned:
            return self.assigned[key]
        if key in self.frozen:
            return constant(self.initial[key])
        value = self.initial[key]
        if self.current is not None:
            return self.before.setdefault(key, known(self.current.get(key, value)))
        return self.before.setdefault(key, Tensor(value.shape, value.dtype))

    def declare(self, key: Key, like: schema.Tensor) -> None:
        """A variable that no initialiser has set starts as zeros, shaped and typed as `like`."""
        if key not in self.initial:
            if like.type not in schema.DTYPES:
                raise ModelError(f"variable {like.name!r} must hold numbers")
            self.unpacked.add(math.prod(like.shape) * schema.DTYPES[like.type].itemsize)
            self.initial[key] = zeros_like(like)

    def read(self, key: Key, like: schema.Tensor) -> Tensor:
        self.declare(key, like)
        return self[key]

    def assign(self, key: Key, value: Tensor, like: schema.Tensor) -> None:
        if (dtype := self.read(key, like).dtype) != value.dtype:
            raise ModelError(f"a variable of {dtype} can't be assigned {value.dtype}")
        self.assigned[key] = value

    def branched(self) -> Variables:
        """For the inside of a branch or loop, whose assignments are its own."""
        return replace(self, assigned=dict(self.assigned))

    def states(self) -> dict[Key, State]:
        return {k: State(x, self[k], self.initial[k], k) for k, x in list(self.before.items())}


def zeros_like(tensor: schema.Tensor) -> NDArray:
    quant = quant_of(tensor)
    zero = quant.zero_point if quant and quant.axis is None else 0
    return np.full(tensor.shape, zero, schema.DTYPES[tensor.type])


def resource_key(file: File, var_handle: schema.Operator) -> Key:
    options = file.options(var_handle)
    return options["container"], options["shared_name"]


def _assigned_in(file: File, subgraph: int) -> set[Key | None]:
    """None stands for a handle from another subgraph, which could be that of any variable."""
    keys = {x.outputs: resource_key(file, x) for x in file.of_kind("VAR_HANDLE", subgraph)}
    return {keys.get(x.inputs[:1]) for x in file.of_kind("ASSIGN_VARIABLE", subgraph)}
