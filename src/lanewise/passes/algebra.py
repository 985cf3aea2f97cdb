"""Reads arithmetic as a polynomial, so that a pattern is found however an exporter spelled it.

`x / 2 * (1 + e)` and `0.5 * (x + x * e)` are different graphs, but the same polynomial.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TypeAlias

import numpy as np

from lanewise.graph import Builder, Node, Op, Tensor
from lanewise.graph.tensor import F16, F32
from lanewise.ops.arithmetic import add, divide, multiply, negative, subtract
from lanewise.ops.elementary import reciprocal, square, squared_difference

#: Each variable with its power, which may be negative.
Powers: TypeAlias = frozenset[tuple[Tensor, int]]

#: How many nodes back a pattern may reach, and how many terms a part of it may have.
_DEPTH, _MOST_TERMS = 6, 6


class Polynomial:
    def __init__(self, terms: Iterable[tuple[Powers, float]]) -> None:
        totals: dict[Powers, float] = defaultdict(float)
        for powers, times in terms:
            totals[powers] += times
        # A variable stays even where it cancels, since it may be NaN or infinite.
        self.terms = {powers: times for powers, times in totals.items() if times or powers}

    @staticmethod
    def of(x: Polynomial | Tensor | float) -> Polynomial:
        """A tensor is a variable, whatever made it."""
        if isinstance(x, Polynomial):
            return x
        return Polynomial([(frozenset({(x, 1)}), 1) if isinstance(x, Tensor) else (frozenset(), x)])

    @property
    def constant(self) -> float:
        return self.terms.get(frozenset(), 0)

    @property
    def variables(self) -> set[Tensor]:
        return {x for powers in self.terms for x, _ in powers}

    def __add__(self, other: Polynomial | Tensor | float) -> Polynomial:
        return Polynomial([*self.terms.items(), *Polynomial.of(other).terms.items()])

    def __sub__(self, other: Polynomial | Tensor | float) -> Polynomial:
        return self + Polynomial.of(other) * -1

    def __mul__(self, other: Polynomial | Tensor | float) -> Polynomial:
        def joined(a: Powers, b: Powers) -> Powers:
            powers = Counter(dict(a))
            powers.update(dict(b))
            return frozenset(powers.items())

        others = Polynomial.of(other).terms.items()
        return Polynomial((joined(a, b), m * n) for a, m in self.terms.items() for b, n in others)

    def inverse(self) -> Polynomial:
        """The reciprocal of a single term. That of a sum is NaN, which is close to nothing."""
        if len(self.terms) != 1 or 0 in self.terms.values():
            return Polynomial.of(math.nan)
        ((powers, times),) = self.terms.items()
        return Polynomial([(frozenset((x, -power) for x, power in powers), 1 / times)])

    def is_close(self, other: Polynomial) -> bool:
        """Whether they differ only as far as constants do when a file rounds them."""
        is_coarse = any(x.dtype == F16 for x in self.variables)
        return self.terms.keys() == other.terms.keys() and all(
            math.isclose(times, other.terms[powers], rel_tol=2e-3 if is_coarse else 2e-6)
            for powers, times in self.terms.items()
        )


_ARITHMETIC: dict[Op, Callable[..., Polynomial]] = {
    add: lambda a, b: a + b,
    subtract: lambda a, b: a - b,
    multiply: lambda a, b: a * b,
    divide: lambda a, b: a * b.inverse(),
    negative: lambda a: a * -1,
    reciprocal: lambda a: a.inverse(),
    square: lambda a: a * a,
    squared_difference: lambda a, b: (a - b) * (a - b),
}


def number(x: Tensor) -> float | None:
    """The value of a constant of one element."""
    return None if x.data is None or x.data.size != 1 else float(np.ravel(x.data)[0])


def is_arithmetic(node: Node) -> bool:
    return any(node.op is op for op in _ARITHMETIC) and node.output.dtype in (F16, F32)


def expand(b: Builder, x: Tensor | Node, keep: Collection[Tensor]) -> Polynomial:
    """`x` multiplied out. Its variables are `keep`, and whatever is not made by arithmetic."""

    def of_node(node: Node, depth: int) -> Polynomial:
        result = _ARITHMETIC[node.op](*(of_tensor(operand, depth - 1) for operand in node.inputs))
        return result if len(result.terms) <= _MOST_TERMS else Polynomial.of(node.output)

    def of_tensor(x: Tensor, depth: int) -> Polynomial:
        if (value := number(x)) is not None:
            return Polynomial.of(value)
        node = b.producer(x)
        if node is None or x in keep or depth == 0 or not is_arithmetic(node):
            return Polynomial.of(x)
        return of_node(node, depth)

    return of_node(x, _DEPTH) if isinstance(x, Node) else of_tensor(x, _DEPTH)


def behind(b: Builder, tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    """These tensors, and then those that arithmetic made them from, the nearest first."""
    level = dict.fromkeys(tensors)
    for _ in range(_DEPTH):
        yield from level
        nodes = filter(None, map(b.producer, level))
        level = dict.fromkeys(x for node in nodes if is_arithmetic(node) for x in node.inputs)


def sources(b: Builder, tensors: Iterable[Tensor], *ops: Op) -> Iterator[Node]:
    """The nodes of these operators whose results are `behind` the tensors."""
    nodes = filter(None, map(b.producer, behind(b, tensors)))
    return (node for node in nodes if any(node.op is op for op in ops))


def between(b: Builder, start: Tensor, node: Node) -> list[Node]:
    """The nodes before `node` in a pattern that depends on `start` and on constants."""
    found: dict[Node, None] = {}

    def visit(node: Node, depth: int) -> None:
        for earlier in (b.producer(x) for x in node.inputs if x is not start):
            if earlier and earlier not in found and depth:
                visit(earlier, depth - 1)
                found[earlier] = None

    visit(node, 3 * _DEPTH)
    return list(found)
