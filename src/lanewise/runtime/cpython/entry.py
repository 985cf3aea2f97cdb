"""The way from Python into a program: one builtin that checks arrays, makes results and runs.

A call's record never changes, and each run borrows an arena, so any number of threads may be in
the same call at once.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from lanewise.base.errors import OutOfMemoryError
from lanewise.base.memory import ALIGNMENT, aligned_zeros
from lanewise.graph import DType, NDArray
from lanewise.graph.dims import round_up
from lanewise.lang import (
    IndexVar,
    Size,
    as_scalar,
    both,
    either,
    finish,
    forever,
    loop,
    same,
    when,
)  # fmt: skip
from lanewise.lang.index import as_condition
from lanewise.lang.launch import KERNELS_BASE
from lanewise.lang.system import Record, Words, atomic_load, atomic_store, call, words
from lanewise.runtime.cpython.arguments import (
    Require,
    has_flag,
    new_array,
    new_reference,
    or_else,
    require_dense,
    require_shape,
)
from lanewise.runtime.cpython.objects import (
    WRITEABLE,
    address_of,
    array_fields,
    builtin_maker,
    critical_section,
    held,
)  # fmt: skip
from lanewise.runtime.walker import INTERRUPTED, SCHEDULE, SUCCEEDED, walk

#: The table of base addresses goes on with the inputs and then the outputs.
CONSTANTS_BASE, ARENA_BASE, FIRST_PORT_BASE = 1, 2, 3

_PORT = np.dtype([(name, "i8") for name in ("dtype", "rank", "shape", "bytes")])
_FIELDS = "ports inputs outputs kernels constants arena_bytes in_place none ndarray"
_CALL = np.dtype([("schedule", SCHEDULE), *((name, "i8") for name in _FIELDS.split())])
#: Positions among the objects that a builtin holds.
_RECORD, _ARENAS, _NEW_ARENA, _FAIL, _RESULT, _FIRST_BOUND = 0, 1, 2, 3, 5, 6
#: In place of the number of a step that failed.
_NO_RESULTS = -1


def arena_header_bytes(ports: int) -> int:
    """An arena starts with a word that says it is in use, and the table of base addresses."""
    size: int = round_up(8 * (1 + FIRST_PORT_BASE + ports), ALIGNMENT)
    return size


class Arenas:
    """A program's arenas: one for each run that has been under way at the same time."""

    def __init__(self) -> None:
        self.all: list[NDArray] = []

    def add(self, size: int) -> NDArray:
        """A new arena, marked as in use. The idle ones that are too small go.

        Threads that add at once may drop each other's, which then serves just its own run.
        """
        # A decoder's sizes grow with every run. Room to spare costs nothing until it is touched.
        is_growing = any(len(arena) < size for arena in self.all)
        self.all[:] = [arena for arena in self.all if arena[0] or len(arena) >= size]
        arena = aligned_zeros(size + size // 4 * is_growing)
        arena[:8].view(np.int64)[0] = 1
        self.all.append(arena)
        return arena


@dataclass(frozen=True)
class Port:
    shape: tuple[int, ...]
    dtype: DType

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def conform(self, array: NDArray) -> NDArray:
        """An array of the port's shape and kind of type, or a copy of it, that `run` accepts."""
        dtype = np.dtype(self.dtype.str)
        dense = np.asarray(array, dtype, order="C")
        return dense if dense.dtype is dtype else dense.view(dtype)


class Call:
    """A program, bound to sizes.

    `run(*inputs)` returns a new array, or a tuple of them unless there is exactly one.
    `run(*inputs, *outputs)` writes into the given arrays instead, and returns them likewise. It
    returns None, having done nothing, unless every array is a dense `ndarray` of just its port's
    shape and type, and every output is writable and apart from the other arrays. With `in_place`,
    an output may also be exactly an input's memory.
    """

    def __init__(
        self,
        schedule: tuple[int, ...],
        *,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        kernels: NDArray,
        constants: NDArray,
        arenas: Arenas,
        arena_bytes: int,
        in_place: bool,
        fail: Callable[[int], NoReturn],
        keep: object,
    ) -> None:
        self.inputs, self.outputs, self.in_place = inputs, outputs, in_place
        ports = [*inputs, *outputs]
        sizes = np.array([size for port in ports for size in port.shape], np.int64)
        rows, at = [], address_of(sizes)
        for port in ports:
            dtype = np.dtype(port.dtype.str)  # The one object that arrays of this type share.
            rows.append((id(dtype), len(port.shape), at, port.bytes))
            at += 8 * len(port.shape)
        table = np.array(rows, _PORT)
        counts = (len(inputs), len(outputs))
        places = (address_of(kernels), address_of(constants), arena_bytes, in_place)
        fields = (schedule, address_of(table), *counts, *places, id(None), id(np.ndarray))
        alive = (keep, sizes, table, kernels, constants)
        report = partial(_report, fail, outputs)
        self._held = (np.array([fields], _CALL), arenas.all, arenas.add, report, alive)
        self.run: Callable[..., Any] = builtin_maker(run, "run")(*self._held)

    def bound(self, arrays: Sequence[NDArray], result: object) -> Callable[[], Any]:
        """A builtin that runs on `arrays` without a check, and returns `result`. They are the
        inputs and outputs, and `run` must accept them."""
        # Views of our own, since the caller could give theirs another shape.
        return builtin_maker(rerun, "run")(*self._held, result, *(x.view() for x in arrays))


def _report(fail: Callable[[int], NoReturn], outputs: Sequence[Port], step: int) -> NoReturn:
    if step != _NO_RESULTS:
        fail(step)
    size = sum(port.bytes for port in outputs)
    raise OutOfMemoryError(f"the results need {size:,} bytes of memory, which can't be had")


def run(self: Size, arguments: Size, count: Size) -> None:
    record = Record(array_fields(held(self)[_RECORD])["data"], _CALL)
    inputs, outputs, given = record["inputs"], record["outputs"], words(arguments)
    require = or_else(lambda: new_reference(record["none"]))
    require(as_condition(same(count, inputs)) | same(count, inputs + outputs))
    for position in loop(count):
        _check(record, position, given, require)

    arena = _borrow_arena(self, record)
    bases = _bases(record, arena)
    result = IndexVar(0)

    def give_up_unless(made: Size) -> None:
        with when(same(made, 0), rarely=True):
            call("Py_DecRef", result.value)
            _return_arena(arena)
            call("PyErr_Clear")
            finish(_call_with_number(held(self)[_FAIL], _NO_RESULTS))

    with when(~as_scalar(outputs).equals(1)):
        result.value = call("PyTuple_New", outputs)
        give_up_unless(result.value)
    for position in loop(inputs + outputs):
        array = IndexVar(0)
        with either(position < count) as otherwise:
            array.value = given[position]
            otherwise()
            port = _port(record, position)
            array.value = new_array(record["ndarray"], port["dtype"], port["rank"], port["shape"])
            give_up_unless(array.value)
        bases[FIRST_PORT_BASE + position] = array_fields(array.value)["data"]
        with when(position >= inputs):
            with when(position < count):
                call("Py_IncRef", array.value)
            with either(same(outputs, 1)) as otherwise:
                result.value = array.value
                otherwise()
                call("PyTuple_SetItem", result.value, position - inputs, array.value)
    _run_and_finish(self, record, arena, bases, result.value)


def rerun(self: Size, arguments: Size, count: Size) -> None:
    record = Record(array_fields(held(self)[_RECORD])["data"], _CALL)
    arena = _borrow_arena(self, record)
    bases = _bases(record, arena)
    for position in loop(record["inputs"] + record["outputs"]):
        array = held(self)[_FIRST_BOUND + position]
        bases[FIRST_PORT_BASE + position] = array_fields(array)["data"]
    _run_and_finish(self, record, arena, bases, new_reference(held(self)[_RESULT]))


def _port(record: Record, position: Size) -> Record:
    return Record(record["ports"] + position * _PORT.itemsize, _PORT)


def _check(record: Record, position: Size, given: Words, require: Require) -> None:
    array, port = array_fields(given[position]), _port(record, position)
    require_dense(array, record["ndarray"], port["dtype"], require)
    require_shape(array, port["rank"], port["shape"], require)
    with when(position >= record["inputs"]):
        require(has_flag(array, WRITEABLE))
        start, size = array["data"], port["bytes"]
        for earlier in loop(position):
            other, its_size = array_fields(given[earlier])["data"], _port(record, earlier)["bytes"]
            coincide = both(same(start, other), same(size, its_size))
            with when(both(start < other + its_size, other < start + size)):
                require(both(coincide, record["in_place"] > 0))


def _call_with_number(function: Size, number: Size) -> Size:
    argument = call("PyLong_FromLongLong", number)
    result = IndexVar(0)
    with when(argument > 0):
        result.value = call("PyObject_CallOneArg", function, argument)
        call("Py_DecRef", argument)
    return result.value


def _borrow_arena(self: Size, record: Record) -> Size:
    """An idle arena that is large enough, or else a new one."""
    arenas, arena, position = held(self)[_ARENAS], IndexVar(0), IndexVar(0)
    with critical_section(arenas), forever() as leave_if:
        leave_if(position.value >= call("PyList_Size", arenas))
        fields = array_fields(call("PyList_GetItem", arenas, position.value))
        is_idle = same(atomic_load(fields["data"]), 0)
        with when(both(is_idle, words(fields["shape"])[0] >= record["arena_bytes"])):
            atomic_store(fields["data"], 1)
            arena.value = fields.address
            call("Py_IncRef", fields.address)
        leave_if(arena.value > 0)
        position.value += 1
    with when(same(arena.value, 0), rarely=True):
        arena.value = _call_with_number(held(self)[_NEW_ARENA], record["arena_bytes"])
        with when(same(arena.value, 0)):
            finish(0)
    return arena.value


def _return_arena(arena: Size) -> None:
    atomic_store(array_fields(arena)["data"], 0)
    call("Py_DecRef", arena)


def _bases(record: Record, arena: Size) -> Words:
    start = array_fields(arena)["data"]
    bases = words(start + 8)
    bases[KERNELS_BASE], bases[CONSTANTS_BASE] = record["kernels"], record["constants"]
    bases[ARENA_BASE] = start
    return bases


def _run_and_finish(self: Size, record: Record, arena: Size, bases: Words, result: Size) -> None:
    outcome = walk(Record(record.place("schedule"), SCHEDULE), bases.array.address)
    _return_arena(arena)
    with when(outcome > SUCCEEDED, rarely=True):
        call("Py_DecRef", result)
        finish(_call_with_number(held(self)[_FAIL], outcome))
    with when(same(outcome, INTERRUPTED), rarely=True):
        call("Py_DecRef", result)
        finish(0)
    finish(result)
