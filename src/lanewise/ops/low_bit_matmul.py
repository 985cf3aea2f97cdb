"""The product of floats with weights of 2, 4 or 8 bits, which stay that small."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lanewise.graph import Checks, Dim, NDArray, Op, Tensor
from lanewise.graph.dims import product
from lanewise.graph.tensor import F64, U8


def unpacked(packed: NDArray, bits: int) -> NDArray:
    """With the numbers in each byte along the last axis, the lowest bits first."""
    fields = packed[..., None] >> np.arange(0, 8, bits, dtype=U8) & (1 << bits) - 1
    return np.asarray(fields).reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


@dataclass(frozen=True)
class LowBitMatMul(Op):
    """`(x, packed, scales, zero_points)`: (…, rows, depth) by (packed − zero_points) · scales.

    `packed` is (columns, groups, bytes), and the other two are (columns, groups).
    """

    bits: int

    name = "narrow_matmul"

    def infer(self, check: Checks, x: Tensor, packed: Tensor, *parameters: Tensor) -> Tensor:
        check.that(self.bits in (2, 4, 8), f"weights can't have {self.bits} bits")
        check.that(x.rank >= 2, f"the shape {x.shape} is not that of a matrix")
        check.that((packed.rank, packed.dtype) == (3, U8), "the weights must be bytes of rank 3")
        depth = product(packed.shape[1:]) * (8 // self.bits)
        check.equal(x.shape[-1], depth, "the depths of the input and the weights")
        for parameter in parameters:
            check.same_shape(parameter.shape, packed.shape[:2], "the groups and their parameters")
        return Tensor((*x.shape[:-1], packed.shape[0]), check.same_type(x, kinds="f"))

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return 2 * outputs[0].size * inputs[0].shape[-1]

    def reference(self, x: NDArray, packed: NDArray, scales: NDArray, zeros: NDArray) -> NDArray:
        real = (unpacked(packed, self.bits) - zeros[..., None].astype(F64)) * scales[..., None]
        return np.asarray(x @ real.reshape(len(real), x.shape[-1]).T)
