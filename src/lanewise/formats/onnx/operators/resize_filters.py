"""Resizing along one axis by a table of taps: cubic, antialiased, and to a region.

The table is part of the graph. For fixed sizes it folds to a constant.
"""

from dataclasses import dataclass
from typing import Any

from lanewise.graph import Builder, Dim, DType, Tensor, constant
from lanewise.graph.dims import ceil_div, larger
from lanewise.graph.tensor import F64, I64
from lanewise.ops.arithmetic import (
    Where,
    add,
    clip,
    divide,
    equal,
    greater,
    less_equal,
    maximum,
    minimum,
    multiply,
    subtract,
)
from lanewise.ops.bags import Bags
from lanewise.ops.casts import cast
from lanewise.ops.generators import counting
from lanewise.ops.indexing import Gather
from lanewise.ops.reduction import reduce
from lanewise.ops.rounding import absolute, floor
from lanewise.ops.shapes import expand_dims, reshape


def real(b: Builder, size: Dim, dtype: DType = F64) -> Tensor:
    return cast(b, constant(size, I64), dtype)


def nearest(b: Builder, x: Tensor, axis: int, places: Tensor, threshold: float) -> Tensor:
    """Takes the element above each place whose fraction exceeds `threshold`, or else that below."""
    below = b.apply(floor, places)
    is_above = b.apply(greater, b.apply(subtract, places, below), threshold)
    chosen = b.apply(add, below, cast(b, is_above, places.dtype))
    inside = b.apply(clip, chosen, 0, real(b, x.shape[axis] - 1, places.dtype))
    return b.apply(Gather(axis), x, cast(b, inside, I64))


@dataclass(frozen=True)
class Filter:
    #: Keys' coefficient for a cubic filter, and None for a linear one.
    cubic: float | None
    #: The scale `up / down` by which the filter is widened, where that is below 1.
    up: Any = 1
    down: Any = 1
    #: Whether taps outside the input are dropped, and don't repeat its edge.
    excludes_outside: bool = False

    def apply(self, b: Builder, x: Tensor, axis: int, places: Tensor) -> Tensor:
        """`x` at `places` along `axis`."""
        up, down = larger(self.up, 1), larger(self.down, 1)
        reach = ceil_div((1 if self.cubic is None else 2) * larger(up, down), up)
        places, last = expand_dims(b, cast(b, places, F64), [1]), real(b, x.shape[axis] - 1)
        below = b.apply(floor, places)
        steps = b.apply(subtract, cast(b, counting(b, 2 * reach), F64), real(b, reach - 1))
        taps = b.apply(add, below, steps)
        squeeze = b.apply(minimum, b.apply(divide, real(b, up), real(b, down)), 1)
        distances = b.apply(multiply, b.apply(absolute, b.apply(subtract, taps, places)), squeeze)
        weights = self._weights(b, distances)
        if self.excludes_outside:
            weights = b.apply(
                Where(), b.apply(equal, b.apply(clip, taps, 0, last), taps), weights, 0
            )
        weights = b.apply(divide, weights, reduce(b, "sum", weights, [1], keep=True))
        # A tap without weight reads what another does, so that it brings in no NaN.
        taps = b.apply(clip, b.apply(Where(), b.apply(equal, weights, 0), below, taps), 0, last)
        ids, weights = (
            reshape(b, y, (y.size,)) for y in (cast(b, taps, I64), cast(b, weights, x.dtype))
        )
        starts = b.apply(multiply, counting(b, places.shape[0]), constant(2 * reach, I64))
        stops = b.apply(add, starts, constant(2 * reach, I64))
        return b.apply(Bags(axis), x, ids, starts, stops, weights)

    def _weights(self, b: Builder, distances: Tensor) -> Tensor:
        if (a := self.cubic) is None:
            return b.apply(maximum, b.apply(subtract, 1, distances), 0)

        def polynomial(*factors: float) -> Tensor:
            total = constant(0, F64)
            for factor in factors:
                total = b.apply(add, b.apply(multiply, total, distances), factor)
            return total

        near, far = polynomial(a + 2, -a - 3, 0, 1), b.apply(multiply, polynomial(1, -5, 8, -4), a)
        far = b.apply(Where(), b.apply(less_equal, distances, 2), far, 0)
        return b.apply(Where(), b.apply(less_equal, distances, 1), near, far)
