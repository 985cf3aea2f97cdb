"""Top-k, of which sorting is the case that keeps every element."""

from dataclasses import dataclass

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.graph import Builder, Checks, Dim, DType, NDArray, Op, Tensor
from lanewise.graph.dims import typical
from lanewise.graph.tensor import I32, I64, U32
from lanewise.ops.casts import cast
from lanewise.ops.indexing import GatherElements
from lanewise.ops.long_tail import measure
from lanewise.ops.reduction import ArgExtreme
from lanewise.ops.rounding import right_shift
from lanewise.ops.shapes import reshape, resolve_axis

#: From this length on, a row repays a call of its own.
_LONG_ROW = 512


@dataclass(frozen=True)
class TopK(Op):
    """Values and their indices, best first. Ties go to the lower index, and NaN is largest."""

    k: Dim
    axis: int
    largest: bool = True
    index_type: DType = I64

    def infer(self, check: Checks, x: Tensor) -> list[Tensor]:
        check.axis(self.axis, x)
        check.at_least(x.shape[self.axis], self.k, "to hold k elements, the axis")
        check.that(self.index_type.kind in "iu", f"the indices can't be {self.index_type}")
        shape = (*x.shape[: self.axis], self.k, *x.shape[self.axis + 1 :])
        return [Tensor(shape, x.dtype), Tensor(shape, self.index_type)]

    def reference(self, x: NDArray) -> tuple[NDArray, NDArray]:
        rows, count = np.moveaxis(x, self.axis, -1), int(self.k)
        if rows.shape[-1] < _LONG_ROW or count == 0:
            best = _ranking(rows, self.largest)[..., :count]
        else:
            best = np.empty((*rows.shape[:-1], count), I64)
            for at in np.ndindex(rows.shape[:-1]):
                best[at] = _best_of_long_row(rows[at], count, self.largest)
        indices = np.moveaxis(best, -1, self.axis)
        return np.take_along_axis(x, indices, self.axis), indices


def top_k(
    b: Builder, x: Tensor, k: Tensor, axis: int, largest: bool = True, index_type: DType = I64
) -> tuple[Tensor, ...]:
    """`TopK`, for a `k` that may depend on data."""
    axis, k = resolve_axis(axis, x.rank), reshape(b, k, ())
    b.check.same_type(k, kinds="iu")
    length = x.shape[axis]
    count = measure(b, _checked, 1, k, given=(length,))[0] if k.value is None else k.value.item()
    if count == 1 and x.dtype.kind in "fiu":
        find = ArgExtreme("max" if largest else "min", axis, dtype=index_type, nan_wins=largest)
        best = b.apply(find, x)
        return b.apply(GatherElements(axis), x, best), best
    op = TopK(count, axis, largest, index_type)
    if x.dtype == I64 and typical(length) <= max(8 * typical(count), _LONG_ROW):
        return _by_halves(b, op, x)
    return b.apply_all(op, x)


def _checked(k: list[int], length: int) -> list[int]:
    if not 0 <= k[0] <= length:
        raise ArgumentError(f"k is {k[0]}, but must be from 0 to {length}")
    return k


def _by_halves(b: Builder, op: TopK, x: Tensor) -> tuple[Tensor, Tensor]:
    """A radix sort of two digits, since kernels sort no more than 32 bits. It sorts all of a row,
    which is a waste where few are kept."""
    take = GatherElements(op.axis)
    _, order = b.apply_all(TopK(x.shape[op.axis], op.axis, op.largest), cast(b, x, U32))
    high = cast(b, b.apply(right_shift, b.apply(take, x, order), 32), I32)
    indices = b.apply(take, order, b.apply_all(TopK(op.k, op.axis, op.largest), high)[1])
    return b.apply(take, x, indices), cast(b, indices, op.index_type)


def _ranking(rows: NDArray, largest: bool) -> NDArray:
    if not largest:
        return np.argsort(rows, stable=True)
    # Negating would not do: integers overflow, and NaN stays last.
    return np.asarray(rows.shape[-1] - 1 - np.argsort(rows[..., ::-1], stable=True)[..., ::-1])


def _best_of_long_row(row: NDArray, count: int, largest: bool) -> NDArray:
    """Sorts only the elements that are no worse than the last one to be kept."""
    place = len(row) - count if largest else count - 1
    bar = np.partition(row, place)[place]
    candidates = np.flatnonzero(~(row < bar if largest else row > bar))
    return np.asarray(candidates[_ranking(row[candidates], largest)[:count]])
