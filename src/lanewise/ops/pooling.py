"""Maximum and average pooling over any number of spatial axes, channels-last."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

import numpy as np

from lanewise.cpu.depthwise.kernel import average_pool, max_pool
from lanewise.cpu.depthwise.tiles import depthwise_tile
from lanewise.graph import Checks, Dim, NDArray, Tensor, View
from lanewise.graph.dims import product
from lanewise.graph.tensor import F16, F32, F64
from lanewise.kernels.output import Output
from lanewise.kernels.windows import Window, strip_count
from lanewise.lang import Launch
from lanewise.ops.lowering import Native, Plan
from lanewise.ops.windowed import output_grid, taps_of


@dataclass(frozen=True)
class Pool(Native):
    windows: tuple[Window, ...]

    takes_epilogue: ClassVar[bool] = True
    takes_short_operands: ClassVar[bool] = True
    kinds: ClassVar[str] = "f"

    def infer(self, check: Checks, x: Tensor) -> Tensor:
        grid = output_grid(check, x, self.windows)
        return Tensor((*grid, x.shape[-1]), check.same_type(x, kinds=self.kinds))

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return outputs[0].size * product(window.size for window in self.windows)

    def row_windows(self, *inputs: Tensor) -> Sequence[Window | None] | None:
        return [self.windows[0]]

    def _run(
        self, plan: Plan, kernel: Callable[..., Launch], x: View, out: Output[View], **extra: object
    ) -> None:
        x = plan.dense(x, rows_only=True)
        tile = depthwise_tile(out.shape[-2], out.shape[-1], 7, plan.target)
        launch = kernel(x=x, y=out, windows=self.windows, tile=tile, **extra)
        taps = product(window.size for window in self.windows)
        cycles = out.array.size * (taps + 2) // plan.target.lanes
        plan.run(launch, items=strip_count(out.shape, tile.rows), cycles=cycles)


@dataclass(frozen=True)
class MaxPool(Pool):
    """Padding never wins, and a NaN always does."""

    kinds: ClassVar[str] = "fiu"

    def reference(self, x: NDArray) -> NDArray:
        reads = taps_of(x, self.windows, outside=_lowest(x.dtype))
        return np.asarray(reduce(np.maximum, (read for _, read in reads)))

    def has_kernel(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        return inputs[0].dtype in (F16, F32) or inputs[0].dtype.kind in "iu"

    def lower(self, plan: Plan, x: View, *, out: Output[View]) -> None:
        self._run(plan, max_pool, x, out, lowest=_lowest(x.dtype))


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

    def lower(self, plan: Plan, x: View, *, out: Output[View]) -> None:
        counted = self.counted or ((0, 0),) * len(self.windows)
        self._run(plan, average_pool, x, out, counted=counted)


def _lowest(dtype: np.dtype[np.generic]) -> float:
    return -np.inf if dtype.kind == "f" else np.iinfo(dtype.name).min
