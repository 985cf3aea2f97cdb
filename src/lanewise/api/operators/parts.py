"""The parts of an array along an axis: as views, or as copies made in one native pass."""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from lanewise.api.backends import compile
from lanewise.api.compiled import default_machine, graph_of
from lanewise.api.outputs import check_count, checked_out
from lanewise.base.errors import ArgumentError, OutOfMemoryError
from lanewise.graph import NDArray, Tensor
from lanewise.graph.dims import symbol
from lanewise.graph.tensor import I64, U8
from lanewise.lang.host import REFERENCE
from lanewise.ops.split import CopyParts
from lanewise.runtime.cpython.objects import ARRAY
from lanewise.runtime.cpython.slicing import slicing_builtin
from lanewise.runtime.machine import Machine
from lanewise.runtime.stages import NativeStage

_DATA_FIELD = dict(ARRAY.fields or {})["data"][1]


class PartsCopy:
    """The checked copy of x's parts along `axis`, whose sizes add up. Making it writes nothing.

    The kernel takes dense arrays that lie apart. Any others go through arrays that are.
    """

    def __init__(self, x: NDArray, axis: int, counts: list[int], out: Any) -> None:
        self._axis, self._counts = axis, counts
        #: (destination, source) for NumPy to copy, before the kernel and after it.
        self._before: list[tuple[NDArray, NDArray]] = []
        self._after: list[tuple[NDArray, NDArray]] = []
        try:
            self._arrange(x, out)
        except MemoryError as error:
            raise OutOfMemoryError(str(error) or "there is no memory for the parts") from None

    def run(self) -> Sequence[Any]:
        return self._run(partial(self._stage.compute, self._operands) if self._stage else None)

    def prepared(self) -> Callable[[], Any]:
        if self._stage is None:
            return self.run
        outputs = [np.empty((), x.dtype) for x in self._stage.linked.results(self._operands)]
        # The kernel knows the parts only by address, and the caller may empty the list of them.
        alive = np.fromiter(self._parts, object, len(self._parts))
        native = self._stage.call.prepared([*self._operands, *outputs, alive], self._result)
        return partial(self._run, native) if self._before or self._after else native

    def _run(self, native: Callable[[], Any] | None) -> Sequence[Any]:
        for destination, source in self._before:
            np.copyto(destination, source)
        if native:
            native()
        for destination, source in self._after:
            np.copyto(destination, source)
        return self._result

    def _arrange(self, x: NDArray, out: Any) -> None:
        axis, counts = self._axis, self._counts
        rows, unit = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :]) * x.itemsize
        edges = np.array([0, *counts], I64).cumsum() * unit
        is_plain, overlaps = False, False
        if out is None:
            self._parts, addresses = self._new_parts(x, edges * rows)
            self._result: Sequence[Any] = self._parts
        else:
            self._parts, is_plain = _checked_outs(out, self._shapes(x), x.dtype)
            is_own = all(given is part for given, part in zip(out, self._parts, strict=True))
            self._result = out if is_own else self._parts
            addresses = _addresses(self._parts)
            if is_plain:
                _check_apart(addresses, np.diff(edges) * rows, np.arange(len(counts)))
                low, high = np.lib.array_utils.byte_bounds(x)
                overlaps = ((addresses < high) & (addresses + np.diff(edges) * rows > low)).any()
            else:
                _check_apart(*_runs(self._parts))

        is_native = x.nbytes and not x.dtype.hasobject and default_machine().target != REFERENCE
        if overlaps or not x.flags.c_contiguous or not is_native:
            self._before.append((np.empty(x.shape, x.dtype), x))
            x = self._before[0][0]
        self._stage: NativeStage | None = None
        if not is_native:
            self._after += zip(self._parts, views(x, axis, counts), strict=True)
            return
        if out is not None and not is_plain:
            staged, addresses = self._new_parts(x, edges * rows)
            self._after += zip(self._parts, staged, strict=True)
        if rows == 1:
            edges, addresses = _joined(edges, addresses)
        source = x.reshape(rows, -1).view(U8)
        self._operands = (source, edges, addresses)
        self._stage = _stage(default_machine())

    def _shapes(self, x: NDArray) -> list[tuple[int, ...]]:
        before, after = x.shape[: self._axis], x.shape[self._axis + 1 :]
        return [(*before, count, *after) for count in self._counts]

    def _new_parts(self, x: NDArray, offsets: NDArray) -> tuple[list[NDArray], NDArray]:
        """The parts, end to end in one block, and their addresses."""
        block = np.empty(x.shape, x.dtype)
        addresses = _addresses([block]) + offsets[:-1]
        if self._axis == 0:
            return views(block, 0, self._counts), addresses
        shapes = self._shapes(x)
        runs = views(block.reshape(-1), 0, list(map(math.prod, shapes)))
        return list(map(np.ndarray.reshape, runs, shapes)), addresses


