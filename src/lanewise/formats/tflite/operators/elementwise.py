"""Arithmetic, activations, comparisons and changes of type."""

import math
from functools import reduce

import numpy as np

from lanewise.formats.tflite.builtins import ACTIVATIONS
from lanewise.formats.tflite.call import Call, translates
from lanewise.formats.tflite.schema import BFLOAT16
from lanewise.formats.tflite.tensors import quant_of, range_of
from lanewise.graph import Op, Tensor
from lanewise.graph.tensor import F16, F32
from lanewise.ops import activations, arithmetic, elementary, rounding, shapes
from lanewise.ops.bfloat16 import FromBfloat16, ToBfloat16
from lanewise.ops.casts import cast, dequantize
from lanewise.ops.long_tail import OnNumpy

#: Operators that are one function of their inputs' real values, and then of these parameters.
_UNARY: dict[str, tuple[Op, *tuple[float, ...]]] = {
    "ABS": (rounding.absolute,),
    "CEIL": (rounding.ceil,),
    "COS": (elementary.cos,),
    "ELU": (activations.elu, 1),
    "EXP": (elementary.exp,),
    "FLOOR": (rounding.floor,),
    "HARD_SWISH": (activations.hard_swish,),
    "LOG": (elementary.log,),
    "LOGICAL_NOT": (arithmetic.bitwise_not,),
    "LOGISTIC": (activations.sigmoid,),
    "NEG": (arithmetic.negative,),
    "RELU": (activations.relu,),
    "RELU6": (activations.relu6,),
    "RELU_0_TO_1": (arithmetic.clip, 0, 1),
    "RELU_N1_TO_1": (arithmetic.clip, -1, 1),
    "ROUND": (rounding.round_even,),
    "RSQRT": (elementary.rsqrt,),
    "SIGN": (rounding.sign,),
    "SIN": (elementary.sin,),
    "SQRT": (elementary.sqrt,),
    "SQUARE": (elementary.square,),
    "TANH": (activations.tanh,),
}
_BINARY: dict[str, Op] = {
    "ADD": arithmetic.add,
    "ATAN2": elementary.atan2,
    "DIV": arithmetic.divide,
    "EQUAL": arithmetic.equal,
    "FLOOR_DIV": rounding.floor_divide,
    "FLOOR_MOD": rounding.remainder,
    "GREATER": arithmetic.greater,
    "GREATER_EQUAL": arithmetic.greater_equal,
    "LESS": arithmetic.less,
    "LESS_EQUAL": arithmetic.less_equal,
    "LOGICAL_AND": arithmetic.bitwise_and,
    "LOGICAL_OR": arithmetic.bitwise_or,
    "MUL": arithmetic.multiply,
    "NOT_EQUAL": arithmetic.not_equal,
    "PRELU": activations.leaky_relu,
    "SQUARED_DIFFERENCE": elementary.squared_difference,
    "SUB": arithmetic.subtract,
}
_AS_STORED: dict[str, Op] = {
    "BITWISE_XOR": arithmetic.bitwise_xor,
    "MAXIMUM": arithmetic.maximum,
    "MINIMUM": arithmetic.minimum,
    "STABLEHLO_ADD": arithmetic.add,
    "STABLEHLO_AND": arithmetic.bitwise_and,
    "STABLEHLO_MAXIMUM": arithmetic.maximum,
    "STABLEHLO_MINIMUM": arithmetic.minimum,
    "STABLEHLO_MULTIPLY": arithmetic.multiply,
    "STABLEHLO_SHIFT_LEFT": rounding.left_shift,
}


def activated(call: Call, x: Tensor) -> Tensor:
    """`x` after the operator's fused activation, if it has one."""
    if "fused_activation_function" not in call.options:
        return x
    name = call.choice("fused_activation_function", ACTIVATIONS)
    if name == "NONE":
        return x
    if name == "SIGN_BIT":
        return cast(call.builder, call.apply(arithmetic.less, x, 0), x.dtype)
    op, *parameters = _UNARY[name]
    return call.apply(op, x, *parameters)


def activated_as_stored(call: Call, x: Tensor) -> Tensor:
    """The same for an `x` that is already quantised as the output is."""
    quant = quant_of(call.stored_output())
    if quant is None or not call["fused_activation_function"]:
        return activated(call, x)
    return activated(call, dequantize(call.builder, x, quant))


@translates(*_UNARY, inputs=1)
def unary(call: Call) -> Tensor:
    op, *parameters = _UNARY[call.kind]
    return call.apply(op, call.real(0), *parameters)


