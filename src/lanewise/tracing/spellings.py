"""Subscripts, reductions and changes of shape, as NumPy spells them."""

from typing import Any

from lanewise.base.errors import ArgumentError
from lanewise.graph import Builder, DType, Tensor
from lanewise.graph.tensor import BOOL, F32, F64, I32, I64, U64
from lanewise.ops import shapes
from lanewise.ops.casts import cast
from lanewise.ops.indexing import Gather
from lanewise.ops.matmul import matmul
from lanewise.ops.movement import Slice
from lanewise.ops.reduction import ArgExtreme, CumulativeSum, Kind, Reduce
from lanewise.tracing.promotion import promoted

#: In a subscript, this stands for the array of indices.
INDICES = "indices"


def subscript(b: Builder, x: Tensor, indices: Tensor | None, *, key: tuple[Any, ...]) -> Tensor:
    """`x[key]`, for a key of integers, slices, None, an ellipsis and one array of indices."""
    used = sum(part is not None and part is not Ellipsis for part in key)
    if used > x.rank or key.count(Ellipsis) > 1:
        raise ArgumentError(f"the subscript has too many parts for the shape {x.shape}")
    axis = 0
    for part in key:
        if part is Ellipsis:
            axis += x.rank - axis - used
            continue
        used -= part is not None
        if part is None:
            x, axis = shapes.expand_dims(b, x, [axis]), axis + 1
        elif isinstance(part, slice):
            step = 1 if part.step is None else part.step
            x, axis = shapes.slice_axis(b, x, axis, part.start, part.stop, step), axis + 1
        elif part == INDICES:
            assert indices is not None
            x, axis = take(b, x, indices, axis=axis), axis + indices.rank
        else:
            size = x.shape[axis]
            b.check.at_least(size, max(part + 1, -part), f"for index {part}, the size of its axis")
            picked = b.apply(Slice(axis, part if part >= 0 else size + part, 1), x)
            x = shapes.squeeze(b, picked, [axis])
    return x


def take(b: Builder, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return b.apply(Gather(shapes.resolve_axis(axis, x.rank), wraps=True), x, indices)


def product(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    """Narrow integers are multiplied in 32 bits, where NumPy's would soon wrap around."""
    left, right = promoted(b, left, right)
    dtype = I32 if left.dtype.kind in "iu" and left.dtype.itemsize < 4 else left.dtype
    return matmul(b, cast(b, left, dtype), cast(b, right, dtype))


def permute(b: Builder, x: Tensor, *, order: tuple[int, ...] | None) -> Tensor:
    return shapes.transpose(b, x, range(x.rank)[::-1] if order is None else order)


def swap_axes(b: Builder, x: Tensor, *, axes: tuple[int, int]) -> Tensor:
    first, second = (shapes.resolve_axis(axis, x.rank) for axis in axes)
    swapped = {first: second, second: first}
    return shapes.transpose(b, x, [swapped.get(axis, axis) for axis in range(x.rank)])


def _computed_in(kind: Kind, dtype: DType) -> DType | None:
    """The type to which a reduction casts each element as it loads it, if any."""
    if kind in ("any", "all"):
        return None if dtype == BOOL else BOOL
    if kind in ("max", "min") or dtype.kind not in "biu":
        return None
    if kind == "mean":
        return F32 if dtype.itemsize <= 2 else F64
    return None if dtype in (I64, U64) else U64 if dtype.kind == "u" else I64


def running_sums(b: Builder, x: Tensor, *, axis: int) -> Tensor:
    dtype = _computed_in("sum", x.dtype)
    return b.apply(CumulativeSum(shapes.resolve_axis(axis, x.rank), dtype=dtype), x)


def reduction(
    b: Builder, x: Tensor, *, kind: Kind, axes: tuple[int, ...] | None, keep: bool
) -> Tensor:
    """Integers and bools are summed in 64 bits, and their mean is a float."""
    if axes is not None and len(shapes.resolve_axes(axes, x.rank)) < len(axes):
        raise ArgumentError(f"the axes {axes} name one axis twice")
    chosen = shapes.resolve_axes(range(x.rank) if axes is None else axes, x.rank)
    for axis in chosen if kind in ("max", "min") else ():
        b.check.at_least(x.shape[axis], 1, f"for a {kind}imum, the size of axis {axis}")
    dtype = _computed_in(kind, x.dtype)
    if not chosen:
        return x if dtype is None else cast(b, x, dtype)
    result = b.apply(Reduce(kind, chosen, dtype), x)
    return result if keep else shapes.squeeze(b, result, chosen)


def arg_extreme(b: Builder, x: Tensor, *, kind: Any, axis: int | None, keep: bool) -> Tensor:
    if axis is None:
        found = b.apply(ArgExtreme(kind, 0), shapes.reshape(b, x, [x.size]))
        return shapes.reshape(b, found, [1] * x.rank if keep else [])
    found = b.apply(ArgExtreme(kind, shapes.resolve_axis(axis, x.rank)), x)
    return found if keep else shapes.squeeze(b, found, [axis])
