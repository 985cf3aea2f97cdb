"""The operators that quantised arithmetic is simplified to."""

from dataclasses import dataclass

import numpy as np

from lanewise.graph import Checks, DType, NDArray, Op, Tensor
from lanewise.graph.tensor import F32, I8, U8
from lanewise.lang import Vec, fma
from lanewise.lang.saturation import nearest_int32, saturate
from lanewise.ops.elementwise import Elementwise, elementwise

#: The entries of a table of bytes.
TABLE = 256


@elementwise(lambda x, scale, shift: x * scale + shift)
def multiply_add(x: Vec, scale: Vec, shift: Vec) -> Vec:
    return fma(x, scale, shift)


@dataclass(frozen=True)
class Saturate(Elementwise):
    """The integer of 8 or 16 bits that is nearest to a float, which must lie within int32."""

    dtype: DType

    def result_type(self, check: Checks, *inputs: Tensor) -> DType:
        check.that(inputs[0].dtype == F32, f"the operand must be float32, not {inputs[0].dtype}")
        return self.dtype

    def reference(self, x: NDArray) -> NDArray:
        limits = np.iinfo(self.dtype)
        return np.asarray(np.clip(np.rint(x), limits.min, limits.max)).astype(self.dtype)

    def vector(self, x: Vec) -> Vec:
        return saturate(nearest_int32(x), self.dtype)


@dataclass(frozen=True)
class LookUp(Op):
    """`(x, table)`: for each byte of `x`, taken as unsigned, that one of the table's 256 bytes."""

    def infer(self, check: Checks, x: Tensor, table: Tensor) -> Tensor:
        check.that({x.dtype, table.dtype} <= {I8, U8}, "the operands must be int8 or uint8")
        check.same_shape(table.shape, (TABLE,), "the table's shape and the expected one")
        return Tensor(x.shape, table.dtype)

    def reference(self, x: NDArray, table: NDArray) -> NDArray:
        return np.asarray(table[x.view(U8)])