def _checked_outs(
    out: Any, shapes: list[tuple[int, ...]], dtype: np.dtype[Any]
) -> tuple[list[NDArray], bool]:
    """The arrays, and whether the kernel can write to all of them."""
    check_count(out, len(shapes), "parts")
    arrays, is_plain = list(out), True
    for at, (y, shape) in enumerate(zip(out, shapes, strict=True)):
        if not (type(y) is np.ndarray and y.shape == shape and y.dtype == dtype and y.flags["CA"]):
            y = arrays[at] = checked_out(y, shape, dtype, f"out[{at}]")
            is_plain &= y.dtype == dtype and y.flags.c_contiguous
    return arrays, is_plain


def _addresses(arrays: Sequence[NDArray]) -> NDArray:
    """Read from the arrays' own structures, since NumPy's ways take ten times as long."""
    field = ctypes.c_int64.from_address
    return np.array([field(id(array) + _DATA_FIELD).value for array in arrays], I64)


def _runs(arrays: Sequence[NDArray]) -> tuple[NDArray, NDArray, NDArray]:
    """The start, the length and the array of each run of bytes that these arrays cover."""
    starts, lengths = [], []
    for array, address in zip(arrays, _addresses(arrays), strict=True):
        axes, length = list(zip(array.shape, array.strides, strict=True)), array.itemsize
        while axes and axes[-1][1] == length:
            length *= axes.pop()[0]
        starts.append(np.ravel(sum(np.ix_(*(np.arange(n) * step for n, step in axes)), address)))
        lengths.append(length)
    owners = np.repeat(np.arange(len(arrays)), [len(own) for own in starts])
    return np.concatenate(starts), np.array(lengths)[owners], owners


def _check_apart(starts: NDArray, lengths: NDArray, owners: NDArray) -> None:
    order = np.flatnonzero(lengths)
    order = order[np.argsort(starts[order], kind="stable")]
    for at in np.flatnonzero(np.diff(starts[order]) < lengths[order[:-1]])[:1]:
        first, second = sorted(owners[order[at : at + 2]])
        raise ArgumentError(f"out[{first}] and out[{second}] overlap, but must be apart")


def _joined(edges: NDArray, addresses: NDArray) -> tuple[NDArray, NDArray]:
    """In a single row, parts that go to neighbouring places are one part."""
    shifts = addresses - edges[:-1]
    kept = np.ones(len(edges), bool)
    kept[1:-1] = shifts[1:] != shifts[:-1]
    return edges[kept], addresses[kept[:-1]]


@lru_cache(maxsize=8)
def _stage(machine: Machine) -> NativeStage | None:
    parts = symbol("parts")
    x = Tensor((symbol("rows"), symbol("width")), U8)
    inputs = [x, Tensor((parts + 1,), I64), Tensor((parts,), I64)]
    graph = graph_of(lambda b, *operands: b.apply(CopyParts(), *operands), inputs)
    return compile(graph, machine).whole


def native_views(x: Any, axis: Any, sizes: Sequence[Any]) -> list[NDArray] | None:
    """The views, if native code finds the arguments plain and right."""
    if type(x) is not np.ndarray or not x.itemsize or default_machine().target is REFERENCE:
        return None
    return slicing_builtin()(x, tuple(sizes), axis)


def views(x: NDArray, axis: int, sizes: Sequence[int]) -> list[NDArray]:
    """For an axis from 0 up, and sizes that add up."""
    whole, edges = (slice(None),) * axis, pairwise(accumulate(sizes, initial=0))
    return native_views(x, axis, sizes) or [x[*whole, start:stop] for start, stop in edges]
