"""Operators that combine the elements along axes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from lanewise.graph import Builder, Checks, Dim, DType, NDArray, Shape, Tensor, View
from lanewise.graph.dims import ceil_div, product, typical
from lanewise.graph.tensor import F32, F64, I64
from lanewise.graph.views import merge_axes
from lanewise.kernels import reduction as kernels
from lanewise.kernels.output import Output
from lanewise.lang import Launch, Target, register_type
from lanewise.ops.elementwise import widened
from lanewise.ops.lowering import Native, Plan
from lanewise.ops.registers import fits_registers
from lanewise.ops.shapes import resolve_axes, squeeze

Kind: TypeAlias = Literal["sum", "mean", "max", "min", "product", "any", "all"]

#: A reduction with few results is cut into pieces of about this many elements, for threads to
#: share. The cut depends on the shape alone, and so does the order of a sum.
_PIECE = 1 << 14
_MOST_PIECES = 16


@dataclass(frozen=True)
class Reduce(Native):
    """Keeps each of `axes` with size 1. NaN wins a maximum or minimum.

    Integers wrap around, and their mean is rounded toward zero. No elements give the identity.
    """

    takes_epilogue: ClassVar[bool] = True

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
        cast = Tensor(x.shape, self._type_for(x.dtype))
        return Tensor(_with_ones(x.shape, self.axes), check.same_type(cast, kinds=kinds))

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return inputs[0].size

    def reference(self, x: NDArray) -> NDArray:
        x = x.astype(self._type_for(x.dtype), copy=False)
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

    def has_kernel(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        return fits_registers(inputs) and (self.kind != "mean" or outputs[0].dtype.kind == "f")

    def lower(self, plan: Plan, x: View, *, out: Output[View]) -> None:
        count = product(x.shape[axis] for axis in self.axes)
        kind = "sum" if self.kind == "mean" else self.kind
        divisor = count if self.kind == "mean" else None
        dtype = result = register_type(self._type_for(x.dtype))
        if self.kind == "mean" and x.dtype.kind != "f" and not _sums_exactly(x.dtype, count):
            dtype = F64
        reducer = kernels.Reducer(kind, dtype, identity(kind, dtype), divisor, result)
        x, out = _results_first(x, out, self.axes)
        items = typical(_kernel_for(x, out.array, plan.target)[1])
        pieces = min(
            typical(x.size) // _PIECE, _MOST_PIECES // items, typical(x.shape[out.array.rank])
        )
        if pieces > 1:
            partial = View.fresh((pieces, *out.shape), dtype)
            _run_reduction(plan, x, Output(partial), replace(reducer, divisor=None))
            x = partial.move_axis(0, -1)
        _run_reduction(plan, x, out.each(lambda view: view.insert_axis(0)), reducer)

    def _type_for(self, given: DType) -> DType:
        return given if self.dtype is None else self.dtype


def _sums_exactly(dtype: DType, count: Dim) -> bool:
    """Whether a lane of float32 holds any sum of that many integers."""
    return isinstance(count, int) and count << 8 * dtype.itemsize <= 2 ** (np.finfo(F32).nmant + 1)


def _results_first(x: View, out: Output[View], axes: Sequence[int]) -> tuple[View, Output[View]]:
    """Both with as few axes as can be: the results' first, then in `x` the reduced ones."""
    firsts = replace(x, shape=_with_ones(x.shape, axes))
    out, (kept,) = out.merged_with(firsts, keep=0)
    by_stride = sorted(axes, key=lambda axis: -_distance(x.strides[axis]))
    (reduced,) = merge_axes([x.transpose(by_stride)])
    return replace(x, shape=kept.shape + reduced.shape, strides=kept.strides + reduced.strides), out


def _distance(stride: Dim) -> int:
    return abs(typical(stride))


def _lanes_go_along(x: View, results: View, target: Target) -> bool:
    """Whether the last reduced axis suits the lanes better than the last axis of the results."""
    last = results.rank - 1
    if results.shape[last] == 1:
        return True
    is_short = typical(x.shape[-1]) < min(target.lanes // 2, typical(results.shape[last]))
    return not is_short and _distance(x.strides[-1]) < _distance(x.strides[last])


def _kernel_for(x: View, results: View, target: Target) -> tuple[Callable[..., Launch], Dim]:
    """The kernel, and its items of work."""
    along = _lanes_go_along(x, results, target)
    block = target.lanes * (1 if along else kernels.COLUMN_VECTORS)
    items = product(results.shape[:-1]) * ceil_div(results.shape[-1], block)
    return kernels.reduce_rows if along else kernels.reduce_columns, items


def _run_reduction(plan: Plan, x: View, out: Output[View], reducer: kernels.Reducer) -> None:
    """`out` has a first axis of pieces."""
    body, items = _kernel_for(x, out.array.pick(0, 0), plan.target)
    launch = body(x=x, y=out, reducer=reducer)
    plan.run(launch, items=out.shape[0] * items, cycles=x.size // plan.target.lanes)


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
class ArgExtreme(Native):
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
        return Tensor(_with_ones(x.shape, (self.axis,)), self.dtype)

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return inputs[0].size

    def reference(self, x: NDArray) -> NDArray:
        find = np.argmax if self.kind == "max" else np.argmin
        if not self.nan_wins:
            of_numbers = np.fmax if self.kind == "max" else np.fmin
            x, find = x == of_numbers.reduce(x, self.axis, keepdims=True), np.argmax
        found = find(np.flip(x, self.axis) if self.last else x, self.axis, keepdims=True)
        return np.asarray(x.shape[self.axis] - 1 - found if self.last else found)

    def has_kernel(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        return fits_registers(inputs)

    def lower(self, plan: Plan, x: View, *, out: Output[View]) -> None:
        x, out = _results_first(x, out, [self.axis])
        y, lanes = out.array, plan.target.lanes
        body, items = kernels.find_in_rows, y.size
        if not _lanes_go_along(x, y, plan.target):
            body, items = (
                kernels.find_in_columns,
                product(y.shape[:-1]) * ceil_div(y.shape[-1], lanes),
            )
        reducer = kernels.Reducer(self.kind, register_type(x.dtype), identity(self.kind, x.dtype))
        launch = body(x=x, y=y, reducer=replace(reducer, nan_wins=self.nan_wins), last=self.last)
        plan.run(launch, items=items, cycles=3 * x.size // lanes)


@dataclass(frozen=True)
class CumulativeSum(Native):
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

    def has_kernel(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        return fits_registers(inputs)

    def lower(self, plan: Plan, x: View, *, out: Output[View]) -> None:
        length = x.shape[self.axis]
        views = [view.move_axis(self.axis, -1) for view in (x, out.array)]
        if self.reverse:
            views = [view.slice(-1, length - 1, length, -1) for view in views]
        x, y = merge_axes(views, keep=1)
        width = plan.target.lanes if x.strides[-2] == y.strides[-2] == 1 else 1
        launch = kernels.running_sums(x=x, y=y, exclusive=self.exclusive, width=width)
        plan.run(launch, items=product(x.shape[:-2]), cycles=3 * x.size // width)


def _with_ones(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
