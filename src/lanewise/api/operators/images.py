"""Layers over images of shape (batch, height, width, channels).

`stride`, `dilation` and `size` are one number or (height, width). `padding` is "valid", "same",
one number for all sides, (height, width), or ((top, bottom), (left, right)).
"""

from dataclasses import dataclass, replace
from typing import Any

from lanewise.api.eager import operators
from lanewise.base.errors import ArgumentError
from lanewise.graph import Builder, Dim, Shape, Tensor
from lanewise.graph.dims import ceil_div, fixed, larger, smaller
from lanewise.ops import shapes
from lanewise.ops.convolution import Conv, ConvTranspose
from lanewise.ops.pooling import AveragePool, MaxPool
from lanewise.ops.resize import Resize
from lanewise.ops.resize_positions import Sampling
from lanewise.ops.windows import Window
from lanewise.tracing.parameters import flag, integer, integers, one_of, pairs

_IMAGES = ("batch height width #", "#...")
#: Keeps a window's positions far from overflow, and its loop over taps short of a hang.
_WIDEST = 2**20


@dataclass(frozen=True)
class _Sliding:
    """How a window moves over the height and the width."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    #: (before, after) for each axis, or None for "same".
    padding: tuple[tuple[int, int], ...] | None

    @staticmethod
    def of(stride: Any, padding: Any, dilation: Any = 1) -> "_Sliding":
        if isinstance(padding, str):
            is_same = one_of(padding.lower(), "padding", ("valid", "same")) == "same"
            ends = None if is_same else pairs(0, "padding", 2)
        else:
            ends = pairs(padding, "padding", 2)
        strides = integers(stride, "stride", 2, 1)
        return _Sliding(strides, integers(dilation, "dilation", 2, 1), ends)

    def windows(self, lengths: Shape, sizes: Shape) -> tuple[Window, ...]:
        plain = [*map(Window, fixed(sizes), self.strides, self.dilations)]
        reaches = [x for w in plain for x in (w.extent, w.stride)] + [*sum(self.padding or (), ())]
        if min(fixed(sizes)) < 1 or max(reaches) > _WIDEST:
            raise ArgumentError(f"a window, its stride and its padding must span 1 to {_WIDEST}")
        if self.padding is None:
            axes = zip(plain, lengths, strict=True)
            return tuple(Window.same(n, w.size, w.stride, w.dilation) for w, n in axes)
        ends = zip(plain, self.padding, strict=True)
        return tuple(replace(w, before=before, after=after) for w, (before, after) in ends)


def _space(x: Tensor, name: str = "x", form: str = "(batch, height, width, channels)") -> Shape:
    if x.rank != 4:
        raise ArgumentError(f"{name} has shape {x.shape}, but must be {form}")
    return x.shape[1:3]


def _filter_sizes(filters: Tensor) -> Shape:
    return _space(filters, "filters", "(outputs, height, width, inputs)")


def _require_fit(b: Builder, windows: tuple[Window, ...], lengths: Shape) -> None:
    for window, length in zip(windows, lengths, strict=True):
        padded = length + window.before + window.after
        b.check.at_least(padded, window.extent, "to hold one window, each padded side of x")


def _build_conv(
    b: Builder, x: Tensor, filters: Tensor, bias: Tensor | None, *, sliding: _Sliding, groups: int
) -> Tensor:
    windows = sliding.windows(_space(x), _filter_sizes(filters))
    _require_fit(b, windows, _space(x))
    return b.apply(Conv(windows, groups), x, filters, *([bias] if bias else []))


_conv = operators(_build_conv, _IMAGES, optional=1)


def conv2d(
    x: Any,
    filters: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = "valid",
    dilation: Any = 1,
    groups: int = 1,
    out: Any = None,
) -> Any:
    """Correlates images with filters of shape (outputs, height, width, channels / groups).

    >>> x = np.float32([1, 2, 3, 4, 5]).reshape(1, 1, 5, 1)
    >>> lw.conv2d(x, np.ones((1, 1, 3, 1), np.float32), padding="same", dilation=2).ravel()
    array([4., 6., 9., 6., 8.], dtype=float32)
    """
    sliding = _Sliding.of(stride, padding, dilation)
    return _conv(sliding=sliding, groups=integer(groups, "groups", 1)).run(x, filters, bias, out)


def _build_depthwise(
    b: Builder, x: Tensor, filters: Tensor, bias: Tensor | None, *, sliding: _Sliding
) -> Tensor:
    _space(x)
    if filters.rank != 3 and filters.shape[:-3] != (1,):
        raise ArgumentError(
            f"filters has shape {filters.shape}, but must be (height, width, outputs)"
        )
    each = shapes.move_axis(b, shapes.reshape(b, filters, (*filters.shape[-3:], 1)), 2, 0)
    return _build_conv(b, x, each, bias, sliding=sliding, groups=int(x.shape[-1]))


_depthwise = operators(_build_depthwise, _IMAGES, optional=1)


def depthwise_conv2d(
    x: Any,
    filters: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = "valid",
    dilation: Any = 1,
    out: Any = None,
) -> Any:
    """Correlates each channel with filters of its own, of shape (height, width, outputs).

    The outputs are a multiple of the channels, and those of one channel are neighbours.

    >>> x = np.ones((1, 2, 2, 2), np.float32)
    >>> lw.depthwise_conv2d(x, np.broadcast_to(np.float32([1, 10]), (2, 2, 2)))
    array([[[[ 4., 40.]]]], dtype=float32)
    """
    return _depthwise(sliding=_Sliding.of(stride, padding, dilation)).run(x, filters, bias, out)


def _build_conv_transpose(
    b: Builder, x: Tensor, filters: Tensor, bias: Tensor | None, *, sliding: _Sliding, groups: int
) -> Tensor:
    # "Same" undoes the padding of the convolution that would take stride·length back to length.
    windows = sliding.windows(sliding.strides, _filter_sizes(filters))
    for length in _space(x):
        b.check.at_least(length, 1, "each side of x")
    return b.apply(ConvTranspose(windows, groups), x, filters, *([bias] if bias else []))


_conv_transpose = operators(_build_conv_transpose, _IMAGES, optional=1)


def conv2d_transpose(
    x: Any,
    filters: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = "valid",
    dilation: Any = 1,
    groups: int = 1,
    out: Any = None,
) -> Any:
    """Adds a copy of the filters for each pixel, `stride` apart. They are shaped as for `conv2d`.

    The padding is cut off the result. With "same", its sides are `stride` times those of x.

    >>> x = np.float32([1, 10]).reshape(1, 1, 2, 1)
    >>> lw.conv2d_transpose(x, np.ones((1, 1, 3, 1), np.float32), stride=(1, 2)).ravel()
    array([ 1.,  1., 11., 10., 10.], dtype=float32)
    """
    sliding, groups = _Sliding.of(stride, padding, dilation), integer(groups, "groups", 1)
    return _conv_transpose(sliding=sliding, groups=groups).run(x, filters, bias, out)


def _build_pool(
    b: Builder, x: Tensor, *, size: Shape, sliding: _Sliding, ceil: bool, counts: bool | None
) -> Tensor:
    """`counts` says whether an average counts its padding, and is None for a maximum."""
    windows = padded = sliding.windows(_space(x), size)
    if sliding.padding and any(max(w.before, w.after) >= w.extent for w in windows):
        raise ArgumentError(f"padding is {sliding.padding}, but must be less than the size {size}")
    if ceil and sliding.padding:
        windows = tuple(map(_with_partial_window, windows, _space(x)))
    _require_fit(b, windows, _space(x))
    if counts is None:
        return b.apply(MaxPool(windows), x)
    counted = tuple((w.before, larger(w.after, 0)) for w in padded) if counts else None
    return b.apply(AveragePool(windows, counted), x)


def _with_partial_window(window: Window, length: Dim) -> Window:
    """Rounds the count of outputs up, but for a window that would start in the padding."""
    reach = length + window.before
    steps = ceil_div(reach + window.after - window.extent, window.stride)
    steps = smaller(steps, (reach - 1) // window.stride)
    return replace(window, after=steps * window.stride + window.extent - reach)


_pool = operators(_build_pool, _IMAGES)


def max_pool2d(
    x: Any,
    size: Any,
    *,
    stride: Any = None,
    padding: Any = "valid",
    ceil_mode: bool = False,
    out: Any = None,
) -> Any:
    """The largest value in each window, or NaN if there is one. The default stride is `size`.

    `ceil_mode` keeps a last window that sticks out.

    >>> lw.max_pool2d(np.float32([1, 4, 3, 2]).reshape(1, 1, 4, 1), (1, 2)).ravel()
    array([4., 3.], dtype=float32)
    """
    size, ceil = integers(size, "size", 2, 1), flag(ceil_mode, "ceil_mode")
    sliding = _Sliding.of(size if stride is None else stride, padding)
    return _pool(size=size, sliding=sliding, ceil=ceil, counts=None).run(x, out)


def avg_pool2d(
    x: Any,
    size: Any,
    *,
    stride: Any = None,
    padding: Any = "valid",
    ceil_mode: bool = False,
    count_padding: bool = False,
    out: Any = None,
) -> Any:
    """The mean of each window, as `max_pool2d`. With `count_padding`, padding counts as zeros.

    >>> x = np.float32([1, 2, 3, 4, 5]).reshape(1, 1, 5, 1)
    >>> lw.avg_pool2d(x, (1, 2), ceil_mode=True).ravel()
    array([1.5, 3.5, 5. ], dtype=float32)
    """
    size, ceil = integers(size, "size", 2, 1), flag(ceil_mode, "ceil_mode")
    sliding = _Sliding.of(size if stride is None else stride, padding)
    counts = flag(count_padding, "count_padding")
    return _pool(size=size, sliding=sliding, ceil=ceil, counts=counts).run(x, out)


def _build_resize(b: Builder, x: Tensor, *, size: Shape, mode: Any, corners: bool) -> Tensor:
    samplings = map(Sampling.align_corners if corners else Sampling.half_pixel, _space(x), size)
    picks = tuple(s if mode == "linear" else s.rounded() for s in samplings)
    return b.apply(Resize(picks, mode), x)


_resize = operators(_build_resize, _IMAGES)


def resize(
    x: Any, size: Any, mode: str = "linear", *, align_corners: bool = False, out: Any = None
) -> Any:
    """Images of another height and width, by "linear" blending or from the "nearest" pixel.

    The outer edges of the old and new images coincide, or with `align_corners` the centres of
    their corner pixels. Shrinking does not filter.

    >>> lw.resize(np.float32([0, 4]).reshape(1, 1, 2, 1), (1, 4)).ravel()
    array([0., 1., 3., 4.], dtype=float32)
    """
    size, mode = integers(size, "size", 2, 1), one_of(mode, "mode", ("linear", "nearest"))
    return _resize(size=size, mode=mode, corners=flag(align_corners, "align_corners")).run(x, out)
