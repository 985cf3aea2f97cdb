"""Dimensions: whole numbers, or expressions in sizes that are known only at run time.

An expression is kept as a polynomial in one canonical form, so two ways of computing the same
size compare equal. `==` asks just that. An ordering is answered where it holds for every size,
and otherwise raises `OpenSizeError`, as does any use that needs a plain number.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np

from lanewise.base.lazy import cached_property
from lanewise.base.trees import leaves, replace_leaves

LARGEST_SIZE = 2**48
#: Each step of a model could double a formula. Past this, the sizes have to be known.
_LONGEST_TEXT = 4000
Tree = TypeVar("Tree")


class OpenSizeError(Exception):
    """A choice depends on an open size, or on data. The caller tries again once that is known."""


@dataclass(frozen=True, order=True)
class _Factor:
    """A symbol, or an operation that a polynomial can't express. `text` identifies it."""

    text: str
    low: float = field(compare=False, default=0)
    high: float = field(compare=False, default=LARGEST_SIZE)
    function: Callable[[int, int], int] | None = field(compare=False, default=None)
    operands: tuple[Dim, ...] = field(compare=False, default=())
    likely: int = field(compare=False, default=0)


_Product: TypeAlias = tuple[_Factor, ...]


class Expr:
    """An open dimension. Make one with `symbol` and ordinary integer arithmetic."""

    def __init__(self, terms: Mapping[_Product, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (len(term[0]), term[0]))[::-1])
        factors = [factor for product in terms for factor in product]
        is_formula = len(factors) > 1 or any(factor.operands for factor in factors)
        if is_formula and sum(len(factor.text) + 1 for factor in factors) > _LONGEST_TEXT:
            raise OpenSizeError("a size is too long a formula of the open sizes")
        self._hash = hash(tuple(self.terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.terms == other.terms

    def __repr__(self) -> str:
        def show(product: _Product, times: int) -> str:
            names = [factor.text for factor in product]
            return "*".join(names if times == 1 and names else [str(times), *names])

        return " + ".join(show(*term) for term in self.terms.items()).replace("+ -", "- ")

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.terms,)  # The hash of a string differs between processes.

    def __add__(self, other: Dim) -> Dim:
        return _sum([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: Dim) -> Dim:
        return _sum(
            (tuple(sorted(left + right)), a * b)
            for left, a in self.terms.items()
            for right, b in _terms(other).items()
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __lt__(self, other: Dim) -> bool:
        low, high = bounds(self - other)
        if low < 0 <= high:
            raise OpenSizeError(f"whether {self} < {other} depends on the sizes")
        return high < 0

    def __le__(self, other: Dim) -> bool:
        return self < other + 1

    def __gt__(self, other: Dim) -> bool:
        return not self <= other

    def __ge__(self, other: Dim) -> bool:
        return not self < other

    def __index__(self) -> NoReturn:
        raise OpenSizeError(f"{self} is open, and a number is needed")

    __bool__ = __int__ = __float__ = __index__

    @cached_property
    def name(self) -> str | None:
        """The symbol's name, if this is just a symbol."""
        return text if (text := repr(self)) in self.symbols else None

    @cached_property
    def symbols(self) -> frozenset[str]:
        found: set[str] = set()
        for product in self.terms:
            for factor in product:
                found |= symbols_in(factor.operands) if factor.function else {factor.text}
        return frozenset(found)


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]


def symbol(name: str, likely: int = 128) -> Expr:
    """An open size, zero or more. Symbols of one name are the same size."""
    return Expr({(_Factor(name, likely=likely),): 1})


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def dense_strides(shape: tuple[Any, ...]) -> tuple[Any, ...]:
    """Row-major strides: for numbers, dimensions and a kernel's indices alike."""
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def ceil_div(a: Any, b: Any) -> Any:
    """⌈a / b⌉ for a positive b."""
    return (a + b - 1) // b


def round_up(a: Any, multiple: int) -> Any:
    return ceil_div(a, multiple) * multiple


def smaller(a: Dim, b: Dim) -> Dim:
    return _extreme(min, a, b)


def larger(a: Dim, b: Dim) -> Dim:
    return _extreme(max, a, b)


def scaled(dim: Dim, scale: float) -> Dim:
    """⌊dim · scale⌋ for a positive scale, with the product rounded to float32."""
    up, down = scale.as_integer_ratio()
    if down <= 64 and isinstance(dim, Expr):  # Such a product needs no rounding.
        return dim * up // down
    bits = int(np.float32(scale).view(np.uint32))
    if not isinstance(dim, Expr):
        return dim * up if down == 1 else times_float32(dim, bits)
    return Expr(
        {(_Factor(f"floor(({dim}) * {scale})", 0, LARGEST_SIZE, times_float32, (dim, bits)),): 1}
    )


def times_float32(size: int, bits: int) -> int:
    return int(np.float32(size) * np.uint32(bits).view(np.float32))


def bounds(dim: Dim) -> tuple[float, float]:
    """Limits that hold for every value of the symbols. They need not be tight."""
    if not isinstance(dim, Expr):
        return dim, dim
    low: float = 0
    high: float = 0
    for factors, times in dim.terms.items():
        ends: list[float] = [times]
        for factor in factors:
            ends = [end * limit for end in (min(ends), max(ends)) for limit in _limits(factor)]
        low, high = low + min(ends), high + max(ends)
    return low, high


def evaluate(dim: Dim, sizes: Mapping[str, int]) -> int:
    """The value of `dim`, given the value of each symbol."""
    if not isinstance(dim, Expr):
        return dim
    return sizes[dim.name] if dim.name else evaluate_all((dim,), sizes)[0]


def evaluate_all(dims: Iterable[Dim], sizes: Mapping[str, int]) -> list[int]:
    """What the dimensions have in common is computed once."""
    return _evaluate(dims, dict(sizes), lambda factor: sizes[factor.text])


def _evaluate(
    dims: Iterable[Dim], known: dict[str, int], value_of: Callable[[_Factor], int]
) -> list[int]:
    totals = []
    for dim in dims:
        if not isinstance(dim, Expr):
            totals.append(dim)
            continue
        total = 0
        for factors, value in dim.terms.items():
            for factor in factors:
                if factor.text not in known:
                    known[factor.text] = (
                        factor.function(*_evaluate(factor.operands, known, value_of))
                        if factor.function
                        else value_of(factor)
                    )
                value *= known[factor.text]
            total += value
        totals.append(total)
    return totals


def with_sizes(tree: Tree, sizes: Mapping[str, int]) -> Tree:
    """`tree` with every open dimension in it evaluated."""
    return replace_leaves(tree, Expr, lambda dim: evaluate(dim, sizes))


def symbols_in(tree: object) -> frozenset[str]:
    return frozenset().union(*(dim.symbols for dim in leaves(tree, Expr)))


def typical(dim: Dim) -> int:
    """A likely value of `dim`, for choices that affect speed and never the result."""
    return max(*_evaluate((dim,), {}, lambda x: x.likely), 1) if isinstance(dim, Expr) else dim


def fixed(shape: Iterable[Dim]) -> tuple[int, ...]:
    """The shape as plain numbers, or `OpenSizeError`."""
    return tuple(operator.index(dim) for dim in shape)


def is_fixed(shape: Iterable[Dim]) -> bool:
    return not any(isinstance(dim, Expr) for dim in shape)


def _limits(factor: _Factor) -> tuple[float, float]:
    return factor.low, factor.high


def _terms(dim: Dim) -> Mapping[_Product, int]:
    if isinstance(dim, Expr):
        return dim.terms
    if not isinstance(dim, int | np.integer):
        raise OpenSizeError(f"an open size can't be combined with {dim!r}")
    return {(): int(dim)} if dim else {}


def _sum(terms: Iterable[tuple[_Product, int]]) -> Dim:
    totals: Counter[_Product] = Counter()
    for factors, times in terms:
        totals[factors] += times
    kept = {factors: times for factors, times in totals.items() if times}
    return Expr(kept) if any(kept) else kept.get((), 0)


def _extreme(pick: Callable[[Any, Any], Any], a: Dim, b: Dim) -> Dim:
    low, high = bounds(a - b)
    if low >= 0 or high <= 0:
        return a if (low >= 0) == (pick is max) else b
    a, b = sorted((a, b), key=repr)
    low, high = map(pick, bounds(a), bounds(b))
    return Expr({(_Factor(f"{pick.__name__}({a}, {b})", low, high, pick, (a, b)),): 1})


def divide_or_zero(a: int, b: int) -> int:
    # An empty tensor's sizes may divide by zero, and what follows from them is empty too.
    return a // b if b else 0


def _floor_divide(a: Dim, b: Dim) -> Dim:
    if isinstance(b, Expr):
        exact = _divide_exactly(a, b)
        return _quotient(a, b) if exact is None else exact
    if b < 0:
        return -a // -b
    whole = _sum((factors, times // int(b)) for factors, times in _terms(a).items())
    rest = a - whole * b
    if not isinstance(rest, Expr):
        return whole
    common = math.gcd(b, *(times for factors, times in rest.terms.items() if factors))
    if common > 1:
        reduced = _sum((factors, times // common) for factors, times in rest.terms.items())
        return whole + reduced // (b // common)
    for factors, times in rest.terms.items():
        if times == 1 and len(factors) == 1 and factors[0].function is divide_or_zero:
            inner, divisor = factors[0].operands
            if isinstance(divisor, int):  # ⌊(⌊x/d⌋ + y) / b⌋ = ⌊(x + d·y) / (d·b)⌋
                others = rest - Expr({factors: 1})
                return whole + (inner + others * divisor) // (divisor * b)
    return whole + _quotient(rest, int(b))


def _quotient(a: Dim, b: Dim) -> Dim:
    (low, high), (least, _) = bounds(a), bounds(b)
    if isinstance(b, int):
        low, high = low // b, high // b
    else:
        high = max(-low, high)
        low = 0 if low >= 0 and least >= 0 else -high
    return Expr({(_Factor(f"(({a}) // ({b}))", low, high, divide_or_zero, (a, b)),): 1})


def _divide_exactly(a: Dim, b: Expr) -> Dim | None:
    """Long division of polynomials, if it leaves nothing over."""
    divisor, divisor_times = next(iter(b.terms.items()))
    quotient: Dim = 0
    while a != 0:
        leading, times = next(iter(_terms(a).items()))
        if times % divisor_times or Counter(divisor) - Counter(leading):
            return None
        left = tuple(sorted((Counter(leading) - Counter(divisor)).elements()))
        term = _sum([(left, times // divisor_times)])
        quotient, a = quotient + term, a - term * b
    return quotient
