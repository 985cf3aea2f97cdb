"""Convolution over any number of spatial axes, channels-last."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lanewise.cpu.depthwise.lowering import run_depthwise
from lanewise.cpu.product.choice import run_product
from lanewise.cpu.product.floats import in_few_rows, with_leading_axes
from lanewise.cpu.product.layer import Layer
from lanewise.cpu.product.winograd.schemes import may_suit
from lanewise.graph import Checks, Dim, NDArray, Shape, Tensor, View
from lanewise.graph.dims import product
from lanewise.graph.tensor import F64
from lanewise.kernels.output import Output
from lanewise.kernels.windows import Window
from lanewise.ops.lowering import Native, Plan
from lanewise.ops.windowed import output_grid, taps_of


def check_filters(
    check: Checks, x: Tensor, filters: Tensor, windows: Sequence[Window], groups: int
) -> Dim:
    """Returns the number of output channels."""
    sizes = tuple(window.size for window in windows)
    fits = filters.rank == x.rank and filters.shape[1:-1] == sizes
    check.that(fits, f"the filters must be (outputs, *{sizes}, inputs), but are {filters.shape}")
    outputs, inputs = int(filters.shape[0]), int(filters.shape[-1])
    divides = groups > 0 and outputs % groups == 0
    check.that(divides, f"{outputs} filters can't be split into {groups} groups")
    check.equal(x.shape[-1], inputs * groups, "the channels of the input and of the filters")
    return outputs


def check_bias(check: Checks, bias: Sequence[Tensor], outputs: Dim) -> None:
    for given in bias:
        check.same_shape(given.shape, (outputs,), "the shapes of the bias and the output channels")


@dataclass(frozen=True)
class Conv(Native):
    """`(x, filters, bias?)`: (batch, *space, inputs) by (outputs, *window, inputs / groups)."""

    windows: tuple[Window, ...]
    groups: int = 1

    takes_epilogue: ClassVar[bool] = True

    @property
    def takes_short_operands(self) -> bool:  # type: ignore[override]
        return self.groups == 1

    def infer(self, check: Checks, x: Tensor, filters: Tensor, *bias: Tensor) -> Tensor:
        grid = output_grid(check, x, self.windows)
        outputs = check_filters(check, x, filters, self.windows, self.groups)
        check_bias(check, bias, outputs)
        shape: Shape = (*grid, outputs)
        return Tensor(shape, check.same_type(x, filters, *bias, kinds="f"))

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return 2 * outputs[0].size * product(inputs[1].shape[1:])

    def reference(self, x: NDArray, filters: NDArray, bias: NDArray | None = None) -> NDArray:
        outputs, inputs = filters.shape[0], filters.shape[-1]
        by_tap = np.moveaxis(filters, 0, -2)
        total = np.zeros(()) if bias is None else bias.astype(F64)
        for taps, read in taps_of(x.astype(F64), self.windows, outside=0):
            weights = by_tap[taps].reshape(self.groups, outputs // self.groups, inputs)
            grouped = read.reshape(*read.shape[:-1], self.groups, inputs)
            products = np.einsum("...gi,goi->...go", grouped, weights.astype(F64), optimize=True)
            total = total + products.reshape(*read.shape[:-1], outputs)
        return total

    def row_windows(self, *inputs: Tensor) -> Sequence[Window | None] | None:
        filters = inputs[1].shape
        if self.groups == 1 and may_suit(self.windows, filters[-1], filters[0]):
            return None
        is_one_step = self.groups == 1 or (filters[0], filters[-1]) == (self.groups, 1)
        return [self.windows[0], None, None][: len(inputs)] if is_one_step else None

    def lower(
        self, plan: Plan, x: View, filters: View, bias: View | None = None, *, out: Output[View]
    ) -> None:
        x, weights = plan.dense(x, rows_only=True), filters.move_axis(0, -1)
        if self.groups == 1 and all(window == Window(1) for window in self.windows):
            x, out = in_few_rows(x, out, plan)
            for _ in self.windows:
                weights = weights.pick(0, 0)
            weights = with_leading_axes(weights, x.rank - 1)
            run_product(plan, Layer(x, weights, bias, out))
        elif self.groups == 1:
            run_product(plan, Layer(x, with_leading_axes(weights, 1), bias, out, self.windows))
        elif filters.shape[-1] == 1:
            x = repeat_channels(plan, x, out.shape[-1] // self.groups)
            run_depthwise(plan, x, weights.pick(-2, 0), bias, out, self.windows)
        else:

            def by_group(view: View) -> View:
                parts = view.split_last(self.groups, view.shape[-1] // self.groups)
                return parts.move_axis(-2, 0)

            bias = bias and by_group(bias).insert_axis(1)
            weights = by_group(weights).insert_axis(1)
            run_product(plan, Layer(by_group(x), weights, bias, out.each(by_group), self.windows))


def repeat_channels(plan: Plan, x: View, times: Dim) -> View:
    """Each channel `times` in a row, which makes a depth multiplier plain depthwise."""
    if times == 1:
        return x
    repeated = plan.dense(x.insert_axis(x.rank).broadcast_to((*x.shape, times)))
    merged = repeated.reshape((*x.shape[:-1], x.shape[-1] * times))
    assert merged is not None
    return merged
