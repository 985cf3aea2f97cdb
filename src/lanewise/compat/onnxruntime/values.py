"""`OrtValue`: a NumPy array, often over memory that the caller owns."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, UnsupportedError, needing_memory
from lanewise.base.memory import address_of
from lanewise.compat.onnxruntime.devices import OrtMemoryInfo, require_cpu
from lanewise.compat.onnxruntime.errors import as_kind, raising
from lanewise.compat.onnxruntime.type_names import type_of_value
from lanewise.formats.onnx.tensors import dtype_of
from lanewise.graph import DType, NDArray

#: ONNX Runtime packs these several to a byte, and NumPy doesn't.
_PACKED = ("int2", "uint2", "int4", "uint4", "float4_e2m1fn")


class OrtValue:
    """A tensor. A run may also give a sequence or a map, or None for an empty optional."""

    def __init__(self, ortvalue: Any) -> None:
        self.content: Any = content_of(ortvalue)

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """Shares the array's memory, if that is dense."""
        require_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    @raising(RuntimeError)
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray, onnx_element_type: int) -> OrtValue:
        """The same bits as another type, such as bfloat16."""
        dtype = _dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise ArgumentError(f"{data.dtype} can't stand for {dtype}, whose size differs")
        return cls(np.asarray(data, order="C").view(dtype))

    @classmethod
    @raising(RuntimeError)
    @needing_memory("for the value")
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> OrtValue:
        require_cpu(device_type)
        return cls(np.zeros(_shape(shape), _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        """Shares the memory of a tensor, or of a capsule."""
        if hasattr(data, "__dlpack__"):
            return cls.ortvalue_from_numpy(np.from_dlpack(data))
        holder: Any = type("Holder", (), {"__dlpack__": lambda self, **_: data})()
        # NumPy takes a capsule to be read-only, but it may be bound as an output.
        array = np.asarray(np.from_dlpack(holder), order="C")
        return cls(array_at(address_of(array), array.shape, array.dtype, owner=array))

    def numpy(self) -> NDArray:
        if not isinstance(self.content, np.ndarray):
            error = ArgumentError(f"the value is no tensor, but {self.data_type()}")
            raise as_kind(error, RuntimeError)
        return self.content

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()

    to_dlpack = __dlpack__

    def data_ptr(self) -> int:
        return address_of(self.numpy())

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return type_of_value(self.content)

    def element_type(self) -> int:
        """As in `onnx.TensorProto`."""
        dtype = self.numpy().dtype
        return next(code for code in itertools.count(1) if dtype_of(code) == dtype)

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self.content is not None

    def is_tensor(self) -> bool:
        return isinstance(self.content, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return self.data_type().startswith("seq(tensor")

    def is_sparse_tensor(self) -> bool:
        return False

    @raising(RuntimeError)
    def update_inplace(self, data: Any = None, *, np_arr: NDArray | None = None) -> None:
        """Copies as many elements of the same type. `np_arr` is the older name of `data`."""
        own, given = self.numpy(), np.asarray(np_arr if data is None else data)
        if (own.size, own.dtype) != (given.size, given.dtype) or not own.flags.writeable:
            raise ArgumentError(f"{described(own)} can't be updated with {described(given)}")
        own[...] = given.reshape(own.shape)

    def _get_c_value(self) -> OrtValue:
        return self

    #: Programs reach through ONNX Runtime's wrapper for `to_dlpack`.
    _ortvalue = property(_get_c_value)


class OrtValueVector(list[OrtValue]):
    def push_back(self, value: Any, is_bool_tensor: bool = False) -> None:
        self.append(value if isinstance(value, OrtValue) else OrtValue.from_dlpack(value))

    def element_type_at(self, index: int) -> int:
        return self[index].element_type()

    def dlpack_at(self, index: int) -> Any:
        return self[index].to_dlpack()

    def to_dlpacks(self, to_tensor: Callable[[Any], Any] | None) -> list[Any]:
        capsules = [value.to_dlpack() for value in self]
        return list(map(to_tensor, capsules)) if to_tensor else capsules

    def reserve(self, count: int = 0) -> None:
        """Does nothing: a list manages its own room."""

    shrink_to_fit = reserve


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    if len(src) != len(dst):
        raise ArgumentError(f"there are {len(src)} tensors to copy, but {len(dst)} places")
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)


def content_of(value: Any) -> Any:
    return value.content if isinstance(value, OrtValue) else value


def described(array: NDArray) -> str:
    return f"{'' if array.flags.writeable else 'read-only '}{array.dtype}{list(array.shape)}"


def array_at(address: int, shape: Sequence[int], element_type: Any, owner: Any = None) -> NDArray:
    """An array over the memory at `address`, which must stay alive unless `owner` keeps it so."""
    shape, dtype = _shape(shape), _dtype(element_type)
    if not math.prod(shape):  # An empty tensor may have no address.
        return np.empty(shape, dtype)
    if address <= 0 or dtype.hasobject:
        raise ArgumentError(f"there can be no tensor of {dtype} at the address {address}")
    raw = {"version": 3, "data": (address, False), "shape": shape, "typestr": f"|V{dtype.itemsize}"}
    return np.asarray(SimpleNamespace(__array_interface__=raw, owner=owner)).view(dtype)


def _shape(sizes: Sequence[int]) -> tuple[int, ...]:
    if not all(isinstance(size, int | np.integer) and size >= 0 for size in sizes):
        raise ArgumentError(f"the shape is {sizes}, but sizes must be numbers, zero or more")
    return tuple(map(int, sizes))


def _dtype(element_type: Any) -> DType:
    """From NumPy's type, or ONNX's number for it."""
    dtype = dtype_of(element_type) if isinstance(element_type, int) else np.dtype(element_type)
    if dtype.name in _PACKED:
        raise UnsupportedError(f"an OrtValue can't hold packed {dtype}: pass an array to `run`")
    return np.dtype(dtype.str) if dtype.kind in "iu" else dtype  # `longlong` is not `int64`.
