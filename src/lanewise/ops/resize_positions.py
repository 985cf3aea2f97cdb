"""Where in its input each output of a resize lies."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from lanewise.graph import Dim
from lanewise.graph.dims import is_fixed, larger
from lanewise.graph.tensor import F32, I64
from lanewise.lang import Size, Vec, as_scalar, convert, select
from lanewise.lang.index import as_index, least, most
from lanewise.lang.vec import floor


class Between(NamedTuple):
    """The two neighbours of a position, and the weight of the second.

    A position on an element takes half of it twice, since a weight of 0 would spoil an infinity.
    """

    below: Size
    above: Size
    weight: Vec | float


@dataclass(frozen=True)
class Sampling:
    """`count` outputs along an axis, of which output i lies at (i·step + offset) / divisor.

    The fields are dimensions in a graph and indices in a kernel. Being whole numbers, they put a
    position that falls on an element exactly there.
    """

    count: Any
    step: Any
    offset: Any
    divisor: Any

    @staticmethod
    def from_origin(length: Dim, count: Dim) -> Sampling:
        return Sampling(count, length, 0, count)

    @staticmethod
    def half_pixel(length: Dim, count: Dim) -> Sampling:
        return Sampling(count, 2 * length, length - count, 2 * count)

    @staticmethod
    def align_corners(length: Dim, count: Dim) -> Sampling:
        return Sampling(count, length - 1, 0, larger(count - 1, 1))

    def rounded(self, *, ties_up: bool = True) -> Sampling:
        """Moved by a half, so that the element below a position is the one nearest to it."""
        offset = 2 * self.offset + self.divisor - (not ties_up)
        return replace(self, step=2 * self.step, offset=offset, divisor=2 * self.divisor)

    def reduced(self) -> Sampling:
        """In lowest terms, which are plain numbers where an open size is scaled by a constant."""
        terms = (self.step, self.offset, self.divisor)
        for unit in (1, self.step // 4, self.step // 2, self.step, self.divisor // 4):
            parts = [term // unit for term in terms] if unit != 0 else terms
            if is_fixed(parts) and all(a * unit == b for a, b in zip(parts, terms, strict=True)):
                return Sampling(self.count, *(part // max(math.gcd(*parts), 1) for part in parts))
        return self

    def between(self, output: Size, length: Size) -> Between:
        scaled = least(most(output * self.step + self.offset, 0), (length - 1) * self.divisor)
        below = scaled // self.divisor
        past = scaled - below * self.divisor
        weight = _real(past) * (1 / _real(self.divisor))
        return Between(below, below + least(past, 1), select(weight > 0, weight, 0.5))


@dataclass(frozen=True)
class FloatSampling:
    """Nearest elements as the formats' runtimes find them, whose rounding may pick a neighbour.

    Output i lies at (i + shift) · times / over − back, in float32 at each step. `times` and `over`
    are each a quotient of two sizes. The element above is taken where the fraction of that position
    exceeds `threshold`, and otherwise the one below.
    """

    count: Any
    times: tuple[Any, Any] = (1, 1)
    over: tuple[Any, Any] = (1, 1)
    shift: float = 0.0
    back: float = 0.0
    threshold: float = 1.0

    def reduced(self) -> FloatSampling:
        return self

    def between(self, output: Size, length: Size) -> Between:
        times, over = (_real(a) / _real(b) for a, b in (self.times, self.over))
        position = (_real(output) + self.shift) * times / over - self.back
        below = floor(position)
        nearest = select(position - below > self.threshold, below + 1, below)
        index = least(most(as_index(convert(nearest, I64)), 0), length - 1)
        return Between(index, index, 0.0)


def _real(size: Size) -> Vec:
    return convert(as_scalar(size), F32)
