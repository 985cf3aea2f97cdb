"""The types that Python's numbers and lists take beside arrays: NumPy's "weak scalars"."""

import functools
import math
import reprlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.graph import DType, NDArray, Tensor
from lanewise.graph.tensor import F32, F64, I64, OnDevice
from lanewise.tracing.arrays import as_array

#: Gives an operator's operands as arrays. A tensor, None or one on a GPU stays what it is.
Typing: TypeAlias = Callable[[Sequence[Any]], list[Any]]

#: Python's own values, which have no NumPy type.
_UNTYPED = frozenset((bool, int, float, complex, list, tuple))


def as_arrays(values: Sequence[Any]) -> list[Any]:
    """Numbers and lists take the type of the arrays beside them, if that is of their kind or a
    higher one. Floats beside integers are float32 up to 16 bits, and else float64."""
    arrays = [as_array(x) if type(x) is np.ndarray else _as_array(x) for x in values]
    if _UNTYPED.isdisjoint(map(type, values)):
        return arrays
    weak = [at for at, value in enumerate(values) if type(value) in _UNTYPED]
    strong = [x.dtype for at, x in enumerate(arrays) if x is not None and at not in weak]
    if strong:
        kinds = ["i" if type(values[at]) is int else arrays[at].dtype.kind for at in weak]
        dtype = _common(functools.reduce(np.promote_types, strong), kinds)
        for at in weak:
            arrays[at] = _as(dtype, values[at], arrays[at])
    return arrays


def for_division(values: Sequence[Any]) -> list[Any]:
    """The quotient is a float, so an integer need not fit the other operand."""
    arrays = [x if type(x) is int else _as_array(x) for x in values]
    return as_arrays([_as_float(x) if _is_outside(x, arrays) else x for x in values])


def for_comparison(values: Sequence[Any]) -> list[Any]:
    """Beside integers, a number becomes one that has the same order and that no type rounds."""
    arrays = [x if type(x) in (int, float) else _as_array(x) for x in values]
    has_integers = any(type(x) not in (int, float) and x.dtype.kind in "biu" for x in arrays)

    def exact(x: Any) -> Any:
        if _is_outside(x, arrays):
            return math.inf if x > 0 else -math.inf
        return x // 1 + 0.5 if type(x) is float and has_integers and x % 1 > 0 else x

    return as_arrays([exact(x) for x in values])


def for_clip(values: Sequence[Any]) -> list[Any]:
    """Of `(x, low, high)`. A limit beyond the range of integers binds none of them."""
    x, low, high = values
    if (dtype := _as_array(x).dtype).kind in "iu":
        low = max(low, np.iinfo(dtype).min) if type(low) is int else low
        high = min(high, np.iinfo(dtype).max) if type(high) is int else high
    return as_arrays([x, low, high])


def for_choice(values: Sequence[Any]) -> list[Any]:
    """Of `(condition, x, y)`. The condition counts as bools, whatever its type."""
    condition, *choices = values
    return [_as_array(condition), *as_arrays([*choices, np.True_])[:-1]]


def _as_array(value: Any) -> Any:
    if type(value) is int and not -(2**63) <= value < 2**64:
        return np.asarray(_as_float(value))
    return value if value is None or isinstance(value, Tensor | OnDevice) else as_array(value)


def _as_float(value: int) -> float:
    try:
        return float(value)
    except OverflowError:
        raise ArgumentError(f"an integer of {value.bit_length()} bits fits no type") from None


def _is_outside(value: Any, arrays: Sequence[Any]) -> bool:
    """Whether it is an int that the integers beside it can't be."""
    types = [x.dtype for x in arrays if hasattr(x, "dtype") and x.dtype.kind in "iu"]
    return type(value) is int and any(
        not np.iinfo(x).min <= value <= np.iinfo(x).max for x in types
    )


def _common(dtype: DType, kinds: Sequence[str]) -> DType:
    if "c" in kinds:
        return np.result_type(dtype, 1j)
    if dtype.kind == "b" and "i" in kinds:
        dtype = I64
    if "f" in kinds and dtype.kind in "biu":
        return F32 if dtype.itemsize <= 2 else F64
    return dtype


def _as(dtype: DType, value: Any, array: NDArray) -> NDArray:
    if array.dtype.kind == "b":
        return array
    with np.errstate(over="ignore", invalid="ignore"):
        converted = array.astype(dtype)
    if dtype.kind in "iu" and (array.dtype.kind == "f" or not np.array_equal(converted, array)):
        given = reprlib.repr(value)
        raise ArgumentError(f"{given} does not fit {dtype}, the type of the other operand")
    return converted
