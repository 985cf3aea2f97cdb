"""The dictionaries in which LiteRT's interpreter describes a file."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.formats.tflite import schema
from lanewise.formats.tflite.file import File
from lanewise.formats.tflite.tensors import index_list
from lanewise.graph import NDArray


def _ints(values: Any) -> NDArray:
    return np.array(values, np.int64).astype(np.int32)


def _scalar_type(tensor: schema.Tensor) -> type:
    if tensor.type in schema.DTYPES:
        return schema.outer_dtype(tensor.type).type
    return np.bytes_ if tensor.type == schema.TYPES.index("string") else np.object_


def tensor_details(
    tensor: schema.Tensor, index: int, shape: Sequence[int], compress_zero_points: bool
) -> dict[str, Any]:
    given = tensor.quantization
    if given is None or not given.scale:
        details = given.details if given else None
        given = schema.Quantization(details=details)
    scales, zero_points = given.scale, given.zero_point or (0,) * len(given.scale)
    if len(set(zero_points)) == 1:
        zero_points = zero_points[:1] * (1 if compress_zero_points else len(scales))
    return {
        "name": tensor.name,
        "index": index,
        "shape": _ints(shape),
        "shape_signature": _ints(tensor.shape_signature or shape),
        "dtype": _scalar_type(tensor),
        "quantization": (scales[0], zero_points[0]) if len(scales) == 1 else (0.0, 0),
        "quantization_parameters": {
            "scales": np.array(scales, np.float32),
            "zero_points": _ints(zero_points),
            "quantized_dimension": given.quantized_dimension,
            "block_size": given.details.fields.get("block_size", 0) if given.details else 0,
        },
        "sparsity_parameters": _sparsity_details(tensor.sparsity) if tensor.sparsity else {},
    }


def _sparsity_details(sparsity: schema.Sparsity) -> dict[str, Any]:
    def level_details(level: schema.DimensionMetadata) -> dict[str, Any]:
        if level.format == 0:
            return {"format": 0, "dense_size": level.dense_size}
        lists = {"array_segments": level.array_segments, "array_indices": level.array_indices}
        return {"format": 1} | {name: _ints(index_list(each)) for name, each in lists.items()}

    return {
        "traversal_order": _ints(sparsity.traversal_order),
        **({"block_map": _ints(sparsity.block_map)} if sparsity.block_map else {}),
        "dim_metadata": list(map(level_details, sparsity.dim_metadata)),
    }


def operator_details(file: File, index: int) -> dict[str, Any]:
    main = file.model.subgraphs[0]
    operator = main.operators[index]
    return {
        "index": index,
        "op_name": file.name(operator),
        "inputs": _ints(operator.inputs),
        "outputs": _ints(operator.outputs),
        "operand_types": [_scalar_type(main.tensors[i]) for i in operator.inputs if i != -1],
        "result_types": [_scalar_type(main.tensors[i]) for i in operator.outputs],
    }


def signature_details(file: File) -> dict[str, dict[str, dict[str, int]]]:
    """The tensor behind each name, for each signature. Names are in alphabetical order."""

    def by_name(ends: Sequence[schema.TensorMap]) -> dict[str, int]:
        return dict(sorted((end.name, end.tensor_index) for end in ends))

    return {
        each.signature_key: {"inputs": by_name(each.inputs), "outputs": by_name(each.outputs)}
        for each in file.model.signature_defs
    }
