"""Sums and extremes over segments, and embedding bags. Each is a scatter that combines."""

from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.formats.tflite.call import Call, translates
from lanewise.graph import Builder, Dim, Tensor, constant
from lanewise.graph.tensor import F32, I64
from lanewise.ops.arithmetic import Where, add, divide, greater, maximum, multiply, subtract
from lanewise.ops.casts import cast
from lanewise.ops.elementary import sqrt, square
from lanewise.ops.indexing import Combine, Gather, ScatterND
from lanewise.ops.long_tail import measure
from lanewise.ops.movement import Pad, Slice
from lanewise.ops.reduction import reduce
from lanewise.ops.rounding import is_nan
from lanewise.ops.shapes import broadcast_to, expand_dims, reshape

_COMBINE: dict[str, Combine] = {"SUM": "add", "PROD": "multiply", "MAX": "max", "MIN": "min"}


@translates(*(f"UNSORTED_SEGMENT_{name}" for name in _COMBINE), inputs=3)
def unsorted_segments(call: Call) -> Tensor:
    how = _COMBINE[call.kind.rpartition("_")[2]]
    return _combined(call.builder, call.raw(0), call.raw(1), call.sizes(2, 1)[0], how)


def _combined(b: Builder, x: Tensor, ids: Tensor, count: Dim, how: Combine) -> Tensor:
    """A negative id drops its data, and a segment without data is the type's extreme, 0 or 1."""
    b.check.same_shape(x.shape[: ids.rank], ids.shape, "the data's and ids' shapes")
    b.check.same_type(ids, kinds="iu")
    is_float = b.check.same_type(x, kinds="fiu").kind == "f"
    ends: Any = np.finfo(x.dtype) if is_float else np.iinfo(x.dtype)
    start = constant({"add": 0, "multiply": 1, "max": ends.min, "min": ends.max}[how], x.dtype)
    if is_float and how in ("max", "min"):
        x = b.apply(Where(), b.apply(is_nan, x), start, x)
    # What is dropped goes to a spare row before the others.
    rows = b.apply(maximum, b.apply(add, cast(b, expand_dims(b, ids, [-1]), I64), 1), 0)
    empty = broadcast_to(b, start, (count + 1, *x.shape[ids.rank :]))
    return b.apply(Slice(0, 1, count), b.apply(ScatterND(how), empty, rows, x))


@translates("SEGMENT_SUM", inputs=2)
def segment_sum(call: Call) -> Tensor:
    b, ids = call.builder, call.raw(1, rank=1)
    b.check.same_type(ids, kinds="iu")
    wide = cast(b, ids, I64)
    rises = b.apply(subtract, wide, b.apply(Slice(0, 0, ids.size), b.apply(Pad(((1, 0),)), wide)))
    found = [reduce(b, "min", rises, [0], keep=False)]
    found += [reduce(b, "max", x, [0], keep=False) for x in (rises, wide)]
    return _combined(b, call.raw(0), ids, measure(b, _segment_count, 1, *found)[0], "add")


def _segment_count(least_rise: list[int], most_rise: list[int], last: list[int]) -> list[int]:
    if least_rise[0] < 0 or most_rise[0] > 1:
        raise ArgumentError("the segment ids must start at 0, and rise by at most 1")
    return [max(last[0] + 1, 0)]


@translates("EMBEDDING_LOOKUP_SPARSE", inputs=5)
def embedding_lookup_sparse(call: Call) -> Tensor:
    """Weighted rows of a table, combined along the last axis of a sparse tensor of ids."""
    b, ids, table, dense_shape = call.builder, call.raw(0, rank=1), call.raw(4), call.sizes(2)
    b.check.same_shape(call.raw(1).shape, (ids.size, len(dense_shape)), "the indices")
    b.check.same_shape(call.raw(3).shape, ids.shape, "the weights and the ids")
    combiner = call.choice("combiner", ("sum", "mean", "sqrtn"))
    bags = b.apply(Slice(1, 0, len(dense_shape) - 1), call.raw(1))
    weights = reshape(b, cast(b, call.raw(3), F32), (ids.size, *[1] * (table.rank - 1)))

    def summed(terms: Tensor) -> Tensor:
        zeros = broadcast_to(b, constant(0, F32), (*dense_shape[:-1], *terms.shape[1:]))
        return b.apply(ScatterND("add"), zeros, bags, terms)

    total = summed(b.apply(multiply, cast(b, b.apply(Gather(0), table, ids), F32), weights))
    if combiner == "sum":
        return total
    divisor = (
        summed(weights) if combiner == "mean" else b.apply(sqrt, summed(b.apply(square, weights)))
    )
    members = summed(broadcast_to(b, constant(1, F32), weights.shape))
    return b.apply(Where(), b.apply(greater, members, 0), b.apply(divide, total, divisor), 0)
