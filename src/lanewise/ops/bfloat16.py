"""Bfloat16 is the upper half of a float32. A tensor holds it in that type, or as uint16 bits."""

from dataclasses import dataclass

import numpy as np

from lanewise.graph import Checks, DType, NDArray, Tensor
from lanewise.graph.tensor import F32, U16, U32
from lanewise.lang import Vec
from lanewise.lang.conversions import from_bfloat16_bits, to_bfloat16_bits
from lanewise.ops.elementwise import Elementwise


def bfloat16_bits(x: NDArray) -> NDArray:
    """Float32 rounded to nearest, ties to even."""
    bits = x.view(U32)
    rounded = (bits + (0x7FFF + (bits >> 16 & 1)) >> 16).astype(U16)
    return np.where(np.isnan(x), (bits >> 16 | 0x40).astype(U16), rounded)


def bfloat16_values(bits: NDArray) -> NDArray:
    return np.asarray(bits.view(U16).astype(U32) << 16).view(F32)


@dataclass(frozen=True)
class ToBfloat16(Elementwise):
    dtype: DType = U16

    name = "to_bfloat16"

    def result_type(self, check: Checks, *inputs: Tensor) -> DType:
        check.that(inputs[0].dtype == F32, f"the input must be float32, but is {inputs[0].dtype}")
        return self.dtype

    def reference(self, x: NDArray) -> NDArray:
        return bfloat16_bits(x.astype(F32)).view(self.dtype)

    def vector(self, x: Vec) -> Vec:
        return to_bfloat16_bits(x).bits_as(self.dtype)


@dataclass(frozen=True)
class FromBfloat16(Elementwise):
    name = "from_bfloat16"

    def result_type(self, check: Checks, *inputs: Tensor) -> DType:
        return F32

    def reference(self, x: NDArray) -> NDArray:
        return bfloat16_values(x)

    def vector(self, x: Vec) -> Vec:
        return from_bfloat16_bits(x.bits_as(U16))
