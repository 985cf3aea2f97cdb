"""Reductions over sliding windows on all axes, and the padding that StableHLO gives them."""

from collections.abc import Sequence
from functools import partial, reduce

from lanewise.base.errors import UnsupportedError
from lanewise.formats.tflite.call import Call, translates
from lanewise.formats.tflite.operators.movement import dilated
from lanewise.formats.tflite.operators.slices import part_of
from lanewise.graph import Dim, Op, Tensor
from lanewise.graph.dims import larger
from lanewise.ops import arithmetic, shapes
from lanewise.ops.indexing import Combine
from lanewise.ops.movement import Pad, Slice
from lanewise.ops.windows import Window

#: More taps than these are combined in several rounds.
_MOST_TAPS = 8

_FUNCTIONS: dict[Combine, Op] = {
    "add": arithmetic.add,
    "multiply": arithmetic.multiply,
    "max": arithmetic.maximum,
    "min": arithmetic.minimum,
}
_OF_BOOLS: dict[Combine, Op] = {
    **dict.fromkeys(("add", "max"), arithmetic.bitwise_or),
    **dict.fromkeys(("multiply", "min"), arithmetic.bitwise_and),
}
#: What a subgraph of one such operator does with its two inputs.
_BODIES: dict[str, Combine] = {
    **dict.fromkeys(("ADD", "STABLEHLO_ADD"), "add"),
    **dict.fromkeys(("MUL", "STABLEHLO_MULTIPLY"), "multiply"),
    **dict.fromkeys(("MAXIMUM", "STABLEHLO_MAXIMUM", "LOGICAL_OR"), "max"),
    **dict.fromkeys(("MINIMUM", "STABLEHLO_MINIMUM", "LOGICAL_AND"), "min"),
}
#: As `REDUCE_WINDOW` numbers them.
_NUMBERED: tuple[Combine, ...] = ("replace", "add", "multiply", "min", "max", "min", "max")


def body_of(call: Call) -> Combine:
    """How the operator's subgraph combines an old value with a new one."""
    file = call.scope.file
    body = file.model.subgraphs[file.callees(call.operator)[0]]
    if not body.operators:
        return "replace"
    first, *others = body.operators
    is_plain = not others and not file.options(first).get("fused_activation_function")
    if not (
        is_plain and sorted(first.inputs) == sorted(body.inputs) and file.kind(first) in _BODIES
    ):
        raise UnsupportedError("a body that is not one sum, product, maximum or minimum")
    return _BODIES[file.kind(first)]


def per_axis(call: Call, option: str, rank: int, default: int | None = None) -> tuple[int, ...]:
    numbers: tuple[int, ...] = call[option] or (() if default is None else (default,) * rank)
    call.require(len(numbers) == rank, f"{option} has {len(numbers)} numbers, but needs {rank}")
    return numbers


@translates("STABLEHLO_PAD", inputs=2)
def pad(call: Call) -> Tensor:
    rank = call.raw(0).rank
    low, high, between = (
        per_axis(call, name, rank)
        for name in ("edge_padding_low", "edge_padding_high", "interior_padding")
    )
    return _padded(call, [count + 1 for count in between], low, high)


def _padded(call: Call, factors: Sequence[int], low: Sequence[int], high: Sequence[int]) -> Tensor:
    """The first input, with the second between and around its elements. A negative width cuts."""
    x = dilated(call, call.raw(0), factors, call.raw(1))
    sizes = [larger(n + a + b, 0) for n, a, b in zip(x.shape, low, high, strict=True)]
    widths = tuple((max(a, 0), max(b, 0)) for a, b in zip(low, high, strict=True))
    x = call.apply(Pad(widths), x, call.raw(1)) if any(map(any, widths)) else x
    for axis, size in enumerate(sizes):
        x = part_of(call, x, axis, max(-low[axis], 0), size)
    return x


@translates("REDUCE_WINDOW", inputs=5, steering=(2, 3, 4))
def reduce_window(call: Call) -> Tensor:
    x = call.raw(0)
    windows = map(Window, *(call.ints(position, x.rank) for position in (2, 3, 4)))
    return _reduced(call, x, [*windows], call.choice("reduce_function", _NUMBERED))


@translates("STABLEHLO_REDUCE_WINDOW", inputs=2)
def padded_reduce_window(call: Call) -> Tensor:
    rank = call.raw(0).rank
    sizes, padding = (
        per_axis(call, "window_dimensions", rank),
        per_axis(call, "padding", 2 * rank, 0),
    )
    strides, dilations, factors = (
        per_axis(call, name, rank, 1)
        for name in ("window_strides", "window_dilations", "base_dilations")
    )
    x = _padded(call, factors, padding[::2], padding[1::2])
    return _reduced(call, x, [*map(Window, sizes, strides, dilations)], body_of(call))


def _reduced(call: Call, x: Tensor, windows: Sequence[Window], how: Combine) -> Tensor:
    """One axis after the other, and then with the initial value."""
    call.require(how in _FUNCTIONS, "it names no function")
    is_positive = all(min(w.size, w.stride, w.dilation) > 0 for w in windows)
    call.require(is_positive, "its windows must be positive")
    function = (_OF_BOOLS if x.dtype.kind == "b" else _FUNCTIONS)[how]
    initial = shapes.reshape(call.builder, call.raw(1), ())
    counts = tuple(larger(w.outputs(n), 0) for w, n in zip(windows, x.shape, strict=True))
    if 0 in counts:
        return shapes.broadcast_to(call.builder, initial, counts)
    for axis, (window, count) in enumerate(zip(windows, counts, strict=True)):
        x = _along(call, x, axis, window, count, function)
    return call.apply(function, x, initial)


def _along(call: Call, x: Tensor, axis: int, window: Window, count: Dim, function: Op) -> Tensor:
    """`count` windows. Each tap is a slice, and their combination fuses into one kernel."""
    if (window.size, count) == (1, x.shape[axis]):
        return x
    parts, first = [], 0
    if window.size > _MOST_TAPS:  # A long window is a dilated one over the results of short ones.
        short = Window(_MOST_TAPS, 1, window.dilation)
        inner = _along(call, x, axis, short, short.outputs(x.shape[axis]), function)
        long = Window(window.size // _MOST_TAPS, window.stride, _MOST_TAPS * window.dilation)
        parts, first = [_along(call, inner, axis, long, count, function)], long.size * _MOST_TAPS
    for tap in range(first, window.size):
        parts.append(call.apply(Slice(axis, tap * window.dilation, count, window.stride), x))
    return reduce(partial(call.apply, function), parts)
