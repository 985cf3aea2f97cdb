"""Picking elements by their values: the best, those that are not zero, and the distinct ones."""

from dataclasses import dataclass, replace

import numpy as np

from lanewise.graph import Builder, Checks, Dim, DType, NDArray, Op, Tensor
from lanewise.graph.tensor import BOOL, I64
from lanewise.ops.arithmetic import Where
from lanewise.ops.casts import cast
from lanewise.ops.long_tail import OnNumpy, measure
from lanewise.ops.movement import Slice
from lanewise.ops.reduction import ArgExtreme, Reduce
from lanewise.ops.rounding import is_nan
from lanewise.ops.shapes import resolve_axis, transpose


def scanned_for(b: Builder, op: ArgExtreme, x: Tensor) -> Tensor:
    """The index that a scan finds by comparing with the best so far: only a first NaN wins."""
    found = b.apply(replace(op, nan_wins=False), x)
    if x.dtype.kind != "f":
        return found
    return b.apply(Where(), b.apply(is_nan, b.apply(Slice(op.axis, 0, 1), x)), 0, found)


@dataclass(frozen=True)
class NonZero(Op):
    """The positions of the `count` elements that are not zero, with a row for each axis."""

    count: Dim

    def infer(self, check: Checks, x: Tensor) -> Tensor:
        return Tensor((x.rank, self.count), I64)

    def reference(self, x: NDArray) -> NDArray:
        return np.argwhere(x).T


def non_zero(b: Builder, x: Tensor) -> Tensor:
    """As `numpy.argwhere`: int64 of shape (count, rank). They are counted first, for that shape."""
    # Exporters repeat this for every use of a mask. One node makes their counts the same size.
    same = (node for node in reversed(b.nodes) if node.inputs == (x,))
    found = next((node.output for node in same if isinstance(node.op, NonZero)), None)
    if found is None:
        total = b.apply(Reduce("sum", tuple(range(x.rank)), I64), cast(b, x, BOOL))
        found = b.apply(NonZero(*measure(b, list, 1, total)), x)
    return transpose(b, found, (1, 0))


def unique(
    b: Builder, x: Tensor, axis: int, *, ascending: bool, index_type: DType = I64
) -> tuple[Tensor, ...]:
    """The distinct slices along `axis`, where each first occurs, which of them each slice of `x`
    is, and how often each occurs. Unless `ascending`, they are in order of first occurrence."""
    axis = resolve_axis(axis, x.rank)
    values = ((*x.shape[:axis], "count", *x.shape[axis + 1 :]), x.dtype)
    each, inverse = (("count",), index_type), ((x.shape[axis],), index_type)
    op = OnNumpy("unique", _unique, (values, each, inverse, each), (axis, ascending))
    return b.apply_all(op, x)


def _unique(x: NDArray, axis: int, ascending: bool) -> tuple[NDArray, ...]:
    _, first, inverse, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(first)) if ascending else np.argsort(first)
    inverse = np.argsort(order)[inverse.reshape(-1)]
    return x.take(first[order], axis), first[order], inverse, counts[order]
