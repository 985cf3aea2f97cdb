"""The records that tell the entry how to call a program, and the builtins that hold them."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import count
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from lanewise.base import limits
from lanewise.base.errors import needing_memory
from lanewise.base.memory import address_of
from lanewise.base.scopes import BLOCKS, Scope
from lanewise.graph import DType, NDArray
from lanewise.graph.tensor import F32, F64, U8, is_bfloat16
from lanewise.lang.host import REFERENCE, find_target
from lanewise.runtime.cpython import entry
from lanewise.runtime.cpython.objects import CPYTHON, builtin_maker
from lanewise.runtime.linking import LinkedProgram
from lanewise.runtime.pool import pool_of
from lanewise.runtime.program import Program

_NUMBER_TYPES = (float, int, np.float32, np.float64)
_USER_DEFINED = 2
Builtin: TypeAlias = Callable[..., Any]


class Form(NamedTuple):
    """How a caller spells a program's inputs."""

    #: For each argument: `ndarray`, the type of a number for a float of rank 0, or any value other
    #: than a type, which the argument must equal and the program does not see. Any inputs that are
    #: left come after these, as arrays.
    operands: tuple[Any, ...] = ()
    #: Whether a number must be finite in its input's type.
    is_finite: bool = False
    #: Whether `out` may be left half written by a step that fails.
    may_spoil_out: bool = False


class Call:
    """A linked program in one form. `ticks` gets the time of each of its steps."""

    def __init__(self, linked: LinkedProgram, form: Form, ticks: NDArray | None = None) -> None:
        program = linked.program
        ports, given = program.ports, sum(isinstance(x, type) for x in form.operands)
        declared = [np.array([n if type(n) is int else -1 for n in x.shape], "i8") for x in ports]
        numbers = count()

        def row(operand: Any) -> tuple[int, ...]:
            if not isinstance(operand, type):
                return id(type(operand)), id(operand), 0, 0, 0, 0, 0, 0, -1
            port = ports[at := next(numbers)]
            dtype = _shared_type(port.dtype)
            shape = (port.rank, address_of(declared[at]), program.shapes[at])
            updated = program.updates.get(at - len(ports) + len(program.outputs), -1)
            return id(operand), 0, at, id(dtype), port.dtype.itemsize, *shape, updated

        operands = (*form.operands, *[np.ndarray] * (len(ports) - given))
        rows, results = np.array(list(map(row, operands)), entry.OPERAND), len(program.outputs)
        objects = (linked.provide, partial(_fail, program), None, np.ndarray, tuple, int)
        fields = (
            *(address_of(rows), len(rows) - results, results),
            *(form.may_spoil_out or not program.failures, program.works_in_place, form.is_finite),
            *(0, 0 if ticks is None else address_of(ticks)),
            *(linked.host.address, linked.binder.address, address_of(linked.first_workspace)),
            *map(id, objects),
        )
        self.record = np.array([fields], entry.CALL)
        self._alive = (rows, declared, form, ticks, objects)

    def prepared(self, arrays: Sequence[NDArray], result: object) -> Callable[[], Any]:
        """A builtin that runs on `arrays` without a check, and returns `result`. They are the
        inputs and outputs, dense and apart, and the binder must accept their shapes."""
        # Views of our own, since the caller could give theirs another shape.
        views = (x.view() for x in arrays)
        return builtin_maker(entry.rerun, "run")(self.record, result, self, *views)


def builtin_of(
    calls: Sequence[Call],
    clock: NDArray | None = None,
    scope: Scope | None = None,
    fallback: Builtin | None = None,
    *,
    is_bare: bool = False,
) -> Builtin:
    """`attempt(operands, out)`, which makes the first of `calls` that a tuple of operands fits, and
    notes the time of `clock` in it. It returns one array, or a tuple unless there is exactly one.
    `out` is likewise, or None for new arrays.

    Nothing fits a caller outside `scope`, nor arrays other than dense `ndarray`s of just the ports'
    types, nor sizes that the binder refuses, nor an `out` that is read-only or overlaps an array
    which it may not update. The result is then None.

    With a `fallback` it is `run(*operands, out)` instead, and passes on what does not fit. One
    that `is_bare` takes no scope, numbers or `out`: it is all that a model's start must compile.
    """
    guard: tuple[object, ...] = (None,) * 3
    if scope:
        blocks = scope.blocks if scope.defaults.has_blocks else None
        guard = (np.frombuffer(scope.defaults.is_replaced, U8), BLOCKS, blocks)
    clock = np.zeros(1, np.int64) if clock is None else clock
    own = (None, tuple, fallback, clock, *guard, tuple(calls))
    make = builtin_maker(entry.run_bare if is_bare else entry.run, "run")
    return make(*own, *[call.record for call in calls])


def is_plain_number(value: Any) -> bool:
    """Whether the entry takes it for a float of rank 0."""
    return type(value) in _NUMBER_TYPES and (type(value) is not int or abs(value) <= 2**24)


def as_passed(operands: Sequence[Any], arrays: Sequence[Any]) -> tuple[Any, ...]:
    """`arrays`, which were made of `operands`, but with numbers left for the entry to convert.
    What type they get may depend on what the others were, so those must have been arrays too."""
    passed = list(arrays)
    for at, value in enumerate(operands):
        if at < entry.MOST_NUMBERS and is_plain_number(value) and arrays[at].dtype in (F32, F64):
            passed[at] = value
        elif value is not None and type(value) is not np.ndarray:
            return tuple(arrays)
    return tuple(passed)


def dense(array: NDArray, dtype: DType) -> NDArray:
    """The array, or a copy of it, as the entry takes it for a port of this type."""
    if (own := _shared_type(dtype)) is None:
        return array
    dtype = own
    if not array.flags.c_contiguous or array.dtype != dtype:
        limits.require_tensor(array.shape, array.itemsize)
        with needing_memory("for a dense copy of an array"):
            array = array.astype(dtype, order="C")
    return array if array.dtype is dtype else array.view(dtype)


@lru_cache(64)
def _shared_type(dtype: DType) -> DType | None:
    """The one object by which the entry knows a type. It takes only the numbers of kernels."""
    if is_bfloat16(dtype):
        return np.dtype(dtype.type)
    is_plain = dtype.kind in "biufc" and dtype.isbuiltin != _USER_DEFINED
    return np.dtype(dtype.str) if is_plain else None


def compile_runtime() -> None:
    """Compiles what a program needs only on several threads, or in a prepared call."""
    if find_target() != REFERENCE:
        pool_of(CPYTHON, 2)
        builtin_maker(entry.rerun, "run")


def _fail(program: Program, step: int) -> NoReturn:
    error, message = program.failures[step]
    raise error(message)
