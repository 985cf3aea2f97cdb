"""MediaPipe's custom operators. Their options are LiteRT's C structures, as they lie in memory."""

import struct

import numpy as np

from lanewise.formats.tflite.call import Call, translates
from lanewise.formats.tflite.operators.elementwise import activated
from lanewise.formats.tflite.operators.layers import convolve_transposed, pool_windows
from lanewise.graph import Dim, Tensor, constant
from lanewise.graph.dims import larger
from lanewise.graph.tensor import F32, I32
from lanewise.ops import shapes
from lanewise.ops.arithmetic import add, multiply
from lanewise.ops.casts import cast
from lanewise.ops.generators import Range
from lanewise.ops.indexing import Gather, ScatterElements
from lanewise.ops.movement import Pad
from lanewise.ops.pooling import MaxPool
from lanewise.ops.reduction import ArgExtreme
from lanewise.ops.rounding import floor_divide, remainder
from lanewise.ops.windows import Window

_POOL_OPTIONS = ("filter_width", "filter_height", "fused_activation_function")


def _read_options(call: Call, *more: str) -> None:
    names = ("padding", "stride_w", "stride_h", *more)
    raw, size = call.scope.file.custom_options(call.operator), 4 * len(names)
    call.require(len(raw) >= size, f"its options are {len(raw)} bytes, but must be {size}")
    call.options = dict(zip(names, struct.unpack_from(f"<{len(names)}i", raw), strict=True))
    call.require(call["padding"] in (1, 2), f"padding is {call['padding']}, not 1 or 2")
    call.options["padding"] -= 1  # The schema's count from 0.


@translates("Convolution2DTransposeBias", inputs=3, custom=True)
def convolution_2d_transpose_bias(call: Call) -> Tensor:
    _read_options(call)
    x, filters = call.real(0, rank=4), call.real(1, rank=4)
    is_same = call.choice("padding", (True, False))
    axes = zip(x.shape[1:3], filters.shape[1:3], (call["stride_h"], call["stride_w"]), strict=True)
    lengths = tuple(n * stride if is_same else (n - 1) * stride + size for n, size, stride in axes)
    return convolve_transposed(call, x, filters, call.bias(2), lengths)


def _counting(call: Call, shape: tuple[Dim, ...], start: Dim = 0, step: int = 1) -> Tensor:
    """Indices along the first axis of `shape`, whose other sizes are 1."""
    numbers = call.apply(Range(shape[0]), constant(np.array(start, object), I32), step)
    return shapes.reshape(call.builder, numbers, shape)


@translates("MaxPoolingWithArgmax2D", inputs=1, custom=True)
def max_pooling_with_argmax_2d(call: Call) -> list[Tensor]:
    """The indices count within each window, and are floats a tenth above the whole number."""
    _read_options(call, *_POOL_OPTIONS)
    b, x = call.builder, call.real(0, rank=4)
    b.check.same_type(x, kinds="f")
    rows, columns = windows = pool_windows(call, x.shape[1:3])
    largest = call.apply(MaxPool(windows), x)
    widths = ((0, 0), *((w.before, larger(w.after, 0)) for w in windows), (0, 0))
    taps = call.apply(Pad(widths), x, -np.inf)
    for axis, window in ((2, columns), (1, rows)):
        starts = _counting(call, (largest.shape[axis], 1), step=window.stride)
        places = call.apply(add, starts, _counting(call, (window.size,)))
        taps = call.apply(Gather(axis), taps, places)
    taps = shapes.transpose(b, taps, (0, 1, 3, 2, 4, 5))
    taps = shapes.reshape(b, taps, (*largest.shape[:3], rows.size * columns.size, x.shape[3]))
    found = shapes.squeeze(b, call.apply(ArgExtreme("max", 3, dtype=I32), taps), [3])
    return [activated(call, largest), call.apply(add, cast(b, found, F32), 0.1)]


@translates("MaxUnpooling2D", inputs=2, custom=True)
def max_unpooling_2d(call: Call) -> Tensor:
    _read_options(call, *_POOL_OPTIONS)
    b, x = call.builder, call.real(0, rank=4)
    batch, height, width, channels = b.check.same_shape(x.shape, call.raw(1).shape, "the inputs")
    rows, columns = pool_windows(call, (height, width))
    taps = cast(b, call.raw(1), I32)

    def places(window: Window, shape: tuple[Dim, ...], within: Tensor) -> Tensor:
        before = larger((shape[0] - 1) * (window.stride - window.size), 0) // 2
        return call.apply(add, _counting(call, shape, -before, window.stride), within)

    down = places(rows, (height, 1, 1), call.apply(floor_divide, taps, columns.size))
    across = places(columns, (width, 1), call.apply(remainder, taps, columns.size))
    shape = (batch, height * rows.size, width * columns.size, channels)
    pixels = call.apply(add, call.apply(multiply, down, shape[2]), across)
    zeros = shapes.broadcast_to(b, constant(0, F32), (batch, shape[1] * shape[2], channels))
    flat = (shapes.reshape(b, each, (batch, height * width, channels)) for each in (pixels, x))
    return shapes.reshape(b, call.apply(ScatterElements(1), zeros, *flat), shape)
