"""Activation functions.

Each is all there is to its operator. Its signature and docstring are those of the public function,
which adds `out`, and the arena and the benchmarks find it by its name.
"""

from math import erfc

import numpy as np

from lanewise.lang import Vec, clamp, fma, math, maximum, minimum, select
from lanewise.lang.vec import Operand
from lanewise.ops.elementwise import elementwise


@elementwise(lambda x: np.maximum(x, 0), kinds="fiu")
def relu(x: Vec) -> Vec:
    """max(x, 0).

    >>> lw.relu(np.float32([-1, 2]))
    array([0., 2.], dtype=float32)
    """
    return maximum(x, 0)


@elementwise(lambda x: np.clip(x, 0, 6), kinds="fiu")
def relu6(x: Vec) -> Vec:
    """min(max(x, 0), 6).

    >>> lw.relu6(np.float32([-1, 2, 7]))
    array([0., 2., 6.], dtype=float32)
    """
    return clamp(x, 0, 6)


@elementwise(lambda x, alpha: np.where(x > 0, x, alpha * x))
def leaky_relu(x: Vec, alpha: Operand = 0.01) -> Vec:
    """x where it is positive, and otherwise alpha·x, for any finite alpha.

    >>> lw.leaky_relu(np.float32([-1, 3]), alpha=2)
    array([-2.,  3.], dtype=float32)
    """
    # Not max(x, alpha * x), which is wrong for alpha > 1. With an array for alpha, this is PReLU.
    return select(x > 0, x, alpha * x)


@elementwise(lambda x: x * (np.clip(x + 3, 0, 6) / 6))
def hard_swish(x: Vec) -> Vec:
    """x·relu6(x + 3) / 6.

    >>> lw.hard_swish(np.float32([-1.5, 4])).round(4)
    array([-0.375,  4.   ], dtype=float32)
    """
    return x * clamp(fma(x, 1 / 6, 0.5), 0, 1)


@elementwise(lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1))
def hard_sigmoid(x: Vec, alpha: Operand = 1 / 6, beta: Operand = 0.5) -> Vec:
    """min(max(alpha·x + beta, 0), 1).

    >>> lw.hard_sigmoid(np.float32([-4, 0, 4]))
    array([0. , 0.5, 1. ], dtype=float32)
    """
    return clamp(fma(x, alpha, beta), 0, 1)


@elementwise(lambda x: 1 / (1 + np.exp(-x)), exact=False, error_bound=1e-6)
def sigmoid(x: Vec) -> Vec:
    """1 / (1 + e⁻ˣ).

    >>> lw.sigmoid(np.float32([0, 2])).round(4)
    array([0.5   , 0.8808], dtype=float32)
    """
    return math.sigmoid(x)


@elementwise(np.tanh, exact=False, error_bound=1e-6)
def tanh(x: Vec) -> Vec:
    """The hyperbolic tangent.

    >>> lw.tanh(np.float32([0, 1])).round(4)
    array([0.    , 0.7616], dtype=float32)
    """
    return math.tanh(x)


@elementwise(lambda x, beta: x / (1 + np.exp(-beta * x)), exact=False)
def swish(x: Vec, beta: Operand = 1.0) -> Vec:
    """x·sigmoid(beta·x).

    >>> lw.swish(np.float32([-1, 2]), beta=0.5).round(4)
    array([-0.3775,  1.4621], dtype=float32)
    """
    return math.sigmoid(beta * x, times=x)


@elementwise(lambda x: x / (1 + np.exp(-x)), exact=False)
def silu(x: Vec) -> Vec:
    """x·sigmoid(x).

    >>> lw.silu(np.float32([-1, 2])).round(4)
    array([-0.2689,  1.7616], dtype=float32)
    """
    return math.sigmoid(x, times=x)


_SQRT_HALF = 0.5**0.5
_GELU_SLOPE = (2 / np.pi) ** 0.5
_GELU_CUBIC = 0.044715


@elementwise(lambda x: x / 2 * np.vectorize(erfc, otypes="d")(-x * _SQRT_HALF), exact=False)
def gelu(x: Vec) -> Vec:
    return x * (0.5 + math.erf(x, inner=_SQRT_HALF, outer=0.5))


@elementwise(lambda x: x / (1 + np.exp(-2 * _GELU_SLOPE * (x + _GELU_CUBIC * x**3))), exact=False)
def gelu_tanh(x: Vec) -> Vec:
    """x·(1 + tanh(u))/2, which is x·sigmoid(2u), where u = √(2/π)·(x + 0.044715·x³)."""
    return math.sigmoid(x * fma(x * x, 2 * _GELU_SLOPE * _GELU_CUBIC, 2 * _GELU_SLOPE), times=x)


@elementwise(lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)), exact=False)
def elu(x: Vec, alpha: Operand = 1.0) -> Vec:
    """x where it is positive, and otherwise alpha·(eˣ − 1).

    >>> lw.elu(np.float32([-1, 2])).round(4)
    array([-0.6321,  2.    ], dtype=float32)
    """
    return select(x > 0, x, alpha * math.expm1(x))


@elementwise(lambda x, alpha, gamma: gamma * np.where(x > 0, x, alpha * np.expm1(x)), exact=False)
def selu(x: Vec, alpha: Operand = 1.6732632423543772, gamma: Operand = 1.0507009873554805) -> Vec:
    """gamma·elu(x, alpha). The defaults keep a mean of 0 and a variance of 1.

    >>> lw.selu(np.float32([-1, 2])).round(4)
    array([-1.1113,  2.1014], dtype=float32)
    """
    return gamma * select(x > 0, x, alpha * math.expm1(x))


@elementwise(lambda x: np.logaddexp(x, 0), exact=False)
def softplus(x: Vec) -> Vec:
    """log(1 + eˣ), which does not overflow.

    >>> lw.softplus(np.float32([0, 9])).round(4)
    array([0.6931, 9.0001], dtype=float32)
    """
    return maximum(x, 0) + math.log1p(math.exp_nonpositive(-abs(x)))


@elementwise(lambda x: x / (1 + np.abs(x)))
def softsign(x: Vec) -> Vec:
    """x / (1 + |x|).

    >>> lw.softsign(np.float32([-1, 3]))
    array([-0.5 ,  0.75], dtype=float32)
    """
    return x / (1 + abs(x))


@elementwise(lambda x: x * np.tanh(np.logaddexp(x, 0)), exact=False)
def mish(x: Vec) -> Vec:
    """x·tanh(softplus(x)).

    >>> lw.mish(np.float32([-1, 2])).round(4)
    array([-0.3034,  1.944 ], dtype=float32)
    """
    # tanh(log(1 + e)) is n / (n + 2), where n = e·(e + 2).
    e = math.exp_nonpositive(minimum(x, 20))
    n = e * (e + 2)
    return x * (n / (n + 2))
