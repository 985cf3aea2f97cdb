"""StableHLO's gather and scatter, which move a *window* of the operand for each vector of indices.

Both become their N-dimensional forms, with a position for each element of a window along the axes
that it does not span in full.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from lanewise.formats.tflite.call import Call, translates
from lanewise.formats.tflite.operators.slices import part_of
from lanewise.formats.tflite.operators.windows import body_of, per_axis
from lanewise.graph import Dim, Shape, Tensor, constant
from lanewise.graph.tensor import I64
from lanewise.ops import shapes
from lanewise.ops.arithmetic import Where, add, bitwise_and, clip, equal
from lanewise.ops.casts import cast
from lanewise.ops.generators import counting
from lanewise.ops.indexing import GatherND, ScatterND
from lanewise.ops.movement import Pad


@dataclass(frozen=True)
class _Windows:
    #: The shape of the indices, without their vectors.
    batch: Shape
    #: For each axis of the operand, the size of a window.
    sizes: Shape
    #: For each axis that needs positions, where each window starts.
    starts: dict[int, Tensor]

    @staticmethod
    def of(call: Call, sizes: Shape, indexed: Sequence[int]) -> "_Windows":
        b, x, indices, along = call.builder, call.raw(0), call.raw(1), call["index_vector_dim"]
        b.check.same_type(indices, kinds="iu")
        call.require(x.rank > 0, "the input must not be a scalar")
        call.require(0 <= along <= indices.rank, f"the indices {indices.shape} lack axis {along}")
        indices = shapes.expand_dims(b, indices, [along]) if along == indices.rank else indices
        vectors = shapes.move_axis(b, cast(b, indices, I64), along, -1)
        columns = shapes.split(b, vectors, [1] * len(indexed), -1)
        starts = dict(zip(indexed, columns, strict=True))
        batch = vectors.shape[:-1]
        for axis, (size, whole) in enumerate(zip(sizes, x.shape, strict=True)):
            b.check.at_least(whole, size, f"to hold a window, the size of axis {axis}")
            if size != whole or not starts:
                starts.setdefault(axis, shapes.broadcast_to(b, constant(0, I64), batch))
        return _Windows(batch, sizes, dict(sorted(starts.items())))

    @property
    def order(self) -> list[int]:
        """The operand's axes, with those first that have positions."""
        return [*self.starts, *(x for x in range(len(self.sizes)) if x not in self.starts)]

    def positions(self, call: Call, starts: Sequence[Tensor]) -> list[Tensor]:
        """For each of those axes, with the shape of the batch and then of their windows."""
        b, sizes = call.builder, [self.sizes[axis] for axis in self.starts]
        found = []
        for at, (start, size) in enumerate(zip(starts, sizes, strict=True)):
            start = shapes.reshape(b, start, (*self.batch, *[1] * len(sizes)))
            steps = counting(b, size, trailing=len(sizes) - 1 - at)
            positions = start if size == 1 else b.apply(add, start, steps)
            found.append(shapes.broadcast_to(b, positions, (*self.batch, *sizes)))
        return found


def _axes(call: Call, option: str, rank: int) -> tuple[int, ...]:
    axes: tuple[int, ...] = call[option]
    is_valid = len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)
    call.require(is_valid, f"{option} is {axes}, which are not distinct axes below {rank}")
    return axes


def _batch_first(call: Call, option: str, batch: int, window: int) -> list[int]:
    """The axes of the moved values: those of the batch, and then those that `option` lists."""
    listed = _axes(call, option, batch + window)
    call.require(len(listed) == window, f"{option} is {listed}, but a window has {window} axes")
    return [*(axis for axis in range(batch + window) if axis not in listed), *listed]


def _as_tensor(size: Dim) -> Tensor:
    return constant(np.array(size, object), I64)


@translates("STABLEHLO_GATHER", inputs=2)
def gather(call: Call) -> Tensor:
    """A window that sticks out is moved back inside."""
    b, x = call.builder, call.raw(0)
    sizes = per_axis(call, "slice_sizes", x.rank)
    windows = _Windows.of(call, sizes, _axes(call, "start_index_map", x.rank))
    starts = [
        b.apply(clip, start, 0, _as_tensor(x.shape[axis] - sizes[axis]))
        for axis, start in windows.starts.items()
    ]
    positions = shapes.stack(b, windows.positions(call, starts), -1)
    y = b.apply(GatherND(), shapes.transpose(b, x, windows.order), positions)
    batch = len(windows.batch)
    y = shapes.transpose(b, y, [*range(batch), *batch + np.argsort(windows.order)])
    y = shapes.squeeze(b, y, [batch + at for at in _axes(call, "collapsed_slice_dims", x.rank)])
    order = _batch_first(call, "offset_dims", batch, y.rank - batch)
    return shapes.transpose(b, y, np.argsort(order).tolist())


@translates("STABLEHLO_SCATTER", inputs=3)
def scatter(call: Call) -> Tensor:
    """An update outside the operand is dropped: it goes to a spare slice, which is then cut off."""
    b, x, updates = call.builder, call.raw(0), call.raw(2)
    inserted = _axes(call, "inserted_window_dims", x.rank)
    batch = updates.rank - x.rank + len(inserted)
    order = _batch_first(call, "update_window_dims", batch, x.rank - len(inserted))
    updates = shapes.transpose(b, updates, order)
    updates = shapes.expand_dims(b, updates, [batch + axis for axis in inserted])
    indexed = _axes(call, "scatter_dims_to_operand_dims", x.rank)
    windows = _Windows.of(call, updates.shape[batch:], indexed)
    updates = shapes.transpose(b, updates, [*range(batch), *(batch + at for at in windows.order)])

    x = shapes.transpose(b, x, windows.order)
    given = windows.positions(call, [*windows.starts.values()])
    positions = [
        b.apply(clip, at, 0, _as_tensor(n - 1)) for at, n in zip(given, x.shape, strict=False)
    ]
    is_inside = reduce(
        partial(b.apply, bitwise_and), map(partial(b.apply, equal), given, positions)
    )
    positions[0] = b.apply(Where(), is_inside, positions[0], _as_tensor(x.shape[0]))
    longer = b.apply(Pad(((0, 1), *[(0, 0)] * (x.rank - 1))), x)
    y = b.apply(ScatterND(body_of(call)), longer, shapes.stack(b, positions, -1), updates)
    return shapes.transpose(
        b, part_of(call, y, 0, 0, x.shape[0]), np.argsort(windows.order).tolist()
    )
