"""Transposed convolution."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lanewise.graph import Checks, Dim, NDArray, Op, Tensor
from lanewise.graph.dims import product
from lanewise.graph.tensor import F64
from lanewise.ops.convolution import check_bias, check_filters
from lanewise.ops.windows import Window, check_windows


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
