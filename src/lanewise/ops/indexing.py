"""Operators whose positions come from data. An index that is out of range is an error."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.graph import Checks, Dim, NDArray, Op, Shape, Tensor, View
from lanewise.graph.dims import bounds, fixed
from lanewise.graph.tensor import I64

#: What a scatter does with the element that is already there.
Combine: TypeAlias = Literal["replace", "add", "multiply", "max", "min"]


class Indexing(Op):
    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return 0


@dataclass(frozen=True)
class Gather(Indexing):
    """`(x, indices)`: as `numpy.take`, separately for each index of the first `batch_dims` axes."""

    axis: int
    batch_dims: int = 0
    #: Whether a negative index counts from the end.
    wraps: bool = False

    def infer(self, check: Checks, x: Tensor, indices: Tensor) -> Tensor:
        check.axis(self.axis, x)
        check.same_type(indices, kinds="iu")
        batch = _batch_shape(check, x, indices, self.batch_dims, min(self.axis, indices.rank))
        between, after = x.shape[len(batch) : self.axis], x.shape[self.axis + 1 :]
        return Tensor((*batch, *between, *indices.shape[len(batch) :], *after), x.dtype)

    def reference(self, x: NDArray, indices: NDArray) -> NDArray:
        indices = _in_range(indices, x.shape[self.axis], self.wraps)
        picked = indices.shape[self.batch_dims :]
        result = np.empty((*x.shape[: self.axis], *picked, *x.shape[self.axis + 1 :]), x.dtype)
        for batch in np.ndindex(x.shape[: self.batch_dims]):
            result[batch] = x[batch].take(indices[batch], self.axis - self.batch_dims)
        return result

    def on_sizes(self, *operands: NDArray) -> NDArray:
        return self.reference(*operands)

    def alias(self, *inputs: View) -> View | None:
        x, indices = inputs
        if indices.data is None or indices.size != 1:
            return None
        index, size = indices.data.item(), x.shape[self.axis]
        surely_there = bounds(size)[0]
        if not (-surely_there if self.wraps else 0) <= index < surely_there:
            return None
        picked = x.pick(self.axis, index if index >= 0 else size + index)
        for _ in indices.shape[self.batch_dims :]:
            picked = picked.insert_axis(self.axis)
        return picked


@dataclass(frozen=True)
class GatherND(Indexing):
    """`(x, indices)`: each row of `indices` is a position in the axes after the batch's."""

    batch_dims: int = 0
    wraps: bool = False

    def infer(self, check: Checks, x: Tensor, indices: Tensor) -> Tensor:
        batch = _batch_shape(check, x, indices, self.batch_dims, min(x.rank, indices.rank - 1))
        after = _slice_shape(check, x.shape[len(batch) :], indices)
        return Tensor((*batch, *indices.shape[len(batch) : -1], *after), x.dtype)

    def reference(self, x: NDArray, indices: NDArray) -> NDArray:
        batch = np.indices(indices.shape[:-1])[: self.batch_dims]
        picked = x[*batch, *_positions(indices, x.shape[self.batch_dims :], self.wraps), ...]
        after = x.shape[self.batch_dims + indices.shape[-1] :]
        return np.broadcast_to(picked, indices.shape[:-1] + after)


@dataclass(frozen=True)
class GatherElements(Indexing):
    """`(x, indices)`: each index replaces its own position along `axis`."""

    axis: int
    wraps: bool = False

    def infer(self, check: Checks, x: Tensor, indices: Tensor) -> Tensor:
        _check_elements(check, x, indices, self.axis)
        return Tensor(indices.shape, x.dtype)

    def reference(self, x: NDArray, indices: NDArray) -> NDArray:
        return np.asarray(x[_element_positions(x, indices, self.axis, self.wraps)])


class Scatter(Indexing):
    @property
    def is_update(self) -> bool:
        return True


