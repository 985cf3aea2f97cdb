"""The types of outputs that a file leaves out, where no graph can be built to show them."""

from collections.abc import Sequence
from dataclasses import replace

import onnx

from lanewise.formats.onnx.structure import Declared
from lanewise.formats.onnx.tensors import dtype_of


def with_inferred_types(outputs: Sequence[Declared], model: bytes) -> Sequence[Declared]:
    """By ONNX's own inference. What that can't tell stays unsaid."""
    try:
        graph = onnx.shape_inference.infer_shapes(bytes(model)).graph
    except Exception:
        return outputs
    codes = {x.name: x.type.tensor_type.elem_type for x in (*graph.output, *graph.value_info)}
    return [
        replace(x, dtype=dtype_of(codes[x.name])) if x.dtype is None and codes.get(x.name) else x
        for x in outputs
    ]
