"""Powers, logarithms and trigonometry."""

from math import erf as scalar_erf

import numpy as np

from lanewise import lang
from lanewise.graph import Builder, NDArray, Tensor
from lanewise.lang import Var, Vec, math, select
from lanewise.lang.control import loop
from lanewise.ops.arithmetic import NUMBERS, Where, add, equal, multiply
from lanewise.ops.casts import Cast
from lanewise.ops.elementwise import Elementwise, elementwise, on_numpy
from lanewise.ops.movement import Reshape
from lanewise.ops.reduction import Reduce
from lanewise.ops.rounding import absolute


@elementwise(np.exp, exact=False, error_bound=1e-6)
def exp(x: Vec) -> Vec:
    """eˣ. A result below the smallest normal float32 may be 0.

    >>> lw.exp(np.float32([0, 1])).round(4)
    array([1.    , 2.7183], dtype=float32)
    """
    return math.exp(x)


@elementwise(np.log, exact=False, error_bound=1e-6)
def log(x: Vec) -> Vec:
    """The natural logarithm.

    >>> lw.log(np.float32([0, 1, 10])).round(4)
    array([  -inf, 0.    , 2.3026], dtype=float32)
    """
    return math.log(x)


@elementwise(np.vectorize(scalar_erf, otypes="d"), exact=False, error_bound=1e-6)
def erf(x: Vec) -> Vec:
    """The error function.

    >>> lw.erf(np.float32([0, 1])).round(4)
    array([0.    , 0.8427], dtype=float32)
    """
    return math.erf(x)


@elementwise(np.sqrt)
def sqrt(x: Vec) -> Vec:
    return lang.sqrt(x)


@elementwise(lambda x: 1 / np.sqrt(x), exact=False, error_bound=1e-6)
def rsqrt(x: Vec) -> Vec:
    """1 / √x.

    >>> lw.rsqrt(np.float32([0, 4])).round(4)
    array([inf, 0.5], dtype=float32)
    """
    return math.rsqrt(x)


@elementwise(lambda x: 1 / x)
def reciprocal(x: Vec) -> Vec:
    return 1 / x


@elementwise(np.square, kinds=NUMBERS)
def square(x: Vec) -> Vec:
    return x * x


@elementwise(lambda a, b: np.square(a - b), kinds=NUMBERS)
def squared_difference(a: Vec, b: Vec) -> Vec:
    return (a - b) * (a - b)


def _power(x: NDArray, y: NDArray) -> NDArray:
    if x.dtype.kind != "i":
        return np.asarray(np.power(x, y))
    return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.where(y < 0, y & 1, y)))


@elementwise(_power, kinds="fiu", exact=False)
def power(x: Vec, y: Vec) -> Vec:
    """An integer to a negative power rounds toward zero. See also `raise_to`."""
    if x.dtype.kind == "f":
        return math.power(x, y)
    result, base, bits = Var(x * 0 + 1), Var(x), Var(y)
    for _ in loop(8 * y.dtype.itemsize):
        result.value = select((bits.value & 1).equals(1), result.value * base.value, result.value)
        base.value, bits.value = base.value * base.value, bits.value >> 1
    return select((y < 0) & ~abs(x).equals(1), 0, result.value)


def raise_to(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """`power`, in a cheaper form if the exponent is a simple constant."""
    if y.data is None or y.size != 1 or y.rank > x.rank or x.dtype != y.dtype:
        return b.apply(power, x, y)
    match y.data.item(), x.dtype.kind:
        case 1, _:
            return x
        case 2, _:
            return b.apply(square, x)
        case 3, _:
            return b.apply(multiply, b.apply(square, x), x)
        case 4, _:
            return b.apply(square, b.apply(square, x))
        case 0.5, "f":
            return _root(b, sqrt, x, np.inf)
        case -0.5, "f":
            return _root(b, rsqrt, x, 0)
        case -1, "f":
            return b.apply(reciprocal, x)
    return b.apply(power, x, y)


def _root(b: Builder, root: Elementwise, x: Tensor, at_infinity: float) -> Tensor:
    """A power is the same at −∞ as at ∞, and at −0 as at 0, which a root is not."""
    y = b.apply(root, x)
    if _is_unsigned(b, x):  # As a variance is. The bare root lets a norm be found.
        return y
    return b.apply(Where(), b.apply(equal, x, -np.inf), at_infinity, b.apply(absolute, y))


def _is_unsigned(b: Builder, x: Tensor, depth: int = 8) -> bool:
    if x.data is not None:
        return not np.signbit(x.data).any()
    if depth == 0 or (node := b.producer(x)) is None:
        return False
    if node.op in (absolute, square) or (node.op is multiply and len(set(node.inputs)) == 1):
        return True
    keeps_sign = node.op in (add, multiply) or isinstance(node.op, Cast | Reduce | Reshape)
    return keeps_sign and all(_is_unsigned(b, y, depth - 1) for y in node.inputs)


@elementwise(np.sin, exact=False, error_bound=1e-6)
def sin(x: Vec) -> Vec:
    return math.sin(x)


@elementwise(np.cos, exact=False, error_bound=1e-6)
def cos(x: Vec) -> Vec:
    return math.cos(x)


@elementwise(np.arctan, exact=False, error_bound=1e-6)
def atan(x: Vec) -> Vec:
    return math.atan2(x, lang.splat(1, x.dtype, x.width))


@elementwise(np.arctan2, exact=False)
def atan2(y: Vec, x: Vec) -> Vec:
    return math.atan2(y, x)


tan = on_numpy("tan", np.tan)
asin = on_numpy("asin", np.arcsin)
acos = on_numpy("acos", np.arccos)
sinh = on_numpy("sinh", np.sinh)
cosh = on_numpy("cosh", np.cosh)
asinh = on_numpy("asinh", np.arcsinh)
acosh = on_numpy("acosh", np.arccosh)
atanh = on_numpy("atanh", np.arctanh)
expm1 = on_numpy("expm1", np.expm1)
log1p = on_numpy("log1p", np.log1p)
