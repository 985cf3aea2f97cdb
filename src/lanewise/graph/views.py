"""Where a tensor's elements lie in memory, before any address is known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from lanewise.graph.dims import Dim, Shape, dense_strides, fixed, is_fixed, product
from lanewise.graph.tensor import DType, NDArray


@dataclass(frozen=True, eq=False)
class Buffer:
    """A run of bytes. The plan decides where it lies."""

    size: Dim
    #: A constant's contents. They are copied only if a kernel reads them.
    data: NDArray | None = field(default=None, repr=False)
    #: Whether each thread has a copy of its own.
    per_thread: bool = False


@dataclass(frozen=True)
class View:
    """Elements of a buffer, as a NumPy view would have them. Strides and offset count elements."""

    buffer: Buffer
    dtype: DType
    shape: Shape
    strides: Shape
    offset: Dim = 0
    #: If not 0, the buffer holds only this many rows of axis 1, and row y lies at y % ring.
    ring: int = 0

    @staticmethod
    def fresh(shape: Shape, dtype: DType, *, per_thread: bool = False) -> View:
        """A dense view of a new buffer, which lives from its first use to its last."""
        buffer = Buffer(product(shape) * dtype.itemsize, per_thread=per_thread)
        return View(buffer, dtype, shape, dense_strides(shape))

    @staticmethod
    def of(array: NDArray) -> View:
        """A dense view of a constant."""
        buffer = Buffer(array.nbytes, array)
        return View(buffer, array.dtype, array.shape, dense_strides(array.shape))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def is_dense(self) -> bool:
        pairs = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return not self.ring and all(size == 1 or a == b for size, a, b in pairs)

    @property
    def has_dense_rows(self) -> bool:
        """Whether neighbours along the last axis are neighbours in memory."""
        return not self.shape or self.shape[-1] == 1 or self.strides[-1] == 1

    @property
    def data(self) -> NDArray | None:
        """The elements, if they are constant and the view has no open size."""
        whole = self.buffer.data
        if whole is None or not is_fixed((*self.shape, *self.strides, self.offset)):
            return None
        if self.is_dense and self.size == whole.size and self.dtype == whole.dtype:
            return whole.reshape(fixed(self.shape))
        first = np.ascontiguousarray(whole).reshape(-1).view(self.dtype)[int(self.offset) :]
        strides = [stride * self.dtype.itemsize for stride in fixed(self.strides)]
        return np.lib.stride_tricks.as_strided(first, fixed(self.shape), strides, writeable=False)

    def transpose(self, order: Sequence[int]) -> View:
        shape = tuple(self.shape[axis] for axis in order)
        return replace(self, shape=shape, strides=tuple(self.strides[axis] for axis in order))

    def move_axis(self, source: int, destination: int) -> View:
        order = list(range(self.rank))
        order.insert(destination % self.rank, order.pop(source))
        return self.transpose(order)

    def slice(self, axis: int, start: Dim, count: Dim, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + start * strides[axis]
        shape[axis], strides[axis] = count, strides[axis] * step
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def pick(self, axis: int, index: Dim) -> View:
        """The view at one index of `axis`, without that axis."""
        kept = [other for other in range(self.rank) if other != axis % self.rank]
        return self.slice(axis, index, 1).transpose(kept)

    def insert_axis(self, axis: int) -> View:
        shape = (*self.shape[:axis], 1, *self.shape[axis:])
        return replace(self, shape=shape, strides=(*self.strides[:axis], 0, *self.strides[axis:]))

    def split_last(self, count: Dim, size: Dim) -> View:
        """The first `count · size` elements of the last axis, as two axes."""
        step = self.strides[-1]
        shape, strides = (*self.shape[:-1], count, size), (*self.strides[:-1], step * size, step)
        return replace(self, shape=shape, strides=strides)

    def broadcast_to(self, shape: Shape) -> View:
        own = (0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape, strides=(*[0] * (len(shape) - self.rank), *own))

    def reshape(self, shape: Shape) -> View | None:
        """The same elements in the same order under another shape, if strides can say that."""
        if shape == self.shape:
            return self
        if self.ring:
            return None
        if self.is_dense or self.size == 0:
            return replace(self, shape=shape, strides=dense_strides(shape))
        (runs,) = merge_axes([self])
        sizes, steps = list(runs.shape), list(runs.strides)
        strides: list[Dim] = []
        covered: Dim = 1
        for size in reversed(shape):
            if size != 1 and not sizes:
                return None
            strides.append(0 if size == 1 else steps[-1] * covered)
            covered = covered * size
            if sizes and covered == sizes[-1]:
                covered = 1
                del sizes[-1], steps[-1]
        return None if sizes else replace(self, shape=shape, strides=tuple(strides[::-1]))

    def as_bits(self) -> View:
        """The same bytes as unsigned integers, which a copy carries unchanged."""
        return self.in_parts(np.dtype(f"u{min(self.dtype.itemsize, 8)}"))

    def in_parts(self, dtype: DType) -> View:
        """The same bytes as a type that is no wider. A narrower one adds an axis."""
        parts, bits = self.dtype.itemsize // dtype.itemsize, replace(self, dtype=dtype)
        if parts == 1:
            return bits
        strides = (*(stride * parts for stride in self.strides), 1)
        return replace(
            bits, shape=(*self.shape, parts), strides=strides, offset=self.offset * parts
        )


def merge_axes(views: Sequence[View], *, keep: int = 0) -> list[View]:
    """Views of one shape, with neighbouring axes made one wherever all of them allow it.

    The last `keep` axes stay as they are, and may differ in size. At least one axis precedes them.
    """
    outer = views[0].rank - keep
    shape: list[Dim] = []
    strides: list[list[Dim]] = []
    for axis, size in enumerate(views[0].shape[:outer]):
        if size == 1:
            continue
        own = [view.strides[axis] for view in views]
        if shape and strides[-1] == [stride * size for stride in own]:
            shape[-1], strides[-1] = shape[-1] * size, own
        else:
            shape.append(size)
            strides.append(own)
    if not shape:
        shape, strides = [1], [[0] * len(views)]
    return [
        replace(
            view,
            shape=(*shape, *view.shape[outer:]),
            strides=(*(axis[index] for axis in strides), *view.strides[outer:]),
        )
        for index, view in enumerate(views)
    ]
