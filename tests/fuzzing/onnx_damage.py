"""Mutations that know the structure of an .onnx file."""

import contextlib
import copy
from functools import cache

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

import lanewise.formats.onnx.operators  # noqa: F401  Registers the translations.
from lanewise.formats.onnx.signatures import TRANSLATIONS
from tests.fuzzing import damage
from tests.fuzzing.onnx_seeds import BESIDE, seeds

_OPERATORS = sorted(TRANSLATIONS)
_WORDS = [
    *"""x0 y0 n 4 -1 SAME_LOWER VALID nearest linear cubic edge wrap reverse mul max align_corners
    not_larger ceil Relu Affine Softplus tanh RIGHT ii->i ij,jk i...,...->... -> ,""".split(),  # noqa: SIM905
    *("", "{}\x1b\n", "a\0b", "9" * 5000, BESIDE, ".", f"../{BESIDE}", "link"),
]
_Attribute = onnx.AttributeProto


def to_bytes(model):
    return model.SerializeToString()


def from_bytes(data):
    """None if the file is too damaged to have a structure."""
    try:
        return onnx.ModelProto.FromString(data)
    except DecodeError:
        return None


def mutate(rng, model):
    graph = rng.choice(list(_graphs(model.graph)))
    if graph.node:
        # Earlier damage may have left a tensor or a name that onnx's helpers can't read.
        with contextlib.suppress(KeyError, OSError, TypeError, ValueError, OverflowError):
            rng.choices(list(_WEIGHTS), _WEIGHTS.values())[0](rng, model, graph)


def _graphs(graph):
    yield graph
    for attribute in (a for node in graph.node for a in node.attribute if a.HasField("g")):
        yield from _graphs(attribute.g)


def _messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _messages(inner)


def _any_field(rng, model, graph):
    message = rng.choice(list(_messages(model)))
    present = [field for field, _ in message.ListFields()]
    field = rng.choice(rng.choice([present, present, []]) or list(message.DESCRIPTOR.fields))
    value = getattr(message, field.name)

    def new():
        if field.type in (field.TYPE_STRING, field.TYPE_BYTES):
            return rng.choice(_WORDS).encode()
        is_real = field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE)
        return damage.number(
            rng, "f" if is_real else "i8" if field.type == field.TYPE_INT64 else "i"
        )

    if rng.random() < 0.2:
        message.ClearField(field.name)
    elif hasattr(value, "SetInParent"):
        value.Clear()
        value.SetInParent()
    elif field.message_type:
        changed = [x.SerializeToString() for x in value]
        del value[:]
        for data in damage.items(rng, changed, bytes):
            value.add().MergeFromString(data)
    elif hasattr(value, "append"):
        value[:] = damage.items(rng, value, new)
    else:
        setattr(message, field.name, new())


@cache
def _attributes_of(operator):
    """The kind of each attribute that any version of the operator has."""
    schemas = [s for s in onnx.defs.get_all_schemas_with_history() if s.name == operator]
    stated = {name: int(a.type) for s in schemas for name, a in s.attributes.items()}
    others = {"scale": _Attribute.FLOAT, "qkv_hidden_sizes": _Attribute.INTS}
    flags = "axis bits channels_last do_rotary local_window_size num_heads transA transBatchB"
    return sorted((stated or others | dict.fromkeys(flags.split(), _Attribute.INT)).items())


def _attribute(rng, model, graph):
    node = rng.choice(graph.node)
    if not node.attribute or rng.random() < 0.4:
        name, kind = rng.choice(_attributes_of(node.op_type))
        attribute = next((a for a in node.attribute if a.name == name), None)
        attribute = attribute or node.attribute.add(name=name, type=kind)
    else:
        attribute = rng.choice(node.attribute)
    if rng.random() < 0.05:
        attribute.type = rng.randint(1, 8)
    attribute.i, attribute.f = damage.integer(rng), damage.real(rng)
    attribute.s = rng.choice(_WORDS).encode()
    ints = attribute.ints or [1] * rng.choice((1, 2, 2, 4))
    attribute.ints[:] = damage.items(rng, ints, lambda: damage.integer(rng))
    attribute.floats[:] = damage.items(rng, attribute.floats, lambda: damage.real(rng))
    attribute.strings[:] = [rng.choice(_WORDS).encode()] * rng.randint(1, 6)
    # The reference refuses an attribute that holds more than its own kind.
    for kind, name in {1: "f", 2: "i", 3: "s", 6: "floats", 7: "ints", 8: "strings"}.items():
        if kind != attribute.type:
            attribute.ClearField(name)


def _described(tensor):
    """The shape and type of a constant or an input. An open size is its name."""
    if isinstance(tensor, onnx.TensorProto):
        return list(tensor.dims), tensor.data_type
    kind = tensor.type.tensor_type
    return [dim.dim_param or dim.dim_value for dim in kind.shape.dim], kind.elem_type


