"""Arithmetic, logic, activations and casts."""

from functools import reduce

import numpy as np

from lanewise.formats.onnx.float16 import explicit_cast
from lanewise.formats.onnx.operators.conversions import converted, widened
from lanewise.formats.onnx.signatures import AnyTensor, choice, translates
from lanewise.formats.onnx.structure import Call
from lanewise.formats.onnx.tensors import TEXT, is_plain
from lanewise.graph import Builder, DType, Tensor, constant
from lanewise.graph.tensor import F16, F32, F64
from lanewise.ops import activations, arithmetic, elementary, rounding
from lanewise.ops.arithmetic import Where, add, divide, greater, less, multiply, subtract
from lanewise.ops.casts import cast
from lanewise.ops.elementwise import Elementwise
from lanewise.ops.shapes import reshape

_PLAIN: dict[str, Elementwise] = {
    "Abs": rounding.absolute,
    "Acos": elementary.acos,
    "Acosh": elementary.acosh,
    "Add": add,
    "And": arithmetic.bitwise_and,
    "Asin": elementary.asin,
    "Asinh": elementary.asinh,
    "Atan": elementary.atan,
    "Atanh": elementary.atanh,
    "BitwiseAnd": arithmetic.bitwise_and,
    "BitwiseNot": arithmetic.bitwise_not,
    "BitwiseOr": arithmetic.bitwise_or,
    "BitwiseXor": arithmetic.bitwise_xor,
    "Ceil": rounding.ceil,
    "Cos": elementary.cos,
    "Cosh": elementary.cosh,
    "Div": divide,
    "Equal": arithmetic.equal,
    "Erf": elementary.erf,
    "Exp": elementary.exp,
    "Expm1": elementary.expm1,
    "Floor": rounding.floor,
    "Greater": greater,
    "GreaterOrEqual": arithmetic.greater_equal,
    "HardSwish": activations.hard_swish,
    "IsNaN": rounding.is_nan,
    "Less": less,
    "LessOrEqual": arithmetic.less_equal,
    "Log": elementary.log,
    "Log1p": elementary.log1p,
    "Mish": activations.mish,
    "Mul": multiply,
    "Neg": arithmetic.negative,
    "Not": arithmetic.bitwise_not,
    "Or": arithmetic.bitwise_or,
    "Reciprocal": elementary.reciprocal,
    "Relu": activations.relu,
    "Round": rounding.round_even,
    "Sigmoid": activations.sigmoid,
    "Sign": rounding.sign,
    "Sin": elementary.sin,
    "Sinh": elementary.sinh,
    "Softplus": activations.softplus,
    "Softsign": activations.softsign,
    "Sqrt": elementary.sqrt,
    "Sub": subtract,
    "Tan": elementary.tan,
    "Tanh": activations.tanh,
    "Xor": arithmetic.bitwise_xor,
}
_VARIADIC = {"Max": arithmetic.maximum, "Min": arithmetic.minimum, "Sum": add}


@translates(*_PLAIN)
def _plain(b: Builder, *operands: Tensor, call: Call) -> Tensor:
    b.check.that(bool(operands), "the inputs are missing")
    return b.apply(_PLAIN[call.operator], *operands)


@translates(*_VARIADIC)
def _variadic(b: Builder, first: Tensor, *others: Tensor, call: Call) -> Tensor:
    return reduce(lambda x, y: b.apply(_VARIADIC[call.operator], x, y), others, first)


@translates("Mean")
def _mean(b: Builder, first: Tensor, *others: Tensor) -> Tensor:
    return b.apply(divide, reduce(lambda x, y: b.apply(add, x, y), others, first), 1 + len(others))


