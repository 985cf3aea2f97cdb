"""Element types, and the arrays in `TensorProto` and `SparseTensorProto` messages."""

import math

import numpy as np

from lanewise.base import limits
from lanewise.base.errors import ModelError, UnsupportedError
from lanewise.formats.blame import blaming
from lanewise.formats.onnx.external import ExternalData
from lanewise.formats.onnx.wire import Message
from lanewise.graph import DType, NDArray
from lanewise.graph.tensor import F32, U8, require_within_limits

_DIMS, _TYPE, _FLOATS, _INT32S, _STRINGS, _INT64S, _NAME, _RAW = 1, 2, 4, 5, 6, 7, 8, 9
_DOUBLES, _UINT64S, _EXTERNAL_ENTRIES, _IS_EXTERNAL = 10, 11, 13, 14

#: The types that NumPy itself has, with the field that holds each when it is not raw.
_TYPES: dict[int, tuple[DType, int]] = {
    code: (np.dtype(name), field)
    for code, (name, field) in {
        1: ("float32", _FLOATS),
        2: ("uint8", _INT32S),
        3: ("int8", _INT32S),
        4: ("uint16", _INT32S),
        5: ("int16", _INT32S),
        6: ("int32", _INT32S),
        7: ("int64", _INT64S),
        8: ("object", _STRINGS),
        9: ("bool", _INT32S),
        10: ("float16", _INT32S),
        11: ("float64", _DOUBLES),
        12: ("uint32", _UINT64S),
        13: ("uint64", _UINT64S),
        14: ("complex64", _FLOATS),
        15: ("complex128", _DOUBLES),
    }.items()
}
#: As weights, these can be read with any version of `onnx`.
_FOUR_BITS = (21, 22)
TEXT: DType = np.dtype(object)
_PLAIN = frozenset(dtype for dtype, _ in _TYPES.values() if dtype.kind != "O")


def dtype_of(code: int) -> DType:
    if code in _TYPES:
        return _TYPES[code][0]
    if code <= 0:
        raise ModelError(f"{code} is not an element type")
    from onnx.helper import tensor_dtype_to_np_dtype

    try:
        dtype: DType = np.dtype(tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise UnsupportedError(f"element type {code} is unknown to the onnx package") from None
    if dtype.kind in "iu" or dtype == F32:  # Older versions of it let a plain type stand in.
        raise UnsupportedError(f"element type {code} needs onnx 1.19 or later")
    return dtype


def is_plain(dtype: DType) -> bool:
    """Whether the operators compute on this type. Strings, bfloat16, 4 bits and so on are not."""
    return dtype in _PLAIN


def name_of(tensor: Message) -> str:
    return tensor.text(_NAME)


def read_array(tensor: Message, external: ExternalData) -> NDArray:
    """The elements. Raw ones are a read-only view of the file."""
    name, code = name_of(tensor), tensor.integer(_TYPE)
    dtype = U8 if code in _FOUR_BITS else dtype_of(code)
    shape = _checked_shape(tensor.integers(_DIMS), dtype, name)
    raw = tensor.chunks(_RAW)[-1] if _RAW in tensor else None
    if tensor.integer(_IS_EXTERNAL):
        raw = external.read(tensor.pairs(_EXTERNAL_ENTRIES), name)
    if code not in _TYPES:
        return _read_with_onnx(tensor, raw)
    data = _typed(tensor, *_TYPES[code]) if raw is None or dtype.kind == "O" else np.asarray(raw)
    if data.nbytes != math.prod(shape) * dtype.itemsize:
        raise ModelError(
            f"tensor {name!r} of shape {shape} and type {dtype} needs "
            f"{math.prod(shape) * dtype.itemsize} bytes, but has {data.nbytes}"
        )
    # Kernels take a bool to be 0 or 1.
    return (data != 0 if dtype.kind == "b" else data.view(dtype)).reshape(shape)


def read_sparse_array(sparse: Message, external: ExternalData, unpacked: limits.Tally) -> NDArray:
    values, indices = (read_array(sparse.message(field), external) for field in (1, 2))
    name = name_of(sparse.message(1))
    shape = _checked_shape(sparse.integers(3), values.dtype, name)
    unpacked.add(math.prod(shape) * values.itemsize)
    dense = np.zeros(shape, values.dtype)
    try:
        flat = np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices
        dense.reshape(-1)[flat] = values
    except (IndexError, TypeError, ValueError) as error:
        raise ModelError(f"the indices of sparse tensor {name!r} are wrong: {error}") from None
    return dense


def _checked_shape(dims: NDArray, dtype: DType, name: str) -> tuple[int, ...]:
    shape = tuple(dims.tolist())
    with blaming(f"tensor {name!r}"):
        require_within_limits(shape, dtype)
        if min(shape, default=0) < 0:
            raise ModelError(f"the shape {shape} has a negative size")
    return shape


def _typed(tensor: Message, dtype: DType, field: int) -> NDArray:
    if field == _STRINGS:
        return np.array(tensor.texts(field), object)
    if field in (_FLOATS, _DOUBLES):
        return tensor.reals(field, "<f4" if field == _FLOATS else "<f8")
    return tensor.integers(field).astype(f"u{dtype.itemsize}")


def _read_with_onnx(tensor: Message, raw: memoryview | None) -> NDArray:
    from onnx import TensorProto, numpy_helper

    try:
        proto = TensorProto.FromString(bytes(tensor.data))
        if raw is not None:
            proto.raw_data, proto.data_location = bytes(raw), TensorProto.DEFAULT
        return np.asarray(numpy_helper.to_array(proto))
    except Exception as error:
        raise ModelError(f"tensor {name_of(tensor)!r} can't be decoded: {error}") from None