@dataclass(frozen=True)
class ScatterND(Scatter):
    """`(x, indices, updates)`: `x` with the slices that `GatherND` would read updated, in order."""

    combine: Combine = "replace"
    wraps: bool = False

    def infer(self, check: Checks, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        after = _slice_shape(check, x.shape, indices)
        expected = (*indices.shape[:-1], *after)
        check.same_shape(updates.shape, expected, "the shapes of the updates and of the slices")
        return Tensor(x.shape, check.same_type(x, updates))

    def reference(self, x: NDArray, indices: NDArray, updates: NDArray) -> NDArray:
        positions = _positions(indices, x.shape, self.wraps)
        whole = np.zeros(indices.shape[:-1], I64)
        return _scattered(x[None], (whole, *positions), updates, self.combine)[0, ...]


@dataclass(frozen=True)
class ScatterElements(Scatter):
    """`(x, indices, updates)`: `x` with what `GatherElements` would read updated, in order."""

    axis: int
    combine: Combine = "replace"
    wraps: bool = False

    def infer(self, check: Checks, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        _check_elements(check, x, indices, self.axis)
        check.same_shape(updates.shape, indices.shape, "the shapes of the updates and the indices")
        return Tensor(x.shape, check.same_type(x, updates))

    def reference(self, x: NDArray, indices: NDArray, updates: NDArray) -> NDArray:
        positions = _element_positions(x, indices, self.axis, self.wraps)
        return _scattered(x, positions, updates, self.combine)


@dataclass(frozen=True)
class DynamicSlice(Indexing):
    """`(x, starts)`: the block of `shape` that begins at `starts`, one index for each axis."""

    shape: Shape
    #: Whether a block that sticks out is moved back inside, instead of being an error.
    clamps: bool = False

    def infer(self, check: Checks, x: Tensor, starts: Tensor) -> Tensor:
        _check_block(check, x, self.shape, starts)
        return Tensor(self.shape, x.dtype)

    def reference(self, x: NDArray, starts: NDArray) -> NDArray:
        return np.asarray(x[_block(x, fixed(self.shape), starts, self.clamps)])


@dataclass(frozen=True)
class DynamicUpdate(Scatter):
    """`(x, update, starts)`: `x` with the block that `DynamicSlice` would read replaced."""

    clamps: bool = False

    def infer(self, check: Checks, x: Tensor, update: Tensor, starts: Tensor) -> Tensor:
        _check_block(check, x, update.shape, starts)
        return Tensor(x.shape, check.same_type(x, update))

    def reference(self, x: NDArray, update: NDArray, starts: NDArray) -> NDArray:
        result = x.copy()
        result[_block(x, update.shape, starts, self.clamps)] = update
        return result


def _batch_shape(check: Checks, x: Tensor, indices: Tensor, count: int, most: int) -> Shape:
    check.that(0 <= count <= most, f"{x.shape} and {indices.shape} can't share {count} batch axes")
    return check.same_shape(x.shape[:count], indices.shape[:count], "the batch shapes")


def _slice_shape(check: Checks, shape: Shape, indices: Tensor) -> Shape:
    """What is left of `shape` at the position that a row of `indices` gives."""
    check.same_type(indices, kinds="iu")
    fits = indices.rank > 0 and int(indices.shape[-1]) <= len(shape)
    check.that(fits, f"the rows of indices {indices.shape} are not positions in {shape}")
    return shape[int(indices.shape[-1]) :]


def _check_elements(check: Checks, x: Tensor, indices: Tensor, axis: int) -> None:
    check.axis(axis, x)
    check.same_type(indices, kinds="iu")
    check.that(x.rank == indices.rank, f"{x.shape} and indices {indices.shape} differ in rank")
    for other, (size, used) in enumerate(zip(x.shape, indices.shape, strict=True)):
        if other != axis:
            check.at_least(size, used, f"for indices {indices.shape}, the size of axis {other}")


def _check_block(check: Checks, x: Tensor, block: Shape, starts: Tensor) -> None:
    check.same_type(starts, kinds="iu")
    check.same_shape(starts.shape, (x.rank,), "the shape of the starts and the rank")
    check.that(len(block) == x.rank, f"the block {block} and {x.shape} differ in rank")
    for size, part in zip(x.shape, block, strict=True):
        check.at_least(size, part, f"to hold the block {block}, each size")


def _in_range(indices: NDArray, size: int, wraps: bool) -> NDArray:
    lowest = -size if wraps else 0
    outside = (indices < lowest) | (indices >= size)
    if np.any(outside):
        raise ArgumentError(f"index {indices[outside][0]} is outside an axis of size {size}")
    return indices.astype(I64)


def _positions(indices: NDArray, shape: tuple[int, ...], wraps: bool) -> list[NDArray]:
    return [_in_range(indices[..., axis], shape[axis], wraps) for axis in range(indices.shape[-1])]


def _element_positions(x: NDArray, indices: NDArray, axis: int, wraps: bool) -> tuple[NDArray, ...]:
    positions: list[NDArray] = list(np.indices(indices.shape, sparse=True))
    positions[axis] = _in_range(indices, x.shape[axis], wraps)
    return tuple(positions)


def _scattered(x: NDArray, at: tuple[NDArray, ...], updates: NDArray, combine: Combine) -> NDArray:
    result = x.copy()
    if combine == "replace":
        result[at] = updates
    else:
        by_name = {"add": np.add, "multiply": np.multiply, "max": np.maximum, "min": np.minimum}
        by_name[combine].at(result, at, updates)
    return result


def _block(x: NDArray, block: tuple[int, ...], starts: NDArray, clamps: bool) -> tuple[slice, ...]:
    slices = []
    for size, count, start in zip(x.shape, block, starts.tolist(), strict=True):
        first = min(max(start, 0), size - count)
        if first != start and not clamps:
            raise ArgumentError(f"{count} elements from {start} are outside an axis of size {size}")
        slices.append(slice(first, first + count))
    return tuple(slices)
