"""Operators that reshape, cut, join and pad. They leave quantised integers as they are."""

from collections.abc import Sequence

import numpy as np

from lanewise.base.errors import ModelError
from lanewise.formats.tflite.call import Call, translates
from lanewise.formats.tflite.operators.elementwise import activated_as_stored
from lanewise.formats.tflite.operators.lists import list_update
from lanewise.formats.tflite.operators.slices import part_of
from lanewise.formats.tflite.sizes import as_sizes, stretched
from lanewise.formats.tflite.tensors import quant_of
from lanewise.graph import Dim, Shape, Tensor, constant
from lanewise.graph.dims import larger, product
from lanewise.ops import shapes
from lanewise.ops.casts import Reinterpret
from lanewise.ops.movement import Pad


@translates("RESHAPE", inputs=2)
def reshape(call: Call) -> Tensor:
    if call.has(1) and call.raw(1).rank == 1:
        shape = as_sizes(call.builder, call.elements(1), like=call.raw(0).shape)
    else:  # Old converters wrote a scalar's shape as [0].
        shape = () if call["new_shape"] == (0,) else call["new_shape"]
    if 0 in shape and -1 in shape:
        shape = stretched(shape, call.raw(0).shape)
    return shapes.reshape(call.builder, call.raw(0), shape)


@translates("SQUEEZE", inputs=1)
def squeeze(call: Call) -> Tensor:
    return shapes.squeeze(call.builder, call.raw(0), call["squeeze_dims"] or None)


@translates("EXPAND_DIMS", inputs=2, steering=(1,))
def expand_dims(call: Call) -> Tensor:
    return shapes.expand_dims(call.builder, call.raw(0), call.ints(1, 1))


@translates("TRANSPOSE", inputs=2, steering=(1,))
def transpose(call: Call) -> Tensor:
    x = call.raw(0)
    return shapes.transpose(call.builder, x, call.ints(1, x.rank))


@translates("SHAPE", inputs=1)
def shape(call: Call) -> Tensor:
    dtype = call.output_type()
    call.require(dtype.kind == "i" and dtype.itemsize >= 4, f"a shape can't be {dtype}")
    return shapes.shape_of(call.raw(0), dtype)


@translates("RANK", inputs=1)
def rank(call: Call) -> Tensor:
    return constant(call.raw(0).rank, np.int32)


@translates("BROADCAST_ARGS", inputs=2)
def broadcast_args(call: Call) -> Tensor:
    sizes = call.builder.check.broadcast(call.sizes(0), call.sizes(1))
    return constant(np.array(sizes, object), call.raw(0).dtype)


@translates("BROADCAST_TO", inputs=2)
def broadcast_to(call: Call) -> Tensor:
    return shapes.broadcast_to(call.builder, call.raw(0), call.sizes(1))


@translates("FILL", inputs=2)
def fill(call: Call) -> Tensor:
    return shapes.broadcast_to(call.builder, call.raw(1, rank=0), call.sizes(0))


@translates("ZEROS_LIKE", inputs=1)
def zeros_like(call: Call) -> Tensor:
    return shapes.broadcast_to(call.builder, zero_of_output(call), call.raw(0).shape)


@translates("TILE", inputs=2)
def tile(call: Call) -> Tensor:
    return shapes.tile(call.builder, call.raw(0), call.sizes(1))


@translates("CONCATENATION", inputs=None)
def concatenation(call: Call) -> Tensor:
    if updated := list_update(call):
        return updated
    parts = list(map(call.like_output, call.positions))
    return activated_as_stored(call, shapes.concat(call.builder, parts, call["axis"]))


@translates("PACK", inputs=None)
def pack(call: Call) -> Tensor:
    parts, count = list(map(call.like_output, call.positions)), call["values_count"]
    call.require(len(parts) == count, f"values_count is {count}, but it has {len(parts)} inputs")
    return shapes.stack(call.builder, parts, call["axis"])


def _count_of_parts(call: Call, option: str) -> int:
    count = len(call.operator.outputs)
    call.require(call[option] == count > 0, f"{option} is {call[option]}, with {count} outputs")
    return count


@translates("UNPACK", inputs=1)
def unpack(call: Call) -> list[Tensor]:
    b, axis = call.builder, call["axis"]
    parts = shapes.split(b, call.raw(0), [1] * _count_of_parts(call, "num"), axis)
    return [shapes.squeeze(b, part, [axis]) for part in parts]


