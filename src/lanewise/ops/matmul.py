"""Matrix products."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lanewise.graph import Builder, Checks, Dim, NDArray, Op, Shape, Tensor
from lanewise.ops.convolution import check_bias
from lanewise.ops.elementwise import widened
from lanewise.ops.shapes import expand_dims, squeeze


def product_shape(check: Checks, a: Tensor, b: Tensor) -> Shape:
    check.that(min(a.rank, b.rank) >= 2, f"shapes {a.shape} and {b.shape} are not both matrices")
    check.equal(a.shape[-1], b.shape[-2], f"the inner sizes of {a.shape} and {b.shape}")
    return (*check.broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])


@dataclass(frozen=True)
class MatMul(Op):
    """`(a, b, bias?)`: (…, rows, depth) by (…, depth, columns), plus a bias for each column."""

    name = "matmul"

    def infer(self, check: Checks, a: Tensor, b: Tensor, *bias: Tensor) -> Tensor:
        shape = product_shape(check, a, b)
        check_bias(check, bias, shape[-1])
        return Tensor(shape, check.same_type(a, b, *bias, kinds="fiu"))

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return 2 * outputs[0].size * inputs[0].shape[-1]

    def reference(self, a: NDArray, b: NDArray, bias: NDArray | None = None) -> NDArray:
        products = np.matmul(widened(a), widened(b))
        return np.asarray(products if bias is None else products + bias)


def matmul(builder: Builder, a: Tensor, b: Tensor) -> Tensor:
    """As `numpy.matmul`, where either may be a vector."""
    rows = expand_dims(builder, a, [0]) if a.rank == 1 else a
    columns = expand_dims(builder, b, [1]) if b.rank == 1 else b
    added = [axis for axis, x in ((-2, a), (-1, b)) if x.rank == 1]
    return squeeze(builder, builder.apply(MatMul(), rows, columns), added)
