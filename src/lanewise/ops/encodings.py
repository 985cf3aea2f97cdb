"""How a low-bit matrix is stored: packed integers with a scale for each block, or 16-bit floats."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from lanewise.graph import Checks, NDArray, Tensor
from lanewise.graph.tensor import F16, F32, F64, U8, U16, U32


def unpacked(packed: NDArray, bits: int) -> NDArray:
    """With the numbers in each byte along the last axis, the lowest bits first."""
    fields = np.stack([packed >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)], -1)
    return fields.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


@dataclass(frozen=True)
class Blocks:
    """Rows of (levels − zero_points) · scales · scale_factors + offsets · offset_factors.

    Each array is (rows, n), and one of its numbers serves depth / n neighbouring weights. There is
    a zero point or factor for each *block*, and a scale or offset for each *group* of blocks.
    """

    bits: int
    #: uint8.
    levels: NDArray
    scales: NDArray
    zero_points: NDArray | int = 0
    offsets: NDArray | None = None
    #: Both int8.
    scale_factors: NDArray | None = None
    offset_factors: NDArray | None = None

    def real(self) -> NDArray:
        def spread(x: NDArray | int | None, absent: int = 0) -> NDArray | int:
            if isinstance(x, np.ndarray):
                return x.astype(F64).repeat(self.levels.shape[1] // x.shape[1], 1)
            return absent if x is None else x

        steps = self.levels.astype(F64) - spread(self.zero_points)
        scaled = steps * spread(self.scales) * spread(self.scale_factors, 1)
        return np.asarray(scaled + spread(self.offsets) * spread(self.offset_factors, 1))


class Encoding(ABC):
    """What the *parts* of a matrix mean. The first axis of each part runs over the rows, so a few
    rows can be decoded at a time. Each encoding is a frozen dataclass."""

    @abstractmethod
    def depth(self, check: Checks, *parts: Tensor) -> int:
        """Checks the parts, and gives the length of a row."""

    @abstractmethod
    def real(self, *parts: NDArray) -> NDArray:
        """The weights, in float64."""


class BlockEncoding(Encoding):
    @abstractmethod
    def blocks(self, *parts: NDArray) -> Blocks: ...

    def real(self, *parts: NDArray) -> NDArray:
        return self.blocks(*parts).real()


@dataclass(frozen=True)
class Packed(BlockEncoding):
    """`(bytes, scales, zero_points?)`, as ONNX and LiteRT store them.

    The bytes are (rows, blocks, bytes), and the other two (rows, blocks). Without zero points,
    zero is the middle level, 2 ** (bits − 1).
    """

    bits: int

    def depth(self, check: Checks, *parts: Tensor) -> int:
        packed, *parameters = parts
        check.that(self.bits in (2, 4, 8), f"weights can't have {self.bits} bits")
        check.that((packed.rank, packed.dtype) == (3, U8), "the weights must be bytes of rank 3")
        for parameter in parameters:
            check.same_shape(parameter.shape, packed.shape[:2], "the blocks and their parameters")
        return int(packed.shape[1] * packed.shape[2]) * 8 // self.bits

    def blocks(self, *parts: NDArray) -> Blocks:
        packed, scales, *zero_points = parts
        rows, blocks, size = packed.shape
        levels = unpacked(packed.reshape(rows, blocks * size), self.bits)
        return Blocks(self.bits, levels, scales, *zero_points or [2 ** (self.bits - 1)])


@dataclass(frozen=True)
class Halves(Encoding):
    """`(weights,)`: (rows, depth) of float16, or of uint16 that hold the bits of bfloat16."""

    def depth(self, check: Checks, *parts: Tensor) -> int:
        (weights,) = parts
        fits = weights.rank == 2 and weights.dtype in (F16, U16)
        check.that(fits, "the weights must be a matrix of float16 or bfloat16")
        return int(weights.shape[1])

    def real(self, *parts: NDArray) -> NDArray:
        (weights,) = parts
        if weights.dtype == U16:
            weights = (weights.astype(U32) << 16).view(F32)
        return weights.astype(F64)
