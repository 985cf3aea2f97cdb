"""The binder: from the shapes of a run's inputs to every size and offset that the run needs.

It goes once through a program's formulas, each of which makes one cell of the workspace from three
others. It guards memory: no result wraps around, and a run starts only if it has succeeded.
"""

import enum
from collections.abc import Callable

import numpy as np

from lanewise.graph.tensor import F32, F64, I32
from lanewise.lang import Condition, Size, as_scalar, convert, sqrt
from lanewise.lang.control import finish, loop, when
from lanewise.lang.index import as_condition, as_index, both, choose, least, most, same
from lanewise.lang.system import Record, block, checked, words
from lanewise.runtime.program import WORKSPACE


class Operation(enum.IntEnum):
    """Of the cells a, b and c."""

    MULTIPLY_ADD = 0  #: a·b + c
    REQUIRE = 1  #: Refuses the sizes unless b ≤ a ≤ c.
    MOST = 2  #: Of a and b.
    DIVIDE = 3  #: ⌊a / b⌋, or 0 if b is 0.
    LEAST = 4  #: Of a and b.
    CHOOSE = 5  #: b if a > 0, and otherwise c.
    STOP = 6  #: Skips the remaining formulas if a < b.
    ROOT = 7  #: ⌊√a⌋, or 0 for a negative a.
    SCALE = 8  #: a times the float32 whose bits are b, rounded to float32 and then toward 0.


FORMULA = np.dtype([(name, "i4") for name in ("operation", "result", "a", "b", "c")])


def bind(address: Size) -> None:
    """Binds a workspace to the inputs' shapes that it holds. `is_bound` says whether it could."""
    workspace, cells = Record(address, WORKSPACE), words(address)
    workspace["is_bound"] = 0
    first = workspace["formulas"]
    end = first + workspace["formula_count"] * FORMULA.itemsize
    with block() as stop_if:
        for place in loop(first, end, FORMULA.itemsize):
            formula = Record(place, FORMULA)
            operation, (a, b, c) = formula["operation"], (cells[formula[x]] for x in "abc")
            with block() as leave_if:
                for each in Operation:
                    with when(same(operation, each.value)):
                        if each == Operation.STOP:
                            stop_if(a < b)
                        elif each == Operation.REQUIRE:
                            _require(both(b <= a, a <= c))
                        else:
                            cells[formula["result"]] = _ARITHMETIC[each](a, b, c)
                        leave_if(True)
    _require(workspace["memory_bytes"] <= workspace["memory_limit"])
    workspace["is_bound"] = 1


def _require(condition: Condition) -> None:
    with when(~as_condition(condition), rarely=True):
        finish()


def _exactly(operation: str, a: Size, b: Size) -> Size:
    result, overflows = checked(operation, a, b)
    _require(~overflows)
    return result


def _floor_divide(a: Size, b: Size, _: Size) -> Size:
    sign = choose(b < 0, -1, 1)
    a, b = _exactly("mul", a, sign), _exactly("mul", b, sign)
    quotient = choose(a < 0, -1 - a, a) // b  # An index divides only what is not negative.
    return choose(same(b, 0), 0, choose(a < 0, -1 - quotient, quotient))


def _scale(a: Size, bits: Size, _: Size) -> Size:
    product = convert(as_scalar(a), F32) * convert(as_scalar(bits), I32).bits_as(F32)
    _require(abs(product) < 2.0**63)
    return as_index(product)


_ARITHMETIC: dict[int, Callable[[Size, Size, Size], Size]] = {
    Operation.MULTIPLY_ADD: lambda a, b, c: _exactly("add", _exactly("mul", a, b), c),
    Operation.MOST: lambda a, b, _: most(a, b),
    Operation.LEAST: lambda a, b, _: least(a, b),
    Operation.DIVIDE: _floor_divide,
    Operation.CHOOSE: lambda a, b, c: choose(a > 0, b, c),
    Operation.ROOT: lambda a, *_: as_index(sqrt(convert(as_scalar(most(a, 0)), F64))),
    Operation.SCALE: _scale,
}
