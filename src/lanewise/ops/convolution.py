"""Convolution and its transpose, over any number of spatial axes, channels-last."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lanewise.graph import Checks, Dim, NDArray, Op, Shape, Tensor
from lanewise.graph.dims import product
from lanewise.graph.tensor import F64
from lanewise.ops.windows import Window, check_windows, output_grid, taps_of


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
class Conv(Op):
    """`(x, filters, bias?)`: (batch, *space, inputs) by (outputs, *window, inputs / groups)."""

    windows: tuple[Window, ...]
    groups: int = 1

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


@dataclass(frozen=True)
class ConvTranspose(Op):
    """`(x, filters, bias?)`, shaped as for `Conv`.

    Input i adds to output i·stride + tap·dilation − before. A window's padding is cut off the
    result, and negative padding extends it.
    """

    windows: tuple[Window, ...]
    groups: int = 1

    def infer(self, check: Checks, x: Tensor, filters: Tensor, *bias: Tensor) -> Tensor:
        check_windows(check, x, self.windows)
        outputs = check_filters(check, x, filters, self.windows, self.groups)
        check_bias(check, bias, outputs)
        space = map(_length, self.windows, x.shape[1:-1])
        return Tensor((x.shape[0], *space, outputs), check.same_type(x, filters, *bias, kinds="f"))

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return 2 * product(inputs[0].shape[:-1]) * inputs[1].size

    def reference(self, x: NDArray, filters: NDArray, bias: NDArray | None = None) -> NDArray:
        outputs, inputs = filters.shape[0], filters.shape[-1]
        by_tap = np.moveaxis(filters, 0, -2)
        lengths = [int(_length(w, n)) for w, n in zip(self.windows, x.shape[1:-1], strict=True)]
        total = np.zeros((len(x), *lengths, outputs)) + (0 if bias is None else bias)
        grouped = x.astype(F64).reshape(*x.shape[:-1], self.groups, inputs)
        for taps in itertools.product(*(range(window.size) for window in self.windows)):
            weights = by_tap[taps].reshape(self.groups, outputs // self.groups, inputs)
            products = np.einsum("...gi,goi->...go", grouped, weights.astype(F64), optimize=True)
            products = products.reshape(*x.shape[:-1], outputs)
            places = []
            for axis, (window, tap) in enumerate(zip(self.windows, taps, strict=True), 1):
                at = np.arange(x.shape[axis]) * window.stride
                at += tap * window.dilation - window.before
                inside = (at >= 0) & (at < total.shape[axis])
                products = products.compress(inside, axis)
                places.append(at[inside])
            total[:, *np.ix_(*places)] += products
        return total


def _length(window: Window, inputs: Dim) -> Dim:
    length: Dim = (inputs - 1) * window.stride + window.extent - window.before - window.after
    return length
