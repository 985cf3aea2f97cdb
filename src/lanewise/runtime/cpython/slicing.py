"""A builtin that cuts an array into views, without the cost of a subscript for each."""

from collections.abc import Callable
from functools import cache

import numpy as np

from lanewise.graph import NDArray
from lanewise.graph.tensor import I32, I64
from lanewise.lang import Array, IndexVar, Size, as_scalar
from lanewise.lang.control import finish, loop, when
from lanewise.lang.index import as_index, both, same
from lanewise.lang.system import call, words
from lanewise.runtime.cpython.arguments import new_array, new_reference, or_else, type_of
from lanewise.runtime.cpython.objects import (
    WRITEABLE,
    array_fields,
    builtin_maker,
    held,
    tuple_length,
)

#: NumPy's limit.
_MOST_AXES = 64


@cache
def slicing_builtin() -> Callable[[object, tuple[object, ...], object], list[NDArray] | None]:
    """`cut(x, sizes, axis)`: views of the parts of an `ndarray` whose elements have a size.

    It gives None unless the axis and the sizes are plain integers from 0 up that fit x.
    """
    return builtin_maker(cut, "cut")(np.ndarray, int, None)


def cut(self: Size, arguments: Size, count: Size) -> None:
    ndarray, integer, none = (held(self)[at] for at in range(3))
    x, sizes = array_fields(words(arguments)[0]), words(arguments)[1]
    require, overflow = or_else(lambda: new_reference(none)), Array.on_stack((1,), I32).address

    def value_of(number: Size) -> Size:
        """It is −1 for one too large."""
        return call("PyLong_AsLongLongAndOverflow", number, overflow)

    def checked(number: Size, most: Size) -> Size:
        require(same(type_of(number), integer))
        value = value_of(number)
        require(both(value >= 0, value <= most))
        return value

    require(same(x["type"], ndarray))
    require(x["rank"] <= _MOST_AXES)
    axis = checked(words(arguments)[2], x["rank"] - 1)
    left = IndexVar(words(x["shape"])[axis])
    for at in loop(tuple_length(sizes)):
        left.value -= checked(held(sizes)[at], left.value)
    require(same(left.value, 0))

    shape, data = words(Array.on_stack((_MOST_AXES,), I64).address), IndexVar(x["data"])
    for at in loop(x["rank"]):
        shape[at] = words(x["shape"])[at]
    parts, flags = call("PyList_New", tuple_length(sizes)), as_scalar(x["flags"]) & WRITEABLE
    with when(parts > 0):
        for at in loop(tuple_length(sizes)):
            shape[axis] = value_of(held(sizes)[at])
            like_x = (ndarray, x["dtype"], x["rank"], shape.array.address)
            view = new_array(*like_x, strides=x["strides"], data=data.value, flags=as_index(flags))
            with when(same(view, 0), rarely=True):
                call("Py_DecRef", parts)
                finish(0)
            call("PyArray_SetBaseObject", view, new_reference(x.address))
            call("PyList_SetItem", parts, at, view)
            data.value += shape[axis] * words(x["strides"])[axis]
    finish(parts)
