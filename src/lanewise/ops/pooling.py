"""Maximum and average pooling over any number of spatial axes, channels-last."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

import numpy as np

from lanewise.graph import Checks, Dim, NDArray, Op, Tensor
from lanewise.graph.dims import product
from lanewise.graph.tensor import F64
from lanewise.ops.windows import Window, output_grid, taps_of


@dataclass(frozen=True)
class Pool(Op):
    windows: tuple[Window, ...]

    kinds: ClassVar[str] = "f"

    def infer(self, check: Checks, x: Tensor) -> Tensor:
        grid = output_grid(check, x, self.windows)
        return Tensor((*grid, x.shape[-1]), check.same_type(x, kinds=self.kinds))

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return outputs[0].size * product(window.size for window in self.windows)


@dataclass(frozen=True)
class MaxPool(Pool):
    """Padding never wins, and a NaN always does."""

    kinds: ClassVar[str] = "fiu"

    def reference(self, x: NDArray) -> NDArray:
        reads = taps_of(x, self.windows, outside=lowest(x.dtype))
        return np.asarray(reduce(np.maximum, (read for _, read in reads)))


@dataclass(frozen=True)
class AveragePool(Pool):
    """A window that holds nothing to count gives 0."""

    #: For each axis, how much padding (before, after) counts as zeros. By default none does.
    counted: tuple[tuple[Dim, Dim], ...] | None = None

    def reference(self, x: NDArray) -> NDArray:
        total = sum(read for _, read in taps_of(x.astype(F64), self.windows, outside=0))
        counted = self.counted or [(0, 0)] * len(self.windows)
        counts = []
        for window, length, (before, after) in zip(
            self.windows, x.shape[1:], counted, strict=False
        ):
            firsts = np.arange(int(window.outputs(length))) * window.stride - window.before
            # How many taps lie below each end of what is counted.
            low, high = (-((firsts - end) // window.dilation) for end in (-before, length + after))
            counts.append((high.clip(0, window.size) - low.clip(0, window.size)).clip(1))
        return np.asarray(total / reduce(np.multiply.outer, counts)[..., None])


def lowest(dtype: np.dtype[np.generic]) -> float:
    return -np.inf if dtype.kind == "f" else np.iinfo(dtype.name).min
