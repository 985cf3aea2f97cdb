"""Gathers, scatters, and tensors that are made from indices."""

import math

import numpy as np

from lanewise.base import limits
from lanewise.base.errors import ArgumentError
from lanewise.formats.tflite.call import Call, translates
from lanewise.formats.tflite.operators.movement import zero_of_output
from lanewise.graph import NDArray, Tensor
from lanewise.graph.tensor import F32, I64
from lanewise.ops import shapes
from lanewise.ops.arithmetic import Where, equal, maximum, negative
from lanewise.ops.casts import Dequantize
from lanewise.ops.generators import Range, arange, one_hot
from lanewise.ops.indexing import Gather, GatherND, ScatterND
from lanewise.ops.long_tail import OnNumpy
from lanewise.ops.selection import non_zero, unique
from lanewise.ops.sorting import top_k


@translates("GATHER", inputs=2)
def gather(call: Call) -> Tensor:
    x, indices, batch_dims = call.raw(0), call.raw(1), call["batch_dims"]
    axis = shapes.resolve_axis(call["axis"], x.rank)
    batch_dims += indices.rank if batch_dims < 0 else 0
    return call.apply(Gather(axis, batch_dims), x, indices)


@translates("GATHER_ND", inputs=2)
def gather_nd(call: Call) -> Tensor:
    return call.apply(GatherND(), call.raw(0), call.raw(1))


@translates("EMBEDDING_LOOKUP", inputs=2)
def embedding_lookup(call: Call) -> Tensor:
    """A quantised table stays so, and only the rows that are looked up become floats."""
    ids, table, quant = call.raw(0), call.raw(1), call.quant(1)
    if table.dtype == call.output_type():
        return call.apply(Gather(0), table, ids)
    if quant is None:
        return call.apply(Gather(0), call.real(1), ids)
    rows = call.apply(Gather(0), table, ids)
    if quant.axis is None:
        return call.real_of(rows, 1)
    call.require(quant.axis == 0, f"the table has scales along axis {quant.axis}, not its rows")
    shape = (-1, *[1] * (table.rank - 1))
    parameters = (np.array(quant.scale, F32), np.array(quant.zero_point, table.dtype))
    of_rows = (call.apply(Gather(0), each.reshape(shape), ids) for each in parameters)
    return call.apply(Dequantize(), rows, *of_rows)


@translates("SCATTER_ND", inputs=3)
def scatter_nd(call: Call) -> Tensor:
    updates = call.raw(1)
    zeros = shapes.broadcast_to(call.builder, zero_of_output(call), call.sizes(2))
    combine = ScatterND("max" if updates.dtype.kind == "b" else "add")
    if call.quant(1):
        return call.apply(combine, call.real_of(zeros, 1), call.raw(0), call.real(1))
    return call.apply(combine, zeros, call.raw(0), updates)


@translates("SPARSE_TO_DENSE", inputs=4)
def sparse_to_dense(call: Call) -> Tensor:
    b, indices = call.builder, call.raw(0)
    rows = indices if indices.rank == 2 else shapes.reshape(b, indices, (indices.size, 1))
    defaults = shapes.broadcast_to(b, shapes.reshape(b, call.raw(3), ()), call.sizes(1))
    values = shapes.broadcast_to(b, call.raw(2), rows.shape[:1])
    return call.apply(ScatterND(), defaults, rows, values)


@translates("ONE_HOT", inputs=4)
def one_hot_vectors(call: Call) -> Tensor:
    (depth,) = call.sizes(1, 1)
    return one_hot(call.builder, call.raw(0), depth, call.raw(2), call.raw(3), call["axis"])


@translates("RANGE", inputs=3)
def numbers_in_range(call: Call) -> Tensor:
    b, operands = call.builder, [call.raw(position) for position in range(3)]
    dtype = b.check.same_type(*operands)
    if dtype.kind != "f":
        return arange(b, *operands)
    scalars = (shapes.reshape(b, x, ()) for x in operands)
    return b.apply(OnNumpy("range", _range_of_floats, (((None,), dtype),)), *scalars)


def _range_of_floats(start: NDArray, stop: NDArray, step: NDArray) -> NDArray:
    """LiteRT counts and adds up the steps in their own type, whose rounding decides the count."""
    steps = (stop - start) / step
    if not np.isfinite(steps):
        raise ArgumentError(f"the range from {start} to {stop} by {step} has no end")
    count = max(math.ceil(steps), 0)
    limits.require_tensor([count], step.itemsize)
    terms = np.full(count, step)
    terms[:1] = start
    return terms.cumsum()


def _with_diagonal(call: Call, matrices: Tensor, diagonal: Tensor) -> Tensor:
    b, (rows, columns) = call.builder, matrices.shape[-2:]
    down, across = (call.apply(Range(n), np.zeros((), I64), 1) for n in (rows, columns))
    on_diagonal = call.apply(equal, shapes.expand_dims(b, down, [1]), across)
    # The diagonal is as long as the shorter side, and is spread along the other.
    spread = shapes.expand_dims(b, diagonal, [-1 if rows <= columns else -2])
    result = call.apply(Where(), on_diagonal, spread, matrices)
    b.check.same_shape(result.shape, matrices.shape, "the shapes with and without the diagonal")
    return result


@translates("MATRIX_DIAG", inputs=1)
def matrix_diag(call: Call) -> Tensor:
    x = call.raw(0)
    call.require(x.rank > 0, "the input must not be a scalar")
    zeros = shapes.broadcast_to(call.builder, zero_of_output(call), (*x.shape, x.shape[-1]))
    return _with_diagonal(call, zeros, x)


@translates("MATRIX_SET_DIAG", inputs=2)
def matrix_set_diag(call: Call) -> Tensor:
    x = call.raw(0)
    call.require(x.rank > 1, f"the input must hold matrices, but has the shape {x.shape}")
    return _with_diagonal(call, x, call.raw(1, rank=x.rank - 1))


@translates("TOPK_V2", inputs=2)
def topk_v2(call: Call) -> tuple[Tensor, ...]:
    b, x, index_type = call.builder, call.raw(0), call.output_type(1)
    k = b.apply(maximum, call.raw(1), 0)
    if x.dtype.kind != "f":
        return top_k(b, x, k, -1, index_type=index_type)
    # NaN ranks last, as it does among the smallest.
    values, indices = top_k(b, b.apply(negative, x), k, -1, largest=False, index_type=index_type)
    return b.apply(negative, values), indices


@translates("WHERE", inputs=1)
def where(call: Call) -> Tensor:
    return non_zero(call.builder, call.raw(0))


@translates("UNIQUE", inputs=1)
def unique_values(call: Call) -> list[Tensor]:
    x, index_type = call.raw(0, rank=1), call.output_type(1)
    values, _, inverse, _ = unique(call.builder, x, 0, ascending=False, index_type=index_type)
    return [values, inverse]
