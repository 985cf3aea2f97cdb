"""Operators that combine the elements along axes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from lanewise.graph import Builder, Checks, Dim, DType, NDArray, Op, Shape, Tensor
from lanewise.graph.tensor import I64
from lanewise.ops.elementwise import widened
from lanewise.ops.shapes import resolve_axes, squeeze

Kind: TypeAlias = Literal["sum", "mean", "max", "min", "product", "any", "all"]


@dataclass(frozen=True)
class Reduce(Op):
    """Keeps each of `axes` with size 1. NaN wins a maximum or minimum.

    Integers wrap around, and their mean is rounded toward zero. No elements give the identity.
    """

    kind: Kind
    #: In ascending order.
    axes: tuple[int, ...]
    #: The type to which the elements are cast first, if any.
    dtype: DType | None = None

    @property
    def name(self) -> str:
        return f"reduce_{self.kind}"

    def infer(self, check: Checks, x: Tensor) -> Tensor:
        for axis in self.axes:
            check.axis(axis, x)
        check.that(list(self.axes) == sorted(set(self.axes)), f"axes {self.axes} must ascend")
        kinds = {"any": "b", "all": "b", "max": "fiub", "min": "fiub"}.get(self.kind, "fiuc")
        cast = Tensor(x.shape, self.type_for(x.dtype))
        return Tensor(with_ones(x.shape, self.axes), check.same_type(cast, kinds=kinds))

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return inputs[0].size

    def reference(self, x: NDArray) -> NDArray:
        x = x.astype(self.type_for(x.dtype), copy=False)
        if self.kind == "mean":
            total = widened(x).sum(self.axes, keepdims=True)
            count = np.prod([x.shape[axis] for axis in self.axes], dtype=total.dtype)
            exact = total if x.dtype.kind in "fc" else total - np.fmod(total, count)
            return np.asarray(exact / count if x.dtype.kind in "fc" else exact // count)
        combine: np.ufunc = _UFUNCS[self.kind]
        start = identity(self.kind, x.dtype)
        return np.asarray(combine.reduce(widened(x), self.axes, keepdims=True, initial=start))

    def on_sizes(self, *operands: NDArray) -> NDArray | Sequence[NDArray]:
        if self.kind not in ("sum", "product", "max", "min"):
            return super().on_sizes(*operands)
        return np.asarray(_UFUNCS[self.kind].reduce(operands[0], self.axes, keepdims=True), object)

    def type_for(self, given: DType) -> DType:
        return given if self.dtype is None else self.dtype

    def transposed(self, order: tuple[int, ...]) -> Op:
        return replace(self, axes=tuple(sorted(map(order.index, self.axes))))


_UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "product": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "any": np.logical_or,
    "all": np.logical_and,
}


def identity(kind: Kind, dtype: DType) -> Any:
    """What a reduction starts from."""
    if kind not in ("max", "min") or dtype.kind == "b":
        return int(kind in ("product", "all", "min"))
    if dtype.kind == "f":
        return -np.inf if kind == "max" else np.inf
    return np.iinfo(dtype).min if kind == "max" else np.iinfo(dtype).max


def reduce(b: Builder, kind: Kind, x: Tensor, axes: Sequence[int], *, keep: bool) -> Tensor:
    """Axes may be negative or repeated. Without `keep`, the result does not have them."""
    resolved = resolve_axes(axes, x.rank)
    result = b.apply(Reduce(kind, resolved), x)
    return result if keep else squeeze(b, result, resolved)


@dataclass(frozen=True)
class ArgExtreme(Op):
    """The index of the first largest or smallest element. Keeps `axis` with size 1."""

    kind: Literal["max", "min"]
    axis: int
    #: Whether ties go to the last index.
    last: bool = False
    dtype: DType = I64
    #: Whether NaN beats every number, as in NumPy, or loses to every number.
    nan_wins: bool = True

    @property
    def name(self) -> str:
        return f"arg_{self.kind}"

    def infer(self, check: Checks, x: Tensor) -> Tensor:
        check.axis(self.axis, x)
        check.same_type(x, kinds="fiub")
        check.that(self.dtype.kind in "iu", f"an index can't be {self.dtype}")
        check.at_least(x.shape[self.axis], 1, f"the size of axis {self.axis}")
        return Tensor(with_ones(x.shape, (self.axis,)), self.dtype)

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return inputs[0].size

    def reference(self, x: NDArray) -> NDArray:
        find = np.argmax if self.kind == "max" else np.argmin
        if not self.nan_wins:
            of_numbers = np.fmax if self.kind == "max" else np.fmin
            x, find = x == of_numbers.reduce(x, self.axis, keepdims=True), np.argmax
        found = find(np.flip(x, self.axis) if self.last else x, self.axis, keepdims=True)
        return np.asarray(x.shape[self.axis] - 1 - found if self.last else found)

    def transposed(self, order: tuple[int, ...]) -> Op:
        return replace(self, axis=order.index(self.axis))


@dataclass(frozen=True)
class CumulativeSum(Op):
    axis: int
    #: Whether each sum leaves out its own element.
    exclusive: bool = False
    reverse: bool = False
    #: The type to which the elements are cast first, if any.
    dtype: DType | None = None

    def infer(self, check: Checks, x: Tensor) -> Tensor:
        check.axis(self.axis, x)
        cast = x if self.dtype is None else Tensor(x.shape, self.dtype)
        return Tensor(x.shape, check.same_type(cast, kinds="fiuc"))

    def reference(self, x: NDArray) -> NDArray:
        x = x if self.dtype is None else x.astype(self.dtype)
        order = slice(None, None, -1 if self.reverse else 1)
        terms = np.moveaxis(widened(x), self.axis, 0)[order]
        if self.exclusive:
            terms = np.concatenate([np.zeros_like(terms[:1]), terms[:-1]])
        return np.moveaxis(np.cumsum(terms, 0)[order], 0, self.axis)

    def transposed(self, order: tuple[int, ...]) -> Op:
        return replace(self, axis=order.index(self.axis))


def with_ones(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
