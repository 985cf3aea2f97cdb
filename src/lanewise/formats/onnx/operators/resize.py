"""Resize and Upsample. The usual forms have a kernel, and the rest go by a table of taps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.formats.onnx.measuring import sizes_of
from lanewise.formats.onnx.operators.movement import channels_first, channels_last, distinct_axes
from lanewise.formats.onnx.operators.resize_filters import Filter, nearest, real
from lanewise.formats.onnx.signatures import Ints, choice, translates
from lanewise.formats.onnx.structure import Call
from lanewise.graph import Builder, Dim, OpenSizeError, Shape, Tensor
from lanewise.graph.checks import depends_on_data
from lanewise.graph.dims import is_fixed, larger, scaled, smaller, typical
from lanewise.graph.tensor import F32, F64
from lanewise.ops import rounding
from lanewise.ops.arithmetic import Where, add, clip, divide, equal, multiply, subtract
from lanewise.ops.casts import cast
from lanewise.ops.generators import counting
from lanewise.ops.long_tail import measure
from lanewise.ops.resize import Resize, simplest
from lanewise.ops.resize_positions import FloatSampling, Sampling
from lanewise.ops.shapes import expand_dims, squeeze

_CROP, _SYMMETRIC = "tf_crop_and_resize", "half_pixel_symmetric"
#: The fraction of a position above which the next element is the nearest. ONNX Runtime takes
#: whatever is within 10⁻⁶ of a half for a tie.
_THRESHOLDS = {
    "floor": 1.0,
    "ceil": 0.0,
    "round_prefer_floor": 0.5 + 1e-6,
    "round_prefer_ceil": 0.5 - 1e-6,
}


@dataclass(frozen=True)
class _Axis:
    """`length` elements become `count`. The scale, `up / down`, need not be just their ratio."""

    length: Any
    count: Any
    up: Any
    down: Any
    #: The part of the input that a crop spans.
    region: tuple[float, float] = (0.0, 1.0)


@dataclass(frozen=True)
class _Method:
    mode: str
    coordinates: str = "asymmetric"
    rounding: str = "floor"
    antialias: bool = False
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False
    outside_value: float = 0.0

    @property
    def has_kernel(self) -> bool:
        if self.mode == "nearest":
            return self.coordinates not in (_CROP, _SYMMETRIC)
        return self.mode == "linear" and self.coordinates != _CROP and not self.antialias

    def sampling(self, axis: _Axis) -> Sampling:
        """Where the outputs lie, for every way of placing them but a crop."""
        length, count, up, down = axis.length, axis.count, axis.up, axis.down
        if self.coordinates == "align_corners":
            return Sampling.align_corners(length, count)
        offsets = {
            "asymmetric": 0,
            "half_pixel": down - up,
            "pytorch_half_pixel": (down - up) * smaller(larger(count - 1, 0), 1),
            _SYMMETRIC: down - up + length * up - count * down,
            "tf_half_pixel_for_nn": down,
        }
        offset = choice("coordinate_transformation_mode", self.coordinates, offsets)
        return Sampling(count, 2 * down, offset, 2 * up)

    def nearest(self, b: Builder, axis: _Axis) -> Sampling | FloatSampling:
        """Which elements the outputs take: where ONNX Runtime's float32 puts them."""
        if self.rounding == "by_direction":
            if not is_fixed((axis.up, axis.down)):
                b.check.guess(axis.up, axis.down, "for a scale of 1 or more, its numerator")
            shrinks = is_fixed((axis.up, axis.down)) and axis.up < axis.down
            threshold = _THRESHOLDS["ceil" if shrinks else "floor"]
        else:
            threshold = choice("nearest_mode", self.rounding, _THRESHOLDS)
        plain = FloatSampling(axis.count, over=(axis.up, axis.down), threshold=threshold)
        centred, gaps = replace(plain, shift=0.5, back=0.5), larger(axis.count - 1, 1)
        forms = {
            "asymmetric": plain,
            "half_pixel": centred,
            "pytorch_half_pixel": replace(centred, times=(0, 1)) if axis.count == 1 else centred,
            "tf_half_pixel_for_nn": replace(plain, shift=0.5),
            "align_corners": replace(plain, times=(axis.length - 1, 1), over=(gaps, 1)),
        }
        if self.coordinates == "pytorch_half_pixel" and not is_fixed((axis.count,)):
            b.check.guess(axis.count, 2, "the resized length")
        if self.coordinates == "tf_half_pixel_for_nn":
            b.check.guess(_gap(axis.up, axis.down), 1, "the change of scale")
        return simplest(
            choice("coordinate_transformation_mode", self.coordinates, forms), axis.length
        )


