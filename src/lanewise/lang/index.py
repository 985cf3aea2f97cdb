"""Sizes and positions.

An index stays a sum of terms and a number until it is used. The addresses of a tile then differ by
constants that LLVM can see, and comparisons such as `i + 1 > i` are settled while tracing.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import NoReturn, TypeAlias

from lanewise.graph.tensor import BOOL, I64
from lanewise.lang.conversions import convert
from lanewise.lang.emitter import code
from lanewise.lang.vec import Vec, maximum, minimum, select, splat


def _comparison(holds: Callable[..., Condition]) -> Callable[[Index, Size], Condition]:
    return lambda a, b: _compare(a, b, holds)


class Index:
    """A 64-bit integer that is known only at run time."""

    __slots__ = ("number", "terms")

    def __init__(self, terms: Mapping[str, int], number: int = 0) -> None:
        self.terms = terms
        self.number = number

    def __bool__(self) -> NoReturn:
        raise TypeError("a traced index is known only at run time: use when()")

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, Index):
            return Index(self.terms, self.number + other)
        terms = dict(self.terms)
        for name, times in other.terms.items():
            terms[name] = terms.get(name, 0) + times
        kept = {name: times for name, times in terms.items() if times}
        return Index(kept, self.number + other.number) if kept else self.number + other.number

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, Index):
            a, b = self - self.number, other - other.number
            both = as_index(as_scalar(a) * as_scalar(b))
            return both + a * other.number + other * self.number
        if other == 0:
            return 0
        return Index({name: k * other for name, k in self.terms.items()}, self.number * other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        """For values that are not negative, as is `%`."""
        return _divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return _remainder(self, other)

    def __rmod__(self, other: Size) -> Size:
        return _remainder(other, self)

    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)


#: A plain number is known while tracing, and costs nothing at run time.
Size: TypeAlias = int | Index
Condition: TypeAlias = bool | Vec


def as_index(x: Vec) -> Size:
    """An integer scalar as an index."""
    return Index({convert(x, I64).name: 1}) if x.known is None else int(x.known)


def as_scalar(size: Size) -> Vec:
    """An index as an int64 scalar."""
    if not isinstance(size, Index):
        return splat(size, I64, 1)
    parts = [
        Vec(name, I64, 1) if k == 1 else Vec(name, I64, 1) * k for name, k in size.terms.items()
    ]
    total = sum(parts[1:], parts[0])
    return total + size.number if size.number else total


def as_condition(condition: Condition) -> Vec:
    return condition if isinstance(condition, Vec) else splat(condition, BOOL, 1)


def same(a: Size, b: Size) -> Condition:
    """`a == b` at run time. Python's `==` on an index only asks whether it is that object."""
    return _compare(a, b, operator.eq)


def both(a: Condition, b: Condition) -> Condition:
    if isinstance(a, bool):
        return b if a else False
    return both(b, a) if isinstance(b, bool) else a & b


def volume(sizes: Iterable[Size]) -> Size:
    return reduce(operator.mul, sizes, 1)


def least(a: Size, b: Size) -> Size:
    return _pick(a <= b, a, b, minimum)


def most(a: Size, b: Size) -> Size:
    return _pick(a >= b, a, b, maximum)


def choose(condition: Condition, a: Size, b: Size) -> Size:
    return _pick(condition, a, b, lambda x, y: select(as_condition(condition), x, y))


def _pick(first: Condition, a: Size, b: Size, traced: Callable[[Vec, Vec], Vec]) -> Size:
    if isinstance(first, bool):
        return a if first else b
    return as_index(traced(as_scalar(a), as_scalar(b)))


def _compare(a: Size, b: Size, holds: Callable[..., Condition]) -> Condition:
    difference = a - b
    if isinstance(difference, Index):
        return holds(as_scalar(a), as_scalar(b))
    return bool(holds(difference, 0))


def _divides(b: Size, a: Size) -> bool:
    return isinstance(a, Index) and isinstance(b, int) and not any(k % b for k in a.terms.values())


def _divide(a: Size, b: Size) -> Size:
    if isinstance(a, Index) and isinstance(b, int) and _divides(b, a):
        return Index({name: k // b for name, k in a.terms.items()}, a.number // b)
    return _unsigned("udiv", a, b)


def _remainder(a: Size, b: Size) -> Size:
    if isinstance(a, Index) and _divides(b, a):
        return a.number % b
    return _unsigned("urem", a, b)


def _unsigned(opcode: str, a: Size, b: Size) -> Size:
    # A size of 0 would trap. It belongs to empty work, which has no use for the result.
    return Index({code().pure(f"{opcode} {as_scalar(a)}, {as_scalar(most(b, 1)).name}"): 1})
