"""Operators that are too rare to have a kernel, each with its definition in NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.formats.tflite.call import Call, translates
from lanewise.graph import DType, NDArray, Tensor
from lanewise.graph.tensor import F32, I32, U8
from lanewise.ops import shapes
from lanewise.ops.long_tail import OnNumpy, Result


def on_numpy(
    call: Call, function: Callable[..., Any], *results: Result, attributes: tuple[Any, ...] = ()
) -> tuple[Tensor, ...]:
    """`function` of all the operator's inputs, and then of `attributes`."""
    op = OnNumpy(call.kind.lower(), function, results, attributes)
    return call.builder.apply_all(op, *map(call.raw, filter(call.has, call.positions)))


def _require_indices(call: Call, *positions: int) -> None:
    for position in positions:
        call.builder.check.same_type(call.raw(position), kinds="iu")


@translates("REAL", "IMAG", "COMPLEX_ABS", inputs=1)
def part_of_complex(call: Call) -> tuple[Tensor, ...]:
    x = call.raw(0)
    parts: dict[str, Any] = {"REAL": np.real, "IMAG": np.imag, "COMPLEX_ABS": np.abs}
    dtype = np.finfo(call.builder.check.same_type(x, kinds="c")).dtype
    return on_numpy(call, parts[call.kind], (x.shape, dtype))


