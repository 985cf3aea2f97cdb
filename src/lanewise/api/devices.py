"""`to_device`, and the arithmetic of the arrays that it gives."""

from functools import cache, partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from lanewise.api.eager import Operator
from lanewise.api.operators.movement import cast
from lanewise.api.operators.products import matmul
from lanewise.base.errors import ArgumentError
from lanewise.gpu.arrays import Resident
from lanewise.gpu.device import default_device
from lanewise.tracing.arrays import as_array
from lanewise.tracing.numbers import as_arrays
from lanewise.tracing.promotion import TYPINGS, UFUNCS, compute


class DeviceArray(NDArrayOperatorsMixin, Resident):
    """A dense array in the GPU's memory, with a `shape`, a `dtype` and arithmetic.

    >>> isinstance(np.zeros(2), lw.DeviceArray)
    False
    """

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        (out,) = options.pop("out", (None,))
        if method != "__call__" or options or not (ufunc is np.matmul or ufunc in UFUNCS):
            raise ArgumentError(
                f"this use of numpy.{ufunc.__name__} can't take an array on the GPU: use one of "
                "lanewise's operators, or fetch the array with numpy.asarray"
            )
        if ufunc is np.matmul:
            return matmul(*operands, out=out)
        return _operator(ufunc).run(*operands, out)

    def __pow__(self, exponent: Any) -> Any:
        """As NumPy's arrays do, it takes a square or a root for those powers."""
        if isinstance(exponent, int | float) and exponent in (2, 0.5) and self.dtype.kind == "f":
            return (np.square if exponent == 2 else np.sqrt)(self)
        return super().__pow__(exponent)

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array of rank 0 has no length")
        return self.shape[0]

    def astype(self, dtype: Any) -> Any:
        return cast(self, dtype)


def to_device(x: Any) -> DeviceArray:
    """A copy of `x` on the GPU, which `numpy.asarray` brings back. One that is there stays itself.

    An operator on such arrays runs there, whatever the target, and leaves its result there.

    >>> try:
    ...     y = np.asarray(lw.relu(lw.to_device(np.float32([-1, 2])) * 3))
    ... except lw.DeviceError:  # There is no GPU here.
    ...     y = lw.relu(np.float32([-1, 2]) * 3)
    >>> y
    array([0., 6.], dtype=float32)
    """
    return x if isinstance(x, DeviceArray) else DeviceArray.of(as_array(x, "x"), default_device())


@cache
def _operator(ufunc: np.ufunc) -> Operator:
    return Operator(partial(compute, op=UFUNCS[ufunc]), typing=TYPINGS.get(ufunc, as_arrays))
