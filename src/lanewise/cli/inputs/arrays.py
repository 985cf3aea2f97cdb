"""Arrays from files and arguments, and how they are fitted to a model's input."""

import io
import json
import zipfile
import zlib
from tokenize import TokenError

import numpy as np

import lanewise as lw
from lanewise.cli.terminal import tensor_text
from lanewise.graph import NDArray, TensorInfo


def holds_arrays(data: bytes) -> bool:
    """Whether `data` starts as a .npy or .npz file does."""
    return data.startswith((b"\x93NUMPY", b"PK\x03\x04"))


def literal(text: str, info: TensorInfo) -> NDArray | None:
    """`zeros`, a number or a JSON list, as an array. Open sizes are 1."""
    shape = [size if isinstance(size, int) else 1 for size in info.shape]
    if text == "zeros":
        return np.zeros(shape, np.float32 if info.quant else info.dtype)
    try:
        value = np.array(json.loads(text))
    except (ValueError, RecursionError):
        return None
    return value if value.ndim else np.full(shape, value)


def decode_arrays(data: bytes) -> dict[str, NDArray]:
    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        found = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, MemoryError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise lw.ArgumentError(f"NumPy can't read it: {error}") from error
    return {name: array for name, array in found.items() if isinstance(array, np.ndarray)}


def fits(shape: tuple[int, ...], info: TensorInfo) -> bool:
    return info.any_rank or (
        len(shape) == len(info.shape)
        and all(
            size == wanted or not isinstance(wanted, int)
            for size, wanted in zip(shape, info.shape, strict=True)
        )
    )


def quantised(values: NDArray, info: TensorInfo) -> NDArray:
    if np.isnan(values).any():
        raise lw.ArgumentError(f"it holds NaN, which input {tensor_text(info)} can't")
    quant, limits = info.quant or lw.Quant(1.0), np.iinfo(info.dtype)
    scale, zero_point = _along_axis(quant, len(info.shape))
    levels = np.clip(np.rint(values / scale) + zero_point, limits.min, limits.max)
    return np.asarray(levels, info.dtype)


def _along_axis(quant: lw.Quant, rank: int) -> tuple[NDArray, NDArray]:
    """The scale and the zero point, shaped to broadcast against a tensor."""
    shape = () if quant.axis is None else (-1,) + (1,) * (rank - quant.axis % rank - 1)
    return np.reshape(quant.scale, shape), np.reshape(quant.zero_point, shape)


def converted(array: NDArray, info: TensorInfo) -> NDArray:
    """In the input's type. Floats may be rounded, but nothing else may change."""
    if array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            result = np.array(array, info.dtype, order="C")
        if info.dtype.kind == "f" or np.array_equal(result, array):
            return result
    elif array.dtype.kind == info.dtype.kind:
        return array
    raise lw.ArgumentError(f"its {array.dtype} values don't fit input {tensor_text(info)}")


def real_values(array: NDArray, quant: lw.Quant | None) -> NDArray:
    if quant is None or array.dtype.kind == "f":
        return array
    scale, zero_point = _along_axis(quant, array.ndim)
    return np.asarray((array.astype(np.float64) - zero_point) * scale)
