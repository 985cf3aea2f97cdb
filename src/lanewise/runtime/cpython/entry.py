"""The way from Python into programs: one builtin that finds the call which its arguments fit, binds
a workspace to their shapes, makes the results and runs.

Each run borrows a workspace, so any number of threads may be in the same call at once.
"""

import math
from collections.abc import Iterator

from lanewise.graph.tensor import F32, F64, I32, I64, U8
from lanewise.lang import Array, IndexVar, Size, convert
from lanewise.lang.control import either, finish, forever, loop, when
from lanewise.lang.index import as_condition, both, choose, same
from lanewise.lang.system import (
    Record,
    Words,
    atomic_load,
    atomic_replace,
    atomic_store,
    atomic_swap,
    call,
    words,
)  # fmt: skip
from lanewise.runtime.cpython.arguments import (
    Require,
    attempt,
    float64_of,
    has_flag,
    new_array,
    new_reference,
    require_dense,
    require_shape,
    size_of,
    type_of,
)
from lanewise.runtime.cpython.objects import WRITEABLE, array_fields, held, tuple_length
from lanewise.runtime.host import HOST
from lanewise.runtime.program import FIRST_PORT_BASE, WORKSPACE, record_of
from lanewise.runtime.walker import SUCCEEDED, bases_of, walk

#: An argument of the Python `type`, or a result. It equals `constant`, unless that is 0: it is then
#: an array or a number for the `port`. `declared` leads to the port's shape, with −1 for an open
#: size, and `shape` is where a workspace has it. A result may be the array of the port that it
#: `updates`, unless that is −1.
OPERAND = record_of("type constant port dtype item_bytes rank declared shape updates")
CALL = record_of(
    # The rows of the operands, which those of the results follow, and how many there are of each.
    "rows operands results",
    # Whether the caller's arrays may take the results, even if they are inputs too, and whether
    # numbers must be finite.
    "takes_out in_place is_finite",
    # When it last ran, and where to count the time of its steps.
    "used ticks",
    "host binder first_workspace",
    # Python's objects.
    "provide fail none ndarray tuple int",
)
#: Only the first so many operands may be numbers.
MOST_NUMBERS = 16
#: Positions among the objects that `run` holds, and `rerun`.
_NONE, _TUPLE, _FALLBACK, _CLOCK, _IS_REPLACED, _VARIABLE, _BLOCKS, _, _FIRST_CALL = range(9)
_CALL, _RESULT, _, _FIRST_ARRAY = range(4)
_PY_EQ = 2


def run(self: Size, arguments: Size, count: Size) -> None:
    """`run(*operands, out)`, which passes on what fits no call. Or, if it has no fallback,
    `run(operands, out)` with a tuple, which then gives None."""
    own, first, length = held(self), IndexVar(arguments), IndexVar(count - 1)
    declines = same(own[_FALLBACK], own[_NONE])
    with attempt() as require:
        with when(declines):
            first.value, length.value = _items(words(arguments)[0], own, require)
        _require_scope(own, require)
        _run_first_fit(self, words(first.value), length.value, arguments + 8 * (count - 1))
    with when(declines):
        finish(new_reference(own[_NONE]))
    finish(call("PyObject_Vectorcall", own[_FALLBACK], arguments, count, 0))


def run_bare(self: Size, arguments: Size, count: Size) -> None:
    """`run(operands, None)` without a scope or numbers, which takes less time to compile."""
    with attempt() as require:
        require(same(words(arguments)[1], held(self)[_NONE]))
        first, length = _items(words(arguments)[0], held(self), require)
        _run_first_fit(self, words(first), length, None)
    finish(new_reference(held(self)[_NONE]))


def _items(value: Size, own: Words, require: Require) -> tuple[Size, Size]:
    require(same(type_of(value), own[_TUPLE]))
    return held(value).array.address, tuple_length(value)


def _run_first_fit(self: Size, given: Words, count: Size, last: Size | None) -> None:
    """Finishes, unless no call fits. `last` is the address of `out`, or None if this is bare."""
    own, position = held(self), IndexVar(_FIRST_CALL)
    numbers = Array.on_stack((MOST_NUMBERS,), F64).address
    with forever() as leave_if, attempt() as fits:
        leave_if(position.value >= tuple_length(self))
        record = Record(array_fields(own[position.value])["data"], CALL)
        position.value += 1
        fits(same(count, record["operands"]))
        for at in loop(count):
            row = _row(record, at)
            _check(record, row, given[at], fits)
            if last is not None:
                _take_number(record, row, given[at], numbers + 8 * at, fits)
        workspace = _borrow(record)
        with when(same(workspace.address, 0), rarely=True):
            _add_workspace(record)
            position.value -= 1  # Python has run, and may have changed the arrays.
            fits(False)
        with attempt() as runs:
            _bind(record, workspace, given, numbers, runs)
            outs = words(0) if last is None else _checked_outs(record, workspace, given, last, runs)
            _equip(record, workspace)
            clock = words(array_fields(own[_CLOCK])["data"])
            record["used"] = clock[0] = clock[0] + 1
            _walk_and_finish(record, workspace, _results(record, workspace, outs, runs))
        _give_back(workspace)


