"""`activation`: a new elementwise operator, written once on vectors."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from lanewise.api.jitting import check_callable
from lanewise.api.maps import public_function
from lanewise.base.errors import ArgumentError
from lanewise.lang import Vec
from lanewise.ops.elementwise import FUNCTIONS, elementwise


def activation(reference: Callable[..., Any]) -> Callable[[Callable[..., Vec]], Callable[..., Any]]:
    """Makes an operator of a function of float32 lanes, which is written in `lanewise.lang`.

    `reference` is the same function in NumPy. It is the truth for the arena, and computes float64.
    Parameters after the first are numbers. The operator takes `out=`, fuses with its neighbours,
    and has cases in `lanewise check` and `lanewise bench` under the function's name.

    >>> @lw.activation(lambda x, gain: gain * x * np.abs(x))
    ... def signed_square(x, gain=1.0):
    ...     return gain * x * abs(x)
    >>> signed_square(np.float32([-3, 2]), gain=0.5)
    array([-4.5,  2. ], dtype=float32)
    """
    check_callable(reference, "activation")

    def register(body: Callable[..., Vec]) -> Callable[..., Any]:
        _check_signature(body)
        call = public_function(elementwise(reference, exact=False)(body))
        return functools.update_wrapper(call, body)

    return register


def _check_signature(body: Any) -> None:
    if not inspect.isfunction(body) or not body.__name__.isidentifier():
        raise ArgumentError(
            f"activation got {body!r}, but takes a reference and then a named function: "
            "write @lw.activation(reference) above a def"
        )
    name, signature = body.__name__, inspect.signature(body)
    if name in FUNCTIONS and FUNCTIONS[name].is_built_in:
        raise ArgumentError(f"lanewise has an operator {name!r} already: choose another name")
    kinds = {x.kind for x in signature.parameters.values()}
    if kinds != {inspect.Parameter.POSITIONAL_OR_KEYWORD} or "out" in signature.parameters:
        raise ArgumentError(
            f"{name} takes {signature}, but must take x and then any numbers, none named out"
        )