@translates("RFFT2D", inputs=2)
def rfft_2d(call: Call) -> tuple[Tensor, ...]:
    x, (rows, columns) = call.raw(0), call.sizes(1, 2)
    call.require(x.rank >= 2 and x.dtype == F32, f"{x.dtype} {x.shape} is no float32 matrix")
    for length in (rows, columns):
        call.builder.check.at_least(length, 1, "each length of the transform")
    return on_numpy(
        call, _rfft_2d, ((*x.shape[:-2], rows, columns // 2 + 1), np.dtype("complex64"))
    )


def _rfft_2d(x: NDArray, lengths: NDArray) -> NDArray:
    return np.fft.rfft2(x.astype(np.float64), lengths.reshape(-1).tolist())


@translates("BITCAST", inputs=1)
def bitcast(call: Call) -> tuple[Tensor, ...]:
    """A wider type takes up the last axis, and a narrower one adds an axis."""
    x, dtype = call.raw(0), call.output_type()
    shape = x.shape
    if dtype.itemsize > x.dtype.itemsize:
        parts = dtype.itemsize // x.dtype.itemsize
        call.require(shape[-1:] == (parts,), f"the last axis of {shape} must be {parts} long")
        shape = shape[:-1]
    elif dtype.itemsize < x.dtype.itemsize:
        shape = (*shape, x.dtype.itemsize // dtype.itemsize)
    return on_numpy(call, _bitcast, (shape, dtype), attributes=(shape, dtype))


def _bitcast(x: NDArray, shape: tuple[int, ...], dtype: DType) -> NDArray:
    return np.frombuffer(x.tobytes(), dtype).reshape(shape)


@translates("BUCKETIZE", inputs=1)
def bucketize(call: Call) -> tuple[Tensor, ...]:
    boundaries = call["boundaries"]
    call.require(list(boundaries) == sorted(boundaries), "the boundaries must ascend")
    return on_numpy(call, np.digitize, (call.raw(0).shape, I32), attributes=(boundaries,))


@translates("REVERSE_SEQUENCE", inputs=2)
def reverse_sequence(call: Call) -> tuple[Tensor, ...]:
    x = call.raw(0)
    axes = tuple(shapes.resolve_axis(call[name], x.rank) for name in ("batch_dim", "seq_dim"))
    call.require(axes[0] != axes[1], f"the batch and the sequence are both axis {axes[0]}")
    call.builder.check.same_shape(call.raw(1).shape, (x.shape[axes[0]],), "the batches")
    _require_indices(call, 1)
    return on_numpy(call, _reverse_sequence, (x.shape, x.dtype), attributes=(axes,))


def _reverse_sequence(x: NDArray, lengths: NDArray, axes: tuple[int, int]) -> NDArray:
    sequences = np.moveaxis(x, axes, (0, 1)).copy()
    for sequence, length in zip(sequences, lengths, strict=True):
        if not 0 <= length <= len(sequence):
            raise ArgumentError(f"a length is {length}, but must be from 0 to {len(sequence)}")
        sequence[:length] = sequence[:length][::-1]
    return np.moveaxis(sequences, (0, 1), axes)


_COMBINE: dict[str, np.ufunc] = {
    "SUM": np.add,
    "PROD": np.multiply,
    "MAX": np.fmax,
    "MIN": np.fmin,
}


@translates(*(f"UNSORTED_SEGMENT_{name}" for name in _COMBINE), inputs=3)
def unsorted_segments(call: Call) -> tuple[Tensor, ...]:
    x, ids, (count,) = call.raw(0), call.raw(1), call.sizes(2, 1)
    call.builder.check.same_shape(x.shape[: ids.rank], ids.shape, "the data's and ids' shapes")
    call.builder.check.same_type(x, kinds="fiu")
    _require_indices(call, 1)
    result = ((count, *x.shape[ids.rank :]), x.dtype)
    return on_numpy(call, _combine_segments, result, attributes=(call.kind.rpartition("_")[2],))


def _combine_segments(x: NDArray, ids: NDArray, count: NDArray, how: str) -> NDArray:
    """A negative id drops its data, and a segment without data is the type's extreme, 0 or 1."""
    if ids.size and ids.max() >= count.item():
        raise ArgumentError(f"id {ids.max()} is not among the {count.item()} segments")
    limits: Any = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    start = {"SUM": 0, "PROD": 1, "MAX": limits.min, "MIN": limits.max}[how]
    result = np.full((count.item(), *x.shape[ids.ndim :]), start, x.dtype)
    _COMBINE[how].at(result, ids[ids >= 0], x[ids >= 0])
    return result


@translates("SEGMENT_SUM", inputs=2)
def segment_sum(call: Call) -> tuple[Tensor, ...]:
    x = call.raw(0)
    call.builder.check.same_shape(x.shape[:1], call.raw(1, rank=1).shape, "the rows and the ids")
    call.builder.check.same_type(x, kinds="fiu")
    _require_indices(call, 1)
    return on_numpy(call, _segment_sum, ((None, *x.shape[1:]), x.dtype))


def _segment_sum(x: NDArray, ids: NDArray) -> NDArray:
    if not np.isin(np.diff(ids, prepend=0), (0, 1)).all():
        raise ArgumentError("the segment ids must start at 0, and rise by at most 1")
    return _combine_segments(x, ids, np.array(ids.max(initial=-1) + 1), "SUM")


@translates("EMBEDDING_LOOKUP_SPARSE", inputs=5)
def embedding_lookup_sparse(call: Call) -> tuple[Tensor, ...]:
    """Weighted rows of a table, combined along the last axis of a sparse tensor of ids."""
    count, table, dense_shape = call.raw(0, rank=1).shape[0], call.raw(4), call.sizes(2)
    call.builder.check.same_shape(call.raw(1).shape, (count, len(dense_shape)), "the indices")
    call.builder.check.same_shape(call.raw(3).shape, (count,), "the weights and the ids")
    _require_indices(call, 0, 1)
    result = ((*dense_shape[:-1], *table.shape[1:]), F32)
    combiner = call.choice("combiner", ("sum", "mean", "sqrtn"))
    return on_numpy(call, _lookup_sparse, result, attributes=(combiner,))


def _lookup_sparse(
    ids: NDArray, indices: NDArray, shape: NDArray, weights: NDArray, table: NDArray, combiner: str
) -> NDArray:
    if ids.size and (ids.min() < 0 or indices.min() < 0):
        raise ArgumentError("ids and indices must not be negative")
    at, spread = (np.zeros_like(ids), *indices.T[:-1]), weights.reshape(-1, *[1] * (table.ndim - 1))

    def summed(terms: NDArray) -> NDArray:
        total = np.zeros((1, *shape[:-1], *terms.shape[1:]))
        np.add.at(total, at, terms)
        return np.asarray(total[0])

    total = summed(table[ids] * spread)
    if combiner == "sum":
        return total
    divisor = summed(spread) if combiner == "mean" else np.sqrt(summed(spread**2))
    return np.where(summed(np.ones_like(spread)) > 0, total / divisor, 0)


@translates("HASHTABLE_LOOKUP", inputs=3)
def hashtable_lookup(call: Call) -> tuple[Tensor, ...]:
    """Despite its name, a search of a plain tensor of keys."""
    wanted, keys, values = call.raw(0, rank=1), call.raw(1, rank=1), call.raw(2)
    call.builder.check.same_shape(keys.shape, values.shape[:1], "the keys and the values")
    rows = ((*wanted.shape, *values.shape[1:]), values.dtype)
    return on_numpy(call, _look_up, rows, (wanted.shape, U8))


def _look_up(wanted: NDArray, keys: NDArray, values: NDArray) -> tuple[NDArray, NDArray]:
    hits = np.isin(wanted, keys)
    rows = np.zeros((len(wanted), *values.shape[1:]), values.dtype)
    rows[hits] = values[np.searchsorted(keys, wanted[hits])]
    return rows, hits
