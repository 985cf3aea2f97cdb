"""Matrix products."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lanewise.cpu.product.floats import run_matrices
from lanewise.cpu.product.gemv.lowering import run_gemv
from lanewise.graph import Builder, Checks, Dim, NDArray, Shape, Tensor, View
from lanewise.graph.dims import larger, smaller
from lanewise.kernels.output import Output
from lanewise.ops.convolution import check_bias
from lanewise.ops.elementwise import widened
from lanewise.ops.lowering import Native, Plan
from lanewise.ops.mapping import as_float32
from lanewise.ops.shapes import expand_dims, squeeze

#: For so few rows, packing a matrix that is not constant would take longer than the product.
_FEW_ROWS = 3


def product_shape(check: Checks, a: Tensor, b: Tensor) -> Shape:
    check.that(min(a.rank, b.rank) >= 2, f"shapes {a.shape} and {b.shape} are not both matrices")
    check.equal(a.shape[-1], b.shape[-2], f"the inner sizes of {a.shape} and {b.shape}")
    return (*check.broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])


@dataclass(frozen=True)
class MatMul(Native):
    """`(a, b, bias?)`: (…, rows, depth) by (…, depth, columns), plus a bias for each column."""

    takes_epilogue: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return "matmul"

    def infer(self, check: Checks, a: Tensor, b: Tensor, *bias: Tensor) -> Tensor:
        shape = product_shape(check, a, b)
        check_bias(check, bias, shape[-1])
        return Tensor(shape, check.same_type(a, b, *bias, kinds="fiu"))

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return 2 * outputs[0].size * inputs[0].shape[-1]

    def reference(self, a: NDArray, b: NDArray, bias: NDArray | None = None) -> NDArray:
        products = np.matmul(widened(a), widened(b))
        return np.asarray(products if bias is None else products + bias)

    def lower(
        self, plan: Plan, a: View, b: View, bias: View | None = None, *, out: Output[View]
    ) -> None:
        rows = a.shape[-2]
        # 1 for few rows, and otherwise 0. If that is open, as in a decoder, both ways become steps.
        few = 0 if b.data is not None else smaller(larger(_FEW_ROWS + 1 - rows, 0), 1)
        for times, lower in ((few, _row_by_row), (1 - few, _packed)):
            if times != 0:
                with plan.only_if(times):
                    lower(plan, a, b, bias, out)


def _row_by_row(plan: Plan, a: View, b: View, bias: View | None, out: Output[View]) -> None:
    run_gemv(plan, b.move_axis(-1, -2).insert_axis(b.rank - 2), a, bias, out)


def _packed(plan: Plan, a: View, b: View, bias: View | None, out: Output[View]) -> None:
    # Each number of `a` is loaded once for each block of columns, so it is widened beforehand.
    run_matrices(plan, as_float32(plan, a), b, bias, out)


def matmul(builder: Builder, a: Tensor, b: Tensor) -> Tensor:
    """As `numpy.matmul`, where either may be a vector."""
    rows = expand_dims(builder, a, [0]) if a.rank == 1 else a
    columns = expand_dims(builder, b, [1]) if b.rank == 1 else b
    added = [axis for axis, x in ((-2, a), (-1, b)) if x.rank == 1]
    return squeeze(builder, builder.apply(MatMul(), rows, columns), added)
