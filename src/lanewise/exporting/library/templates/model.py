"""Made by lanewise export. Runs the library in this folder, and needs only NumPy.

outputs = Model(threads=1).run({"name": array})
"""

from __future__ import annotations

import ctypes as c
import os
import sys
import threading
import weakref
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_NAME = "@name@"
_FOLDER = Path(__file__).resolve().parent
_TYPES = ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16")
OK, BAD_ARGUMENT, BAD_DATA, BAD_WEIGHTS, UNSUPPORTED_CPU, NO_MEMORY = range(6)


class Error(ValueError):
    """A call has failed. `status` is one of this module's constants."""

    def __init__(self, message: str, status: int = BAD_ARGUMENT) -> None:
        super().__init__(message)
        self.status = status


class Tensor(NamedTuple):
    """An open size is None. An integer stands for (integer - zero_point) * scale, if not 0."""

    name: str
    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]
    scale: float
    zero_point: int


class _Shape(c.Structure):
    _fields_ = (("rank", c.c_int), ("sizes", c.POINTER(c.c_int64)))


class _Tensor(c.Structure):
    _fields_ = (
        ("name", c.c_void_p), ("name_bytes", c.c_size_t), ("shape", _Shape), ("bytes", c.c_size_t),
        ("type", c.c_int), ("scale", c.c_float), ("zero_point", c.c_int32),
    )  # fmt: skip

    def sizes(self) -> tuple[int, ...]:
        return tuple(self.shape.sizes[: self.shape.rank])

    def described(self) -> Tensor:
        name = c.string_at(self.name, self.name_bytes).decode(errors="surrogatepass")
        shape = tuple(None if size < 0 else size for size in self.sizes())
        return Tensor(name, shape, np.dtype(_TYPES[self.type]), self.scale, self.zero_point)


class _Options(c.Structure):
    _fields_ = (
        ("threads", c.c_int), ("target", c.c_char_p), ("weights", c.c_void_p),
        ("weights_bytes", c.c_size_t), ("caller_workspace", c.c_bool),
    )  # fmt: skip


@cache
def _function(name: str, result: Any = c.c_int) -> Any:
    file = {"win32": "{}.dll", "darwin": "lib{}.dylib"}.get(sys.platform, "lib{}.so")
    function = c.CDLL(str(_FOLDER / file.format(_NAME)))[f"{_NAME}_{name}"]
    function.restype = result
    return function


class Model:
    """Threads that share a model take turns. For runs side by side, give each its own."""

    def __init__(
        self,
        threads: int = 1,
        *,
        target: str | None = None,
        weights: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(threads, int) or not 0 < threads < 2**31:
            raise Error(f"threads is {threads!r}, but must be a positive number")
        self._handle, self._lock = c.c_void_p(), threading.Lock()
        path = os.fsencode(_FOLDER / f"{_NAME}.weights" if weights is None else weights)
        options = _Options(threads, None if target is None else target.encode())
        status = _function("create")(c.byref(self._handle), path, c.byref(options))
        # Not at exit, when a daemon thread may still be in a run.
        weakref.finalize(self, _function("destroy", None), self._handle).atexit = False
        if status == BAD_WEIGHTS and weights is None and "another export" in self._message():
            raise Error(f"{self._message()}. If you have just exported it, restart Python", status)
        self._check(status)
        self.target: str = _function("target", c.c_char_p)(self._handle).decode()
        inputs, self._outputs = self._tensors("input"), self._tensors("output")
        self.inputs = [x.described() for x in inputs]
        self.outputs = [x.described() for x in self._outputs]
        self._names = {x.name for x in self.inputs}
        self._shapes: list[tuple[int, ...]] | None = None
        self._output_shapes: list[tuple[int, ...]] = []
        # Each is an array of pairs: an address and a number of bytes.
        self._sources = (c.c_size_t * (2 * len(self.inputs)))()
        self._destinations = (c.c_size_t * (2 * len(self.outputs)))()
        self._run = _function("run")

    def run(self, inputs: Mapping[str, Any]) -> dict[str, np.ndarray[Any, Any]]:
        """New arrays by the outputs' names, from arrays by the inputs' names."""
        if not isinstance(inputs, Mapping) or inputs.keys() != self._names:
            given = list(inputs) if isinstance(inputs, Mapping) else type(inputs).__name__
            raise Error(f"run takes a dict of {[x.name for x in self.inputs]}, but got {given}")
        arrays = [_dense(inputs[x.name], x) for x in self.inputs]
        with self._lock:
            if (shapes := [x.shape for x in arrays]) != self._shapes:
                self._resize(shapes)
            pairs = zip(self._output_shapes, self.outputs, strict=True)
            results = [np.empty(shape, x.dtype) for shape, x in pairs]
            self._sources[:], self._destinations[:] = _places(arrays), _places(results)
            self._check(self._run(self._handle, self._sources, self._destinations))
        return {x.name: result for x, result in zip(self.outputs, results, strict=True)}

    def reset(self) -> None:
        """Puts what the model keeps between runs back to its first values."""
        with self._lock:
            self._check(_function("reset")(self._handle))

    def __reduce__(self) -> Any:
        raise TypeError("an exported model can't be copied or pickled: make another Model")

    def _resize(self, shapes: list[tuple[int, ...]]) -> None:
        self._shapes = None
        records = [_Shape(len(shape), (c.c_int64 * len(shape))(*shape)) for shape in shapes]
        self._check(_function("resize")(self._handle, (_Shape * len(records))(*records)))
        self._shapes, self._output_shapes = shapes, [x.sizes() for x in self._outputs]

    def _tensors(self, kind: str) -> list[_Tensor]:
        found: list[_Tensor] = []
        while pointer := _function(kind, c.POINTER(_Tensor))(self._handle, len(found)):
            found.append(pointer.contents)
        return found

    def _check(self, status: int) -> None:
        if status != OK:
            raise Error(self._message(), status)

    def _message(self) -> str:
        return str(_function("message", c.c_char_p)(self._handle).decode(errors="replace"))


def _dense(value: Any, tensor: Tensor) -> np.ndarray[Any, Any]:
    """Python's own numbers and lists have no type, so they take the input's if they fit it."""
    array = np.asarray(value)
    if array.dtype != tensor.dtype and array.dtype.newbyteorder() != tensor.dtype:
        is_untyped = type(value) in (list, tuple, int, float, bool) and array.dtype.kind in "biuf"
        if not is_untyped or (
            tensor.dtype.kind != "f" and (array.astype(tensor.dtype) != array).any()
        ):
            raise Error(
                f"input {tensor.name!r} is {array.dtype}, but the model takes {tensor.dtype}"
            )
    array = np.asarray(array, tensor.dtype, order="C")
    return array if array.flags.aligned else array.copy()


def _places(arrays: list[np.ndarray[Any, Any]]) -> list[c.c_size_t | int]:
    return [word for x in arrays for word in (x.ctypes.data, x.nbytes)]
