"""`TensorBuffer`: the memory that a `CompiledModel` reads an input from, or writes a result to."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.compat.litert.shared import InterpreterError
from lanewise.graph import DType, NDArray
from lanewise.graph.tensor import U8


class TensorBuffer:
    """As in LiteRT, `write` and `read` move bytes from its start, and convert nothing."""

    def __init__(self, array: NDArray) -> None:
        self._bytes: NDArray | None = array.reshape(-1).view(U8)
        self.shape, self.dtype = array.shape, array.dtype

    @classmethod
    def create_from_host_memory(cls, data_array: NDArray) -> TensorBuffer:
        """A flat buffer that shares the array's memory."""
        if not _checked(data_array).flags.c_contiguous:
            raise ArgumentError("data_array must be C-contiguous, since its memory is shared")
        return cls(data_array.reshape(-1))

    def write(self, data_array: NDArray) -> None:
        room = self.view(_checked(data_array).shape, data_array.dtype)
        if not room.flags.writeable:
            raise InterpreterError("the buffer is over a read-only array")
        room[...] = data_array

    def read(self, num_elements: int, output_dtype: Any) -> NDArray:
        return self.view((int(num_elements),), np.dtype(output_dtype)).copy()

    def get_tensor_details(self) -> dict[str, Any]:
        return {"dtype": self.dtype.name, "shape": list(self.shape)}

    def destroy(self) -> None:
        self._bytes = None

    def view(self, shape: Sequence[int], dtype: DType) -> NDArray:
        """Its first bytes, as an array."""
        if self._bytes is None:
            raise ArgumentError("TensorBuffer has been destroyed")
        if dtype.hasobject or not 0 <= math.prod(shape) * dtype.itemsize <= len(self._bytes):
            raise InterpreterError(
                f"{dtype}{list(shape)} does not fit a buffer of {len(self._bytes)} bytes"
            )
        return np.ndarray(shape, dtype, self._bytes.data)


def _checked(array: Any) -> NDArray:
    if not isinstance(array, np.ndarray):
        raise ArgumentError(f"data_array must be a NumPy array, but is a {type(array).__name__}")
    # NumPy's default type, whose bytes would pass for other floats.
    if array.dtype == np.float64 or array.dtype.kind in "OUS" or not array.dtype.isnative:
        raise ArgumentError(f"Unsupported dtype: {array.dtype}")
    return array
