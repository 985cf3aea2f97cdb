"""`split_v`: an array cut into views, or into copies."""

import reprlib
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from operator import itemgetter
from typing import Any

import numpy as np

from lanewise.api.compiled import default_machine
from lanewise.api.eager import operators, refuse_out
from lanewise.api.operators.parts import PartsCopy, native_views, views
from lanewise.api.outputs import check_count
from lanewise.api.preparing import prepare_by_tracing, prepares
from lanewise.base.errors import ArgumentError
from lanewise.graph import NDArray
from lanewise.graph.nodes import as_sequence
from lanewise.graph.tensor import OnDevice
from lanewise.lang.host import WEBGPU
from lanewise.ops.shapes import resolve_axis, split
from lanewise.tracing.arrays import view_of
from lanewise.tracing.parameters import flag, integer, integers
from lanewise.tracing.traced import Traced, record


def split_v(
    x: Any, sizes: Sequence[int] | NDArray, axis: int = 0, copy: bool = False, *, out: Any = None
) -> Sequence[Any]:
    """Cuts an array of any type along `axis` into a list of parts with these sizes.

    A size may be 0, and one may be −1, meaning the rest. The parts are views of x. With `copy`
    they are contiguous copies, which share one new block of memory. With `out`, a list of one
    array for each part, they are copied there. An array on the GPU has no views, and gives copies.

    >>> lw.split_v(np.arange(7), [3, -1, 2])
    [array([0, 1, 2]), array([3, 4]), array([5, 6])]
    """
    if isinstance(x, Traced):
        refuse_out(out)
        axis, counts = _checked(x.shape, sizes, axis)
        traced = list(record(split, x, sizes=tuple(counts), axis=axis))
        if not flag(copy, "copy"):
            for part, ends in zip(traced, pairwise(accumulate(counts, initial=0)), strict=True):
                part.as_view_of(x, itemgetter((*[slice(None)] * axis, slice(*ends))))
        return traced
    wants_views = out is None and copy is False
    if wants_views and type(sizes) is list and (parts := native_views(x, axis, sizes)):
        return parts
    is_on_device = isinstance(x, OnDevice)
    x = x if is_on_device else view_of(x, "x")
    axis, counts = _checked(x.shape, sizes, axis)
    if not (flag(copy, "copy") or out is not None or is_on_device):
        return views(x, axis, counts)
    if is_on_device or default_machine().target == WEBGPU:
        return _copied_by_gpu(x, axis, counts, out)
    return PartsCopy(x, axis, counts, out).run()


_split = operators(split, ("#...",))


def _copied_by_gpu(x: Any, axis: int, counts: list[int], out: Any) -> list[Any]:
    if out is not None:
        check_count(out, len(counts), "parts")
    into = out[0] if out is not None and len(counts) == 1 else out
    return list(as_sequence(_split(sizes=tuple(counts), axis=axis).run(x, into))) if counts else []


@prepares(split_v)
def _prepare(
    x: Any, sizes: Sequence[int] | NDArray, axis: int = 0, copy: bool = False, *, out: Any = None
) -> Callable[[], Any]:
    x = view_of(x, "x")
    axis, counts = _checked(x.shape, sizes, axis)
    if flag(copy, "copy") or out is not None:
        if default_machine().target == WEBGPU:
            return prepare_by_tracing(lambda x: split_v(x, counts, axis, copy=True), x, out=out)
        return PartsCopy(x, axis, counts, out).prepared()
    parts = views(x, axis, counts)
    return lambda: parts


def _checked(shape: tuple[int, ...], sizes: Any, axis: Any) -> tuple[int, list[int]]:
    """The axis counted from 0, and the sizes without their −1."""
    axis = resolve_axis(integer(axis, "axis"), len(shape))
    counts = sizes.tolist() if isinstance(sizes, np.ndarray) else sizes
    if not isinstance(counts, list | tuple | range):
        raise ArgumentError(f"sizes is {reprlib.repr(sizes)}, but must be a list of integers")
    types = set(map(type, counts))
    if not all(kind is int or issubclass(kind, np.integer) for kind in types):
        counts = integers(counts, "sizes")
    counts = list(counts if types == {int} else map(int, counts))
    lowest, length = min(counts, default=0), shape[axis]
    if lowest < -1 or (lowest == -1 and counts.count(-1) > 1):
        raise ArgumentError(
            f"sizes is {reprlib.repr(counts)}, but only one may be negative, and that must be -1"
        )
    total = sum(counts) - min(lowest, 0)
    if total > length or (total < length and lowest >= 0):
        raise ArgumentError(
            f"sizes {reprlib.repr(counts)} add up to {total}, "
            f"but axis {axis} of the shape {shape} has {length}"
        )
    if lowest < 0:
        counts[counts.index(-1)] = length - total
    return axis, counts