@translates("SPLIT", inputs=2, steering=(0,))
def split(call: Call) -> list[Tensor]:
    x, count = call.raw(1), _count_of_parts(call, "num_splits")
    axis = call.axis(0, x.rank)
    return shapes.split(call.builder, x, [x.shape[axis] // count] * count, axis)


@translates("SPLIT_V", inputs=3, steering=(2,))
def split_v(call: Call) -> list[Tensor]:
    x, sizes = call.raw(0), call.sizes(1, _count_of_parts(call, "num_splits"))
    return shapes.split(call.builder, x, sizes, call.axis(2, x.rank))


@translates("REVERSE_V2", inputs=2, steering=(1,))
def reverse(call: Call) -> Tensor:
    x = call.raw(0)
    for axis in shapes.resolve_axes(call.ints(1), x.rank):
        x = shapes.slice_axis(call.builder, x, axis, None, None, -1)
    return x


def zero_of_output(call: Call) -> Tensor:
    """The scalar that stands for 0."""
    quant = quant_of(call.stored_output())
    if quant and quant.axis is not None:
        raise ModelError("its output must have one scale, not one for each channel")
    return constant(quant.zero_point if quant else 0, call.output_type())


def _pairs(sizes: Shape) -> tuple[tuple[Dim, Dim], ...]:
    return tuple(zip(sizes[::2], sizes[1::2], strict=True))


def _padded(call: Call, x: Tensor, widths: Sequence[tuple[Dim, Dim]]) -> Tensor:
    zero = [zero_of_output(call)] if quant_of(call.stored_output()) else []
    return call.apply(Pad(tuple(widths)), x, *zero)


@translates("PAD", "PADV2", inputs=3)
def pad(call: Call) -> Tensor:
    x = call.raw(0)
    widths = _pairs(call.sizes(1, 2 * x.rank))
    return call.apply(Pad(widths), x, call.raw(2)) if call.has(2) else _padded(call, x, widths)


@translates("MIRROR_PAD", inputs=2)
def mirror_pad(call: Call) -> Tensor:
    x = call.like_output(0)
    widths, repeats_edge = _pairs(call.sizes(1, 2 * x.rank)), call.choice("mode", (False, True))
    return call.apply(Pad(widths, "symmetric" if repeats_edge else "reflect"), x)


@translates("DEPTH_TO_SPACE", inputs=1)
def depth_to_space(call: Call) -> Tensor:
    return shapes.depth_to_space(call.builder, call.raw(0), call["block_size"])


@translates("SPACE_TO_DEPTH", inputs=1)
def space_to_depth(call: Call) -> Tensor:
    return shapes.space_to_depth(call.builder, call.raw(0), call["block_size"])


def _blocks(call: Call) -> tuple[tuple[int, ...], tuple[tuple[Dim, Dim], ...]]:
    """The block of each spatial axis, and its padding or cropping."""
    blocks, shape = call.ints(1), call.raw(0).shape
    fits = 0 < len(blocks) < len(shape) and min(blocks) > 0
    call.require(fits, f"blocks of {blocks} do not fit the shape {shape}")
    return blocks, _pairs(call.sizes(2, 2 * len(blocks)))


@translates("SPACE_TO_BATCH_ND", inputs=3, steering=(1,))
def space_to_batch(call: Call) -> Tensor:
    b, x, (blocks, widths) = call.builder, call.raw(0), _blocks(call)
    count, rest = len(blocks), x.shape[1 + len(blocks) :]
    x = _padded(call, x, [(0, 0), *widths, *[(0, 0)] * len(rest)])
    grid = [size // block for size, block in zip(x.shape[1:], blocks, strict=False)]
    cut = [size for pair in zip(grid, blocks, strict=True) for size in pair]
    x = shapes.reshape(b, x, (x.shape[0], *cut, *rest))
    end = 2 * count + 1
    order = (*range(2, end, 2), 0, *range(1, end, 2), *range(end, x.rank))
    batch = x.shape[0] * product(blocks)
    return shapes.reshape(b, shapes.transpose(b, x, order), (batch, *grid, *rest))


@translates("BATCH_TO_SPACE_ND", inputs=3, steering=(1,))
def batch_to_space(call: Call) -> Tensor:
    b, x, (blocks, crops) = call.builder, call.raw(0), _blocks(call)
    count, batch = len(blocks), x.shape[0] // product(blocks)
    grid, rest = x.shape[1 : 1 + count], x.shape[1 + count :]
    x = shapes.reshape(b, x, (*blocks, batch, *grid, *rest))
    mixed = [axis for i in range(count) for axis in (count + 1 + i, i)]
    x = shapes.transpose(b, x, (count, *mixed, *range(2 * count + 1, x.rank)))
    x = shapes.reshape(b, x, (batch, *map(product, zip(grid, blocks, strict=True)), *rest))
    for axis, (before, after) in enumerate(crops, 1):
        x = part_of(call, x, axis, before, x.shape[axis] - before - after)
    return x


@translates("DILATE", inputs=3, steering=(1,))
def dilate(call: Call) -> Tensor:
    x = call.raw(0)
    return dilated(call, x, call.ints(1, x.rank), call.raw(2))


def dilated(call: Call, x: Tensor, factors: Sequence[int], value: Tensor) -> Tensor:
    """With copies of `value` between neighbouring elements."""
    b = call.builder
    for axis, factor in enumerate(factors):
        call.require(factor > 0, f"a dilation is {factor}, but must be positive")
        if factor == 1:
            continue
        size, before, after = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
        widths = tuple((0, factor - 1 if at == axis + 1 else 0) for at in range(x.rank + 1))
        spread = call.apply(Pad(widths), shapes.expand_dims(b, x, [axis + 1]), value)
        x = shapes.reshape(b, spread, (*before, size * factor, *after))
        x = part_of(call, x, axis, 0, larger((size - 1) * factor + 1, 0))
    return x


@translates("BITCAST", inputs=1)
def bitcast(call: Call) -> Tensor:
    return call.apply(Reinterpret(call.output_type()), call.raw(0))
