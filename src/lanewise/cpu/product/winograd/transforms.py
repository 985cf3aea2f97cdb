"""Winograd's minimal filtering along one axis: its three transforms.

A filter and a run of inputs are read as polynomials, and multiplied at a few points: 0, pairs ±p
and infinity. That gives m outputs of r taps for m + r − 1 products, and not m·r.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polyval

from lanewise.graph import NDArray
from lanewise.lang import Vec, fma

#: Powers of two, so that the transforms' constants are exact.
_PAIRS = (1.0, 2.0, 0.5)


@dataclass(frozen=True)
class MinimalFilter:
    outputs: int
    taps: int
    #: Whether it stays in integers, for a size up to 6. Its results then come `scale` times over.
    is_integer: bool = False

    @property
    def size(self) -> int:
        """The inputs that it reads, which is also its number of products: 1, 4, 6 or 8."""
        return self.outputs + self.taps - 1

    @cached_property
    def _points(self) -> list[float]:
        pairs = _PAIRS[: self.size // 2 - 1]
        return [0.0, *(sign * p for p in pairs for sign in (1, -1))] if self.size > 1 else []

    @cached_property
    def _vanishing(self) -> list[NDArray]:
        """For each point, and then infinity, the polynomial that is 0 at all the others."""
        points = self._points
        others = [[x for x in points if x != point] for point in points]
        return [polyfromroots(roots) for roots in (*others, points)]

    @cached_property
    def _divisors(self) -> list[float]:
        return [float(polyval(*pair)) for pair in zip(self._points, self._vanishing, strict=False)]

    @property
    def scale(self) -> int:
        return math.lcm(*map(int, self._divisors)) if self.is_integer else 1

    @cached_property
    def _filter_matrix(self) -> NDArray:
        """The row for infinity is scaled only in `of_products`, where integers are wider."""
        pairs = zip(self._points, self._divisors, strict=True)
        rows = [self.scale * point ** np.arange(self.taps) / divisor for point, divisor in pairs]
        return np.array([*rows, np.eye(self.taps)[-1]])

    @property
    def filter_growth(self) -> float:
        """How many times its largest weight a transformed filter can hold."""
        return float(abs(self._filter_matrix).sum(1).max())

    def of_filters(self, filters: NDArray, axis: int) -> NDArray:
        matrix = self._filter_matrix.astype(filters.dtype)
        return np.moveaxis(np.tensordot(matrix, filters, (1, axis)), 0, axis)

    def of_inputs(self, values: Sequence[Vec]) -> list[Vec]:
        if self.size == 1:
            return list(values)
        zero, *pairs, infinity = self._vanishing
        results = [_weighted(zero, values)]
        for polynomial in pairs[::2]:  # The one for −p differs only in the sign of its odd terms.
            even, odd = (_weighted(polynomial[k::2], values[k::2]) for k in (0, 1))
            results += [even + odd, even - odd]
        return [*results, _weighted(infinity, values)]

    def of_products(self, values: Sequence[Vec]) -> list[Vec]:
        if self.size == 1:
            return list(values)
        pairs = list(zip(values[1:-1:2], values[2:-1:2], strict=True))
        by_parity = ([a + b for a, b in pairs], [a - b for a, b in pairs])
        results = [_weighted([p**k for p in _PAIRS], by_parity[k % 2]) for k in range(self.outputs)]
        results[0] = results[0] + values[0]
        results[-1] = _weighted([1, self.scale], [results[-1], values[-1]])
        return results


def _weighted(weights: Sequence[float] | NDArray, values: Sequence[Vec]) -> Vec:
    terms = [(float(w), x) for w, x in zip(weights, values, strict=False) if w]
    (weight, total), *others = sorted(terms, key=lambda term: term[0] != 1)
    total = total if weight == 1 else total * weight
    for weight, x in others:
        total = total + x if weight == 1 else total - x if weight == -1 else fma(x, weight, total)
    return total
