"""Types as ONNX Runtime writes them, such as "tensor(float)", and `NodeArg`."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lanewise.graph import DType, TensorInfo

_NAMES = {
    "float32": "float",
    "float64": "double",
    "object": "string",
    "float8_e8m0fnu": "float8e8m0",
    "float4_e2m1fn": "float4e2m1",
}


@dataclass(unsafe_hash=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None] = field(hash=False)


def node_arg(info: TensorInfo) -> NodeArg:
    is_optional = info.container and info.container.kind == "optional"
    shape = info.container.element.shape if info.container and is_optional else info.shape
    return NodeArg(info.name, _declared_type(info), list(shape))


def _declared_type(info: TensorInfo) -> str:
    if (container := info.container) is None:
        return f"tensor({_element(info.dtype)})"
    element = _declared_type(container.element)
    if container.key is not None:
        return f"map({_element(container.key)},{element})"
    return f"{'seq' if container.kind == 'sequence' else 'optional'}({element})"


def type_of_value(value: Any) -> str:
    """An empty list, dict or optional doesn't tell what it would hold."""
    if isinstance(value, list):
        return f"seq({type_of_value(value[0]) if value else 'tensor()'})"
    if isinstance(value, dict):
        key, item = next(iter(value.items()), (0, 0.0))
        return f"map({_element(_dtype_of(key))},{type_of_value(item)})"
    return "optional()" if value is None else f"tensor({_element(_dtype_of(value))})"


def _dtype_of(value: Any) -> DType:
    return np.dtype(np.float32) if type(value) is float else np.asarray(value).dtype


def _element(dtype: DType) -> str:
    return "string" if dtype.kind in "US" else _NAMES.get(dtype.name, dtype.name.replace("_", ""))
