"""Slices, at positions that are known or that come from data."""

from lanewise.base.errors import ModelError
from lanewise.formats.tflite.call import Call, translates
from lanewise.formats.tflite.sizes import as_scalar, as_sizes
from lanewise.graph import Dim, NDArray, Tensor
from lanewise.graph.dims import bounds, ceil_div, larger
from lanewise.ops import shapes
from lanewise.ops.arithmetic import Where, equal, subtract
from lanewise.ops.indexing import DynamicSlice, DynamicUpdate, Gather
from lanewise.ops.long_tail import OnNumpy
from lanewise.ops.movement import Slice

_FAR = 2**31 - 1


def part_of(call: Call, x: Tensor, axis: int, start: Dim, count: Dim) -> Tensor:
    is_whole = (start, count) == (0, x.shape[axis])
    return x if is_whole else call.apply(Slice(axis, start, count), x)


@translates("SLICE", inputs=3)
def slice_box(call: Call) -> Tensor:
    b, x = call.builder, call.raw(0)
    starts, counts = call.elements(1, x.rank), call.elements(2, x.rank)

    def resolved(size: Dim, start: Dim | Tensor, count: Dim | Tensor) -> Dim | Tensor:
        """A count of −1 means the rest."""
        if not isinstance(count, Tensor) and count != -1:
            return count
        if not isinstance(count, Tensor) and not isinstance(start, Tensor):
            return size - start
        rest, given = (
            b.apply(subtract, as_scalar(b, size), as_scalar(b, start)),
            as_scalar(b, count),
        )
        return b.apply(Where(), b.apply(equal, given, -1), rest, given)

    shape = as_sizes(b, list(map(resolved, x.shape, starts, counts)))
    if any(isinstance(start, Tensor) for start in starts):
        return call.apply(DynamicSlice(shape), x, shapes.reshape(b, call.raw(1), [-1]))
    for axis, (start, count) in enumerate(zip(call.sizes(1), shape, strict=True)):
        x = part_of(call, x, axis, start, count)
    return x


@translates("DYNAMIC_UPDATE_SLICE", inputs=3)
def dynamic_update_slice(call: Call) -> Tensor:
    return call.apply(DynamicUpdate(clamps=True), call.raw(0), call.raw(1), call.raw(2))


@translates("STRIDED_SLICE", inputs=4, steering=(3,))
def strided_slice(call: Call) -> Tensor:
    """NumPy's indexing. Bit i of each mask says how entry i of the three vectors is meant."""
    x, steps = call.raw(0), call.ints(3)
    begins, ends = call.elements(1, len(steps)), call.elements(2, len(steps))

    def marked(mask: str) -> set[int]:
        return {entry for entry in range(len(steps)) if call[f"{mask}_mask"] >> entry & 1}

    ellipsis, inserted = marked("ellipsis"), marked("new_axis") - marked("ellipsis")
    spare = x.rank - (len(steps) - len(ellipsis) - len(inserted))
    call.require(spare >= 0 and len(ellipsis) <= 1, f"{len(steps)} indices don't fit {x.shape}")
    shape: list[Dim] = []
    axis = 0
    for entry, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        start = None if entry in marked("begin") else begin
        if entry in ellipsis:
            shape += x.shape[axis : axis + spare]
            axis += spare
        elif entry in inserted:
            shape.append(1)
        elif step == 0:
            raise ModelError("a step is 0")
        elif entry in marked("shrink_axis"):
            x = _one(call, x, axis, (0 if step > 0 else -1) if start is None else start)
            axis += 1
        else:
            x = _every(call, x, axis, start, None if entry in marked("end") else end, step)
            shape.append(x.shape[axis])
            axis += 1
    return shapes.reshape(call.builder, x, (*shape, *x.shape[axis:]))


def _one(call: Call, x: Tensor, axis: int, at: Dim | Tensor) -> Tensor:
    if isinstance(at, Tensor):
        return call.apply(Gather(axis, wraps=True), x, shapes.reshape(call.builder, at, [1]))
    return part_of(call, x, axis, at + x.shape[axis] if bounds(at)[1] < 0 else at, 1)


def _every(
    call: Call,
    x: Tensor,
    axis: int,
    start: Dim | Tensor | None,
    stop: Dim | Tensor | None,
    step: int,
) -> Tensor:
    """With the option `offset`, `stop` is the distance from the start."""
    b, is_offset = call.builder, call["offset"] and stop is not None
    if not isinstance(start, Tensor) and not isinstance(stop, Tensor):
        if is_offset and stop is not None:
            rest = shapes.slice_axis(b, x, axis, start, None, step)
            return shapes.slice_axis(b, rest, axis, 0, _count(stop, step))
        return shapes.slice_axis(b, x, axis, start, stop, step)
    begin = as_scalar(b, (0 if step > 0 else -1) if start is None else start)
    end = as_scalar(b, (_FAR if step > 0 else -_FAR) if stop is None else stop)
    result = ((*x.shape[:axis], None, *x.shape[axis + 1 :]), x.dtype)
    op = OnNumpy("slice", _slice_of_data, (result,), (axis, step, is_offset))
    return b.apply(op, x, begin, end)


def _slice_of_data(
    x: NDArray, start: NDArray, stop: NDArray, axis: int, step: int, is_offset: bool
) -> NDArray:
    before = [slice(None)] * axis
    if not is_offset:
        return x[(*before, slice(int(start), int(stop), step))]
    rest = x[(*before, slice(int(start), None, step))]
    return rest[(*before, slice(_count(int(stop), step)))]


def _count(distance: Dim, step: int) -> Dim:
    return larger(ceil_div(distance if step > 0 else -distance, abs(step)), 0)
