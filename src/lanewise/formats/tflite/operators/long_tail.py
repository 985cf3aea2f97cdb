"""Operators that are too rare to have a kernel, each with its definition in NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.formats.tflite.call import Call, translates
from lanewise.graph import NDArray, Tensor
from lanewise.graph.tensor import I32, U8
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
