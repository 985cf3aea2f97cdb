"""Quantised operators. Most are spelled as a float operator on dequantised operands."""

from lanewise.formats.onnx.operators.conversions import converted, widened
from lanewise.formats.onnx.operators.convolution import Sliding, conv
from lanewise.formats.onnx.operators.movement import channels_first, channels_last
from lanewise.formats.onnx.signatures import AnyTensor, translates
from lanewise.formats.onnx.tensors import is_plain
from lanewise.graph import Builder, DType, Tensor, constant
from lanewise.graph.dims import ceil_div
from lanewise.graph.tensor import F32, U8
from lanewise.ops.arithmetic import add, clip, divide, multiply, subtract
from lanewise.ops.casts import Dequantize, Quantize, cast
from lanewise.ops.dynamic_quantization import quantize_dynamically
from lanewise.ops.integer_products import IntegerConv, IntegerMatMul
from lanewise.ops.matmul import matmul
from lanewise.ops.movement import Slice
from lanewise.ops.shapes import broadcast_to, expand_dims, reshape, resolve_axis, squeeze

_NARROW_RANGES = {"int2": (-2, 1), "int4": (-8, 7), "uint2": (0, 3), "uint4": (0, 15)}


def along(b: Builder, parameter: Tensor, x: Tensor, axis: int, block: int = 0) -> Tensor:
    """A scale or zero point, shaped to broadcast against `x`."""
    if parameter.size == 1:
        return reshape(b, parameter, ())
    axis = resolve_axis(axis, x.rank)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if block <= 0:
        b.check.same_shape(parameter.shape, (size,), f"the parameters and axis {axis} of the input")
        return reshape(b, parameter, (size, *[1] * len(after)))
    blocks = ceil_div(size, block)
    b.check.same_shape(parameter.shape, (*before, blocks, *after), "the parameters and the blocks")
    repeated = broadcast_to(
        b, expand_dims(b, parameter, [axis + 1]), (*before, blocks, block, *after)
    )
    return b.apply(Slice(axis, 0, size), reshape(b, repeated, (*before, blocks * block, *after)))


def zero_or(zero_point: Tensor | None, dtype: DType) -> Tensor:
    return zero_point or constant(0, dtype)


@translates("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize(
    b: Builder,
    x: AnyTensor,
    scale: AnyTensor,
    zero_point: AnyTensor | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
    precision: DType | None = None,
    saturate: bool = True,
) -> Tensor:
    zero_point, real = zero_or(zero_point, output_dtype or U8), precision or scale.dtype
    dtype, real = zero_point.dtype, real if is_plain(real) and real.kind == "f" else F32
    b.check.that(dtype.kind in "iu" or not is_plain(dtype), f"{dtype} is not a quantised type")
    x, scale = converted(b, x, real), along(b, converted(b, scale, real), x, axis, block_size)
    zero_point = along(b, widened(b, zero_point), x, axis, block_size)
    if zero_point.dtype.kind == "f":
        y = b.apply(add, cast(b, b.apply(divide, x, scale), zero_point.dtype), zero_point)
        return converted(b, y, dtype, saturate=saturate)
    q = b.apply(Quantize(), x, scale, zero_point)
    if dtype.name in _NARROW_RANGES:
        q = b.apply(clip, q, *_NARROW_RANGES[dtype.name])
    return converted(b, q, dtype)


@translates("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    b: Builder,
    q: AnyTensor,
    scale: AnyTensor,
    zero_point: AnyTensor | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
) -> Tensor:
    dtype, q = output_dtype or scale.dtype, widened(b, q)
    given, shape = [widened(b, y) for y in (scale, zero_or(zero_point, q.dtype))], q.shape
    if block_size > 0 and q.data is not None and scale.size != 1:
        axis = resolve_axis(axis, q.rank)
        if shape[axis] % block_size == 0:
            q, *given = _by_block(b, q, given, axis, block_size)
    scale, zero_point = (along(b, y, q, axis, block_size) if q.shape == shape else y for y in given)
    if q.dtype.kind == "f":
        real = b.apply(multiply, b.apply(subtract, q, zero_point), cast(b, scale, q.dtype))
    else:
        real = b.apply(Dequantize(), q, scale, zero_point)
    return converted(b, reshape(b, real, shape), dtype)


