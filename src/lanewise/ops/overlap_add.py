"""Overlap-add (col2im), which puts patches back where a sliding window took them from."""

from dataclasses import dataclass

import numpy as np

from lanewise.graph import Checks, NDArray, Op, Shape, Tensor
from lanewise.graph.dims import fixed
from lanewise.ops.elementwise import widened
from lanewise.ops.windows import Window, check_windows


@dataclass(frozen=True)
class OverlapAdd(Op):
    """(planes, *taps, *positions) to (planes, *sizes), for windows without padding."""

    windows: tuple[Window, ...]
    #: Each is long enough for its window's positions, and the last is a multiple of the stride.
    sizes: Shape

    def infer(self, check: Checks, x: Tensor) -> Tensor:
        axes = len(self.windows)
        check_windows(check, Tensor((1, *self.sizes, 1), x.dtype), self.windows)
        taps = tuple(window.size for window in self.windows)
        check.that(x.shape[1:-axes] == taps, f"{x.shape} are not patches of {taps}")
        for window, size, count in zip(self.windows, self.sizes, x.shape[-axes:], strict=True):
            check.at_least(size, (count - 1) * window.stride + window.extent, "each size")
        check.equal(
            self.sizes[-1] % self.windows[-1].stride, 0, "the rest of the last stride and 0"
        )
        return Tensor((x.shape[0], *self.sizes), check.same_type(x, kinds="fiu"))

    def reference(self, x: NDArray) -> NDArray:
        x, axes = widened(x), len(self.windows)
        y = np.zeros((len(x), *fixed(self.sizes)), x.dtype)
        for taps in np.ndindex(x.shape[1:-axes]):
            spots = zip(self.windows, taps, x.shape[-axes:], strict=True)
            places = (tap * w.dilation + w.stride * np.arange(count) for w, tap, count in spots)
            y[:, *np.ix_(*places)] += x[:, *taps]
        return y