def rerun(self: Size, arguments: Size, count: Size) -> None:
    """Runs on the arrays that it holds, which were checked beforehand."""
    own = held(self)
    record = Record(array_fields(own[_CALL])["data"], CALL)
    arrays = words(own.array.at(_FIRST_ARRAY).address)
    with forever():
        workspace = _borrow(record)
        with when(workspace.address > 0):
            _bind(record, workspace, arrays, 0, lambda _: None)
            for at in loop(record["operands"], record["operands"] + record["results"]):
                bases_of(workspace)[FIRST_PORT_BASE + at] = array_fields(arrays[at])["data"]
            _equip(record, workspace)
            _walk_and_finish(record, workspace, new_reference(own[_RESULT]))
        _add_workspace(record)


def _require_scope(own: Words, require: Require) -> None:
    """The caller's settings are those that the calls were compiled for."""
    with when(~as_condition(same(own[_IS_REPLACED], own[_NONE]))):
        require(Array.at_address(array_fields(own[_IS_REPLACED])["data"], U8, ())[()].equals(0))
    with when(~as_condition(same(own[_BLOCKS], own[_NONE]))):
        blocks = words(Array.on_stack((1,), I64).address)
        call("PyContextVar_Get", own[_VARIABLE], 0, blocks.array.address)
        call("Py_DecRef", blocks[0])
        require(same(blocks[0], own[_BLOCKS]))


def _row(record: Record, position: Size) -> Record:
    return Record(record["rows"] + position * OPERAND.itemsize, OPERAND)


def _check(record: Record, row: Record, value: Size, require: Require) -> None:
    require(same(type_of(value), row["type"]))
    with when(same(row["type"], record["ndarray"])):
        array = array_fields(value)
        require_dense(array, row["type"], row["dtype"], require)
        require(same(array["rank"], row["rank"]))
        for axis in loop(row["rank"]):
            size = words(row["declared"])[axis]
            require(as_condition(size < 0) | same(words(array["shape"])[axis], size))
    with when(both(row["constant"] > 0, ~as_condition(same(value, row["constant"]))), rarely=True):
        verdict = call("PyObject_RichCompareBool", value, row["constant"], _PY_EQ, result=I32)
        call("PyErr_Clear")
        require(verdict > 0)


def _take_number(record: Record, row: Record, value: Size, place: Size, require: Require) -> None:
    """If the operand is one, stores it at `place` in its port's type."""
    with when(both(same(row["constant"], 0), ~as_condition(same(row["type"], record["ndarray"])))):
        wide = float64_of(value, same(row["type"], record["int"]), require)
        for dtype in (F32, F64):
            with when(same(row["item_bytes"], dtype.itemsize)):
                Array.at_address(place, dtype, ())[()] = number = convert(wide, dtype)
                require((abs(number) < math.inf) | same(record["is_finite"], 0))


def _borrow(record: Record) -> Record:
    """An idle workspace, whose address is 0 if there is none."""
    address = IndexVar(atomic_load(record["first_workspace"]))
    with forever() as leave_if:
        workspace = Record(address.value, WORKSPACE)
        leave_if(same(workspace.address, 0))
        leave_if(atomic_replace(workspace.place("is_busy"), 0, 1))
        address.value = atomic_load(workspace.place("next"))
    return Record(address.value, WORKSPACE)


def _give_back(workspace: Record) -> None:
    atomic_store(workspace.place("is_busy"), 0)


def _add_workspace(record: Record) -> None:
    number = _call_with_number(record["provide"], 0)
    with when(same(number, 0)):
        finish(0)
    new = Record(call("PyLong_AsLongLong", number), WORKSPACE)
    call("Py_DecRef", number)
    atomic_store(new.place("next"), atomic_swap(record["first_workspace"], new.address))


def _bind(record: Record, workspace: Record, given: Words, numbers: Size, require: Require) -> None:
    """The binder runs only if a size differs from that of the workspace's last run."""
    cells, bases = words(workspace.address), bases_of(workspace)
    is_bound = IndexVar(workspace["is_bound"])
    for at in loop(record["operands"]):
        row, array = _row(record, at), array_fields(given[at])
        with either(same(row["type"], record["ndarray"])) as otherwise:
            bases[FIRST_PORT_BASE + row["port"]] = array["data"]
            for axis in loop(row["rank"]):
                size, cell = words(array["shape"])[axis], row["shape"] + axis
                is_bound.value = choose(same(cells[cell], size), is_bound.value, 0)
                cells[cell] = size
            otherwise()
            with when(same(row["constant"], 0)):
                bases[FIRST_PORT_BASE + row["port"]] = numbers + 8 * at
    with when(same(is_bound.value, 0)):
        call(record["binder"], workspace.address)
        require(workspace["is_bound"] > 0)


