"""Turns the messages of an .onnx file into its structure. Field numbers are from onnx.proto."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from lanewise.base import limits
from lanewise.base.errors import ModelError
from lanewise.formats.blame import blaming
from lanewise.formats.onnx.external import ExternalData
from lanewise.formats.onnx.functions import inline_functions
from lanewise.formats.onnx.structure import (
    Attribute,
    Body,
    Call,
    Declared,
    Function,
    Metadata,
    in_running_order,
)
from lanewise.formats.onnx.tensors import (
    dtype_of,
    name_of,
    read_array,
    read_sparse_array,
)
from lanewise.formats.onnx.wire import Message
from lanewise.graph import NDArray
from lanewise.graph.containers import OBJECT
from lanewise.graph.tensor import BOOL, Container, require_within_limits

_OTHER_KINDS = {7: "opaque value", 8: "sparse tensor"}
_CONTAINERS: dict[int, Any] = {4: "sequence", 5: "map", 9: "optional"}
#: ONNX's operators make and take no other containers of containers.
_NESTED = {("sequence", "map"), ("optional", "sequence")}
#: The field that holds an attribute of each `AttributeType`.
_ATTRIBUTE_FIELDS = {1: 2, 2: 3, 3: 4, 4: 5, 5: 6, 6: 7, 7: 8, 8: 9, 11: 22}


def parse_model(data: bytes, external: ExternalData) -> tuple[Body, Metadata]:
    """The main graph, with the model's own functions inlined."""
    model = Message(memoryview(data))
    if 7 not in model:
        raise ModelError("this is not an .onnx model: it has no graph")
    graph = model.message(7)
    nodes = limits.Tally("nodes", "the model has {} nodes or more")
    unpacked = limits.Tally("unpacked_bytes", "sparse weights unpack to {} bytes or more")
    parser = _Parser(external, _opsets(model, 8), nodes, unpacked)
    functions = {
        (_qualified(function.text(10), function.text(1)), function.text(13)): replace(
            parser, opsets={**parser.opsets, **_opsets(function, 9)}
        ).function(function)
        for function in model.messages(25)
    }
    body = parser.graph(graph)
    if body.captured:
        raise ModelError(f"the graph reads {body.captured[0]!r}, which nothing defines")
    return inline_functions(body, functions) if functions else body, metadata_of(model)


def metadata_of(model: Message) -> Metadata:
    graph = model.message(7)
    return Metadata(
        producer_name=model.text(2),
        graph_name=graph.text(2),
        graph_description=graph.text(10),
        domain=model.text(4),
        description=model.text(6),
        version=model.integer(5),
        custom_metadata_map=model.pairs(14),
    )


