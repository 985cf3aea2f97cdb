"""Users' values as arrays."""

import reprlib
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, Error
from lanewise.graph import NDArray
from lanewise.graph.tensor import OnDevice


def is_array(value: Any) -> bool:
    """Whether `value` holds elements in memory of its own, as a number or a list does not."""
    if isinstance(value, np.generic | bytes | type):
        return False
    if any(hasattr(value, name) for name in ("__array__", "__dlpack__")):
        return True
    try:
        memoryview(value).release()
    except (TypeError, ValueError, BufferError):
        return hasattr(value, "__array_interface__")
    return True


def view_of(value: Any, name: str = "an operand") -> NDArray:
    """`value` as a plain `ndarray` of any type, over the same memory if it has any."""
    if isinstance(value, OnDevice):
        raise ArgumentError(
            f"{name} is on the GPU, but must here be in the CPU's memory: "
            "fetch it with numpy.asarray"
        )
    try:
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
            return np.from_dlpack(value)
        return np.asarray(memoryview(value) if type(value) is bytes else value)
    except Error:
        raise
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise ArgumentError(f"{name} can't be read as an array: {error}") from None


def as_array(value: Any, name: str = "an operand") -> NDArray:
    """`value` as an array of numbers in this machine's byte order. It may have any strides."""
    array = value if type(value) is np.ndarray else view_of(value, name)
    if array.dtype.kind not in "biufc":
        given = f"an array of {array.dtype}" if is_array(value) else reprlib.repr(value)
        raise ArgumentError(f"{name} is {given}, but must be an array of numbers")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
