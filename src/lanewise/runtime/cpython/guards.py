"""A builtin that passes a call on to code that was made for one scope, while that is in force."""

from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from lanewise.base.scopes import BLOCKS, Scope
from lanewise.graph.tensor import I64, U8
from lanewise.lang import Array, Size, finish, same
from lanewise.lang.system import call, words
from lanewise.runtime.cpython.arguments import or_else
from lanewise.runtime.cpython.objects import array_fields, builtin_maker, held

#: Positions among the objects that the builtin holds.
_RUN, _FALLBACK, _IS_REPLACED, _VARIABLE, _BLOCKS = range(5)


def guarded(
    scope: Scope, run: Callable[..., Any], fallback: Callable[..., Any]
) -> Callable[..., Any]:
    """Calls `run`, a builtin of ours, for a caller in `scope`, and `fallback` for any other."""
    assert isinstance(run, BuiltinFunctionType)
    is_replaced = np.frombuffer(scope.defaults.is_replaced, U8)
    return builtin_maker(guard, "run")(run, fallback, is_replaced, BLOCKS, scope.blocks)


def guard(self: Size, arguments: Size, count: Size) -> None:
    own = held(self)
    require = or_else(lambda: call("PyObject_Vectorcall", own[_FALLBACK], arguments, count, 0))
    require(Array.at_address(array_fields(own[_IS_REPLACED])["data"], U8, ())[()].equals(0))
    blocks = words(Array.on_stack((1,), I64).address)
    call("PyContextVar_Get", own[_VARIABLE], 0, blocks.array.address)
    call("Py_DecRef", blocks[0])
    require(same(blocks[0], own[_BLOCKS]))
    # Straight to its code, which saves a twentieth of a small call.
    builtin = words(own[_RUN] + object.__basicsize__)  # Its `PyMethodDef`, and then its `self`.
    finish(call(words(builtin[0])[1], builtin[1], arguments, count, 0))
