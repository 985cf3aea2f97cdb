"""Reductions. `axis` is an axis, several, or None for all of them, as in NumPy."""

from typing import Any

import numpy as np

from lanewise.api.eager import operators
from lanewise.graph import constant
from lanewise.ops import sorting
from lanewise.tracing import spellings
from lanewise.tracing.parameters import axes_or_all, flag, integer

_reduction = operators(spellings.reduction)
_arg_extreme = operators(spellings.arg_extreme)


def _reduce(kind: str, x: Any, axis: Any, keepdims: Any, out: Any) -> Any:
    axes, keep = axes_or_all(axis), flag(keepdims, "keepdims")
    return _reduction(kind=kind, axes=axes, keep=keep).run(x, out)


def _find(kind: str, x: Any, axis: Any, keepdims: Any, out: Any) -> Any:
    axis, keep = None if axis is None else integer(axis, "axis"), flag(keepdims, "keepdims")
    return _arg_extreme(kind=kind, axis=axis, keep=keep).run(x, out)


def sum(x: Any, axis: Any = None, keepdims: bool = False, *, out: Any = None) -> Any:
    """The sum. Integers and bools are summed in 64 bits.

    >>> lw.sum(np.float32([[1, 2], [4, 3]]), axis=1)
    array([3., 7.], dtype=float32)
    """
    return _reduce("sum", x, axis, keepdims, out)


def mean(x: Any, axis: Any = None, keepdims: bool = False, *, out: Any = None) -> Any:
    """The mean. That of integers is a float.

    >>> lw.mean(np.float32([[1, 2], [4, 3]]), axis=1)
    array([1.5, 3.5], dtype=float32)
    """
    return _reduce("mean", x, axis, keepdims, out)


def prod(x: Any, axis: Any = None, keepdims: bool = False, *, out: Any = None) -> Any:
    """The product. Integers are multiplied in 64 bits.

    >>> lw.prod(np.float32([[1, 2], [4, 3]]), axis=1)
    array([ 2., 12.], dtype=float32)
    """
    return _reduce("product", x, axis, keepdims, out)


def max(x: Any, axis: Any = None, keepdims: bool = False, *, out: Any = None) -> Any:
    """The largest element, or NaN if there is one.

    >>> lw.max(np.float32([[1, 2], [4, 3]]), axis=1)
    array([2., 4.], dtype=float32)
    """
    return _reduce("max", x, axis, keepdims, out)


def min(x: Any, axis: Any = None, keepdims: bool = False, *, out: Any = None) -> Any:
    """The smallest element, or NaN if there is one.

    >>> lw.min(np.float32([[1, 2], [4, 3]]), axis=1)
    array([1., 3.], dtype=float32)
    """
    return _reduce("min", x, axis, keepdims, out)


def any(x: Any, axis: Any = None, keepdims: bool = False, *, out: Any = None) -> Any:
    """Whether any element is true.

    >>> lw.any(np.array([[True, False], [True, True]]), axis=1)
    array([ True,  True])
    """
    return _reduce("any", x, axis, keepdims, out)


def all(x: Any, axis: Any = None, keepdims: bool = False, *, out: Any = None) -> Any:
    """Whether every element is true.

    >>> lw.all(np.array([[True, False], [True, True]]), axis=1)
    array([False,  True])
    """
    return _reduce("all", x, axis, keepdims, out)


def argmax(x: Any, axis: int | None = None, keepdims: bool = False, *, out: Any = None) -> Any:
    """The index of the first largest element, or of the first NaN.

    >>> lw.argmax(np.float32([[1, 2], [4, 3]]), axis=1)
    array([1, 0])
    """
    return _find("max", x, axis, keepdims, out)


def argmin(x: Any, axis: int | None = None, keepdims: bool = False, *, out: Any = None) -> Any:
    """The index of the first smallest element, or of the first NaN.

    >>> lw.argmin(np.float32([[1, 2], [4, 3]]), axis=1)
    array([0, 1])
    """
    return _find("min", x, axis, keepdims, out)


_cumsum = operators(spellings.running_sums)


def cumsum(x: Any, axis: int, *, out: Any = None) -> Any:
    """The running sum along `axis`. Integers and bools are summed in 64 bits.

    >>> lw.cumsum(np.float32([1, 2, 3]), axis=0)
    array([1., 3., 6.], dtype=float32)
    """
    return _cumsum(axis=integer(axis, "axis")).run(x, out)


_top_k = operators(lambda b, x, k, axis: sorting.top_k(b, x, constant(k, np.int64), axis))


def top_k(x: Any, k: int, axis: int = -1, *, out: Any = None) -> Any:
    """The k largest values along `axis`, largest first, and their indices.

    >>> lw.top_k(np.float32([1, 5, 3]), 2)
    (array([5., 3.], dtype=float32), array([1, 2]))
    """
    return _top_k(k=integer(k, "k", least=0), axis=integer(axis, "axis")).run(x, out)
