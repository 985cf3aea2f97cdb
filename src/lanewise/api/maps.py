"""How a function of one float array and a few numbers is called at almost no cost."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ParamSpec, Protocol, overload

import numpy as np

from lanewise.api.compiled import default_machine, in_force
from lanewise.api.eager import Operator
from lanewise.base.errors import ArgumentError
from lanewise.base.recent import Recent
from lanewise.cpu.elementwise.kernel import BLOCK
from lanewise.cpu.elementwise.maps import map_launch
from lanewise.cpu.output import Output
from lanewise.graph import Builder, DType, NDArray, Tensor, View
from lanewise.graph.dims import symbol
from lanewise.graph.tensor import F16, F32, F64
from lanewise.lang import register_type
from lanewise.lang.host import REFERENCE
from lanewise.ops.casts import cast
from lanewise.ops.elementwise import Function
from lanewise.runtime.cpython.guards import guarded
from lanewise.runtime.cpython.maps import MOST_PARAMETERS, map_builtin
from lanewise.runtime.machine import Machine
from lanewise.tracing.parameters import finite
from lanewise.tracing.traced import Traced, as_operand

P = ParamSpec("P")
_LARGEST_FLOAT32 = float(np.finfo(F32).max)
_KEPT_MACHINES = 8


@dataclass
class _Builtins:
    """Those of one machine: one for each of `types`, each in front of the one before."""

    run: Callable[..., Any]
    types: set[DType] = field(default_factory=set)


class Map:
    """`run(x, out, *parameters)` applies `function`, to an array or to a traced value.

    `run` starts as a method. The first array of each type puts a builtin in front of it, which
    passes on whatever it can't do at once.
    """

    def __init__(self, function: Function, *names: str, allows_infinity: bool = False) -> None:
        self._function, self._names, self._allows_infinity = function, names, allows_infinity
        self._operator = Operator(lambda b, *operands: apply_to_floats(b, function, *operands))
        self._builtins: Recent[_Builtins] = Recent(_KEPT_MACHINES)
        self.run: Callable[..., Any] = self._run_in_scope

    def _run_in_scope(self, *arguments: Any) -> Any:
        if type(arguments[0]) is Traced:  # It needs no machine.
            return self._run_checked(*arguments)
        scope, machine = in_force()
        builtins = self._builtins_of(machine)
        if builtins.types:
            self.run = guarded(scope, builtins.run, self._run_in_scope)
        return builtins.run(*arguments)

    def _builtins_of(self, machine: Machine) -> _Builtins:
        return self._builtins.get(machine, lambda: _Builtins(self._run_checked))

    def _run_checked(self, given: Any, out: Any, *parameters: Any) -> Any:
        x = as_operand(given, "x")
        check_floats(x.dtype)
        pairs = zip(parameters, self._names, strict=True)
        numbers = [self._number(value, name, x.dtype) for value, name in pairs]
        if Traced not in map(type, (x, *numbers)):
            is_converted = x is not given or any(type(p) is not float for p in parameters)
            if self._add_builtin(x.dtype):
                return self._run_in_scope(x, out, *numbers)
            if is_converted:
                return self.run(x, out, *numbers)
            if (order := _memory_order(x, out)) is not None:
                into = None if out is None else out.transpose(order)
                result = self.run(x.transpose(order), into, *numbers)
                return result.transpose(np.argsort(order)) if out is None else out
        scalar = register_type(x.dtype).type
        return self._operator.run(x, *(scalar(n) if type(n) is float else n for n in numbers), out)

    def _number(self, value: Any, name: str, dtype: DType) -> float | Traced:
        if isinstance(value, Traced):
            if value.ndim:
                raise ArgumentError(f"{name} is {value}, but must be one number")
            return value
        if self._allows_infinity and isinstance(value, float | np.floating) and math.isinf(value):
            return float(value)
        number = finite(value, name)
        if dtype != F64 and abs(number) > _LARGEST_FLOAT32:
            raise ArgumentError(f"{name} is {value!r}, but must be finite as a float32")
        return number

    def _add_builtin(self, dtype: DType) -> bool:
        """Whether there is now a builtin for this type that was not there before."""
        builtins = self._builtins_of(machine := default_machine())
        if dtype in builtins.types or dtype == F64 or machine.target == REFERENCE:
            return False
        if len(self._names) > MOST_PARAMETERS:
            return False
        shape = (symbol("length"),)
        x, out = View.fresh(shape, dtype), View.fresh(shape, dtype)
        parameters = tuple(View.fresh((), F32).broadcast_to(shape) for _ in self._names)
        launch, _ = map_launch(x, Output(out, self._function, parameters), machine.target)
        builtins.run = map_builtin(
            launch,
            [view.buffer for view in (x, out, *parameters)],
            dtype=dtype,
            block=BLOCK,
            largest=_LARGEST_FLOAT32,
            target=machine.target,
            pool=machine.pool() if machine.threads > 1 else None,
            fallback=builtins.run,
        )
        builtins.types.add(dtype)
        return True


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
    numbers = ", ".join(names)
    head = f"def call({', '.join([x, *names])}, *, out=None)"
    exec(f"{head}: return _lanewise_map.run({x}, out, {numbers})", scope)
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
    if x.flags.c_contiguous:
        return None
    layout = (x.shape, x.strides, x.dtype)
    if out is not None and (
        type(out) is not np.ndarray or (out.shape, out.strides, out.dtype) != layout
    ):
        return None
    order = sorted(range(x.ndim), key=x.strides.__getitem__, reverse=True)
    return order if x.transpose(order).flags.c_contiguous else None
