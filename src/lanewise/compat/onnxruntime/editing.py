"""Options that change the model are edits of its file, so the reader and the cache know none.

Only these need the `onnx` package, which is slow to import.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from lanewise.base.errors import ArgumentError, ModelError
from lanewise.base.files import replacing
from lanewise.formats.onnx.external import ExternalData
from lanewise.graph import NDArray

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto, TensorProto

_RANDOM = {
    "Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform",
    "RandomUniformLike",
}  # fmt: skip
#: A `seed` attribute is a float32, which has every whole number below this.
_SEEDS = 2**24
#: Before this IR version, every weight had to be listed among the inputs.
_FIRST_OVERRIDABLE = 4
_MOST_MESSAGE_BYTES = 2**31 - 2**20


@dataclass
class Edits:
    #: For open dimensions: by name, and by denotation in lower case.
    sizes: dict[str, int] = field(default_factory=dict)
    denoted_sizes: dict[str, int] = field(default_factory=dict)
    #: Other values for initialisers, and the names among them that the model must have.
    weights: dict[str, NDArray] = field(default_factory=dict)
    required: set[str] = field(default_factory=set)
    #: External data, by location.
    files: dict[str, bytes] = field(default_factory=dict)
    #: For the random operators that have none.
    seed: int | None = None
    #: The initialisers that become inputs.
    fed: tuple[str, ...] = ()
    #: Other shapes for inputs.
    shapes: dict[str, tuple[int | None, ...]] = field(default_factory=dict)


def edited(data: bytes, path: Path | None, edits: Edits) -> tuple[bytes, dict[str, bytes]]:
    """The model's bytes, and those of each file that it refers to, from beside `path`."""
    model = parsed(data)
    _set_sizes(model.graph, edits)
    _redeclare_inputs(model.graph, edits)
    if edits.seed is not None:
        _seed(model, edits.seed)
    external = ExternalData(path, edits.files | _replace_weights(model.graph, edits))
    for tensor in _all(model, "TensorProto"):
        _external_bytes(tensor, external)
    return model.SerializeToString(), external.files


def parsed(data: bytes) -> ModelProto:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return onnx.load_model_from_string(data)
    except DecodeError as error:
        raise ModelError(f"expected an .onnx model, but it can't be parsed: {error}") from None


def overridable(model: ModelProto) -> list[TensorProto]:
    """The initialisers that a run may be given, in the order of the inputs."""
    weights = {x.name: x for x in model.graph.initializer if model.ir_version >= _FIRST_OVERRIDABLE}
    return [weights[x.name] for x in model.graph.input if x.name in weights]


def save(data: bytes, files: Mapping[str, bytes], path: Path, beside: str, least: int) -> None:
    """Writes a model as one file, or with its weights of `least` bytes or more in the file that
    `beside` names. One that is too large for a message gets such a file anyway."""
    if files or beside:
        model, external = parsed(data), ExternalData(None, files)
        for tensor in _all(model, "TensorProto"):
            if (raw := _external_bytes(tensor, external)) is not None:
                tensor.raw_data = bytes(raw)
                tensor.ClearField("data_location")
                tensor.ClearField("external_data")
        if beside or len(data) + sum(map(len, files.values())) > _MOST_MESSAGE_BYTES:
            beside = beside or f"{path.name}.data"
            with replacing(path.parent / beside) as stream:
                _move_out(model, stream, beside, least)
        data = model.SerializeToString()
    with replacing(path) as stream:
        stream.write(data)


def _move_out(model: ModelProto, stream: BinaryIO, location: str, least: int) -> None:
    for graph in _all(model, "GraphProto"):
        for tensor in graph.initializer:
            if len(raw := tensor.raw_data) >= max(least, 1):
                _refer(tensor, location=location, offset=stream.tell(), length=len(raw))
                stream.write(raw)


def _set_sizes(graph: GraphProto, edits: Edits) -> None:
    sizes = dict(edits.sizes)
    for dimension in (x for end in graph.input for x in end.type.tensor_type.shape.dim):
        if (size := edits.denoted_sizes.get(dimension.denotation.lower())) is not None:
            if dimension.HasField("dim_value") and dimension.dim_value not in (-1, size):
                raise ArgumentError(
                    f"the dimension {dimension.denotation} is {dimension.dim_value} in the model, "
                    f"and can't be made {size}"
                )
            sizes[dimension.dim_param], dimension.dim_value = size, size
    for end in (*graph.input, *graph.output):
        for dimension in end.type.tensor_type.shape.dim:
            if dimension.dim_param and dimension.dim_param in sizes:
                dimension.dim_value = sizes[dimension.dim_param]


def _redeclare_inputs(graph: GraphProto, edits: Edits) -> None:
    for at in reversed(range(len(graph.initializer))):
        if graph.initializer[at].name in edits.fed:
            del graph.initializer[at]
    for end in graph.input:
        for size in edits.shapes.get(end.name, ()):
            end.type.tensor_type.shape.dim.add(dim_value=size)


def _seed(model: ModelProto, seed: int) -> None:
    from onnx.helper import make_attribute

    random = (node for node in _all(model, "NodeProto") if node.op_type in _RANDOM)
    for at, node in enumerate(random):
        if all(attribute.name != "seed" for attribute in node.attribute):
            node.attribute.append(make_attribute("seed", float((seed + at) % _SEEDS)))


def _replace_weights(graph: GraphProto, edits: Edits) -> dict[str, bytes]:
    """The new values are external data, since a message holds only 2 GB. Gives their files."""
    from onnx.helper import np_dtype_to_tensor_dtype

    if missing := edits.required - {x.name for x in graph.initializer}:
        raise ArgumentError(f"the model has no initialiser {min(missing)!r}")
    files: dict[str, bytes] = {}
    for tensor in graph.initializer:
        if (array := edits.weights.get(name := tensor.name)) is not None:
            code = np_dtype_to_tensor_dtype(array.dtype)
            if (code, array.shape) != (tensor.data_type, tuple(tensor.dims)):
                raise ArgumentError(
                    f"the initialiser {name!r} has shape {tuple(tensor.dims)} and ONNX's type "
                    f"{tensor.data_type}, but is given shape {array.shape} and type {code}"
                )
            files[location := f"given initialiser {len(files)}"] = array.tobytes()
            tensor.CopyFrom(type(tensor)(name=name, data_type=code, dims=array.shape))
            _refer(tensor, location=location)
    return files


def _refer(tensor: TensorProto, **entries: object) -> None:
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def _external_bytes(tensor: TensorProto, external: ExternalData) -> memoryview | None:
    if tensor.data_location != tensor.EXTERNAL:
        return None
    return external.read({x.key: x.value for x in tensor.external_data}, tensor.name)


def _all(message: Any, kind: str) -> Iterator[Any]:
    """The messages of this kind, at any depth."""
    if kind == message.DESCRIPTOR.name:
        yield message
    if message.DESCRIPTOR.name not in ("TensorProto", "ValueInfoProto"):
        for described, value in message.ListFields():
            if described.message_type:
                for part in [value] if hasattr(value, "ListFields") else value:
                    yield from _all(part, kind)
