"""How a low-bit matrix is stored: packed integers with a scale for each block, or floats."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from lanewise.graph import Checks, NDArray, Tensor
from lanewise.graph.tensor import F16, F32, F64, U8, U16, U32


def unpacked(stored: NDArray, bits: int) -> NDArray:
    """The numbers in the bytes along the last axis, the lowest bits first."""
    outer, count = stored.shape[:-1], stored.shape[-1] * 8 // bits
    if 8 % bits:
        each = np.unpackbits(stored, -1, count * bits, "little").reshape(*outer, count, bits)
        return np.packbits(each, -1, "little")[..., 0]
    fields = np.stack([stored >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)], -1)
    return fields.reshape(*outer, count)


def packed(numbers: NDArray, bits: int) -> NDArray:
    """Undoes `unpacked`."""
    if 8 % bits:
        each = np.unpackbits(numbers[..., None], -1, bits, "little")
        return np.packbits(each.reshape(*numbers.shape[:-1], -1), -1, "little")
    fields = [numbers[..., at :: 8 // bits] << at * bits for at in range(8 // bits)]
    return np.asarray(np.bitwise_or.reduce(fields))


def narrowest(x: NDArray) -> NDArray:
    """Float32 as float16, if that changes none."""
    if x.dtype != F32:
        return x
    with np.errstate(over="ignore"):
        narrow = x.astype(F16)
    return narrow if (narrow == x).all() else x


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
    #: Factors of fewer than 8 bits are never negative.
    factor_bits: int = 8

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
        stored, *parameters = parts
        check.that(2 <= self.bits <= 8, f"weights can't have {self.bits} bits")
        check.that((stored.rank, stored.dtype) == (3, U8), "the weights must be bytes of rank 3")
        check.that(stored.shape[2] * 8 % self.bits == 0, "a block must be whole bytes")
        for parameter in parameters:
            check.same_shape(parameter.shape, stored.shape[:2], "the blocks and their parameters")
        return int(stored.shape[1] * stored.shape[2]) * 8 // self.bits

    def blocks(self, *parts: NDArray) -> Blocks:
        stored, scales, *zero_points = parts
        rows, blocks, size = stored.shape
        levels = unpacked(stored.reshape(rows, blocks * size), self.bits)
        zero = zero_points[0] if zero_points else 2 ** (self.bits - 1)
        return Blocks(self.bits, levels, scales, zero)


def encoded(q: NDArray, scales: NDArray, zeros: NDArray) -> tuple[Packed, list[NDArray]]:
    """(q − zeros) · scales in as few bits as hold it. The integers `q` are (rows, blocks, size),
    with a size that is a multiple of 8, and the others are (rows, blocks)."""
    low, high, zero = int(q.min()), int(q.max()), zeros.flat[0]
    bits = max((high - low).bit_length(), 2)
    lowest, parameters = int(zero) - 2 ** (bits - 1), [scales]
    if (zeros != int(zero)).any() or not lowest <= low <= high < lowest + 2**bits:
        lowest, parameters = low, [scales, zeros.astype(F32) - low]
    levels = q.astype(U8) - np.uint8(lowest % 256)
    return Packed(bits), [packed(levels, bits), *parameters]


@dataclass(frozen=True)
class Floats(Encoding):
    """`(weights,)`: (rows, depth) of floats, or of uint16 that hold the bits of bfloat16."""

    def depth(self, check: Checks, *parts: Tensor) -> int:
        (weights,) = parts
        fits = weights.rank == 2 and weights.dtype in (F16, F32, U16)
        check.that(fits, "the weights must be a matrix of float32, float16 or bfloat16")
        return int(weights.shape[1])

    def real(self, *parts: NDArray) -> NDArray:
        (weights,) = parts
        if weights.dtype == U16:
            weights = (weights.astype(U32) << 16).view(F32)
        return weights.astype(F64)
