"""Tensors, and how a model describes its inputs and outputs."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from lanewise.base import limits
from lanewise.base.errors import ArgumentError
from lanewise.graph.dims import Dim, Expr, Shape, is_fixed, product

DType: TypeAlias = np.dtype[Any]
NDArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]

BOOL: DType = np.dtype(np.bool_)
F16: DType = np.dtype(np.float16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)
I8: DType = np.dtype(np.int8)
I16: DType = np.dtype(np.int16)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
U8: DType = np.dtype(np.uint8)
U16: DType = np.dtype(np.uint16)
U32: DType = np.dtype(np.uint32)
U64: DType = np.dtype(np.uint64)


@dataclass(frozen=True)
class Quant:
    """How integers stand for real numbers: real = (integer − zero_point) · scale.

    With an `axis`, `scale` and `zero_point` are tuples that hold one value for each index of it.

    >>> Quant(scale=0.176, zero_point=121).scale
    0.176
    """

    scale: float | tuple[float, ...]
    zero_point: int | tuple[int, ...] = 0
    axis: int | None = None


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Two tensors are the same only if they are one object.

    A constant has a `value`. Where that holds open sizes, as a shape does, it is an array of
    objects, and `dtype` is the type that it has at run time.
    """

    shape: Shape
    dtype: DType
    value: NDArray | None = field(default=None, repr=False)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def holds_sizes(self) -> bool:
        return self.value is not None and self.value.dtype == object != self.dtype

    @property
    def data(self) -> NDArray | None:
        """The value, if it is plain numbers."""
        return None if self.holds_sizes else self.value


class OnDevice:
    """A user's array that lies on a GPU. Only the user may bring it into the CPU's memory."""

    shape: tuple[int, ...]
    dtype: DType


def is_bfloat16(dtype: DType) -> bool:
    """NumPy has it only from the package ml_dtypes."""
    return dtype.kind == "V" and dtype.name == "bfloat16"


def is_number_type(dtype: DType) -> bool:
    """Whether kernels can hold and move it."""
    return dtype.kind in "biufc" or is_bfloat16(dtype)


def require_within_limits(shape: Shape, dtype: DType) -> None:
    """For a tensor that a file names. Its open sizes are held to the limits by each run."""
    limits.require("rank", len(shape), "a tensor has {} axes")
    require_bytes_within_limit(shape, dtype)


def require_bytes_within_limit(shape: Shape, dtype: DType) -> None:
    limits.require_tensor([n for n in shape if not isinstance(n, Expr)], dtype.itemsize)


def constant(value: Any, dtype: Any = None) -> Tensor:
    """A constant tensor. `value` may hold open sizes, and is then int64 unless told otherwise."""
    array = np.asarray(value)
    if array.dtype == object and all(isinstance(x, Expr | int | np.integer) for x in array.flat):
        dtype = I64 if dtype is None else dtype
        if not is_fixed(array.flat):
            return Tensor(array.shape, np.dtype(dtype), array)
    try:
        array = np.asarray(array, dtype)
    except OverflowError:
        raise ArgumentError(f"{array.tolist()!r:.80} does not fit {np.dtype(dtype)}") from None
    return Tensor(array.shape, array.dtype, array)


@dataclass(frozen=True)
class TensorInfo:
    """An input or output of a model. An open dimension is its name, or None if it has none."""

    name: str
    shape: tuple[int | str | None, ...]
    dtype: DType
    quant: Quant | None = None
    #: Whether the file leaves even the number of axes open. `shape` is then empty.
    any_rank: bool = field(default=False, repr=False)
    #: What it is if it is no tensor. `shape` is then empty, and `dtype` is `object`.
    container: Container | None = field(default=None, repr=False)
    #: The strings that a classifier chooses among, or the keys of its maps. The graph gives only
    #: the indices of those strings, or the maps' values as rows.
    labels: tuple[int | str, ...] = field(default=(), repr=False)

    @property
    def type_name(self) -> str:
        """As "float32", or "sequence of map from int64 to float32"."""
        if self.container is None:
            return str(self.dtype)
        kind, element, key = self.container.kind, self.container.element, self.container.key
        text = f"{kind} {'of' if key is None else f'from {key} to'} {element.type_name}"
        return text.replace("object", "string")


@dataclass(frozen=True)
class Container:
    """A list, a dict, or something that may be None."""

    kind: Literal["sequence", "map", "optional"]
    element: TensorInfo
    #: The type of a map's keys.
    key: DType | None = None
