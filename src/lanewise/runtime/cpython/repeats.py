"""A builtin that repeats an operator's last call on new operands, without any Python between."""

from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any

import numpy as np

from lanewise.graph.tensor import F32, I64
from lanewise.lang import Array, IndexVar, Size, convert, either, finish, loop, same, when
from lanewise.lang.index import as_condition
from lanewise.lang.system import call, words
from lanewise.runtime.cpython.arguments import (
    float64_of,
    new_array,
    new_reference,
    or_else,
    type_of,
)
from lanewise.runtime.cpython.objects import builtin_maker, held, tuple_length

MOST_OPERANDS = 16
#: What an operand may be. A number goes on as a float32 of rank 0, and None is left out.
OPERAND_TYPES = (np.ndarray, NoneType, int, float)

#: Positions among the objects that the builtin holds.
_RUN, _FALLBACK, _TYPES, _FLOAT32, _NDARRAY, _NONE_TYPE, _INT = range(7)


def repeating_builtin(
    run: Callable[..., Any], types: Sequence[type], fallback: Callable[..., Any]
) -> Callable[..., Any]:
    """Makes `repeat(*operands, out)`, where `out` may be None, from the `run` of a `Call`.

    The arguments go on to `fallback` unless the operands have these types and `run` takes them.
    """
    assert len(types) <= MOST_OPERANDS
    return builtin_maker(repeat, "run")(run, fallback, tuple(types), F32, *OPERAND_TYPES)


def repeat(self: Size, arguments: Size, count: Size) -> None:
    own, given, operands = held(self), words(arguments), count - 1
    require = or_else(lambda: call("PyObject_Vectorcall", own[_FALLBACK], arguments, count, 0))

    def is_a(at: Size, kind: int) -> Any:
        return as_condition(same(type_of(given[at]), own[kind]))

    numbers = Array.on_stack((MOST_OPERANDS,), F32)
    require(same(operands, tuple_length(own[_TYPES])))
    for at in loop(operands):
        require(same(type_of(given[at]), held(own[_TYPES])[at]))
        with when(~is_a(at, _NDARRAY) & ~is_a(at, _NONE_TYPE)):
            numbers[at] = convert(float64_of(given[at], is_a(at, _INT), require), F32)

    arrays, taken = words(Array.on_stack((MOST_OPERANDS + 1,), I64).address), IndexVar(0)

    def release() -> None:
        for at in loop(taken.value):
            call("Py_DecRef", arrays[at])

    for at in loop(count):
        with when(~is_a(at, _NONE_TYPE)):
            with either(is_a(at, _NDARRAY) | same(at, operands)) as otherwise:
                arrays[taken.value] = new_reference(given[at])
                otherwise()
                place = numbers.at(at).address
                arrays[taken.value] = new_array(own[_NDARRAY], own[_FLOAT32], 0, 0, data=place)
                with when(same(arrays[taken.value], 0), rarely=True):
                    release()
                    finish(0)
            taken.value += 1
    result = call("PyObject_Vectorcall", own[_RUN], arrays.array.address, taken.value, 0)
    release()
    with when(result > 0):
        is_declined = as_condition(same(type_of(result), own[_NONE_TYPE]))
        with when(is_declined, rarely=True):
            call("Py_DecRef", result)
        require(~is_declined)
    finish(result)