@translates("Upsample")
def _upsample(b: Builder, x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    return _resized(b, x, _scaled(b, x, distinct_axes(None, x.rank), scales), _Method(mode))


@translates("Resize")
def _resize(
    b: Builder,
    x: Tensor,
    roi: Tensor | None,
    scales: Tensor | None,
    sizes: Tensor | None,
    *,
    antialias: bool = False,
    axes: Ints | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    call: Call,
) -> Tensor:
    method = _Method(
        mode, coordinate_transformation_mode, nearest_mode, antialias, cubic_coeff_a,
        exclude_outside, extrapolation_value,
    )  # fmt: skip
    if call.opset < 11:
        roi, scales, method = None, roi, _Method(mode, rounding="by_direction")
    chosen = distinct_axes(axes, x.rank)
    if sizes is not None and sizes.size != 0:
        changes = _sized(b, x, chosen, sizes, keep_aspect_ratio_policy)
    elif scales is not None:
        changes = _scaled(b, x, chosen, scales)
    else:
        raise ArgumentError("either scales or sizes must be given")
    if method.coordinates == _CROP and roi is not None:
        if roi.data is None:
            raise OpenSizeError("the roi depends on data")
        ends = tuple(roi.data.astype(F64).flat)
        b.check.that(len(ends) == 2 * len(chosen), f"the roi {ends} needs two numbers an axis")
        for axis, *region in zip(chosen, ends, ends[len(chosen) :], strict=False):
            changes[axis] = replace(changes[axis], region=(region[0], region[1]))
    return _resized(b, x, changes, method)


def _scaled(b: Builder, x: Tensor, axes: list[int], scales: Tensor) -> dict[int, _Axis]:
    b.check.same_type(scales, kinds="f")
    b.check.equal(scales.size, len(axes), "the numbers of scales and of axes")
    lengths = tuple(x.shape[axis] for axis in axes)
    if scales.data is None:
        numbers = measure(b, _by_scales, 3 * len(axes), scales, given=(lengths,))
    else:
        numbers = tuple(_by_scales(scales.data.ravel().tolist(), lengths))
    return _changes(axes, lengths, numbers)


def _by_scales(scales: Sequence[float], lengths: Shape) -> list[Dim]:
    """For each axis, its count and the two terms of its scale."""
    if not all(2**-24 < scale < 2**24 for scale in scales):
        raise ArgumentError(f"the scales {tuple(scales)} must be positive, and not extreme")
    pairs = zip(lengths, scales, strict=True)
    return [n for length, scale in pairs for n in (scaled(length, scale), *_as_ratio(scale))]


def _as_ratio(scale: float) -> tuple[int, int]:
    """What a float32 was meant to be: with 0.6, every third output falls on an element."""
    candidates = (Fraction(scale).limit_denominator(10**digits) for digits in range(5))
    meant = (x for x in candidates if np.float32(x.numerator) / x.denominator == np.float32(scale))
    return next(meant, scale).as_integer_ratio()


def _sized(b: Builder, x: Tensor, axes: list[int], sizes: Tensor, policy: str) -> dict[int, _Axis]:
    lengths = tuple(x.shape[axis] for axis in axes)
    b.check.equal(sizes.size, len(axes), "the numbers of sizes and of axes")
    if policy == "stretch":
        counts = sizes_of(b, sizes)
        return {a: _Axis(n, m, m, n) for a, n, m in zip(axes, lengths, counts, strict=True)}
    pick = choice("keep_aspect_ratio_policy", policy, {"not_larger": min, "not_smaller": max})
    if sizes.data is not None and is_fixed(lengths):
        return _changes(axes, lengths, _by_aspect(sizes.data.ravel().tolist(), lengths, pick))
    return _changes(
        axes, lengths, measure(b, _by_aspect, 3 * len(axes), sizes, given=(lengths, pick))
    )


def _by_aspect(sizes: Sequence[int], lengths: Any, pick: Any) -> list[Dim]:
    if 0 in lengths:
        raise ArgumentError(f"the sizes {lengths} have no aspect ratio")
    up, down = pick(map(Fraction, sizes, lengths)).as_integer_ratio()
    scale = np.float32(up) / np.float32(down)
    return [n for length in lengths for n in (int(float(scale * length) + 0.5), up, down)]


def _changes(axes: list[int], lengths: Shape, numbers: Sequence[Dim]) -> dict[int, _Axis]:
    rows = zip(axes, lengths, numbers[::3], numbers[1::3], numbers[2::3], strict=True)
    return {at: _Axis(length, count, up, down) for at, length, count, up, down in rows}


def _changing(b: Builder, x: Tensor, changes: dict[int, _Axis]) -> dict[int, _Axis]:
    """Without the axes that stay. Where data decides, the batch and the channels are guessed to."""
    changes = {at: a for at, a in changes.items() if a.up != a.down or a.region != (0, 1)}
    if any(a.region != (0, 1) for a in changes.values()):
        return changes
    for at in (0, 1) if x.rank - 1 in changes else (0,):
        if x.rank > 2 and at in changes and depends_on_data(changes[at].up):
            kept = changes.pop(at)
            b.check.equal(kept.up, kept.down, f"the terms of axis {at}'s scale", is_guess=True)
    # ONNX Runtime copies a tensor whose shape stays, as PyTorch does, whatever the scales.
    growth = sum(_gap(a.count, a.length) for a in changes.values())
    if growth == 0:
        return {}
    if all(a.up != a.count and _may_keep_length(a) for a in changes.values()):
        scaling = sum(_gap(a.up, a.down) for a in changes.values())
        b.check.guess(growth, smaller(scaling, 1), "the change of shape")
    return changes


def _may_keep_length(axis: _Axis) -> bool:
    return not is_fixed((axis.up, axis.down)) or axis.down < axis.up < 2 * axis.down


def _gap(a: Dim, b: Dim) -> Dim:
    """Zero if they are equal, and otherwise positive."""
    return (a - b) * (a - b)


def _resized(b: Builder, x: Tensor, changes: dict[int, _Axis], method: _Method) -> Tensor:
    choice("mode", method.mode, dict.fromkeys(("nearest", "linear", "cubic")))
    if not (changes := _changing(b, x, changes)):
        return x
    blends = method.mode != "nearest"
    wide = cast(b, x, F32 if x.dtype.itemsize < 4 else F64) if blends and x.dtype.kind != "f" else x
    if method.has_kernel:
        y = _on_kernel(b, wide, changes, method)
    else:
        y = wide
        for at, axis in sorted(changes.items(), key=_turn):
            y = _filtered(b, y, at, axis, method)
    if y.dtype == x.dtype:
        return y
    b.check.same_type(x, kinds="iu")
    limits = np.iinfo(x.dtype)
    # ONNX Runtime truncates a plain linear blend, and rounds the others.
    whole = (
        y if method.mode == "linear" and not method.antialias else b.apply(rounding.round_even, y)
    )
    return cast(b, b.apply(clip, whole, limits.min, limits.max), x.dtype)


def _turn(change: tuple[int, _Axis]) -> tuple[bool, int]:
    """Shrinks first and grows last, with the last axis between: it is transposed to be filtered."""
    at, axis = change
    grows = typical(axis.count) > typical(axis.length)
    return grows, -at if grows else at


def _on_kernel(b: Builder, x: Tensor, changes: dict[int, _Axis], method: _Method) -> Tensor:
    def resize(image: Tensor, first: int) -> Tensor:
        """`first` is the axis of `x` that is axis 1 of `image`."""
        place = partial(method.nearest, b) if method.mode == "nearest" else method.sampling
        samplings = tuple(
            place(changes[at]) if at in changes else Sampling(size, 1, 0, 1)
            for at, size in enumerate(image.shape[1:-1], first)
        )
        return b.apply(
            Resize(samplings, "nearest" if method.mode == "nearest" else "linear"), image
        )

    if min(changes) >= 2:
        return channels_first(b, resize(channels_last(b, x), 2))
    added = [0] * (0 in changes) + [-1] * (x.rank - 1 in changes)
    return squeeze(b, resize(expand_dims(b, x, added), 0 if 0 in changes else 1), added)


def _filtered(b: Builder, x: Tensor, at: int, axis: _Axis, method: _Method) -> Tensor:
    b.check.at_least(axis.length, smaller(axis.count, 1), "each resized axis")
    places = _places(b, axis, method)
    if method.mode == "nearest":
        y = nearest(b, x, at, places, choice("nearest_mode", method.rounding, _THRESHOLDS))
    else:
        cubic = method.cubic_coefficient if method.mode == "cubic" else None
        up, down = (axis.up, axis.down) if method.antialias else (1, 1)
        y = Filter(cubic, up, down, method.exclude_outside).apply(b, x, at, places)
    if method.coordinates != _CROP:
        return y
    inside = b.apply(equal, b.apply(clip, places, 0, real(b, axis.length - 1, F32)), places)
    inside = expand_dims(b, inside, range(1, x.rank - at))
    return b.apply(Where(), inside, y, method.outside_value)


def _places(b: Builder, axis: _Axis, method: _Method) -> Tensor:
    """Where in the input each output lies."""
    times, over, plus, minus = (partial(b.apply, op) for op in (multiply, divide, add, subtract))
    outputs = counting(b, axis.count)
    if method.coordinates == _CROP:
        # In float32, which decides whether the last output is still inside.
        (start, end), last = np.array(axis.region, F32), real(b, axis.length - 1, F32)
        spans = times(times(cast(b, outputs, F32), end - start), last)
        places = plus(times(start, last), over(spans, real(b, larger(axis.count - 1, 1), F32)))
        is_alone = b.apply(equal, real(b, axis.count), 1)
        return b.apply(Where(), is_alone, times((start + end) / 2, last), places)
    if method.coordinates == _SYMMETRIC:
        up, down, length, count = (
            real(b, size, F32) for size in (axis.up, axis.down, axis.length, axis.count)
        )
        scale = over(up, down)
        offset = times(over(length, 2), minus(1, over(count, times(scale, length))))
        centres = over(plus(cast(b, outputs, F64), 0.5), cast(b, scale, F64))
        return cast(b, minus(plus(cast(b, offset, F64), centres), 0.5), F32)
    exact = method.sampling(axis)
    terms = plus(times(cast(b, outputs, F64), real(b, exact.step)), real(b, exact.offset))
    return over(terms, real(b, exact.divisor))
