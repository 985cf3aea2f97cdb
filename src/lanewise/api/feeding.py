"""Checks what callers feed a model."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.graph import DType, NDArray, TensorInfo
from lanewise.graph.containers import OBJECT, boxed, unboxed
from lanewise.graph.tensor import Container, OnDevice


def in_order(feeds: Any, infos: Sequence[TensorInfo]) -> list[Any]:
    """The values of a mapping by input name, in the model's order."""
    names = [info.name for info in infos]
    if not isinstance(feeds, Mapping):
        raise ArgumentError(
            f"run takes a dict with the keys {names}, but got {type(feeds).__name__}: "
            "to pass arrays by position, call the model itself"
        )
    for name in feeds:
        if name not in names:
            close = difflib.get_close_matches(str(name), names, n=1)
            hint = f": did you mean {close[0]!r}?" if close else ""
            raise ArgumentError(f"there is no input {name!r}; the model takes {names}{hint}")
    needed = (x.name for x in infos if not (x.container and x.container.kind == "optional"))
    if missing := [name for name in needed if name not in feeds]:
        raise ArgumentError(f"input {missing[0]!r} is missing; the model takes {names}")
    return [feeds.get(name) for name in names]


def checked_inputs(values: Sequence[Any], infos: Sequence[TensorInfo]) -> list[NDArray]:
    """An array on the GPU stays as it is."""
    if len(values) != len(infos):
        names = [info.name for info in infos]
        raise ArgumentError(f"the model takes {len(infos)} inputs, {names}, but got {len(values)}")
    return [*map(_fed, values, infos)]


def check_shape(shape: tuple[int, ...], info: TensorInfo) -> None:
    if info.any_rank or _fits(shape, info):
        return
    hint = ""
    if _fits((1, *shape), info):
        hint = ": add a batch axis with x[None]"
    elif len(shape) == 4 and _fits((shape[0], *shape[2:], shape[1]), info):
        hint = ": put the channels last with x.transpose(0, 2, 3, 1)"
    elif len(shape) == 4 and _fits((shape[0], shape[3], *shape[1:3]), info):
        hint = ": put the channels first with x.transpose(0, 3, 1, 2)"
    raise ArgumentError(
        f"input {info.name!r} has shape {shape}, but the model takes {info.shape}{hint}"
    )


def _fed(value: Any, info: TensorInfo) -> NDArray:
    return boxed(_content(value, info, info.container)) if info.container else _checked(value, info)


def _content(value: Any, info: TensorInfo, container: Container) -> Any:
    """Shapes in a container are not held to the file's, as they aren't by ONNX Runtime."""
    element = replace(container.element, any_rank=True)
    if container.kind == "optional":
        return None if value is None else _fed(value, element)
    if container.kind == "sequence" and isinstance(value, list | tuple):
        return [unboxed(_fed(item, element)) for item in value]
    if container.key is not None and isinstance(value, Mapping):
        keys, values = (_kinds_for(x) for x in (container.key, element.dtype))
        for key, item in value.items():
            if not (isinstance(key, keys) and isinstance(item, values)):
                raise ArgumentError(
                    f"input {info.name!r} has the entry {key!r:.40}: {item!r:.40}, "
                    f"but the model takes a {info.type_name}"
                )
        return dict(value)
    wanted = "dict" if container.kind == "map" else "list"
    raise ArgumentError(
        f"input {info.name!r} is a {type(value).__name__}, but the model takes a "
        f"{info.type_name}: give a {wanted}"
    )


def _kinds_for(dtype: DType) -> type:
    return {"O": str, "f": Real}.get(dtype.kind, Integral)


def _fits(shape: tuple[int, ...], info: TensorInfo) -> bool:
    pairs = zip(shape, info.shape, strict=False)
    return len(shape) == len(info.shape) and all(a == b or type(b) is not int for a, b in pairs)


def _checked(value: Any, info: TensorInfo) -> Any:
    array = (
        value
        if type(value) is np.ndarray or isinstance(value, OnDevice)
        else _as_array(value, info)
    )
    is_text = info.dtype.kind == "O" and array.dtype.kind in "OUS"
    if array.dtype != info.dtype and array.dtype.newbyteorder("=") != info.dtype and not is_text:
        hint = f"convert it with x.astype(np.{info.dtype.type.__name__})"
        if info.quant and array.dtype.kind == "f":
            hint = f"quantise it with scale {info.quant.scale}, zero point {info.quant.zero_point}"
        raise ArgumentError(
            f"input {info.name!r} is {array.dtype}, but the model takes {info.dtype}: {hint}"
        )
    check_shape(array.shape, info)
    if is_text:
        return _as_text(array)
    return array if isinstance(array, OnDevice) else array.astype(info.dtype, copy=False)


def _as_text(array: Any) -> NDArray:
    """As in ONNX Runtime, any object stands for its `str`. A table's gaps are often NaN or None."""
    texts = [
        str(x, "utf-8", "backslashreplace") if isinstance(x, bytes) else str(x) for x in array.flat
    ]
    return np.array(texts, OBJECT).reshape(array.shape)


def _as_array(value: Any, info: TensorInfo) -> NDArray:
    """Python's own numbers and lists have no type, so they take the input's if they fit it."""
    try:
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
            return np.from_dlpack(value)
        array = np.asarray(value)
        if type(value) in (list, tuple, int, float, bool) and array.dtype.kind in "biuf":
            converted = array.astype(info.dtype)
            if info.dtype.kind == "f" or np.array_equal(converted, array):
                return converted
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise ArgumentError(f"input {info.name!r} can't be read as an array: {error}") from None
    return array
