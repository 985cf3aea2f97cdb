"""The contents of an .onnx file as plain data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

from lanewise.base.errors import ModelError
from lanewise.graph import DType, NDArray, TensorInfo
from lanewise.graph.tensor import Container


@dataclass(frozen=True)
class Declared:
    """What the file says of a value. None stands for what it leaves unsaid."""

    name: str
    #: A tensor, or one of the kinds that can't be run. Tensors may be in a `container`.
    kind: str = "tensor"
    dtype: DType | None = None
    shape: tuple[int | str | None, ...] | None = None
    container: Container | None = None

    def info(self) -> TensorInfo:
        if self.dtype is None:
            raise ModelError(f"the input or output {self.name!r} has no element type")
        shape, any_rank = self.shape or (), self.shape is None
        return TensorInfo(self.name, shape, self.dtype, None, any_rank, self.container)


@dataclass(frozen=True)
class Attribute:
    #: A number, a string, a tuple of either, an array or a `Body`.
    value: Any
    #: The `AttributeProto`.
    encoded: memoryview
    #: Inside a function, the attribute of the call that this one stands for.
    refers_to: str = ""


@dataclass(frozen=True, eq=False)
class Call:
    """A node of the file. An empty name is an optional input or output that is left out."""

    #: As "Conv", or outside the standard domain as "com.microsoft.Gelu".
    operator: str
    #: The version of the operator's domain.
    opset: int
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Attribute]
    overload: str = ""

    def __str__(self) -> str:
        return f"{self.operator} {self.name or next(iter(self.outputs), '')!r}"

    @cached_property
    def bodies(self) -> tuple[Body, ...]:
        return tuple(a.value for a in self.attributes.values() if isinstance(a.value, Body))

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """The inputs, and the names that subgraphs take from around them."""
        captured = (name for body in self.bodies for name in body.captured)
        return (*filter(None, self.inputs), *captured)


@dataclass(frozen=True, eq=False)
class Body:
    """A graph, a subgraph or a function, with its calls in an order in which they can run."""

    inputs: tuple[Declared, ...]
    outputs: tuple[Declared, ...]
    calls: tuple[Call, ...]
    constants: Mapping[str, NDArray] = field(default_factory=dict)

    @cached_property
    def defined(self) -> frozenset[str]:
        made = (name for call in self.calls for name in call.outputs if name)
        return frozenset((*made, *self.constants, *(x.name for x in self.inputs)))

    @cached_property
    def captured(self) -> tuple[str, ...]:
        read = [name for call in self.calls for name in call.reads] + [x.name for x in self.outputs]
        return tuple(name for name in dict.fromkeys(read) if name not in self.defined)

    def all_calls(self) -> Iterator[Call]:
        """With those of subgraphs."""
        for call in self.calls:
            yield call
            for body in call.bodies:
                yield from body.all_calls()

    def calls_for(self, names: Iterable[str]) -> list[Call]:
        """The calls that the named values depend on."""
        needed, kept = set(names), []
        for call in reversed(self.calls):
            if not needed.isdisjoint(call.outputs):
                kept.append(call)
                needed.update(call.reads)
        return kept[::-1]


@dataclass(frozen=True)
class Function:
    body: Body
    defaults: Mapping[str, Attribute]


@dataclass(frozen=True)
class Metadata:
    """Named as in ONNX Runtime's `ModelMetadata`."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def in_running_order(calls: Sequence[Call], given: Iterable[str]) -> tuple[Call, ...]:
    """Files should list their nodes in this order, but not all do."""
    makers: dict[str, int] = dict.fromkeys(given, -1)
    for index, call in enumerate(calls):
        for name in filter(None, call.outputs):
            if name in makers:
                raise ModelError(f"{call} makes {name!r}, which is already defined")
            makers[name] = index
    needs = {
        index: [makers[name] for name in call.reads if makers.get(name, -1) >= 0]
        for index, call in enumerate(calls)
    }
    if all(earlier < index for index, needed in needs.items() for earlier in needed):
        return tuple(calls)
    try:
        return tuple(calls[index] for index in TopologicalSorter(needs).static_order())
    except CycleError as error:
        cycle = " -> ".join(str(calls[index]) for index in error.args[1][:8])
        raise ModelError(f"the graph has a cycle: {cycle}") from None
