"""Arrays that lie in a GPU's memory."""

import math
from typing import Any, Self

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.gpu.device import Device, Memory
from lanewise.graph import DType, NDArray
from lanewise.graph.tensor import OnDevice


class Resident(OnDevice):
    """It has no views, so that to write it is just to give it other memory."""

    def __init__(self, device: Device, memory: Memory, shape: tuple[int, ...], dtype: DType):
        self.device, self.memory, self.shape, self.dtype = device, memory, shape, dtype

    @classmethod
    def of(cls, array: NDArray, device: Device) -> Self:
        with device.in_use():
            return cls(device, device.upload(array), array.shape, array.dtype.newbyteorder("="))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def become(self, other: Self) -> None:
        self.memory = other.memory

    def wait(self) -> None:
        """Returns once the GPU has computed the array. Operators only queue their work."""
        with self.device.in_use():
            self.device.wait()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        if copy is False:
            raise ArgumentError("an array on the GPU can't be seen from NumPy without a copy")
        array = np.empty(self.shape, self.dtype)
        with self.device.in_use():
            self.device.download(self.memory, array)
        return array if dtype is None else array.astype(dtype, copy=False)

    def __reduce__(self) -> Any:
        raise ArgumentError("an array on the GPU can't be pickled: fetch it with numpy.asarray")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.shape} of {self.dtype} on {self.device.name}>"
