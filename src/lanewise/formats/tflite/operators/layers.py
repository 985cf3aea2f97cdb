"""Convolutions, matrix products, pools and resizing."""

from collections.abc import Sequence

import numpy as np

from lanewise.base.errors import UnsupportedError
from lanewise.formats.tflite.call import Call, translates
from lanewise.formats.tflite.operators.elementwise import activated, activated_as_stored
from lanewise.formats.tflite.schema import PACKED_BITS
from lanewise.formats.tflite.tensors import quant_of
from lanewise.graph import Dim, Op, Quant, Shape, Tensor
from lanewise.graph.dims import fixed, larger, typical
from lanewise.graph.tensor import F32, I8, I16, U8
from lanewise.ops import elementary, shapes
from lanewise.ops.arithmetic import add
from lanewise.ops.casts import cast, dequantize, quantize
from lanewise.ops.convolution import Conv, ConvTranspose
from lanewise.ops.dynamic_quantization import through_bytes
from lanewise.ops.low_bit import LowBitMatMul, quantised_weights
from lanewise.ops.matmul import MatMul
from lanewise.ops.pooling import AveragePool, MaxPool
from lanewise.ops.resize import Resize, simplest
from lanewise.ops.resize_positions import FloatSampling, Sampling
from lanewise.ops.windows import Window

_QUANTISED = (I8, U8, I16)
_BELOW_HALF = 0.5 - 2**-25


def windows_over(call: Call, lengths: Shape, sizes: Shape) -> tuple[Window, ...]:
    """The windows that the options describe, for the last of depth, height and width."""
    is_same = call.choice("padding", (True, False))
    windows = []
    for axis, length, size in zip("dhw"[-len(sizes) :], lengths, fixed(sizes), strict=True):
        stride = call[f"stride_{axis}"]
        dilation = call.options.get(f"dilation_{axis}_factor", 1)
        window = Window(size, stride, dilation)
        for name, value in (("window", size), ("stride", stride), ("dilation", dilation)):
            call.require(value > 0, f"its {name} is {value}, but must be positive")
        windows.append(Window.same(length, size, stride, dilation) if is_same else window)
    return tuple(windows)


def _as_weights_allow(call: Call, x: Tensor, axes: int = 1) -> Tensor:
    """With quantised weights and a float input, the format lets each row or image be rounded to 8
    bits, so that the layer runs on integers."""
    is_hybrid = call.raw(0).dtype == F32 and call.quant(1) and call.raw(1).dtype.itemsize == 1
    if is_hybrid and call.raw(1).data is not None and x.rank >= axes:
        return through_bytes(call.builder, x, axes)
    return x