@translates("Where")
def _where(b: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return b.apply(Where(), condition, x, y)


@translates("Pow")
def _power(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    mixed = x.dtype.kind != "f" and y.dtype.kind == "f"
    common = F64 if mixed else F32 if x.dtype == F16 != y.dtype else x.dtype
    return cast(b, elementary.raise_to(b, cast(b, x, common), cast(b, y, common)), x.dtype)


@translates("Mod")
def _mod(b: Builder, x: Tensor, y: Tensor, *, fmod: bool = False) -> Tensor:
    return b.apply(rounding.fmod if fmod else rounding.remainder, x, y)


@translates("BitShift")
def _shift(b: Builder, x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    shifts = {"LEFT": rounding.left_shift, "RIGHT": rounding.right_shift}
    return b.apply(choice("direction", direction, shifts), x, count)


@translates("IsInf")
def _is_inf(
    b: Builder, x: Tensor, *, detect_negative: bool = True, detect_positive: bool = True
) -> Tensor:
    b.check.same_type(x, kinds="f")
    if detect_negative and detect_positive:
        return b.apply(rounding.is_inf, x)
    sought = -np.inf if detect_negative else np.inf if detect_positive else np.nan
    return b.apply(arithmetic.equal, x, sought)


@translates("Clip")
def _clip(b: Builder, x: Tensor, min: Tensor | None, max: Tensor | None) -> Tensor:
    if x.dtype.kind == "f":  # An absent limit is the largest finite number, and stops infinities.
        largest = np.finfo(x.dtype).max
        min, max = min or constant(-largest, x.dtype), max or constant(largest, x.dtype)
    if min is not None and max is not None:
        return b.apply(arithmetic.clip, x, reshape(b, min, ()), reshape(b, max, ()))
    if min is not None:
        return b.apply(arithmetic.maximum, x, reshape(b, min, ()))
    return x if max is None else b.apply(arithmetic.minimum, x, reshape(b, max, ()))


@translates("Cast")
def _cast(
    b: Builder, x: AnyTensor, *, to: DType, saturate: bool = True, round_mode: str = "up"
) -> Tensor:
    """The last two attributes concern only 8-bit floats."""
    b.check.that(to is not None, "the type to cast to is undefined")
    if is_plain(to) and x.dtype != TEXT:
        return explicit_cast(b, widened(b, x), to)
    return converted(b, x, to, saturate=saturate, round_mode=round_mode)


@translates("CastLike")
def _cast_like(
    b: Builder, x: AnyTensor, like: AnyTensor, *, saturate: bool = True, round_mode: str = "up"
) -> Tensor:
    return _cast(b, x, to=like.dtype, saturate=saturate, round_mode=round_mode)


def at_least_float32(b: Builder, x: Tensor) -> Tensor:
    """For an operator of several steps, whose squares and sums would overflow float16."""
    return cast(b, x, F32) if x.dtype == F16 else x


@translates("LeakyRelu")
def _leaky_relu(b: Builder, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return b.apply(activations.leaky_relu, x, alpha)


@translates("PRelu")
def _prelu(b: Builder, x: Tensor, slope: Tensor) -> Tensor:
    if x.dtype.kind == "f":
        return b.apply(activations.leaky_relu, x, slope)
    return b.apply(Where(), b.apply(less, x, 0), b.apply(multiply, x, slope), x)


@translates("HardSigmoid")
def _hard_sigmoid(b: Builder, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return b.apply(activations.hard_sigmoid, x, alpha, beta)


@translates("Elu")
def _elu(b: Builder, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return b.apply(activations.elu, x, alpha)


@translates("Celu")
def _celu(b: Builder, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    below = b.apply(multiply, b.apply(elementary.expm1, b.apply(divide, x, alpha)), alpha)
    return b.apply(Where(), b.apply(greater, x, 0), x, below)


@translates("Selu")
def _selu(b: Builder, x: Tensor, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Tensor:
    return b.apply(activations.selu, x, alpha, gamma)


@translates("Swish")
def _swish(b: Builder, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return b.apply(activations.swish, x, alpha)


@translates("Gelu", "com.microsoft.Gelu")
def _gelu(b: Builder, x: Tensor, *, approximate: str = "none") -> Tensor:
    forms = {"none": activations.gelu, "tanh": activations.gelu_tanh}
    return b.apply(choice("approximate", approximate, forms), x)


@translates("SwiGLU")
def _swiglu(b: Builder, gate: Tensor, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return b.apply(multiply, _swish(b, gate, alpha=alpha), x)


@translates("ThresholdedRelu")
def _thresholded_relu(b: Builder, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    b.check.same_type(x, kinds="f")
    return b.apply(Where(), b.apply(greater, x, alpha), x, 0)


@translates("Shrink")
def _shrink(b: Builder, x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    if x.dtype.kind != "f":
        return cast(b, _shrink(b, cast(b, x, F64), bias=bias, lambd=lambd), x.dtype)
    above = b.apply(Where(), b.apply(greater, x, lambd), b.apply(subtract, x, bias), 0)
    return b.apply(Where(), b.apply(less, x, -lambd), b.apply(add, x, bias), above)
