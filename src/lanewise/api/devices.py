"""`to_device`, and the arithmetic of the arrays that it gives."""

from functools import cache, partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from lanewise.api.eager import Operator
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

    def __bool__(self) -> bool:
        return bool(np.asarray(self))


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
