"""Operators that read or write a tensor at places that they are given."""

from lanewise.formats.onnx.operators.matmul import flipped
from lanewise.formats.onnx.operators.movement import channels_first, channels_last
from lanewise.formats.onnx.signatures import Ints, Sizes, choice, translates
from lanewise.formats.onnx.structure import Call
from lanewise.graph import Builder, Dim, DType, Tensor, constant
from lanewise.graph.dims import product
from lanewise.graph.tensor import I64
from lanewise.ops.arithmetic import add, divide, maximum, multiply, subtract
from lanewise.ops.casts import cast
from lanewise.ops.generators import counting
from lanewise.ops.indexing import ScatterElements
from lanewise.ops.matmul import matmul
from lanewise.ops.rounding import remainder
from lanewise.ops.sampling import GridSample, RoiAlign
from lanewise.ops.shapes import broadcast_to, expand_dims, reshape, resolve_axis, stack

#: Opset 20 dropped the "bi".
_MODES = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "cubic": "cubic",
    "bicubic": "cubic",
}
_PADDINGS = {name: name for name in ("zeros", "border", "reflection")}


@translates("GridSample", "com.microsoft.GridSample")
def _grid_sample(
    b: Builder,
    x: Tensor,
    grid: Tensor,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    padding = choice("padding_mode", padding_mode, _PADDINGS)
    op = GridSample(choice("mode", mode, _MODES), padding, align_corners)
    fits = x.rank == grid.rank > 2
    b.check.that(fits, f"the grid {grid.shape} is not one for images of shape {x.shape}")
    batch, *sizes, axes = grid.shape
    y = b.apply(op, channels_last(b, x), reshape(b, grid, (batch, product(sizes), axes)))
    return channels_first(b, reshape(b, y, (y.shape[0], *sizes, y.shape[2])))


@translates("AffineGrid")
def _affine_grid(b: Builder, theta: Tensor, size: Sizes, *, align_corners: bool = False) -> Tensor:
    b.check.that(len(size) in (4, 5), f"{size} is not the shape of images or volumes")
    batch, _, *sizes = size
    b.check.same_shape(theta.shape, (batch, len(sizes), len(sizes) + 1), "the matrices' shapes")
    coordinates = [
        expand_dims(b, _spread(b, n, theta.dtype, align_corners), range(1, 1 + after))
        for after, n in enumerate(reversed(sizes))
    ]
    columns = [broadcast_to(b, x, tuple(sizes)) for x in (*coordinates, constant(1, theta.dtype))]
    points = reshape(b, stack(b, columns, -1), (product(sizes), len(columns)))
    return reshape(b, matmul(b, points, flipped(b, theta)), (batch, *sizes, len(sizes)))


def _spread(b: Builder, count: Dim, dtype: DType, align_corners: bool) -> Tensor:
    """The pixels' centres. They are counted back from 1, where ONNX Runtime puts a lone corner."""
    back = b.apply(
        subtract,
        constant(2 * count - 1 - align_corners, I64),
        b.apply(multiply, counting(b, count), 2),
    )
    span = b.apply(maximum, constant(count - align_corners, I64), 1)
    return b.apply(subtract, 1, b.apply(divide, cast(b, back, dtype), cast(b, span, dtype)))


@translates("MaxUnpool")
def _unpool(
    b: Builder,
    x: Tensor,
    indices: Tensor,
    output_shape: Sizes | None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    rank = len(kernel_shape)
    pads, strides = pads or (0,) * 2 * rank, strides or (1,) * rank
    fits = (x.rank, len(pads), len(strides)) == (rank + 2, 2 * rank, rank)
    b.check.that(fits, f"the window {kernel_shape} does not fit the shape {x.shape}")
    b.check.same_shape(indices.shape, x.shape, "the indices and the input")
    axes = zip(x.shape[2:], strides, kernel_shape, pads[:rank], pads[rank:], strict=True)
    sizes = [(n - 1) * stride + size - before - after for n, stride, size, before, after in axes]
    shape = output_shape or (*x.shape[:2], *sizes)
    zeros = broadcast_to(b, constant(0, x.dtype), (product(shape),))
    flat = (reshape(b, y, (x.size,)) for y in (indices, x))
    return reshape(b, b.apply(ScatterElements(0), zeros, *flat), shape)


@translates("TensorScatter")
def _update_cache(
    b: Builder,
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    axis = resolve_axis(axis, cache.rank)
    b.check.that(axis > 0, "the sequence can't be along the batch's axis")
    b.check.equal(update.rank, cache.rank, "the ranks of the update and the cache")
    fitting = (*cache.shape[:axis], update.shape[axis], *cache.shape[axis + 1 :])
    b.check.same_shape(update.shape, fitting, "the update and its part of the cache")
    places = counting(b, update.shape[axis], trailing=cache.rank - 1 - axis)
    if starts is not None:
        places = b.apply(add, places, reshape(b, starts, (fitting[0], *[1] * (cache.rank - 1))))
    if choice("mode", mode, {"linear": False, "circular": True}):
        places = b.apply(remainder, places, constant(cache.shape[axis], I64))
    return b.apply(ScatterElements(axis), cache, broadcast_to(b, places, update.shape), update)


@translates("RoiAlign")
def _roi_align(
    b: Builder,
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str | None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    call: Call,
) -> Tensor:
    meanings = {None: call.opset >= 16, "half_pixel": True, "output_half_pixel": False}
    op = RoiAlign(
        bins=(output_height, output_width),
        mode=choice("mode", mode.lower(), {"avg": "mean", "max": "max"}),
        samples=sampling_ratio,
        scale=spatial_scale,
        half_pixel=choice(
            "coordinate_transformation_mode", coordinate_transformation_mode, meanings
        ),
    )
    return channels_first(b, b.apply(op, channels_last(b, x), boxes, images))