def _equip(record: Record, workspace: Record) -> None:
    lacks_memory = as_condition(workspace["memory_bytes"] > workspace["capacity"])
    with when(lacks_memory | (workspace["is_shared"] > workspace["pool"]), rarely=True):
        outcome = _call_with_number(record["provide"], workspace.address)
        with when(same(outcome, 0)):
            _give_back(workspace)
            finish(0)
        call("Py_DecRef", outcome)


def _checked_outs(
    record: Record, workspace: Record, given: Words, last: Size, require: Require
) -> Words:
    """The arrays that `out`, at `last`, stands for. They are at address 0 if it is None.
    Among several, None asks for a new array."""
    operands, out, first = record["operands"], words(last)[0], IndexVar(0)
    with when(~as_condition(same(out, record["none"]))):
        require(record["takes_out"] > 0)
        with either(same(record["results"], 1)) as otherwise:
            first.value = last
            otherwise()
            require(same(type_of(out), record["tuple"]))
            require(same(tuple_length(out), record["results"]))
            first.value = held(out).array.address
        outs = words(first.value)
        for at in _given_outs(record, outs):
            array, row = array_fields(outs[at]), _row(record, operands + at)
            require_dense(array, record["ndarray"], row["dtype"], require)
            require_shape(array, row["rank"], workspace.address + 8 * row["shape"], require)
            require(has_flag(array, WRITEABLE))
            start, size = array["data"], size_of(array) * row["item_bytes"]
            for earlier in loop(operands + at):
                its_row = _row(record, earlier)
                place = choose(earlier < operands, given.array.address, first.value - 8 * operands)
                other = array_fields(words(place)[earlier])
                with when(same(other["type"], record["ndarray"])):
                    its_start, its_size = other["data"], size_of(other) * its_row["item_bytes"]
                    with when(both(start < its_start + its_size, its_start < start + size)):
                        is_updated = as_condition(same(row["updates"], its_row["port"]))
                        require(is_updated | (record["in_place"] > 0))
                        require(same(row["dtype"], its_row["dtype"]))
                        require(both(same(start, its_start), same(size, its_size)))
    return words(first.value)


def _given_outs(record: Record, outs: Words) -> Iterator[Size]:
    for at in loop(record["results"]):
        with when(~as_condition(same(outs[at], record["none"]))):
            yield at


def _results(record: Record, workspace: Record, outs: Words, require: Require) -> Size:
    """A new reference to one array, or to a tuple of any other number of them."""
    result, is_single = IndexVar(0), as_condition(same(record["results"], 1))

    def give_up_unless(made: Size) -> None:
        with when(same(made, 0), rarely=True):
            call("Py_DecRef", result.value)
            call("PyErr_Clear")
            require(False)

    with when(~is_single):
        result.value = call("PyTuple_New", record["results"])
        give_up_unless(result.value)
    for at in loop(record["results"]):
        row, array = _row(record, record["operands"] + at), IndexVar(0)
        given = IndexVar(record["none"])
        with when(outs.array.address > 0):
            given.value = outs[at]
        with either(~as_condition(same(given.value, record["none"]))) as otherwise:
            array.value = new_reference(outs[at])
            otherwise()
            shape = workspace.address + 8 * row["shape"]
            array.value = new_array(record["ndarray"], row["dtype"], row["rank"], shape)
            give_up_unless(array.value)
        bases_of(workspace)[FIRST_PORT_BASE + row["port"]] = array_fields(array.value)["data"]
        with either(is_single) as otherwise:
            result.value = array.value
            otherwise()
            call("PyTuple_SetItem", result.value, at, array.value)
    return result.value


def _walk_and_finish(record: Record, workspace: Record, result: Size) -> None:
    outcome = walk(workspace, Record(record["host"], HOST), record["ticks"])
    _give_back(workspace)
    with when(same(outcome, SUCCEEDED)):
        finish(result)
    call("Py_DecRef", result)
    with when(outcome > SUCCEEDED):  # Otherwise a signal's handler has raised.
        _call_with_number(record["fail"], outcome)
    finish(0)


def _call_with_number(function: Size, number: Size) -> Size:
    argument = call("PyLong_FromLongLong", number)
    result = IndexVar(0)
    with when(argument > 0):
        result.value = call("PyObject_CallOneArg", function, argument)
        call("Py_DecRef", argument)
    return result.value
