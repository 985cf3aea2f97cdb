"""Changes of shape as formats and users spell them, written with the few of `movement`."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from lanewise.base import limits
from lanewise.base.errors import ArgumentError
from lanewise.graph import Builder, Dim, DType, Shape, Tensor, View, constant
from lanewise.graph.checks import depends_on_data
from lanewise.graph.dims import LARGEST_SIZE, bounds, ceil_div, product, smaller, typical
from lanewise.graph.tensor import I64
from lanewise.ops.casts import Cast, Widened
from lanewise.ops.movement import Broadcast, Concat, Reshape, Slice, Transpose

#: How far back a list is followed to find the parts of it that are known.
_LONGEST_TRAIL = 16
#: Exporters write a position past this, such as 10⁹, to mean the end of an axis.
_FAR = 1 << 24
#: The limits of the formats' integers, which mean an end however long the axis is.
_ENDS = {sign * (2**bits - less) for sign in (1, -1) for bits in (31, 63) for less in (0, 1)}


def resolve_axis(axis: int, rank: int) -> int:
    """Counts a negative axis from the end."""
    if not -rank <= axis < rank:
        raise ArgumentError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def resolve_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    return tuple(sorted({resolve_axis(axis, rank) for axis in axes}))


def shape_of(x: Tensor, dtype: DType = I64) -> Tensor:
    """The shape as a constant, which may hold open sizes."""
    return constant(np.array(x.shape, object), dtype)


def sizes_in(x: Tensor) -> Shape | None:
    """The elements of an integer tensor as dimensions, or None if they depend on data."""
    return None if x.value is None else tuple(x.value.reshape(-1).tolist())


def elements_of(b: Builder, x: Tensor, depth: int = _LONGEST_TRAIL) -> list[Dim | None]:
    """Each element of a list of integers as a dimension, or None if that one depends on data."""
    limits.require("nodes", int(x.size), "a list of sizes has {} elements")
    if (known := sizes_in(x)) is not None:
        return list(known)
    node = b.producer(x)
    keeps_them = node and (node.op in (Concat(0), Cast(I64)) or isinstance(node.op, Reshape))
    if node and keeps_them and depth and node.inputs[0].dtype.kind in "iu":
        return [element for part in node.inputs for element in elements_of(b, part, depth - 1)]
    return [None] * int(x.size)


def reshape(b: Builder, x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """One size may be −1, meaning the rest."""
    shape = list(shape)
    if shape.count(-1) > 1:
        raise ArgumentError(f"only one size of {tuple(shape)} may be -1")
    if -1 in shape:
        have, given = Counter(x.shape), Counter(size for size in shape if size != -1)
        if 0 in given - have:
            raise ArgumentError(f"the -1 in {tuple(shape)} could be any size")
        rest, divisor = product((have - given).elements()), product((given - have).elements())
        shape[shape.index(-1)] = rest // divisor
    return x if tuple(shape) == x.shape else b.apply(Reshape(tuple(shape)), x)


def transpose(b: Builder, x: Tensor, order: Sequence[int]) -> Tensor:
    order = tuple(resolve_axis(axis, x.rank) for axis in order)
    return x if order == tuple(range(x.rank)) else b.apply(Transpose(order), x)


def move_axis(b: Builder, x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.rank))
    order.insert(resolve_axis(destination, x.rank), order.pop(resolve_axis(source, x.rank)))
    return transpose(b, x, order)


def unmoved(b: Builder, x: Tensor) -> tuple[Tensor, View | None]:
    """What `x` is made of by reshapes, transposes and widening alone, and `x` as a view of that."""
    moves = []
    while (node := b.producer(x)) and isinstance(node.op, Reshape | Transpose | Widened):
        moves += [] if isinstance(node.op, Widened) else [node.op]
        x = node.inputs[0]
    view: View | None = View.fresh(x.shape, x.dtype)
    for move in reversed(moves):
        view = view and move.alias(view)
    return x, view


def broadcast_to(b: Builder, x: Tensor, shape: Shape) -> Tensor:
    return x if shape == x.shape else b.apply(Broadcast(shape), x)


def expand_dims(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    """`axes` are positions in the result."""
    shape = list(x.shape)
    for axis in resolve_axes(axes, x.rank + len(axes)):
        shape.insert(axis, 1)
    return reshape(b, x, shape)


def squeeze(b: Builder, x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    if axes is None:
        axes = [axis for axis, size in enumerate(x.shape) if int(size) == 1]
    dropped = resolve_axes(axes, x.rank)
    for axis in dropped:
        b.check.equal(x.shape[axis], 1, f"to drop axis {axis} of {x.shape}, its size and 1")
    return reshape(b, x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def slice_axis(
    b: Builder,
    x: Tensor,
    axis: int,
    start: Dim | None,
    stop: Dim | None,
    step: int = 1,
    *,
    starts_inside: bool = False,
) -> Tensor:
    """Python's `start:stop:step`: negative positions count from the end, and all are clamped.

    With `starts_inside`, a backward slice from before the first element starts on that element.
    """
    axis = resolve_axis(axis, x.rank)
    size = x.shape[axis]
    if step == 0:
        raise ArgumentError("a slice's step must not be 0")
    step = max(min(step, LARGEST_SIZE), -LARGEST_SIZE)  # No axis is longer, and sums must fit.
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def position(index: Dim, lowest: int) -> Dim:
        is_number = isinstance(index, int)
        if index in _ENDS:
            return high if index > 0 else _at_most(b, lowest, high, False)
        if bounds(index)[1] >= 0:
            b.check.guess(index, 0, "a slice's position")
            return _at_most(b, index, high, is_number)
        inside = -_at_most(b, -index - size, -lowest, is_number)
        return inside if lowest == low else _at_most(b, inside, high, False)

    first, last = (low, high) if step > 0 else (high, low)
    first = first if start is None else position(start, 0 if starts_inside else low)
    last = last if stop is None else position(stop, low)
    span = last - first if step > 0 else first - last
    count = ceil_div(-_at_most(b, -span, 0, False), abs(step))
    is_whole = (first, count, step) == (0, size, 1)
    return x if is_whole else b.apply(Slice(axis, first, count, step), x)


def _at_most(b: Builder, value: Dim, limit: Dim, is_number: bool) -> Dim:
    """The smaller of the two. Where open sizes leave little doubt which that is, it is guessed,
    so that later shapes stay comparable. `is_number` says that the file itself has the position."""
    (least, most), likely = bounds(value - limit), typical(value - limit)
    if least >= 0 or most <= 0:
        return smaller(value, limit)
    if is_number and likely > _FAR:
        b.check.guess(value, limit, "a slice's position")
        return limit
    if depends_on_data(value, limit) or (is_number and likely > 1):
        return smaller(value, limit)
    b.check.guess(limit, value, "the sliced size")
    return value


def split(b: Builder, x: Tensor, sizes: Sequence[Dim], axis: int) -> list[Tensor]:
    """One size may be −1, meaning the rest."""
    axis, sizes = resolve_axis(axis, x.rank), list(sizes)
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = x.shape[axis] - sum(sizes) - 1
    b.check.equal(sum(sizes), x.shape[axis], f"the sum of the parts and the size of axis {axis}")
    starts = accumulate(sizes, initial=0)
    return [b.apply(Slice(axis, *part), x) for part in zip(starts, sizes, strict=False)]


def concat(b: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    if not parts:
        raise ArgumentError("there is nothing to join")
    axis = resolve_axis(axis, parts[0].rank)
    return parts[0] if len(parts) == 1 else b.apply(Concat(axis), *parts)


def stack(b: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    return concat(b, [expand_dims(b, part, [axis]) for part in parts], axis)


def tile(b: Builder, x: Tensor, repeats: Sequence[Dim]) -> Tensor:
    if len(repeats) != x.rank:
        raise ArgumentError(f"{tuple(repeats)} repeats do not fit the shape {x.shape}")
    pairs = list(zip(repeats, x.shape, strict=True))
    spaced = reshape(b, x, [dim for size in x.shape for dim in (1, size)])
    repeated = broadcast_to(b, spaced, tuple(dim for pair in pairs for dim in pair))
    return reshape(b, repeated, [product(pair) for pair in pairs])


def depth_to_space(b: Builder, x: Tensor, block: int) -> Tensor:
    """Channels-last, where the channels count (block row, block column, channel)."""
    batch, height, width, channels = _image_shape(x, block)
    blocks = reshape(b, x, (batch, height, width, block, block, channels // block**2))
    rows = transpose(b, blocks, (0, 1, 3, 2, 4, 5))
    return reshape(b, rows, (batch, height * block, width * block, channels // block**2))


def space_to_depth(b: Builder, x: Tensor, block: int) -> Tensor:
    batch, height, width, channels = _image_shape(x, block)
    rows = reshape(b, x, (batch, height // block, block, width // block, block, channels))
    blocks = transpose(b, rows, (0, 1, 3, 2, 4, 5))
    return reshape(b, blocks, (batch, height // block, width // block, channels * block**2))


def _image_shape(x: Tensor, block: int) -> Shape:
    if x.rank != 4 or block < 1:
        raise ArgumentError(f"needs a rank of 4 and a positive block, not {x.shape} and {block}")
    return x.shape
