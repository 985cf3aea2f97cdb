"""Shapes, and the operators that only move elements."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.formats.onnx.measuring import completed, elements, known_sizes
from lanewise.formats.onnx.signatures import (
    AnyTensor,
    AnyValue,
    Ints,
    Sizes,
    Value,
    choice,
    translates,
)
from lanewise.formats.onnx.structure import Call
from lanewise.graph import Builder, Dim, Expr, OpenSizeError, Shape, Tensor, constant
from lanewise.graph.dims import bounds, ceil_div, is_fixed, product, smaller
from lanewise.graph.tensor import I64
from lanewise.ops import shapes
from lanewise.ops.long_tail import measure
from lanewise.ops.movement import Pad, Slice
from lanewise.ops.shapes import reshape, resolve_axis, transpose


def channels_last(b: Builder, x: Tensor) -> Tensor:
    return shapes.move_axis(b, x, 1, -1)


def channels_first(b: Builder, x: Tensor) -> Tensor:
    return shapes.move_axis(b, x, -1, 1)


def distinct_axes(axes: Ints | None, rank: int) -> list[int]:
    """In the order given. By default, all of them."""
    resolved = [resolve_axis(axis, rank) for axis in (range(rank) if axes is None else axes)]
    if len(set(resolved)) < len(resolved):
        raise ArgumentError(f"the axes {axes} must all differ")
    return resolved


# ONNX Runtime leaves the copies in a model that it has optimised for a GPU.
@translates("Identity", "MemcpyFromHost", "MemcpyToHost")
def _identity(b: Builder, x: AnyValue, *, call: Call) -> Value:
    b.check.that(any(call.inputs), "its input is missing")  # An empty optional is None as well.
    return x


@translates("Shape")
def _shape(b: Builder, x: AnyTensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return constant(np.array(x.shape[start:end], object), I64)


@translates("Size")
def _size(b: Builder, x: AnyTensor) -> Tensor:
    return constant(np.array(x.size, object), I64)


@translates("Reshape")
def _reshape(b: Builder, x: Tensor, shape: Tensor, *, allowzero: bool = False) -> Tensor:
    given = elements(b, shape)
    for axis, size in enumerate(given):
        if isinstance(size, Expr) and not allowzero and size not in x.shape[axis : axis + 1]:
            b.check.guess(size, 1, "since a 0 would copy the old size, a new one")
    sizes = completed(b, given, _reshaped, shape, given=(x.shape, allowzero))
    return reshape(b, x, _with_copies(sizes, x.shape, allowzero))


def _with_copies(sizes: Sequence[Dim], old: Shape, allowzero: bool) -> list[Dim]:
    """A 0 stands for the old size of its axis."""
    if not allowzero and 0 in sizes[len(old) :]:
        raise ArgumentError(f"a 0 in {tuple(sizes)} has no axis of {old} to copy")
    return [old[axis] if size == 0 and not allowzero else size for axis, size in enumerate(sizes)]


def _reshaped(sizes: list[int], old: Shape, allowzero: bool) -> Shape:
    b = Builder()
    return reshape(b, Tensor(old, I64), _with_copies(sizes, old, allowzero)).shape


@translates("Flatten")
def flatten(b: Builder, x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.rank else resolve_axis(axis, x.rank)
    return reshape(b, x, (product(x.shape[:axis]), product(x.shape[axis:])))


@translates("Squeeze")
def _squeeze(b: Builder, x: Tensor, axes: Ints | None) -> Tensor:
    if not axes:
        axes = tuple(axis for axis, size in enumerate(x.shape) if size == 1)
        for size in x.shape:
            if isinstance(size, Expr):
                b.check.guess((size - 1) * (size - 1), 1, f"to keep the axis, ({size} - 1)²")
    return shapes.squeeze(b, x, axes)


@translates("Unsqueeze")
def _unsqueeze(b: Builder, x: Tensor, axes: Ints) -> Tensor:
    return shapes.expand_dims(b, x, distinct_axes(axes, x.rank + len(axes)))


@translates("Transpose")
def _transpose(b: Builder, x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return transpose(b, x, range(x.rank)[::-1] if perm is None else perm)


@translates("Expand")
def _expand(b: Builder, x: Tensor, shape: Tensor) -> Tensor:
    given = elements(b, shape)
    given = [*[1] * (x.rank - len(given)), *given]
    sizes = completed(b, given, np.broadcast_shapes, shape, given=(x.shape,))
    return shapes.broadcast_to(b, x, b.check.broadcast(x.shape, sizes))


@translates("Tile")
def _tile(b: Builder, x: Tensor, repeats: Sizes) -> Tensor:
    for count in repeats:
        b.check.at_least(count, 0, "each count")
    return shapes.tile(b, x, repeats)


@translates("Concat")
def _concat(b: Builder, *parts: Tensor, axis: int) -> Tensor:
    """Exporters write "nothing yet" as an empty tensor of any shape, even of another rank."""
    b.check.that(bool(parts), "there is nothing to join")
    rank = max(x.rank for x in parts)
    axis = resolve_axis(axis, rank)
    for x in parts:
        if x.rank < rank:
            b.check.equal(x.size, 0, f"beside rank {rank}, the size of shape {x.shape} and 0")
    ranked = [x for x in parts if x.rank == rank]
    kept = [x for x in ranked if x.shape[axis] != 0] or ranked[:1]
    for x in kept[1:]:
        for at, (size, first) in enumerate(zip(x.shape, kept[0].shape, strict=True)):
            if at == axis or size == first:
                continue
            if isinstance(size - first, int) and not is_fixed((x.shape[axis], kept[0].shape[axis])):
                raise OpenSizeError(
                    f"one of the shapes {x.shape} and {kept[0].shape} must be empty"
                )
            b.check.equal(
                size, first, f"on axis {at}, {x.shape} and {kept[0].shape}", is_guess=True
            )
    return shapes.concat(b, kept, axis)


@translates("Split")
def _split(
    b: Builder,
    x: Tensor,
    split: Sizes | None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    call: Call,
) -> list[Tensor]:
    size, count = x.shape[resolve_axis(axis, x.rank)], len(call.outputs)
    b.check.that(num_outputs in (None, count), f"num_outputs is {num_outputs}, not {count}")
    if not split and num_outputs is None:
        split = (size // count,) * count
    elif not split:
        each = ceil_div(size, count)
        split = (*[each] * (count - 1), size - each * (count - 1))
    for part in split:
        b.check.at_least(part, 0, "each part")
    return shapes.split(b, x, split, axis)


@translates("Slice")
def _slice(
    b: Builder, x: Tensor, starts: Tensor, ends: Tensor, axes: Ints | None, steps: Ints | None
) -> Tensor:
    count = int(starts.size)
    axes = tuple(distinct_axes(tuple(range(count)) if axes is None else axes, x.rank))
    steps = (1,) * count if steps is None else steps
    fits = ends.size == len(axes) == len(steps) == count and 0 not in steps
    b.check.that(fits, f"each of {count} starts needs an end, an axis and a step that is not 0")
    firsts, lasts = known_sizes(b, starts), known_sizes(b, ends)
    if firsts is not None and lasts is not None:
        for axis, first, last, step in zip(axes, firsts, lasts, steps, strict=True):
            x = shapes.slice_axis(b, x, axis, first, _end(last), step, starts_inside=True)
        return x
    sizes = tuple(x.shape[axis] for axis in axes)
    found = measure(b, _sliced, 2 * count, starts, ends, given=(sizes, steps))
    for axis, first, length, step in zip(axes, found[::2], found[1::2], steps, strict=True):
        x = b.apply(Slice(axis, first, length, step), x)
    return x


def _end(end: Any) -> Any:
    """To ONNX Runtime, the largest integers mean "to the end" in either direction."""
    return None if end in (2**31 - 1, 2**63 - 1) else end


def _sliced(starts: list[int], ends: list[int], sizes: Ints, steps: Ints) -> list[int]:
    """The first index and the count, for each axis."""
    axes = zip(starts, ends, steps, sizes, strict=True)
    kept = [range(n)[max(start, -n) : _end(end) : step] for start, end, step, n in axes]
    return [number for part in kept for number in (part.start if part else 0, len(part))]


@translates("Pad")
def _pad(
    b: Builder,
    x: Tensor,
    pads: Tensor,
    value: Tensor | None,
    axes: Ints | None,
    *,
    mode: str = "constant",
) -> Tensor:
    """A negative width cuts elements off."""
    known = choice("mode", mode, {name: name for name in ("constant", "reflect", "edge", "wrap")})
    padded = distinct_axes(axes, x.rank)
    count = 2 * len(padded)
    b.check.equal(pads.size, count, "the number of pads and twice that of the axes")
    given = known_sizes(b, pads)
    # A cut may reach into constant padding, but what it takes off is not there to be mirrored.
    context = (tuple(x.shape[axis] for axis in padded), mode == "constant")
    if given is None:
        parts = measure(b, _pad_stages, 2 * count, pads, given=context)
    else:
        parts = tuple(_pad_stages(given, *context))
    by_axis = {axis: _Stages(*parts[4 * at :][:4]) for at, axis in enumerate(padded)}
    is_zero = value is None or value.size == 0 or (value.data is not None and not value.data.any())
    values = [] if is_zero or value is None or mode != "constant" else [reshape(b, value, ())]

    def added(y: Tensor) -> Tensor:
        widths: list[tuple[Dim, Dim]] = [(0, 0)] * y.rank
        for axis, each in by_axis.items():
            widths[axis] = (each.before, each.padded - each.before - y.shape[axis])
        return y if set(widths) <= {(0, 0)} else b.apply(Pad(tuple(widths), known), y, *values)

    def cut(y: Tensor) -> Tensor:
        for axis, each in by_axis.items():
            if (each.head, each.kept) != (0, y.shape[axis]):
                y = b.apply(Slice(axis, each.head, each.kept), y)
        return y

    return cut(added(x)) if mode == "constant" else added(cut(x))


class _Stages(NamedTuple):
    """For one axis: what is added before it and its size then, and the same for the cut."""

    before: Dim
    padded: Dim
    head: Dim
    kept: Dim


def _pad_stages(pads: Sequence[Dim], sizes: Sequence[Dim], adds_first: bool) -> list[Dim]:
    found: list[Dim] = []
    for size, *widths in zip(sizes, pads, pads[len(sizes) :], strict=False):
        # An open width is taken to add, which keeps shapes simple. `Pad` requires that it does.
        head, tail = (0 if bounds(width)[1] > 0 else -width for width in widths)
        final, cut = size + sum(widths), head + tail
        padded, kept = (final + cut, final) if adds_first else (final, size - cut)
        found += _Stages(widths[0] + head, padded, head, kept)
    return found


@translates("CenterCropPad")
def _center(b: Builder, x: Tensor, shape: Sizes, *, axes: Ints | None = None) -> Tensor:
    chosen = distinct_axes(axes, x.rank)
    b.check.that(len(shape) == len(chosen), f"{shape} needs one size for each of the axes {chosen}")
    widths: list[tuple[Dim, Dim]] = [(0, 0)] * x.rank
    for axis, size in zip(chosen, shape, strict=True):
        kept = smaller(size, x.shape[axis])
        x = b.apply(Slice(axis, (x.shape[axis] - kept) // 2, kept), x)
        before = (size - kept) // 2
        widths[axis] = (before, size - kept - before)
    return b.apply(Pad(tuple(widths)), x)


@translates("DepthToSpace")
def _depth_to_space(b: Builder, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    x = channels_last(b, x)
    if choice("mode", mode, {"DCR": False, "CRD": True}):
        x = _swap_factors(b, x, (-1, max(blocksize, 1) ** 2))
    return channels_first(b, shapes.depth_to_space(b, x, blocksize))


@translates("SpaceToDepth")
def _space_to_depth(b: Builder, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    x = shapes.space_to_depth(b, channels_last(b, x), blocksize)
    if choice("mode", mode, {"DCR": False, "CRD": True}):
        x = _swap_factors(b, x, (blocksize**2, -1))
    return channels_first(b, x)


def _swap_factors(b: Builder, x: Tensor, factors: Ints) -> Tensor:
    """Transposes the last axis, seen as a matrix of this shape."""
    matrices = reshape(b, x, (*x.shape[:-1], *factors))
    return reshape(b, shapes.move_axis(b, matrices, -1, -2), x.shape)
