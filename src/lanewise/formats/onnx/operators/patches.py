"""Operators on the patches of a sliding window: deformable convolution, and col2im."""

from dataclasses import replace

from lanewise.formats.onnx.operators.convolution import Sliding
from lanewise.formats.onnx.operators.movement import channels_first, channels_last
from lanewise.formats.onnx.signatures import Ints, Sizes, translates
from lanewise.graph import Builder, Dim, DType, Tensor, constant
from lanewise.graph.dims import product, round_up
from lanewise.graph.tensor import I64
from lanewise.ops.arithmetic import add, multiply, subtract
from lanewise.ops.casts import cast
from lanewise.ops.convolution import Conv
from lanewise.ops.generators import counting
from lanewise.ops.movement import Slice
from lanewise.ops.overlap_add import OverlapAdd
from lanewise.ops.sampling import GridSample
from lanewise.ops.shapes import broadcast_to, move_axis, reshape, stack, transpose
from lanewise.ops.windows import Window, output_grid


@translates("DeformConv")
def _deform_conv(
    b: Builder,
    x: Tensor,
    filters: Tensor,
    offsets: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    *,
    sliding: Sliding,
    group: int = 1,
    offset_group: int = 1,
) -> Tensor:
    """Samples every tap of every window (im2col), and then is a convolution of one pixel."""
    windows, pixels = sliding.windows(x, filters), channels_last(b, x)
    batch, *grid = output_grid(b.check, pixels, windows)
    axes, taps, channels = len(windows), product(filters.shape[2:]), x.shape[1]
    b.check.at_least(min(group, offset_group), 1, "each number of groups")
    b.check.equal(channels, group * filters.shape[1], "the channels of the input and the filters")
    images, count = batch * offset_group, product(grid)

    def by_point(given: Tensor, size: int, what: str) -> Tensor:
        b.check.same_shape(given.shape, (batch, offset_group * taps * size, *grid), what)
        planes = reshape(b, given, (images, taps * size, count))
        return reshape(b, transpose(b, planes, (0, 2, 1)), (images, count * taps, size))

    shifts = by_point(offsets, axes, "the shapes of the offsets")
    points = b.apply(add, shifts, _tap_positions(b, windows, grid, x.dtype))
    parts = reshape(b, pixels, (*pixels.shape[:-1], offset_group, channels // offset_group))
    parts = reshape(b, move_axis(b, parts, -2, 1), (images, *x.shape[2:], parts.shape[-1]))
    samples = b.apply(
        GridSample(in_pixels=True), parts, b.apply(Slice(2, axes - 1, axes, -1), points)
    )
    if mask is not None:
        samples = b.apply(multiply, samples, by_point(mask, 1, "the shapes of the mask"))

    samples = reshape(b, samples, (batch, offset_group, count, taps, parts.shape[-1]))
    samples = reshape(b, move_axis(b, samples, 1, 3), (batch, count, taps, group, filters.shape[1]))
    patches = reshape(b, move_axis(b, samples, 3, 2), (batch, *grid, taps * channels))
    weights = reshape(b, channels_last(b, filters), (filters.shape[0], *[1] * axes, -1))
    op = Conv((Window(1),) * axes, group)
    return channels_first(b, b.apply(op, patches, weights, *filter(None, [bias])))


def _tap_positions(
    b: Builder, windows: tuple[Window, ...], grid: list[Dim], dtype: DType
) -> Tensor:
    """Where each tap of each window lies without its offset, as (points, axes)."""
    axes, shape = len(windows), (*grid, *(window.size for window in windows))
    columns = []
    for axis, (window, count) in enumerate(zip(windows, grid, strict=True)):
        starts = b.apply(multiply, counting(b, count, trailing=2 * axes - 1 - axis), window.stride)
        steps = b.apply(
            multiply, counting(b, window.size, trailing=axes - 1 - axis), window.dilation
        )
        starts = b.apply(subtract, starts, constant(window.before, I64))
        columns.append(
            broadcast_to(b, b.apply(add, cast(b, starts, dtype), cast(b, steps, dtype)), shape)
        )
    return reshape(b, stack(b, columns, -1), (product(shape), axes))


@translates("Col2Im")
def _col2im(
    b: Builder,
    x: Tensor,
    image_shape: Sizes,
    block_shape: Ints,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    b.check.that(x.rank == 3, f"the shape {x.shape} is not (batch, channels · taps, positions)")
    image = Tensor((1, 1, *image_shape), x.dtype)
    padded = Sliding(block_shape, strides, dilations, pads).as_stated(image, None)
    _, *grid = output_grid(b.check, Tensor((1, *image_shape, 1), x.dtype), padded)
    b.check.equal(x.shape[2], product(grid), "the given and expected numbers of positions")
    for count in grid:
        b.check.at_least(count, 1, "the number of positions along each axis")
    batch, channels = x.shape[0], x.shape[1] // product(block_shape)
    sizes = [size + w.before + w.after for size, w in zip(image_shape, padded, strict=True)]
    sizes[-1] = round_up(sizes[-1], padded[-1].stride)
    op = OverlapAdd(tuple(replace(w, before=0, after=0) for w in padded), tuple(sizes))
    y = b.apply(op, reshape(b, x, (batch * channels, *block_shape, *grid)))
    y = reshape(b, y, (batch, channels, *sizes))
    for axis, (window, size) in enumerate(zip(padded, image_shape, strict=True), 2):
        y = y if y.shape[axis] == size else b.apply(Slice(axis, window.before, size), y)
    return y