def _array_of(tensor):
    if tensor.data_location or tensor.data_type not in (*range(1, 8), *range(9, 16)):
        raise ValueError("it has no plain numbers")
    return numpy_helper.to_array(tensor)


def _refit(tensor, shape, code):
    """Gives a constant or an input a new shape and type, and data to match."""
    if not isinstance(tensor, onnx.TensorProto):
        tensor.CopyFrom(helper.make_tensor_value_info(tensor.name, code, shape))
        return
    dtype = helper.tensor_dtype_to_np_dtype(code)
    new = damage.refitted(_array_of(tensor), shape, str if dtype.kind == "O" else dtype)
    if new is None:
        tensor.dims[:] = shape
    else:
        tensor.CopyFrom(numpy_helper.from_array(new, tensor.name))


def _tensors(graph):
    return [*graph.input, *graph.initializer] or [onnx.ValueInfoProto()]


def _shape(rng, model, graph):
    shape, code = _described(tensor := rng.choice(_tensors(graph)))
    _refit(tensor, damage.shape(rng, shape), code)


def _size_everywhere(rng, model, graph):
    """The operands still agree with each other, so this gets past their checks."""
    old, new = rng.choice(_described(rng.choice(_tensors(graph)))[0] or [1]), damage.size(rng)
    for tensor in _tensors(graph):
        shape, code = _described(tensor)
        _refit(tensor, [new if n == old else n for n in shape], code)


def _open_sizes(rng, model, graph):
    for tensor in graph.input:
        shape, code = _described(tensor)
        _refit(tensor, [rng.choice((n, f"size {n}")) for n in shape], code)


def _type(rng, model, graph):
    chosen, new = rng.choice(_tensors(graph)), rng.choice([*range(1, 18), 21, 22])
    old = _described(chosen)[1]
    for tensor in rng.choice([[chosen], [x for x in _tensors(graph) if _described(x)[1] == old]]):
        _refit(tensor, _described(tensor)[0], new)


def _values(rng, model, graph):
    if not graph.initializer:
        _attribute(rng, model, graph)
        return
    tensor = min(rng.choices(graph.initializer, k=2), key=lambda x: x.ByteSize())
    tensor.CopyFrom(numpy_helper.from_array(damage.elements(rng, _array_of(tensor)), tensor.name))


def _role(rng, model, graph):
    """Makes a constant of an input, or the reverse."""
    shape, code = _described(tensor := rng.choice(_tensors(graph)))
    if isinstance(tensor, onnx.TensorProto):
        graph.input.append(helper.make_tensor_value_info(tensor.name, code, shape))
        graph.initializer.remove(tensor)
        return
    shape = [2 if isinstance(n, str) else n for n in shape]
    values = damage.refitted(np.array([1, 0]), shape, helper.tensor_dtype_to_np_dtype(code))
    if values is not None and values.dtype != object:
        graph.initializer.append(numpy_helper.from_array(values, tensor.name))


def _wiring(rng, model, graph):
    node = rng.choice(graph.node)
    names = ["", *(x.name for x in _tensors(graph)), *(y for n in graph.node for y in n.output)]
    if rng.random() < 0.7:
        node.input[:] = damage.items(rng, node.input, lambda: rng.choice(names))
        return
    node.output[:] = damage.items(rng, node.output, lambda: rng.choice(("", "y1", "y2", "y3")))
    if node == model.graph.node[-1]:
        _give(graph, node)


def _give(graph, node):
    del graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)


def _operator(rng, model, graph):
    node = rng.choice(graph.node)
    node.domain, _, node.op_type = rng.choice(_OPERATORS).rpartition(".")
    del node.attribute[:]


def _opset(rng, model, graph):
    for entry in model.opset_import[:1]:
        entry.version = rng.choice((1, 6, 8, 10, 12, 17, 20, 1000, 0, -1))


def _graft(rng, model, graph):
    """Appends the first node of another seed, reading what this graph gives."""
    other, suffix = copy.deepcopy(rng.choice(seeds()).graph), f"/{len(graph.node)}"
    node = other.node[0]
    joint = {a.name: b.name for a, b in zip(other.input[:1], graph.output, strict=False)}
    node.input[:] = [joint.get(name, name and name + suffix) for name in node.input]
    node.output[:] = [name + suffix for name in node.output]
    for tensor in _tensors(other):
        tensor.name += suffix
    graph.input.extend(other.input[len(joint) :])
    graph.initializer.extend(other.initializer)
    graph.node.append(node)
    _give(graph, node)


_WEIGHTS = {
    _any_field: 6, _attribute: 7, _shape: 6, _size_everywhere: 2, _open_sizes: 1, _type: 3,
    _values: 6, _role: 2, _wiring: 4, _operator: 2, _opset: 1, _graft: 1,
}  # fmt: skip
