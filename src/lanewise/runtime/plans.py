"""A model's executables on disk, with their code and packed weights.

They are pickles, which a cache that holds native code is trusted with anyway.
"""

import contextlib
import hashlib
import io
import pickle
from collections.abc import Callable
from dataclasses import astuple, replace
from types import BuiltinFunctionType, FunctionType
from typing import Any, TypeVar, cast

import numpy as np

from lanewise.base import limits
from lanewise.base.disk_cache import LEAST_MAPPED_BYTES, DiskCache
from lanewise.graph import NDArray
from lanewise.graph.tensor import is_bfloat16
from lanewise.lang.host import REFERENCE, WEBGPU
from lanewise.llvm.build import PLANNED, build_of
from lanewise.runtime.machine import Machine

Value = TypeVar("Value")

#: A model that is planned anew for each shape would otherwise write its weights again for each.
_MOST_WRITES = 8
#: What a plan may be made of. Anything else may mean something else in another process.
_PURE_MODULES = {
    "lanewise", "numpy", "builtins", "math", "_operator", "functools", "collections", "pkgutil",
    "ml_dtypes",
}  # fmt: skip


class PlanCache:
    """The plans of the model that `identity` stands for, as long as `is_sound()` says it does."""

    def __init__(self, identity: object, is_sound: Callable[[], bool]) -> None:
        self._identity, self._is_sound = identity, is_sound
        self._disk = DiskCache("models")
        self._writes = 0

    def get(self, key: object, machine: Machine, build: Callable[[], Value]) -> Value:
        """What `build` gives, or gave in any process. `key` is made of numbers and text."""
        if machine.target in (REFERENCE, WEBGPU):
            return build()
        precision, target = machine.precision, replace(machine.target, name="")
        layers = precision if isinstance(precision, str) else precision.layers
        name = entry_name("plan", self._identity, astuple(target), layers, key)
        with contextlib.suppress(KeyError):
            return cast("Value", fetch(self._disk, name, machine))
        value = build()
        if self._writes < _MOST_WRITES and self._is_sound():
            size = store(self._disk, name, value)
            self._writes += size > 0
            if size >= LEAST_MAPPED_BYTES:  # So that this process shares the weights too.
                with contextlib.suppress(KeyError):
                    return cast("Value", fetch(self._disk, name, machine))
        return value


def entry_name(kind: str, *key: object) -> str:
    text = ascii((build_of(PLANNED), limits.current(), *key))
    return f"{kind}_{hashlib.sha256(text.encode()).hexdigest()}"


def store(disk: DiskCache, name: str, value: object) -> int:
    """The bytes written, if any: a pickle, and then the memory of each of its arrays."""
    stream, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    try:
        _Pickler(stream, protocol=5, buffer_callback=buffers.append).dump(value)
    except (pickle.PicklingError, AttributeError, TypeError, ValueError, RecursionError):
        return 0  # It holds a local function, say.
    parts = [stream.getbuffer(), *(buffer.raw() for buffer in buffers)]
    return sum(map(len, parts)) if disk.write(name, parts) else 0


def fetch(disk: DiskCache, name: str, machine: Machine | None = None) -> Any:
    """What `store` wrote, or else `KeyError`."""
    if parts := disk.read(name):
        return _Unpickler(parts, machine).load()
    raise KeyError(name)


def _this_machine() -> Machine:
    """Stands in a pickle for the machine of whoever reads it, whose threads may differ."""
    raise NotImplementedError


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Machine):
            return _this_machine, ()
        if isinstance(value, np.dtype) and value.isbuiltin == 1:
            return np.dtype, (value.char,)  # The native call knows a type by its identity.
        if isinstance(value, np.dtype) and is_bfloat16(value):
            return np.dtype, (value.type,)
        named = (
            value if isinstance(value, type | FunctionType | BuiltinFunctionType) else type(value)
        )
        module = named.__module__ or "builtins"
        if module.partition(".")[0] not in _PURE_MODULES or module.startswith("numpy.random"):
            raise pickle.PicklingError(f"a plan can't hold {module}.{named.__qualname__}")
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, parts: list[NDArray], machine: Machine | None) -> None:
        super().__init__(io.BytesIO(parts[0].tobytes()), buffers=parts[1:])
        self._machine = machine

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        machine = self._machine
        return (lambda: machine) if found is _this_machine else found