@dataclass(frozen=True)
class _Parser:
    external: ExternalData
    opsets: Mapping[str, int]
    nodes: limits.Tally
    unpacked: limits.Tally
    depth: int = 0

    def graph(self, graph: Message) -> Body:
        limits.require("depth", self.depth, "subgraphs nest {} deep")
        self.nodes.add(len(graph.chunks(1)))
        constants = {name_of(t): read_array(t, self.external) for t in graph.messages(5)}
        for sparse in graph.messages(15):
            constants[name_of(sparse.message(1))] = self.sparse(sparse)
        # Old files list their weights among the inputs.
        inputs = tuple(x for x in map(_declared, graph.messages(11)) if x.name not in constants)
        names = [x.name for x in inputs]
        if len(set(names)) < len(names):
            raise ModelError(f"the inputs of a graph must differ in name, but are {names}")
        calls = in_running_order([*map(self.call, graph.messages(1))], [*names, *constants])
        return Body(inputs, tuple(map(_declared, graph.messages(12))), calls, constants)

    def function(self, function: Message) -> Function:
        self.nodes.add(len(function.chunks(7)))
        inputs, outputs = (tuple(map(Declared, function.texts(field))) for field in (4, 5))
        calls = in_running_order([*map(self.call, function.messages(7))], function.texts(4))
        body = Body(inputs, outputs, calls)
        if body.captured:
            name = function.text(1)
            raise ModelError(f"function {name!r} reads {body.captured[0]!r}, which nothing defines")
        return Function(body, {a.text(1): self.attribute(a) for a in function.messages(11)})

    def call(self, node: Message) -> Call:
        domain = _domain(node.text(7))
        operator = _qualified(domain, node.text(4))
        if not domain and domain not in self.opsets:
            raise ModelError(f"the model uses {operator!r}, but names no version of the operators")
        attributes = {a.text(1): self.attribute(a) for a in node.messages(5)}
        opset, name = self.opsets.get(domain, 1), node.text(3)
        return Call(operator, opset, name, node.texts(1), node.texts(2), attributes, node.text(8))

    def attribute(self, attribute: Message) -> Attribute:
        if refers_to := attribute.text(21):
            return Attribute(None, attribute.data, refers_to)
        # The oldest files give no type.
        present = (field for field in _ATTRIBUTE_FIELDS.values() if field in attribute)
        field = _ATTRIBUTE_FIELDS.get(attribute.integer(20)) or next(present, 0)
        return Attribute(self._value(attribute, field), attribute.data)

    def sparse(self, sparse: Message) -> NDArray:
        return read_sparse_array(sparse, self.external, self.unpacked)

    def _value(self, attribute: Message, field: int) -> Any:
        match field:
            case 2:
                return [0.0, *attribute.reals(field).tolist()][-1]
            case 3:
                return attribute.integer(field)
            case 4:
                return attribute.text(field)
            case 5:
                return read_array(attribute.message(field), self.external)
            case 6:
                return replace(self, depth=self.depth + 1).graph(attribute.message(field))
            case 7:
                return tuple(attribute.reals(field).tolist())
            case 8:
                return tuple(attribute.integers(field).tolist())
            case 9:
                return attribute.texts(field)
            case 22:
                return self.sparse(attribute.message(field))
        return None


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _qualified(domain: str, operator: str) -> str:
    return f"{domain}.{operator}" if _domain(domain) else operator


def _opsets(owner: Message, field: int) -> dict[str, int]:
    return {_domain(entry.text(1)): entry.integer(2) for entry in owner.messages(field)}


def _declared(info: Message) -> Declared:
    return _of_type(info.text(1), info.message(2))


def _of_type(name: str, described: Message, within: tuple[str, ...] = ()) -> Declared:
    for field, kind in _OTHER_KINDS.items():
        if field in described:
            return Declared(name, " of a ".join((*within, kind)))
    for field, kind in _CONTAINERS.items():
        if field in described:
            return _container(name, described.message(field), (*within, kind))
    tensor = described.message(1)
    dtype = dtype_of(tensor.integer(1)) if tensor.integer(1) else None
    if 2 not in tensor:
        return Declared(name, dtype=dtype)
    shape = tuple(map(_dimension, tensor.message(2).messages(1)))
    with blaming(f"tensor {name!r}"):
        require_within_limits(tuple(n if isinstance(n, int) else 1 for n in shape), dtype or BOOL)
    return Declared(name, dtype=dtype, shape=shape)


def _container(name: str, described: Message, kinds: tuple[Any, ...]) -> Declared:
    """`kinds` are those of the containers around it, and then its own."""
    if len(kinds) > 1 and kinds not in _NESTED:
        return Declared(name, " of a ".join(kinds))
    is_map = kinds[-1] == "map"
    element = _of_type(name, described.message(2 if is_map else 1), kinds)
    if element.dtype is None:
        return Declared(name, f"untyped {kinds[0]}" if element.kind == "tensor" else element.kind)
    key = dtype_of(described.integer(1)) if is_map else None
    return Declared(name, "tensor", OBJECT, (), Container(kinds[-1], element.info(), key))


def _dimension(dimension: Message) -> int | str | None:
    if 1 in dimension:
        return dimension.integer(1) if dimension.integer(1) >= 0 else None
    # Exporters give these to sizes that have nothing to do with each other.
    return None if dimension.text(2) in ("", "?", "-1", "None") else dimension.text(2)
