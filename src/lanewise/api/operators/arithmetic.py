"""Elementwise functions beside the activations. Operands broadcast, and types mix, as in NumPy."""

from functools import partial
from typing import Any

from lanewise.api.eager import Operator
from lanewise.graph import Builder, Op, Tensor
from lanewise.graph.tensor import BOOL
from lanewise.ops import arithmetic, elementary, rounding
from lanewise.ops.casts import cast
from lanewise.tracing import numbers
from lanewise.tracing.promotion import compute, promoted


def _computing(op: Op) -> Operator:
    return Operator(partial(compute, op=op))


_add = _computing(arithmetic.add)
_subtract = _computing(arithmetic.subtract)
_multiply = _computing(arithmetic.multiply)
_divide = Operator(partial(compute, op=arithmetic.divide), typing=numbers.for_division)
_power = _computing(elementary.power)
_maximum = _computing(arithmetic.maximum)
_minimum = _computing(arithmetic.minimum)
_abs = _computing(rounding.absolute)
_sign = _computing(rounding.sign)
_square = _computing(elementary.square)
_sqrt = _computing(elementary.sqrt)
_sin = _computing(elementary.sin)
_cos = _computing(elementary.cos)
_ceil = _computing(rounding.ceil)
_round = _computing(rounding.round_even)


def add(x: Any, y: Any, *, out: Any = None) -> Any:
    """x + y. Integers wrap around.

    >>> lw.add(np.float32([1, 2]), 10)
    array([11., 12.], dtype=float32)
    """
    return _add.run(x, y, out)


def subtract(x: Any, y: Any, *, out: Any = None) -> Any:
    """x − y. Integers wrap around.

    >>> lw.subtract(np.float32([1, 2]), 10)
    array([-9., -8.], dtype=float32)
    """
    return _subtract.run(x, y, out)


def multiply(x: Any, y: Any, *, out: Any = None) -> Any:
    """x · y. Integers wrap around.

    >>> lw.multiply(np.float32([1, 2]), 10)
    array([10., 20.], dtype=float32)
    """
    return _multiply.run(x, y, out)


def divide(x: Any, y: Any, *, out: Any = None) -> Any:
    """x / y. The quotient of integers is a float.

    >>> lw.divide(np.float32([1, 2]), 4)
    array([0.25, 0.5 ], dtype=float32)
    """
    return _divide.run(x, y, out)


def power(x: Any, y: Any, *, out: Any = None) -> Any:
    """x to the power of y.

    >>> lw.power(np.float32([2, 3]), 2).round(4)
    array([4., 9.], dtype=float32)
    """
    return _power.run(x, y, out)


def maximum(x: Any, y: Any, *, out: Any = None) -> Any:
    """The larger of x and y, and NaN if either is.

    >>> lw.maximum(np.float32([-1, 2]), 0)
    array([0., 2.], dtype=float32)
    """
    return _maximum.run(x, y, out)


def minimum(x: Any, y: Any, *, out: Any = None) -> Any:
    """The smaller of x and y, and NaN if either is.

    >>> lw.minimum(np.float32([-1, 2]), 0)
    array([-1.,  0.], dtype=float32)
    """
    return _minimum.run(x, y, out)


def abs(x: Any, *, out: Any = None) -> Any:
    """The magnitude of x.

    >>> lw.abs(np.float32([-1, 2]))
    array([1., 2.], dtype=float32)
    """
    return _abs.run(x, out)


def sign(x: Any, *, out: Any = None) -> Any:
    """−1, 0 or 1, by the sign of x.

    >>> lw.sign(np.float32([-3, 0, 2]))
    array([-1.,  0.,  1.], dtype=float32)
    """
    return _sign.run(x, out)


def square(x: Any, *, out: Any = None) -> Any:
    """x · x.

    >>> lw.square(np.float32([-3, 2]))
    array([9., 4.], dtype=float32)
    """
    return _square.run(x, out)


def sqrt(x: Any, *, out: Any = None) -> Any:
    """The square root of floats.

    >>> lw.sqrt(np.float32([4, 9]))
    array([2., 3.], dtype=float32)
    """
    return _sqrt.run(x, out)


def sin(x: Any, *, out: Any = None) -> Any:
    """The sine of floats, in radians.

    >>> lw.sin(np.float32([0, 1])).round(4)
    array([0.    , 0.8415], dtype=float32)
    """
    return _sin.run(x, out)


def cos(x: Any, *, out: Any = None) -> Any:
    """The cosine of floats, in radians.

    >>> lw.cos(np.float32([0, 1])).round(4)
    array([1.    , 0.5403], dtype=float32)
    """
    return _cos.run(x, out)


def ceil(x: Any, *, out: Any = None) -> Any:
    """The smallest whole number that is not below x.

    >>> lw.ceil(np.float32([-1.5, 1.5]))
    array([-1.,  2.], dtype=float32)
    """
    return _ceil.run(x, out)


def round(x: Any, *, out: Any = None) -> Any:
    """The nearest whole number, and the even one of two.

    >>> lw.round(np.float32([1.5, 2.5]))
    array([2., 2.], dtype=float32)
    """
    return _round.run(x, out)


def _build_clip(b: Builder, x: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
    for op, limit in ((arithmetic.maximum, low), (arithmetic.minimum, high)):
        x = x if limit is None else compute(b, x, limit, op=op)
    return x


_clip = Operator(_build_clip, optional=2, typing=numbers.for_clip)


def clip(x: Any, low: Any = None, high: Any = None, *, out: Any = None) -> Any:
    """min(max(x, low), high). Either limit may be None.

    >>> lw.clip(np.float32([-5, 0.5, 5]), -1, 1)
    array([-1. ,  0.5,  1. ], dtype=float32)
    """
    return _clip.run(x, low, high, out)


def _build_where(b: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return b.apply(arithmetic.Where(), cast(b, condition, BOOL), *promoted(b, x, y))


_where = Operator(_build_where, typing=numbers.for_choice)


def where(condition: Any, x: Any, y: Any, *, out: Any = None) -> Any:
    """x where the condition holds, and y elsewhere.

    >>> x = np.float32([-1, 2])
    >>> lw.where(x > 0, x, 9)
    array([9., 2.], dtype=float32)
    """
    return _where.run(condition, x, y, out)
