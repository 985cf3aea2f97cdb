"""Sliding windows: their geometry, their shape rule, and the taps of their references."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.graph import Checks, Dim, NDArray, Shape, Tensor
from lanewise.graph.dims import ceil_div, larger
from lanewise.lang import Size
from lanewise.lang.index import least, most

#: Keeps the positions of taps, times any stride in memory, far from overflow.
_WIDEST = 2**24


@dataclass(frozen=True)
class Window:
    """A window along one axis. Output i reads input i·stride + tap·dilation − before."""

    size: int
    stride: int = 1
    dilation: int = 1
    #: Padding: dimensions in a graph, and indices in a kernel. A negative one leaves input unread.
    before: Any = 0
    after: Any = 0

    @staticmethod
    def same(length: Dim, size: int, stride: int = 1, dilation: int = 1) -> "Window":
        """The window with ⌈length / stride⌉ outputs. An odd pixel of padding goes after."""
        extent = Window(size, stride, dilation).extent
        needed = (ceil_div(length, stride) - 1) * stride + extent - length
        before = larger(needed, 0) // 2
        return Window(size, stride, dilation, before, needed - before)

    @property
    def extent(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def is_padded(self) -> bool:
        """In a kernel: whether a tap could lie outside the input."""
        return not (_at_most_zero(self.before) and _at_most_zero(self.after))

    def outputs(self, length: Dim) -> Dim:
        count: Dim = (length + self.before + self.after - self.extent) // self.stride + 1
        return count

    def source(self, output: Size, tap: Size = 0) -> Size:
        position: Size = output * self.stride + tap * self.dilation - self.before
        return position

    def taps_inside(self, output: Size, length: Size) -> tuple[Size, Size]:
        """The range of the taps of `output` that lie inside an input of `length`."""
        first = self.source(output)
        start = 0 if _at_most_zero(self.before) else ceil_div(most(-first, 0), self.dilation)
        if _at_most_zero(self.after):
            return start, self.size
        return start, least(ceil_div(most(length - first, 0), self.dilation), self.size)


def _at_most_zero(padding: Size) -> bool:
    return (padding <= 0) is True


def check_windows(check: Checks, x: Tensor, windows: Sequence[Window]) -> None:
    fits = bool(windows) and x.rank == len(windows) + 2
    check.that(fits, f"the input must be (batch, {len(windows)} axes, channels), but is {x.shape}")
    for window in windows:
        sizes = (window.size, window.stride, window.dilation)
        check.that(min(sizes) > 0, f"window size, stride and dilation must be positive: {sizes}")
        pads = [abs(pad) for pad in (window.before, window.after) if isinstance(pad, int)]
        widest = max(window.extent, window.stride, window.dilation, *pads)
        check.that(widest <= _WIDEST, f"a window, stride or pad of {widest} is over {_WIDEST}")


def output_grid(check: Checks, x: Tensor, windows: Sequence[Window]) -> Shape:
    """The batch and the spatial sizes of the result, for a channels-last `x`."""
    check_windows(check, x, windows)
    return (x.shape[0], *(w.outputs(size) for w, size in zip(windows, x.shape[1:-1], strict=True)))


def taps_of(
    x: NDArray, windows: Sequence[Window], outside: float
) -> Iterator[tuple[tuple[int, ...], NDArray]]:
    """For each tap, the input that it reads for every output, with `outside` for padding."""
    spatial = range(1, x.ndim - 1)
    # One extra element on each axis stands for all the padding.
    extended = np.pad(x, [(0, axis in spatial) for axis in range(x.ndim)], constant_values=outside)
    for taps in itertools.product(*map(_useful_taps, windows, x.shape[1:-1])):
        read = extended
        for axis, window, tap in zip(spatial, windows, taps, strict=True):
            length = x.shape[axis]
            at = np.arange(int(window.outputs(length))) * window.stride
            at += tap * window.dilation - window.before
            read = read.take(np.where((at >= 0) & (at < length), at, length), axis)
        yield taps, read


def _useful_taps(window: Window, length: int) -> Sequence[int]:
    """A window may be far wider than the input. Of its taps that read only padding, one is kept."""
    if window.size <= length:
        return range(window.size)
    useful = {0}
    for output in range(int(window.outputs(length))):
        first = output * window.stride - window.before
        start, stop = (ceil_div(end - first, window.dilation) for end in (0, length))
        useful.update(range(max(start, 0), min(stop, window.size)))
    return sorted(useful)