def _convolve(call: Call, x: Tensor, filters: Tensor) -> Tensor:
    windows = windows_over(call, x.shape[1:-1], filters.shape[1:-1])
    channels, per_group = fixed((x.shape[-1], filters.shape[-1]))
    conv = Conv(windows, groups=max(channels // max(per_group, 1), 1))
    return activated(call, call.apply(conv, x, filters, *call.bias(2)))


@translates("CONV_2D", inputs=3)
def conv_2d(call: Call) -> Tensor:
    return _convolve(call, _as_weights_allow(call, call.real(0, rank=4), 3), call.real(1, rank=4))


@translates("DEPTHWISE_CONV_2D", inputs=3)
def depthwise_conv_2d(call: Call) -> Tensor:
    """The shapes tell the depth multiplier, and the option is often wrong."""
    return _convolve(call, call.real(0, rank=4), call.transposed(1, (3, 1, 2, 0)))


@translates("CONV_3D", inputs=3)
def conv_3d(call: Call) -> Tensor:
    return _convolve(call, call.real(0, rank=5), call.transposed(1, (4, 0, 1, 2, 3)))


def convolve_transposed(
    call: Call, x: Tensor, filters: Tensor, bias: Sequence[Tensor], lengths: Shape
) -> Tensor:
    """The padding before is that of the convolution which would take `lengths` back to x."""
    windows = []
    forward = windows_over(call, lengths, filters.shape[1:-1])
    for window, inputs, length in zip(forward, x.shape[1:-1], lengths, strict=True):
        after = (inputs - 1) * window.stride + window.extent - window.before - length
        windows.append(Window(window.size, window.stride, window.dilation, window.before, after))
    return activated(call, call.apply(ConvTranspose(tuple(windows)), x, filters, *bias))


@translates("TRANSPOSE_CONV", inputs=4)
def transpose_conv(call: Call) -> Tensor:
    x, filters = call.real(2, rank=4), call.real(1, rank=4)
    return convolve_transposed(call, x, filters, call.bias(3, x=2), call.sizes(0, 4)[1:-1])


@translates("CONV_3D_TRANSPOSE", inputs=4)
def conv_3d_transpose(call: Call) -> Tensor:
    x, filters = call.real(2, rank=5), call.transposed(1, (3, 0, 1, 2, 4))
    return convolve_transposed(call, x, filters, call.bias(3, x=2), call.sizes(0, 5)[1:-1])


@translates("FULLY_CONNECTED", inputs=3)
def fully_connected(call: Call) -> list[Tensor]:
    if call["quant_spec"] is not None and call["quant_spec"].size:
        raise UnsupportedError("the option quant_spec")
    b, is_shuffled = call.builder, call.choice("weights_format", (False, True))
    weights = _unshuffled(call) if is_shuffled else call.transposed(1, (1, 0))
    shape, depth = call.raw(0).shape, weights.shape[0]
    if call["keep_num_dims"]:
        call.require(len(shape) > 0, "the input must not be a scalar")
        b.check.equal(shape[-1], depth, "the depths of the input and of the weights")
    rows = shape if call["keep_num_dims"] and len(shape) > 1 else (-1, depth)
    x = call.real_of(shapes.reshape(b, call.raw(0), rows), 0)
    y = activated(call, _dense_product(call, x, weights))
    if call["keep_num_dims"] and len(shape) == 1:
        y = shapes.squeeze(b, y, [0])
    # The second output of the shuffled form is only working space.
    return [y, call.raw(0)] if is_shuffled else [y]


def _dense_product(call: Call, x: Tensor, weights: Tensor) -> Tensor:
    """In a float layer, weights in blocks or of under 8 bits stay packed."""
    stored = call.stored(1)
    is_low_bit = stored.type in PACKED_BITS or (stored.quantization and stored.quantization.details)
    if (
        is_low_bit
        and call.raw(0).dtype == F32
        and (found := quantised_weights(call.builder, weights))
    ):
        y = call.apply(LowBitMatMul(found[0], may_round=True), x, *found[1])
        return call.apply(add, y, *call.bias(2)) if call.has(2) else y
    return call.apply(MatMul(), _as_weights_allow(call, x), weights, *call.bias(2))


def _unshuffled(call: Call) -> Tensor:
    """Weights that are stored in tiles of 4 outputs by 16 inputs, with their sign bits flipped."""
    b, stored, quant = call.builder, call.raw(1, rank=2), call.quant(1)
    if stored.data is None or quant is None or stored.dtype != "uint8":
        raise UnsupportedError("shuffled weights that are not quantised uint8 constants")
    outputs, depth = stored.shape
    flipped = Tensor(stored.shape, stored.dtype, stored.data ^ 0x80)
    tiles = shapes.reshape(b, flipped, (outputs // 4, depth // 16, 4, 16))
    columns = shapes.reshape(b, shapes.transpose(b, tiles, (1, 3, 0, 2)), (depth, outputs))
    return dequantize(b, columns, quant)


@translates("BATCH_MATMUL", inputs=2)
def batch_matmul(call: Call) -> Tensor:
    def matrix(position: int, option: str) -> Tensor:
        rank = call.raw(position).rank
        if not call[option] or rank < 2:
            return call.real(position)
        return call.transposed(position, (*range(rank - 2), rank - 1, rank - 2))

    a, b = matrix(0, "adj_x"), matrix(1, "adj_y")
    if a.dtype.kind != "f":  # Plain integers sum in the wider type of the result.
        a, b = (cast(call.builder, x, call.output_type()) for x in (a, b))
    return call.apply(MatMul(), _as_weights_allow(call, a), b)


def pool_windows(call: Call, lengths: Shape) -> tuple[Window, ...]:
    return windows_over(call, lengths, (call["filter_height"], call["filter_width"]))


@translates("MAX_POOL_2D", inputs=1)
def max_pool_2d(call: Call) -> Tensor:
    pool = MaxPool(pool_windows(call, call.raw(0, rank=4).shape[1:3]))
    return activated_as_stored(call, call.apply(pool, call.raw(0)))


def _blended(call: Call, op: Op) -> Tensor:
    """Averages of the stored values. Integers keep their scale, and need not have one."""
    b, x = call.builder, call.raw(0)
    if x.dtype not in _QUANTISED:
        return activated(call, call.apply(op, call.real(0)))
    quant = quant_of(call.stored_output())
    quant = quant if quant and np.all(quant.scale) else Quant(1.0)
    return quantize(b, activated(call, call.apply(op, dequantize(b, x, quant))), quant, x.dtype)


@translates("AVERAGE_POOL_2D", inputs=1)
def average_pool_2d(call: Call) -> Tensor:
    return _blended(call, AveragePool(pool_windows(call, call.raw(0, rank=4).shape[1:3])))


@translates("L2_POOL_2D", inputs=1)
def l2_pool_2d(call: Call) -> Tensor:
    squares = call.apply(elementary.square, call.real(0, rank=4))
    means = call.apply(AveragePool(pool_windows(call, squares.shape[1:3])), squares)
    return activated(call, call.apply(elementary.sqrt, means))


def _resized_axes(call: Call) -> list[tuple[Dim, Dim]]:
    """The old and the new size of the height and the width."""
    counts = call.sizes(1, 2)
    for count in counts:
        call.builder.check.at_least(count, 1, "each new size")
    return list(zip(call.raw(0, rank=4).shape[1:3], counts, strict=True))


@translates("RESIZE_BILINEAR", inputs=2)
def resize_bilinear(call: Call) -> Tensor:
    corners, centres = call["align_corners"], call["half_pixel_centers"]
    call.require(not (corners and centres), "it can't align both corners and pixel centres")
    sample = (
        Sampling.align_corners
        if corners
        else Sampling.half_pixel
        if centres
        else Sampling.from_origin
    )
    resize, x = Resize(tuple(sample(*axis) for axis in _resized_axes(call)), "linear"), call.raw(0)
    if x.dtype.kind == "f" or x.dtype in _QUANTISED:
        return _blended(call, resize)
    return cast(call.builder, call.apply(resize, cast(call.builder, x, F32)), x.dtype)


def _in_fixed_point(length: Dim, count: Dim) -> Sampling:
    """LiteRT's kernel for uint8 rounds the ratio up, to 16 bits. Only a long row drifts by that."""
    exact = Sampling.from_origin(length, count).reduced()
    if isinstance(exact.divisor, int) and typical(count) * exact.divisor <= 2**16:
        return exact
    return Sampling(count, length * 2**16 // count + 1, 0, 2**16)


@translates("RESIZE_NEAREST_NEIGHBOR", inputs=2)
def resize_nearest_neighbor(call: Call) -> Tensor:
    corners, centres = call["align_corners"], call["half_pixel_centers"]

    def sample(length: Dim, count: Dim) -> Sampling | FloatSampling:
        if call.raw(0).dtype == U8 and not (corners or centres):
            return _in_fixed_point(length, count)
        ratio = (length - 1, larger(count - 1, 1)) if corners and count != 1 else (length, count)
        threshold = _BELOW_HALF if corners else 1.0
        return simplest(FloatSampling(count, ratio, shift=centres / 2, threshold=threshold), length)

    resize = Resize(tuple(sample(*axis) for axis in _resized_axes(call)), "nearest")
    return call.apply(resize, call.raw(0))