@translates(*_BINARY, inputs=2)
def binary(call: Call) -> Tensor:
    return activated(call, call.apply(_BINARY[call.kind], call.real(0), call.real(1)))


@translates(*_AS_STORED, inputs=2)
def binary_as_stored(call: Call) -> Tensor:
    return call.apply(_AS_STORED[call.kind], call.raw(0), call.raw(1))


@translates("RIGHT_SHIFT", inputs=2)
def right_shift(call: Call) -> Tensor:
    x = call.raw(0)
    count = call.apply(arithmetic.clip, call.raw(1), 0, 8 * x.dtype.itemsize - 1)
    return call.apply(rounding.right_shift, x, count)


@translates("POW", inputs=2)
def power(call: Call) -> Tensor:
    return elementary.raise_to(call.builder, call.real(0), call.real(1))


@translates("ADD_N", inputs=None)
def add_n(call: Call) -> Tensor:
    others = map(call.real, call.positions[1:])
    return reduce(lambda a, b: call.apply(arithmetic.add, a, b), others, call.real(0))


@translates("LEAKY_RELU", inputs=1)
def leaky_relu(call: Call) -> Tensor:
    return call.apply(activations.leaky_relu, call.real(0), call["alpha"])


@translates("GELU", inputs=1)
def gelu(call: Call) -> Tensor:
    op = activations.gelu_tanh if call["approximate"] else activations.gelu
    return call.apply(op, call.real(0))


@translates("SELECT", "SELECT_V2", inputs=3)
def select(call: Call) -> Tensor:
    condition, a, b = call.raw(0), call.raw(1), call.raw(2)
    if call.kind == "SELECT" and condition.rank == 1 < a.rank:  # It then chooses whole rows.
        condition = shapes.expand_dims(call.builder, condition, range(1, a.rank))
    elif call.kind == "SELECT" and condition.size == a.size == b.size == 1:
        condition = shapes.reshape(call.builder, condition, a.shape)
    return call.apply(arithmetic.Where(), condition, a, b)


@translates("CAST", inputs=1)
def cast_to(call: Call) -> Tensor:
    b, x, dtype = call.builder, call.raw(0), call.output_type()
    if x.dtype.kind == "c" != dtype.kind:
        x = b.apply(OnNumpy("real", np.real, ((x.shape, np.finfo(x.dtype).dtype),)), x)
    if call.stored_output().type == BFLOAT16:
        return b.apply(FromBfloat16(), b.apply(ToBfloat16(), cast(b, x, F32)))
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return cast(b, x, dtype)
    # Floats saturate, and NaN counts as too large. The float just past the range is exact.
    least, most = range_of(call.stored_output())
    x = cast(b, x, F32) if x.dtype == F16 else x
    fits = b.apply(arithmetic.less, x, float(most + 1))
    whole = cast(b, b.apply(arithmetic.maximum, x, least), dtype)
    return b.apply(arithmetic.Where(), fits, whole, most)


@translates("QUANTIZE", "DEQUANTIZE", inputs=1)
def requantize(call: Call) -> Tensor:
    x = call.scaled(0)
    call.require(x.dtype == F32, f"the input is {x.dtype}, and has no scale")
    return x


@translates("DENSIFY", inputs=1)
def densify(call: Call) -> Tensor:
    """A sparse constant is expanded as it is read."""
    return call.raw(0)


@translates("FAKE_QUANT", inputs=1)
def fake_quant(call: Call) -> Tensor:
    low, high, bits = call["min"], call["max"], call["num_bits"]
    call.require(2 <= bits <= 16, f"num_bits is {bits}, not 2 to 16")
    first, last = int(call["narrow_range"]), 2**bits - 1
    scale = float(np.float32((high - low) / (last - first)))
    call.require(0 < scale < math.inf, f"{low} to {high} is no range")
    # The range is nudged until 0 falls on a step.
    zero = min(max(math.floor(first - np.float32(low / scale) + 0.5), first), last)
    least, most = ((end - zero) * scale for end in (first, last))
    clipped = call.apply(arithmetic.clip, call.real(0), least, most)
    above = call.apply(
        arithmetic.multiply, call.apply(arithmetic.subtract, clipped, least), 1 / scale
    )
    steps = call.apply(rounding.floor, call.apply(arithmetic.add, above, 0.5))
    return call.apply(arithmetic.multiply, call.apply(arithmetic.add, steps, first - zero), scale)
