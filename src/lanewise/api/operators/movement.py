"""Functions that move elements or cast them. Their results are new arrays, never views."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.api.eager import operators
from lanewise.base.errors import ArgumentError
from lanewise.graph import Builder, Tensor
from lanewise.graph.tensor import OnDevice
from lanewise.ops import casts, shapes
from lanewise.ops.movement import Pad
from lanewise.tracing import spellings
from lanewise.tracing.arrays import as_array
from lanewise.tracing.parameters import axes_or_all, integer, integers, number_type, one_of, pairs
from lanewise.tracing.promotion import promoted
from lanewise.tracing.traced import Traced, as_operand

_reshape = operators(shapes.reshape)
_transpose = operators(spellings.permute)
_broadcast_to = operators(
    shapes.broadcast_to, lambda x, shape: [" ".join("#" if n == 1 else "?" for n in x)]
)
_stack = operators(lambda b, *parts, axis: shapes.stack(b, promoted(b, *parts), axis))
_gather = operators(spellings.take, ("?...",))
_cast = operators(casts.cast)


def reshape(x: Any, shape: int | Sequence[int], *, out: Any = None) -> Any:
    """The same elements in another shape, of which one size may be −1, meaning the rest.

    >>> lw.reshape(np.arange(4), (-1, 2)).tolist()
    [[0, 1], [2, 3]]
    """
    return _reshape(shape=integers(shape, "shape", least=-1)).run(x, out)


def transpose(x: Any, axes: Sequence[int] | None = None, *, out: Any = None) -> Any:
    """x with its axes in the given order, by default reversed.

    >>> lw.transpose(np.array([[0, 1], [2, 3]])).tolist()
    [[0, 2], [1, 3]]
    """
    return _transpose(order=axes_or_all(axes, "axes")).run(x, out)


def broadcast_to(x: Any, shape: int | Sequence[int], *, out: Any = None) -> Any:
    """x repeated along its axes of size 1, and along new leading ones.

    >>> lw.broadcast_to(np.array([1, 2]), (2, 2)).tolist()
    [[1, 2], [1, 2]]
    """
    return _broadcast_to(shape=integers(shape, "shape", least=0)).run(x, out)


def _parts(arrays: Any) -> Sequence[Any]:
    if not isinstance(arrays, tuple | list) or not arrays:
        given = "empty" if isinstance(arrays, tuple | list) else f"a {type(arrays).__name__}"
        raise ArgumentError(f"arrays is {given}, but must be a list of one array or more")
    return arrays


def _concat_patterns(*given: tuple[int, ...], axis: int) -> list[str]:
    rank = len(given[0])
    return [" ".join("?" if at in (axis, axis + rank) else f"axis{at}" for at in range(rank))]


_concat = operators(
    lambda b, *parts, axis: shapes.concat(b, promoted(b, *parts), axis), _concat_patterns
)


def concat(arrays: Sequence[Any], axis: int = 0, *, out: Any = None) -> Any:
    """The arrays joined along an axis that they have.

    >>> lw.concat([np.array([1, 2]), np.array([3])])
    array([1, 2, 3])
    """
    return _concat(axis=integer(axis, "axis")).run(*_parts(arrays), out)


def stack(arrays: Sequence[Any], axis: int = 0, *, out: Any = None) -> Any:
    """Arrays of one shape, joined along a new axis.

    >>> lw.stack([np.array([1, 2]), np.array([3, 4])], axis=1).tolist()
    [[1, 3], [2, 4]]
    """
    return _stack(axis=integer(axis, "axis")).run(*_parts(arrays), out)


def _build_pad(b: Builder, x: Tensor, value: Tensor, *, widths: Any, mode: Any) -> Tensor:
    if value.rank or value.dtype != x.dtype:
        raise ArgumentError(f"value must be one number that fits {x.dtype}, the type of x")
    return b.apply(Pad(widths, mode), x, *([value] if mode == "constant" else []))


_pad = operators(_build_pad)


def pad(x: Any, widths: Any, mode: str = "constant", value: Any = 0, *, out: Any = None) -> Any:
    """x with a border. `widths` is a (before, after) for each axis, or one number for all sides.

    The modes are `numpy.pad`'s "constant", "reflect", "symmetric", "edge" and "wrap".

    >>> lw.pad(np.array([1, 2, 3]), [(2, 1)], mode="reflect")
    array([3, 2, 1, 2, 3, 2])
    """
    x = as_operand(x, "x")
    mode = one_of(mode, "mode", ("constant", "reflect", "symmetric", "edge", "wrap"))
    if isinstance(value, np.generic):
        value = value.item()
    if x.dtype.kind == "b" and type(value) is int:
        value = bool(value)
    return _pad(widths=pairs(widths, "widths", x.ndim), mode=mode).run(x, value, out)


def gather(x: Any, indices: Any, axis: int = 0, *, out: Any = None) -> Any:
    """The slices of x at `indices` along `axis`, as `numpy.take`. One out of range is an error.

    >>> lw.gather(np.float32([10, 20, 30]), [2, 0, -1])
    array([30., 10., 30.], dtype=float32)
    """
    if not isinstance(indices, Traced | OnDevice):
        indices = as_array(indices, "indices")
        indices = indices if indices.size else indices.astype(np.int64)
    return _gather(axis=integer(axis, "axis")).run(as_operand(x, "x"), indices, out)


def cast(x: Any, dtype: Any, *, out: Any = None) -> Any:
    """x in another type, as `astype`.

    >>> lw.cast(np.float32([1.9, -1.9]), np.int32)
    array([ 1, -1], dtype=int32)
    """
    return _cast(dtype=number_type(dtype)).run(x, out)
