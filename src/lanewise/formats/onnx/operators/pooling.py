"""Pools over windows. The global ones are reductions."""

from dataclasses import replace

import numpy as np

from lanewise.formats.onnx.operators.convolution import Sliding
from lanewise.formats.onnx.operators.movement import channels_first, channels_last
from lanewise.formats.onnx.operators.reduction import lp_norm
from lanewise.formats.onnx.signatures import translates, wants
from lanewise.formats.onnx.structure import Call
from lanewise.graph import Builder, Dim, NDArray, Tensor
from lanewise.graph.checks import depends_on_data
from lanewise.graph.dims import bounds, ceil_div, larger, product, smaller
from lanewise.graph.tensor import I64
from lanewise.ops.arithmetic import multiply
from lanewise.ops.long_tail import OnNumpy
from lanewise.ops.pooling import AveragePool, MaxPool
from lanewise.ops.windows import Window, taps_of


def _covering(
    b: Builder, x: Tensor, windows: tuple[Window, ...], ceil_mode: bool
) -> tuple[Window, ...]:
    """With more padding after the input, wherever the last window sticks out of the file's own."""

    def extended(w: Window, length: Dim) -> Window:
        span = length + w.before + w.after - w.extent
        if ceil_mode:  # But no window starts after the input.
            last = ceil_div(smaller(span, length + w.before - w.stride), w.stride)
            return replace(w, after=w.after + last * w.stride - span)
        if w.stride == 1:
            return w
        if bounds(span)[1] >= 0 and not depends_on_data(span):
            # A smaller input gets a graph of its own, so that this one has no edges to test.
            b.check.at_least(span, 0, "the room for a window to move in")
            return w
        # ONNX Runtime divides toward zero, which gives one result for a window that is too large
        # by less than its stride. Models such as PaddleOCR's rely on it.
        return replace(w, after=w.after + smaller(larger(-span, 0), w.stride - 1))

    return tuple(map(extended, windows, x.shape[2:]))


@translates("MaxPool")
def _max_pool(
    b: Builder,
    x: Tensor,
    *,
    sliding: Sliding,
    ceil_mode: bool = False,
    storage_order: bool = False,
    call: Call,
) -> list[Tensor]:
    windows = _covering(b, x, sliding.windows(x), ceil_mode)
    image = channels_last(b, x)
    results = [b.apply(MaxPool(windows), image)]
    if wants(call, 1):
        result = (results[0].shape, I64)
        op = OnNumpy("max_pool_indices", _winners, (result,), (windows, storage_order))
        results.append(b.apply(op, image, results[0]))
    return [channels_first(b, y) for y in results]


def _winners(x: NDArray, peaks: NDArray, windows: tuple[Window, ...], by_column: bool) -> NDArray:
    """Where each window's first maximum lies in the flattened channels-first input."""
    batch, *space, channels = x.shape
    pixels = np.arange(np.prod(space)).reshape(space, order="F" if by_column else "C")
    planes = np.arange(batch * channels).reshape(batch, *[1] * len(space), channels)
    places = planes * pixels.size + pixels[..., None]
    found = np.full(peaks.shape, -1)
    taps = zip(taps_of(x, windows, 0), taps_of(places, windows, -1), strict=True)
    for (_, value), (_, place) in taps:
        found = np.where((found < 0) & ((value == peaks) | (value != value)), place, found)
    return found


@translates("AveragePool")
def average_pool(
    b: Builder,
    x: Tensor,
    *,
    sliding: Sliding,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    call: Call | None = None,
) -> Tensor:
    windows = sliding.windows(x)
    whole = _covering(b, x, windows, ceil_mode)
    # What sticks out of the padding is not counted, as in PyTorch. ONNX Runtime's kernel from
    # before opset 19 does count it in a window that is larger than the input.
    counted = windows if ceil_mode or (call and call.opset >= 19) else whole
    op = AveragePool(whole, _padding_of(counted) if count_include_pad else None)
    return channels_first(b, b.apply(op, channels_last(b, x)))


@translates("LpPool")
def _lp_pool(
    b: Builder,
    x: Tensor,
    *,
    sliding: Sliding,
    ceil_mode: bool = False,
    p: int = 2,
) -> Tensor:
    windows = _covering(b, x, sliding.windows(x), ceil_mode)
    op = AveragePool(windows, _padding_of(windows))

    def total(powers: Tensor) -> Tensor:
        return b.apply(multiply, b.apply(op, powers), product(sliding.kernel_shape))

    return channels_first(b, lp_norm(b, channels_last(b, x), p, total))


def _padding_of(windows: tuple[Window, ...]) -> tuple[tuple[Dim, Dim], ...] | None:
    padding = tuple((window.before, window.after) for window in windows)
    return None if set(padding) == {(0, 0)} else padding