def _by_block(
    b: Builder, q: Tensor, parameters: list[Tensor], axis: int, size: int
) -> list[Tensor]:
    """Weights and their parameters with an axis inside each block, so that none is repeated."""
    blocks, after = (*q.shape[:axis], q.shape[axis] // size), q.shape[axis + 1 :]
    shaped = [reshape(b, q, (*blocks, size, *after))]
    for x in parameters:
        if x.size != 1:
            b.check.same_shape(x.shape, (*blocks, *after), "the parameters and the blocks")
        shaped.append(reshape(b, x, () if x.size == 1 else (*blocks, 1, *after)))
    return shaped


@translates("DynamicQuantizeLinear")
def _dynamic_quantize(b: Builder, x: Tensor) -> tuple[Tensor, ...]:
    return quantize_dynamically(b, x)


def _by_line(b: Builder, parameter: Tensor, matrices: Tensor, axis: int) -> Tensor:
    """One parameter, or one for each row or column, which may already be shaped to broadcast."""
    is_shaped = parameter.rank > 1 and parameter.size != 1
    return parameter if is_shaped else along(b, parameter, matrices, axis)


def dequantize_matrices(
    b: Builder, q: Tensor, scale: Tensor, zero_point: Tensor | None, axis: int
) -> Tensor:
    given = (cast(b, scale, F32), zero_or(zero_point, q.dtype))
    return b.apply(Dequantize(), q, *(_by_line(b, y, q, axis) for y in given))


@translates("MatMulInteger")
def integer_matmul(
    b: Builder, left: Tensor, right: Tensor, left_zero: Tensor | None, right_zero: Tensor | None
) -> Tensor:
    added = [axis for axis, x in ((-2, left), (-1, right)) if x.rank == 1]
    left = expand_dims(b, left, [0]) if left.rank == 1 else left
    right = expand_dims(b, right, [1]) if right.rank == 1 else right
    left_zero = _by_line(b, zero_or(left_zero, left.dtype), left, -2)
    right_zero = _by_line(b, zero_or(right_zero, right.dtype), right, -1)
    return squeeze(b, b.apply(IntegerMatMul(), left, right, left_zero, right_zero), added)


@translates("QLinearMatMul")
def _quantized_matmul(
    b: Builder,
    left: Tensor,
    left_scale: Tensor,
    left_zero: Tensor,
    right: Tensor,
    right_scale: Tensor,
    right_zero: Tensor,
    scale: Tensor,
    zero_point: Tensor,
) -> Tensor:
    rows = dequantize_matrices(b, left, left_scale, left_zero, -2)
    y = matmul(b, rows, dequantize_matrices(b, right, right_scale, right_zero, -1))
    return b.apply(
        Quantize(), y, *(_by_line(b, p, y, -2) for p in (cast(b, scale, F32), zero_point))
    )


@translates("ConvInteger")
def _integer_conv(
    b: Builder,
    x: Tensor,
    filters: Tensor,
    x_zero: Tensor | None,
    filter_zero: Tensor | None,
    *,
    sliding: Sliding,
    group: int = 1,
) -> Tensor:
    op = IntegerConv(sliding.windows(x, filters), group)
    x_zero = reshape(b, zero_or(x_zero, x.dtype), ())
    filter_zero = along(b, zero_or(filter_zero, filters.dtype), filters, 0)
    y = b.apply(op, channels_last(b, x), channels_last(b, filters), x_zero, filter_zero)
    return channels_first(b, y)


@translates("QLinearConv")
def quantized_conv(
    b: Builder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    filters: Tensor,
    filter_scale: Tensor,
    filter_zero: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    bias: Tensor | None,
    *,
    sliding: Sliding,
    group: int = 1,
) -> Tensor:
    y = conv(
        b,
        dequantize(b, x, x_scale, x_zero),
        dequantize(b, filters, filter_scale, filter_zero, axis=0),
        bias and dequantize_bias(b, bias, x_scale, filter_scale),
        sliding=sliding,
        group=group,
    )
    return quantize(b, y, scale, zero_point)


def dequantize_bias(b: Builder, bias: Tensor, x_scale: Tensor, weight_scale: Tensor) -> Tensor:
    scale = b.apply(multiply, reshape(b, x_scale, ()), weight_scale)
    bias = broadcast_to(b, bias, b.check.broadcast(bias.shape, scale.shape))
    return dequantize(b, bias, scale, None, axis=-1)
