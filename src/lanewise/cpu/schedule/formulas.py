"""Writes arithmetic on open sizes down as formulas for the binder. Known numbers fold at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias, cast

from lanewise.graph import Dim, Expr
from lanewise.graph.dims import divide_or_zero, times_float32
from lanewise.runtime.binder import Operation

_LARGEST = 2**63 - 1
_OPERATIONS: dict[Callable[..., int], Operation] = {
    min: Operation.LEAST,
    max: Operation.MOST,
    divide_or_zero: Operation.DIVIDE,
    times_float32: Operation.SCALE,
}
_FOLDS: dict[Operation, Callable[[int, int, int], int]] = {
    Operation.MULTIPLY_ADD: lambda a, b, c: a * b + c,
    Operation.LEAST: lambda a, b, _: min(a, b),
    Operation.MOST: lambda a, b, _: max(a, b),
    Operation.DIVIDE: lambda a, b, _: divide_or_zero(a, b),
}


@dataclass(frozen=True, eq=False)
class Cell:
    """A number that the binder will know."""

    formulas: Formulas
    position: int

    def __add__(self, other: Value) -> Value:
        return self.formulas.multiply_add(self, 1, other)

    def __mul__(self, other: Value) -> Value:
        return self.formulas.multiply_add(self, other, 0)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Value) -> Value:
        return self.formulas.multiply_add(other, -1, self)

    def __rsub__(self, other: Value) -> Value:
        return self.formulas.multiply_add(self, -1, other)

    def __floordiv__(self, other: Value) -> Value:
        return self.formulas.apply(Operation.DIVIDE, self, other)

    def __rfloordiv__(self, other: Value) -> Value:
        return self.formulas.apply(Operation.DIVIDE, other, self)


Value: TypeAlias = int | Cell


class Formulas:
    """The first contents of a workspace's cells, and the rows of formulas. None is there twice."""

    def __init__(self) -> None:
        self.cells: list[int] = []
        self.rows: list[tuple[int, ...]] = []
        #: The symbols, and the other factors of dimensions so far, by their text.
        self.sizes: dict[str, Value] = {}
        self._numbers: dict[int, int] = {}
        self._results: dict[tuple[int, ...], Cell] = {}

    def reserve(self, count: int) -> int:
        """The position of so many new cells."""
        self.cells += [0] * count
        return len(self.cells) - count

    def of(self, dim: Dim) -> Value:
        if not isinstance(dim, Expr):
            return int(dim)
        total: Value = 0
        for factors, times in reversed(dim.terms.items()):
            for factor in factors:
                if factor.function and factor.text not in self.sizes:
                    operands = map(self.of, factor.operands)
                    self.sizes[factor.text] = self.apply(_OPERATIONS[factor.function], *operands)
            product = self.product(self.sizes[factor.text] for factor in factors)
            total = self.multiply_add(product, times, total)
        return total

    def apply(self, operation: Operation, a: Value, b: Value = 0, c: Value = 0) -> Value:
        if type(a) is int and type(b) is int and type(c) is int and operation in _FOLDS:
            return _FOLDS[operation](a, b, c)
        key = (operation, *map(self._position, (a, b, c)))
        if key not in self._results:
            self._results[key] = result = Cell(self, self.reserve(1))
            self.rows.append((operation, result.position, *key[1:]))
        return self._results[key]

    def multiply_add(self, a: Value, b: Value, c: Value) -> Value:
        if 0 in (a, b):
            return c
        if c == 0 and 1 in (a, b):
            return a if b == 1 else b
        return self.apply(Operation.MULTIPLY_ADD, a, b, c)

    def product(self, values: Iterable[Value]) -> Value:
        return cast("Value", math.prod(values))

    def least(self, *values: Value) -> Value:
        return self._extreme(min, values)

    def most(self, *values: Value) -> Value:
        return self._extreme(max, values)

    def if_positive(self, condition: Value, then: Value, otherwise: Value) -> Value:
        if isinstance(condition, int):
            return then if condition > 0 else otherwise
        return self.apply(Operation.CHOOSE, condition, then, otherwise)

    def require(self, value: Value, low: Value, high: Value = _LARGEST) -> None:
        self.apply(Operation.REQUIRE, value, low, high)

    def stop_if_below(self, value: Value, least: Value) -> None:
        self.apply(Operation.STOP, value, least)

    def store(self, position: int, value: Value, plus: Value = 0) -> None:
        """Unlike any other, the cell at `position` may be written again by a later formula."""
        operands = map(self._position, (value, 1, plus))
        self.rows.append((Operation.MULTIPLY_ADD, position, *operands))

    def fill(self, position: int, values: Iterable[Value]) -> None:
        """Stores values that nothing will replace, so that a known one takes no formula."""
        for at, value in enumerate(values, position):
            if isinstance(value, int) and abs(value) <= _LARGEST:
                self.cells[at] = value
            else:
                self.store(at, value)

    def _extreme(self, pick: Callable[..., int], values: Sequence[Value]) -> Value:
        known = [x for x in values if isinstance(x, int)]
        rest: list[Value] = [*dict.fromkeys(x for x in values if isinstance(x, Cell))]
        rest += [pick(known)] if known else []
        return reduce(lambda a, b: self.apply(_OPERATIONS[pick], a, b), rest)

    def _position(self, value: Value) -> int:
        if isinstance(value, Cell):
            return value.position
        if abs(value) > _LARGEST:  # No cell holds it, so the binder is to overflow here.
            return self._position(self.apply(Operation.REQUIRE, 0, 1, 0))
        if value not in self._numbers:
            self._numbers[value] = len(self.cells)
            self.cells.append(value)
        return self._numbers[value]
