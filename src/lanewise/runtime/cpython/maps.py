"""A builtin that runs one elementwise kernel on a dense array of any shape.

Unlike a `Call`, it is bound to no size, so a first call with a new shape is as quick as any other.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.graph import Buffer, DType, Expr
from lanewise.graph.dims import ceil_div
from lanewise.graph.tensor import F32, F64, I64
from lanewise.lang import (
    Array,
    IndexVar,
    Lanes,
    Launch,
    Size,
    Target,
    Vec,
    as_scalar,
    convert,
    either,
    finish,
    least,
    loop,
    same,
    when,
)  # fmt: skip
from lanewise.lang.launch import KERNELS_BASE, Place, specialise
from lanewise.lang.shuffles import any_lane
from lanewise.lang.system import Record, call, words
from lanewise.llvm.code import load
from lanewise.runtime.cpython.arguments import (
    Require,
    float64_of,
    has_flag,
    new_array,
    or_else,
    require_dense,
    require_shape,
    size_of,
    type_of,
)
from lanewise.runtime.cpython.objects import (
    WRITEABLE,
    array_fields,
    builtin_maker,
    held,
)  # fmt: skip
from lanewise.runtime.pool import Pool
from lanewise.runtime.walker import SCHEDULE, STEP, walk

#: From this many elements on, a call releases the GIL and shares its work.
LONG_RUN = 1 << 17
_UNITS_A_THREAD = 16
MOST_PARAMETERS = 4
#: The length, and three words for each buffer.
_MOST_WORDS = 1 + 3 * (2 + MOST_PARAMETERS)

_NUMBER_TYPES = (float, int, np.float32, np.float64)

_FIELDS = "kernel block pool most_units dtype item_bytes ndarray none length_word"
_MAP = np.dtype(
    [
        *((name, "i8") for name in _FIELDS.split()),
        ("largest", "f8"),
        ("number_types", "i8", len(_NUMBER_TYPES)),
        ("words", "i8", _MOST_WORDS),
    ]
)
#: Positions among the objects that the builtin holds, and in its table of base addresses.
_RECORD, _FALLBACK = 0, 1
_X_BASE, _OUT_BASE, _FIRST_PARAMETER_BASE = 1, 2, 3


def map_builtin(
    launch: Launch,
    buffers: Sequence[Buffer],
    *,
    dtype: DType,
    block: int,
    largest: float,
    target: Target,
    pool: Pool | None,
    fallback: Callable[..., Any],
) -> Callable[..., Any]:
    """Makes `run(x, out, *parameters)`, where `out` may be None.

    `launch` maps arrays of one open length, in items of `block` elements. Its `buffers` are x, the
    result, and a float32 for each parameter. The arguments go on to `fallback` unless x and `out`
    are dense arrays of `dtype` and one shape, which coincide or lie apart, and each parameter is a
    number whose magnitude is at most `largest`.
    """
    kernel, places = specialise(launch)
    (compiled,) = load([kernel], target)
    record = np.zeros(1, _MAP)
    table: list[Any] = []
    for word in places:
        if isinstance(word, Place):
            table += [_X_BASE + buffers.index(word.buffer), word.offset, 0]
        else:
            assert isinstance(word, Expr)
            record["length_word"] = len(table)
            table.append(0)
    record["words"][0, : len(table)] = table
    record["kernel"], record["block"], record["largest"] = compiled.address, block, largest
    record["dtype"], record["item_bytes"] = id(np.dtype(dtype.str)), dtype.itemsize
    record["ndarray"], record["none"] = id(np.ndarray), id(None)
    record["number_types"] = [id(kind) for kind in _NUMBER_TYPES]
    if pool:
        record["pool"], record["most_units"] = pool.address, pool.threads * _UNITS_A_THREAD
    return builtin_maker(run_map, "run")(record, fallback, compiled, pool)


def run_map(self: Size, arguments: Size, count: Size) -> None:
    record, given = Record(array_fields(held(self)[_RECORD])["data"], _MAP), words(arguments)
    require = or_else(
        lambda: call("PyObject_Vectorcall", held(self)[_FALLBACK], arguments, count, 0)
    )

    bases = words(Array.on_stack((_FIRST_PARAMETER_BASE + MOST_PARAMETERS,), I64).address)
    parameters = Array.on_stack((MOST_PARAMETERS,), F32)
    for at in loop(count - 2):
        parameters[at] = _number(record, given[2 + at], require)
        bases[_FIRST_PARAMETER_BASE + at] = parameters.at(at).address

    x, result = array_fields(given[0]), IndexVar(given[1])
    require_dense(x, record["ndarray"], record["dtype"], require)
    length = size_of(x)
    with either(same(result.value, record["none"])) as otherwise:
        result.value = new_array(record["ndarray"], record["dtype"], x["rank"], x["shape"])
        with when(same(result.value, 0), rarely=True):
            call("PyErr_Clear")
            require(False)
        otherwise()
        out = array_fields(result.value)
        require_dense(out, record["ndarray"], record["dtype"], require)
        _require_fit(x, out, length * record["item_bytes"], require)
        call("Py_IncRef", result.value)
    bases[KERNELS_BASE] = record.place("kernel")
    bases[_X_BASE], bases[_OUT_BASE] = x["data"], array_fields(result.value)["data"]
    _run(record, bases.array.address, length)
    finish(result.value)


def _number(record: Record, given: Size, require: Require) -> Vec:
    kinds = Array.at_address(record.place("number_types"), I64, (len(_NUMBER_TYPES),))
    kind = as_scalar(type_of(given))
    require(any_lane(kinds[Lanes.whole(0, len(_NUMBER_TYPES))].equals(kind)))
    value = float64_of(given, kind.equals(kinds[_NUMBER_TYPES.index(int)]), require)
    require(abs(value) <= Array.at_address(record.place("largest"), F64, ())[()])
    return convert(value, F32)


def _require_fit(x: Record, out: Record, size: Size, require: Require) -> None:
    require(has_flag(out, WRITEABLE))
    require_shape(out, x["rank"], x["shape"], require)
    distance = abs(as_scalar(out["data"] - x["data"]))
    require(distance.equals(0) | (distance >= as_scalar(size)))


def _run(record: Record, bases: Size, length: Size) -> None:
    """Runs a program of one step, which lies on the stack."""
    table = Array.on_stack((_MOST_WORDS,), I64)
    for at in range(_MOST_WORDS):
        words(table.address)[at] = words(record.place("words"))[at]
    words(table.address)[record["length_word"]] = length
    items = ceil_div(length, record["block"])
    with either(length < LONG_RUN) as otherwise:
        with when(length > 0):
            call(record["kernel"], bases, table.address, 0, items, 0)
        otherwise()
        step, schedule = _zeroed(STEP), _zeroed(SCHEDULE)
        step["items"], step["units"] = items, least(items, record["most_units"])
        schedule["steps"], schedule["step_count"] = step.address, 1
        schedule["words"], schedule["pool"] = table.address, record["pool"]
        schedule["released"] = 1
        walk(schedule, bases)


def _zeroed(layout: DType) -> Record:
    memory = Array.on_stack((layout.itemsize // 8,), I64)
    for at in range(layout.itemsize // 8):
        memory[at] = 0
    return Record(memory.address, layout)
