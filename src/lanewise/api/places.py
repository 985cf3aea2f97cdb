"""Where a call's arrays lie: all in the CPU's memory, or all on the GPU."""

from collections.abc import Sequence
from typing import Any

from lanewise.base.errors import ArgumentError
from lanewise.graph.tensor import OnDevice
from lanewise.tracing.arrays import is_array, view_of


def are_on_device(values: Sequence[Any]) -> bool:
    """Numbers and lists have no place, and go along with the arrays."""
    if not any(isinstance(x, OnDevice) for x in values):
        return False
    for x in values:
        if not isinstance(x, OnDevice) and is_array(x) and (shape := view_of(x).shape):
            raise ArgumentError(
                f"arrays are in different places: one of shape {shape} is in the CPU's memory and "
                "another on the GPU. Move one, with lanewise.to_device or numpy.asarray"
            )
    return True


def written_on_device(out: Any, results: Sequence[Any], *, is_single: bool) -> Sequence[Any]:
    """`out`, whose arrays now hold the results."""
    outs = [out] if is_single else out
    if not isinstance(outs, tuple | list) or len(outs) != len(results):
        raise ArgumentError(f"there are {len(results)} results: out must hold one array for each")
    for x, result in zip(outs, results, strict=True):
        if not isinstance(x, OnDevice):
            raise ArgumentError(
                "arrays are in different places: the operands are on the GPU, so out must be too"
            )
        if (x.shape, x.dtype) != (result.shape, result.dtype):
            raise ArgumentError(
                f"out is {x.shape} of {x.dtype}, but the result is {result.shape} of {result.dtype}"
            )
    if len(set(map(id, outs))) < len(outs):
        raise ArgumentError("out holds one array twice, but each result needs its own")
    for x, result in zip(outs, results, strict=True):
        x.become(result)
    return outs
