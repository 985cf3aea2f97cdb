"""How a function of one float array and a few numbers is called."""

import inspect
import math
from collections.abc import Sequence
from typing import Any, ParamSpec, Protocol, overload

import numpy as np

from lanewise.api.eager import Operator
from lanewise.base.errors import ArgumentError
from lanewise.graph import Builder, DType, NDArray, Tensor
from lanewise.graph.tensor import F16, F32, F64
from lanewise.lang import register_type
from lanewise.ops.casts import cast
from lanewise.ops.elementwise import Function
from lanewise.runtime.cpython.calls import is_plain_number
from lanewise.tracing.parameters import finite
from lanewise.tracing.traced import Traced, as_operand

P = ParamSpec("P")
#: From here on, a number rounds to a float32 of infinity.
_BEYOND_FLOAT32 = 2.0**128 - 2.0**103


class Map(Operator):
    """`run(x, *parameters, out)` applies `function`, to an array or to a traced value."""

    _is_finite = True

    def __init__(self, function: Function, *names: str, allows_infinity: bool = False) -> None:
        super().__init__(lambda b, *x: apply_to_floats(b, function, *x), typing=_with_parameters)
        self._names, self._allows_infinity = names, allows_infinity

    def _run_checked(self, *arguments: Any) -> Any:
        given, *parameters, out = arguments
        x = as_operand(given, "x")
        check_floats(x.dtype)
        pairs = zip(parameters, self._names, strict=True)
        numbers = [self._number(value, name, x.dtype) for value, name in pairs]
        if Traced in map(type, (x, *numbers)) or (order := _memory_order(x, out)) is None:
            return super()._run_checked(x, *numbers, out)
        result = self.run(
            x.transpose(order), *numbers, out if out is None else out.transpose(order)
        )
        return result.transpose(np.argsort(order)) if out is None else out

    def _number(self, value: Any, name: str, dtype: DType) -> Any:
        if isinstance(value, Traced):
            if value.ndim:
                raise ArgumentError(f"{name} is {value}, but must be one number")
            return value
        if self._allows_infinity and isinstance(value, float | np.floating) and math.isinf(value):
            return float(value)
        number = finite(value, name)
        if dtype != F64 and abs(number) >= _BEYOND_FLOAT32:
            raise ArgumentError(f"{name} is {value!r}, but must be finite as a float32")
        return value if is_plain_number(value) else number


def _with_parameters(operands: Sequence[Any]) -> list[Any]:
    x, *numbers = operands
    return [x, *(n if type(n) is Tensor else np.array(n, register_type(x.dtype)) for n in numbers)]


class PublicFunction(Protocol[P]):
    @overload
    def __call__(self, x: Any, *args: P.args, **kwargs: P.kwargs) -> Any: ...
    @overload
    def __call__(self, x: Any, *args: Any, out: Any, **kwargs: Any) -> Any: ...


def public_function(function: Function[P]) -> PublicFunction[P]:
    """`function` of an array, with the parameters and the docstring of its body, and `out`."""
    body: Any = function.body
    x, *names = inspect.signature(body).parameters
    scope: dict[str, Any] = {"__name__": "lanewise", "_lanewise_map": Map(function, *names)}
    # Written out as `dataclasses` writes `__init__`, since *args would slow every small call.
    # Python also finds an attribute sooner than it finds what could be a method.
    operands = ", ".join([x, *names])
    head = f"def call({operands}, *, out=None)"
    exec(f"{head}: _run = _lanewise_map.run; return _run({operands}, out)", scope)
    call: Any = scope["call"]
    call.__name__ = call.__qualname__ = function.name
    call.__doc__ = body.__doc__
    call.__defaults__ = tuple(p.default for p in function.parameters if p.default is not p.empty)
    call.__annotations__ = {x: Any, **dict.fromkeys(names, float), "out": Any, "return": Any}
    return call  # type: ignore[no-any-return]


def check_floats(dtype: DType) -> None:
    if dtype not in (F32, F16, F64):
        raise ArgumentError(
            f"x is {dtype}, but must be float16, float32 or float64: "
            "convert it with x.astype(np.float32)"
        )


def apply_to_floats(b: Builder, function: Function, x: Tensor, *parameters: Tensor) -> Tensor:
    """The result has the type of `x`. Parameters keep more precision than float16 has."""
    if all(parameter.dtype == x.dtype for parameter in parameters):
        return b.apply(function, x, *parameters)
    operands = (cast(b, operand, register_type(x.dtype)) for operand in (x, *parameters))
    return cast(b, b.apply(function, *operands), x.dtype)


def _memory_order(x: NDArray, out: Any) -> list[int] | None:
    """The order of axes in which `x` is dense, if that is not its own and `out` shares it."""
    if type(x) is not np.ndarray or x.flags.c_contiguous:
        return None
    layout = (x.shape, x.strides, x.dtype)
    if out is not None and (
        type(out) is not np.ndarray or (out.shape, out.strides, out.dtype) != layout
    ):
        return None
    order = sorted(range(x.ndim), key=x.strides.__getitem__, reverse=True)
    return order if x.transpose(order).flags.c_contiguous else None
