"""Reductions, arg-max, cumulative sums and softmax."""

from collections.abc import Callable

from lanewise.formats.onnx.operators.elementwise import at_least_float32
from lanewise.formats.onnx.operators.movement import flatten
from lanewise.formats.onnx.signatures import Ints, translates
from lanewise.formats.onnx.structure import Call
from lanewise.graph import Builder, Tensor, constant
from lanewise.graph.checks import depends_on_data
from lanewise.graph.dims import larger, product
from lanewise.graph.tensor import F64, I64
from lanewise.ops.arithmetic import Where, add, divide, subtract
from lanewise.ops.casts import cast
from lanewise.ops.elementary import exp, log, raise_to, sqrt, square
from lanewise.ops.elementwise import Elementwise
from lanewise.ops.generators import one_hot
from lanewise.ops.reduction import ArgExtreme, CumulativeSum, Kind, reduce
from lanewise.ops.rounding import absolute, is_inf
from lanewise.ops.selection import scanned_for
from lanewise.ops.shapes import broadcast_to, reshape, resolve_axes, resolve_axis, squeeze
from lanewise.ops.softmax import softmax

#: What is applied to each element, how they combine, and what is applied to the result.
_REDUCTIONS: dict[str, tuple[Elementwise | None, Kind, Elementwise | None]] = {
    "ReduceL1": (absolute, "sum", None),
    "ReduceL2": (square, "sum", sqrt),
    "ReduceLogSum": (None, "sum", log),
    "ReduceMax": (None, "max", None),
    "ReduceMean": (None, "mean", None),
    "ReduceMin": (None, "min", None),
    "ReduceProd": (None, "product", None),
    "ReduceSum": (None, "sum", None),
    "ReduceSumSquare": (square, "sum", None),
}


@translates(*_REDUCTIONS, "ReduceLogSumExp")
def _reduce(
    b: Builder,
    x: Tensor,
    axes: Ints | None,
    *,
    keepdims: bool = True,
    noop_with_empty_axes: bool = False,
    call: Call,
) -> Tensor:
    axes = axes or (() if noop_with_empty_axes else tuple(range(x.rank)))
    before, kind, after = _REDUCTIONS.get(call.operator, (exp, "sum", log))
    y = cast(b, x, F64) if after and x.dtype.kind != "f" else x
    y = at_least_float32(b, y) if after else y
    if before is exp:
        y = _log_sum_exp(b, y, axes)
    else:
        y = b.apply(before, y) if before else y
        if axes:
            y = _mean(b, y, axes) if kind == "mean" else reduce(b, kind, y, axes, keep=True)
        y = b.apply(after, y) if after else y
    return cast(b, y if keepdims else squeeze(b, y, axes), x.dtype)


def _mean(b: Builder, x: Tensor, axes: Ints) -> Tensor:
    """The spec leaves the mean of nothing undefined, and ONNX Runtime gives 0."""
    count = product(x.shape[axis] for axis in resolve_axes(axes, x.rank))
    if count != 0 and not depends_on_data(count):
        b.check.at_least(count, 1, "the count of a mean")  # An empty input gets its own graph.
        return reduce(b, "mean", x, axes, keep=True)
    divisor = cast(b, constant(larger(count, 1), I64), x.dtype)
    return b.apply(divide, reduce(b, "sum", x, axes, keep=True), divisor)


def _log_sum_exp(b: Builder, x: Tensor, axes: Ints) -> Tensor:
    peak = reduce(b, "max", x, axes, keep=True)
    shift = b.apply(Where(), b.apply(is_inf, peak), 0, peak)
    total = reduce(b, "sum", b.apply(exp, b.apply(subtract, x, shift)), axes, keep=True)
    return b.apply(add, b.apply(log, total), shift)


@translates("GlobalAveragePool")
def global_average_pool(b: Builder, x: Tensor) -> Tensor:
    return reduce(b, "mean", x, range(2, x.rank), keep=True)


@translates("GlobalMaxPool")
def _global_max_pool(b: Builder, x: Tensor) -> Tensor:
    return reduce(b, "max", x, range(2, x.rank), keep=True)


@translates("GlobalLpPool")
def _global_lp_pool(b: Builder, x: Tensor, *, p: int = 2) -> Tensor:
    return lp_norm(b, x, p, lambda y: reduce(b, "sum", y, range(2, x.rank), keep=True))


def lp_norm(b: Builder, x: Tensor, p: int, total: Callable[[Tensor], Tensor]) -> Tensor:
    b.check.at_least(p, 1, "p")
    sizes = b.apply(absolute, at_least_float32(b, x))
    sums = total(raise_to(b, sizes, constant(p, sizes.dtype)))
    return cast(b, raise_to(b, sums, constant(1 / p, sizes.dtype)), x.dtype)


@translates("ArgMax", "ArgMin")
def _arg_extreme(
    b: Builder,
    x: Tensor,
    *,
    axis: int = 0,
    keepdims: bool = True,
    select_last_index: bool = False,
    call: Call,
) -> Tensor:
    axis = resolve_axis(axis, x.rank)
    op = ArgExtreme("max" if call.operator == "ArgMax" else "min", axis, select_last_index)
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    # Where there is nothing to find, even the axis that is searched may be empty.
    found = broadcast_to(b, constant(0, I64), shape) if 0 in shape else scanned_for(b, op, x)
    return found if keepdims else squeeze(b, found, [axis])


@translates("CumSum")
def _cumulative_sum(
    b: Builder, x: Tensor, axis: int, *, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    return b.apply(CumulativeSum(resolve_axis(axis, x.rank), exclusive, reverse), x)


@translates("Softmax", "LogSoftmax", "Hardmax")
def _softmax(b: Builder, x: Tensor, *, axis: int | None = None, call: Call) -> Tensor:
    return softmax_of_opset(b, x, axis, call.opset, call.operator)


def softmax_of_opset(
    b: Builder, x: Tensor, axis: int | None, opset: int, operator: str = "Softmax"
) -> Tensor:
    """Before opset 13, it is over `axis` and all the axes after it at once."""
    axis = resolve_axis((1 if opset < 13 else -1) if axis is None else axis, x.rank)
    if opset < 13 and any(size != 1 for size in x.shape[axis + 1 :]):
        rows = flatten(b, x, axis=axis)
        return reshape(b, softmax_of_opset(b, rows, 1, opset, operator), x.shape)
    if operator != "Hardmax":
        return softmax(b, x, axis=axis, log=operator == "LogSoftmax")
    if x.size == 0:
        return x
    best = squeeze(b, b.apply(ArgExtreme("max", axis, nan_wins=False), x), [axis])
    return one_hot(b, best, x.shape[axis], constant(1, x.dtype), constant(0, x.dtype), axis)
