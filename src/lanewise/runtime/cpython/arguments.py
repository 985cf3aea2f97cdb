"""How a builtin looks at its arguments, and leaves if they are not what it is made for."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from lanewise.graph.tensor import F32, F64
from lanewise.lang import Array, Condition, IndexVar, Size, Vec, as_scalar
from lanewise.lang.control import finish, loop, when
from lanewise.lang.emitter import code
from lanewise.lang.index import as_condition, both, same
from lanewise.lang.shuffles import any_lane
from lanewise.lang.system import Record, block, call, words
from lanewise.runtime.cpython.objects import C_CONTIGUOUS, array_fields, builtin_maker, held

#: Leaves the builtin unless its condition holds.
Require: TypeAlias = Callable[[Condition], None]


def or_else(result: Callable[[], Size]) -> Require:
    """A `Require` that leaves with this new reference."""

    def require(condition: Condition) -> None:
        with when(~as_condition(condition), rarely=True):
            finish(result())

    return require


@contextmanager
def attempt() -> Iterator[Require]:
    """Gives a `Require` that leaves just this block."""
    with block() as leave_if:
        yield lambda condition: leave_if(~as_condition(condition))


def new_reference(value: Size) -> Size:
    call("Py_IncRef", value)
    return value


def new_array(
    ndarray: Size,
    dtype: Size,
    rank: Size,
    shape: Size,
    *,
    strides: Size = 0,
    data: Size = 0,
    flags: Size = 0,
) -> Size:
    """A new dense array, or one over `data`. It is 0, with an exception set, without memory."""
    layout = (rank, shape, strides, data, flags)
    return call("PyArray_NewFromDescr", ndarray, new_reference(dtype), *layout, 0)


def type_of(value: Size) -> Size:
    return array_fields(value)["type"]


def has_flag(array: Record, flag: int) -> Condition:
    return as_scalar(array["flags"]) & flag > 0


def size_of(array: Record) -> Size:
    size = IndexVar(1)
    for axis in loop(array["rank"]):
        size.value *= words(array["shape"])[axis]
    return size.value


def require_dense(array: Record, ndarray: Size, dtype: Size, require: Require) -> None:
    require(same(array["type"], ndarray))
    require(both(same(array["dtype"], dtype), has_flag(array, C_CONTIGUOUS)))


def require_shape(array: Record, rank: Size, shape: Size, require: Require) -> None:
    require(same(array["rank"], rank))
    for axis in loop(rank):
        require(same(words(array["shape"])[axis], words(shape)[axis]))


def float64_of(number: Size, is_int: Condition, require: Require) -> Vec:
    """The value of a float of any kind, or of an integer that a float32 holds exactly."""
    text = code().call_text("PyFloat_AsDouble", "double", [("i64", as_scalar(number).name)])
    value = Vec(code().value(text), F64, 1)
    with when(is_int):
        with when(value.equals(-1)):  # This may stand for an integer too large for a float.
            failed = call("PyErr_Occurred") > 0
            call("PyErr_Clear")
            require(~as_condition(failed))
        require(abs(value) <= 2**24)
    return value


@cache
def finiteness_builtin() -> Callable[[Any], bool]:
    """A builtin that says whether a value is a dense float32 array of finite numbers."""
    return builtin_maker(is_finite_array, "is_finite_array")(np.ndarray, F32, False, True)


def is_finite_array(self: Size, arguments: Size, count: Size) -> None:
    ndarray, dtype, no, yes = (held(self)[at] for at in range(4))
    array, require = array_fields(words(arguments)[0]), or_else(lambda: new_reference(no))
    require_dense(array, ndarray, dtype, require)
    values = Array.at_address(array["data"], F32, (size_of(array),))
    for lanes in values.vectors():
        require(~any_lane(~(abs(values[lanes]) < math.inf)))
    finish(new_reference(yes))
