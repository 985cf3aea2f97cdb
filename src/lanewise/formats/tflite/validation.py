"""Checks a file's indices, sizes and references, so that what reads it can trust them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lanewise.base import limits
from lanewise.base.errors import ModelError, UnsupportedError
from lanewise.formats.blame import blaming
from lanewise.formats.tflite import schema
from lanewise.formats.tflite.builtins import ACTIVATIONS
from lanewise.formats.tflite.file import File
from lanewise.formats.tflite.operators import translation_of
from lanewise.formats.tflite.tensors import quant_of, stored_size
from lanewise.graph import DType
from lanewise.graph.tensor import BOOL, require_within_limits

_POSITIVE_OPTIONS = ("stride_", "dilation_", "filter_", "block_size", "num_splits", "rank")
_CHOICES = {"padding": 2, "mode": 2, "fused_activation_function": len(ACTIVATIONS)}


def validate(file: File) -> None:
    model = file.model
    if model.version != schema.VERSION:
        raise ModelError(f"the schema's version is {model.version}, but must be {schema.VERSION}")
    if not model.subgraphs:
        raise ModelError("the file has no subgraph")
    count = sum(len(subgraph.operators) for subgraph in model.subgraphs)
    limits.require("nodes", count, "the model has {} operators")
    unpacked = limits.Tally("unpacked_bytes", "sparse weights unpack to {} bytes or more")
    for index in range(len(model.subgraphs)):
        _check_subgraph(file, index, unpacked)
    for signature in model.signature_defs:
        with blaming(f"signature {signature.signature_key!r}"):
            _check_indices([signature.subgraph_index], model.subgraphs, "subgraph")
            subgraph = model.subgraphs[signature.subgraph_index]
            ends = [end.tensor_index for end in signature.inputs + signature.outputs]
            _check_indices(ends, subgraph.tensors, "tensor")
    _check_calls(file)


def require_supported(file: File, entry: int) -> None:
    """For one subgraph and all that it runs. What only other signatures need may be missing."""
    if missing := list(dict.fromkeys(missing_for(file, entry))):
        hint = " A custom operator can be added with @lanewise.custom_op."
        is_custom = any(item.startswith("custom") for item in missing)
        raise UnsupportedError(
            f"the model needs what lanewise lacks: {', '.join(missing)}.{hint * is_custom}"
        )


def _check_shape(shape: Sequence[int], dtype: DType) -> None:
    require_within_limits(tuple(shape), dtype)
    if min(shape, default=0) < 0:
        raise ModelError(f"the shape {shape} has a negative size")


def _check_indices(indices: Sequence[int], among: Sequence[object], what: str) -> None:
    for index in indices:
        if not 0 <= index < len(among):
            raise ModelError(f"it refers to {what} {index}, but there are {len(among)}")


def _check_subgraph(file: File, index: int, unpacked: limits.Tally) -> None:
    subgraph = file.model.subgraphs[index]
    unchecked = dict(enumerate(subgraph.tensors))

    def check_tensors(indices: Sequence[int]) -> None:
        _check_indices(indices, subgraph.tensors, "tensor")
        for tensor in filter(None, (unchecked.pop(i, None) for i in indices)):
            with blaming(f"tensor {tensor.name!r}"):
                _check_tensor(file, tensor, unpacked)

    for position, operator in enumerate(subgraph.operators):
        with blaming(f"operator #{position} of subgraph {index}"):
            _check_indices([operator.opcode_index], file.model.operator_codes, "operator code")
        with blaming(file.label(index, position)):
            given = [tensor for tensor in operator.inputs if tensor != -1]
            check_tensors([*given, *operator.outputs, *operator.intermediates])
            _check_indices(file.callees(operator), file.model.subgraphs, "subgraph")
            _check_options(file.options(operator))
    with blaming(f"subgraph {index}"):
        check_tensors([*subgraph.inputs, *subgraph.outputs, *unchecked])
        if len(set(subgraph.inputs)) < len(subgraph.inputs):
            raise ModelError(f"its inputs {subgraph.inputs} name a tensor twice")


def _check_tensor(file: File, tensor: schema.Tensor, unpacked: limits.Tally) -> None:
    dtype = schema.DTYPES.get(tensor.type, BOOL)
    _check_shape(tensor.shape, dtype)
    _check_shape([max(size, 0) for size in tensor.shape_signature or ()], dtype)
    if tensor.sparsity is not None:
        unpacked.add(math.prod(tensor.shape) * dtype.itemsize)
    quant_of(tensor)
    raw = file.buffer(tensor.buffer)
    if raw is not None and tensor.type in schema.DTYPES and tensor.sparsity is None:
        size = stored_size(tensor, math.prod(tensor.shape))
        if raw.size < size:
            raise ModelError(f"the shape {tensor.shape} takes {size} bytes, but has {raw.size}")


def _check_options(options: Mapping[str, Any]) -> None:
    """What is wrong whatever the shapes are, and so even in a branch that may never run."""
    for name, value in options.items():
        if name.startswith(_POSITIVE_OPTIONS) and value <= 0:
            raise ModelError(f"{name} is {value}, but must be positive")
        # StableHLO's `padding` is widths, and no choice.
        if name in _CHOICES and isinstance(value, int) and not 0 <= value < _CHOICES[name]:
            raise ModelError(f"{name} is {value}, but must be 0 to {_CHOICES[name] - 1}")


def _check_calls(file: File) -> None:
    subgraphs = file.model.subgraphs
    measured: dict[int, tuple[int, int]] = {}

    def measure(index: int, callers: tuple[int, ...]) -> tuple[int, int]:
        """How deep a subgraph's calls go, and how many operators they come to."""
        depth, count = 0, len(subgraphs[index].operators)
        for position, operator in enumerate(subgraphs[index].operators):
            for callee in file.callees(operator):
                label = file.label(index, position)
                if callee in callers:
                    raise ModelError(f"{label}: subgraph {callee} calls itself")
                if callee not in measured:
                    limits.require("depth", len(callers), f"{label}: subgraphs nest {{}} deep")
                    measured[callee] = measure(callee, (*callers, callee))
                below, operators = measured[callee]
                depth, count = max(depth, below + 1), count + operators
                limits.require("depth", depth, f"{label}: subgraphs nest {{}} deep")
                limits.require("nodes", count, f"{label}: its calls expand to {{}} operators")
        return depth, count

    for index in range(len(subgraphs)):
        measure(index, (index,))


def missing_for(file: File, entry: int) -> Iterator[str]:
    for index in sorted(file.reached_from(entry)):
        subgraph = file.model.subgraphs[index]
        used = {*subgraph.inputs, *subgraph.outputs}
        for operator in subgraph.operators:
            used.update(operator.inputs, operator.outputs)
            kind, name = file.kind(operator), file.name(operator)
            if translation_of(kind, name) is None:
                yield f"custom operator {name!r}" if kind == "CUSTOM" else f"operator {name}"
            elif (options := file.stored_options(operator)) and options.is_newer:
                yield f"options of {name} from a newer schema"
        for tensor in (subgraph.tensors[i] for i in sorted(used - {-1})):
            if tensor.type not in schema.DTYPES and tensor.type != schema.RESOURCE:
                known = 0 <= tensor.type < len(schema.TYPES)
                yield f"tensors of type {schema.TYPES[tensor.type] if known else tensor.type}"
            details = tensor.quantization.details if tensor.quantization else None
            if details and (details.member != schema.BLOCKWISE or details.is_newer):
                yield f"quantisation details of type {details.member}"
            if tensor.external_buffer:
                yield "weights in other files"
