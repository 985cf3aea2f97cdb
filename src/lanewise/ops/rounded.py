"""Products of operands that have been rounded to 16 or 8 bits, and the rounding of activations.

A row is cut into blocks. Each becomes a *record* of 32-bit lanes: its values, packed as a `Dot`
takes them, and for integers a trailer.

| the trailer | of activations | of weights |
|---|---|---|
| for int16 and 8 bits | the scale, as float32 | the scale |
| and then for 8 bits | the zero point | minus the sum of the values |

A block of int16 is scaled to a length (L2) of 32,767, so by Cauchy–Schwarz no sum overflows.
A block that holds NaN or an infinity has the scale NaN.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lanewise.graph import Checks, Dim, NDArray, Op, Tensor
from lanewise.graph.dims import ceil_div, round_up
from lanewise.graph.tensor import F32, F64, I16, I32
from lanewise.lang import Vec, select
from lanewise.lang.dots import BFLOAT16, INT16, MOST_PAIR_WEIGHT, Dot
from lanewise.lang.isa import isa
from lanewise.ops.bfloat16 import ToBfloat16, bfloat16_bits, bfloat16_values
from lanewise.ops.convolution import Conv, ConvTranspose
from lanewise.ops.matmul import MatMul

INT16_LENGTH = 32767
#: A block whose step would be smaller counts as zeros, since its reciprocal could overflow.
LEAST_STEP = 2.0**-126


@dataclass(frozen=True)
class Rounding:
    dot: Dot
    #: The values in a record, which fill whole lanes. The last of a row may have unused ones.
    block: int

    @staticmethod
    def of(dot: Dot, length: int, most: int) -> "Rounding":
        """With the fewest and most equal blocks of up to `most` values."""
        blocks = ceil_div(length, most)
        return Rounding(dot, round_up(ceil_div(length, blocks), dot.depth))

    @property
    def steps(self) -> int:
        """The lanes of values."""
        return self.block // self.dot.depth

    @property
    def trailer(self) -> int:
        return 0 if self.dot == BFLOAT16 else 1 if self.dot == INT16 else 2

    @property
    def record(self) -> int:
        return self.steps + self.trailer

    def lanes(self, length: Any) -> Any:
        """Of a rounded row, for a dimension or an index."""
        return ceil_div(length, self.block) * self.record

    def activations(self, x: NDArray) -> NDArray:
        """The records of each row."""
        if self.trailer < 2:
            return self.weights(x)
        x = self._in_blocks(x)
        low, high = x.min(-1, keepdims=True, initial=0), x.max(-1, keepdims=True, initial=0)
        scale, limits = high / 255 - low / 255, np.iinfo(self.dot.inputs)
        zero = np.nan_to_num(np.rint(-low * _reciprocal(scale))) + limits.min
        values = np.clip(np.rint(x * _reciprocal(scale) + zero), limits.min, limits.max)
        return _records(values.astype(self.dot.inputs), scale, zero)

    def weights(self, x: NDArray) -> NDArray:
        """The records of each row of weights, whose integers have no zero point."""
        x = self._in_blocks(x)
        if self.dot == BFLOAT16:
            return _records(bfloat16_bits(x))
        if self.dot == INT16:
            squares = np.einsum("...i,...i->...", x, x, dtype=F64)[..., None]
            scale = (np.sqrt(squares) / INT16_LENGTH).astype(F32)
            return _records(np.rint(x * _reciprocal(scale)).astype(I16), scale)
        scale = np.maximum(x.max(-1, keepdims=True), -x.min(-1, keepdims=True)) / 127
        if self.dot.in_pairs:  # Each of the two may be rounded up by a half.
            pairs = abs(x[..., ::2] + x[..., 1::2]).max(-1, keepdims=True)
            scale = np.maximum(scale, pairs / (MOST_PAIR_WEIGHT - 0.5))
        values = np.rint(x * _reciprocal(scale))
        return _records(values.astype(self.dot.weights), scale, -values.sum(-1, keepdims=True))

    def restored(self, records: NDArray, *, are_weights: bool) -> NDArray:
        """What the records of each row stand for, in float64."""
        lanes = np.ascontiguousarray(records).view(I32)
        lanes = lanes.reshape(*lanes.shape[:-1], lanes.shape[-1] // self.record, self.record)
        values = lanes[..., : self.steps].view(self.dot.weights if are_weights else self.dot.inputs)
        if self.dot == BFLOAT16:
            numbers = bfloat16_values(values).astype(F64)
        else:
            zero = 0 if are_weights or self.trailer < 2 else lanes[..., -1:]
            numbers = (values.astype(F64) - zero) * lanes[..., self.steps, None].view(F32)
        return numbers.reshape(*lanes.shape[:-2], lanes.shape[-2] * self.block)

    def _in_blocks(self, x: NDArray) -> NDArray:
        *rows, length = x.shape
        if missing := -length % self.block:
            x = np.pad(x, [*[(0, 0)] * len(rows), (0, missing)])
        return x.astype(F32, copy=False).reshape(*rows, x.shape[-1] // self.block, self.block)


def _reciprocal(scale: NDArray) -> NDArray:
    return np.divide(1, scale, out=np.zeros_like(scale), where=scale >= LEAST_STEP)


def reciprocal_of(step: Vec) -> Vec:
    return select(step >= LEAST_STEP, 1 / step, 0)


def _records(values: NDArray, scale: NDArray | None = None, last: NDArray | None = None) -> NDArray:
    parts = [np.ascontiguousarray(values).view(I32)]
    parts += [] if scale is None else [(scale + scale * 0).view(I32)]
    parts += [] if last is None else [last.astype(I32)]
    records = np.concatenate(parts, -1)
    return records.reshape(*records.shape[:-2], records.shape[-2] * records.shape[-1])


@dataclass(frozen=True)
class RoundRows(Op):
    """`(x, factors?)`: the records of each row of x · factors, or of each of its `groups`."""

    rounding: Rounding
    groups: int = 1

    @property
    def name(self) -> str:
        return f"to_{self.rounding.dot.name}"

    def infer(self, check: Checks, x: Tensor, *factors: Tensor) -> Tensor:
        lanes = self.groups * self.rounding.lanes(x.shape[-1] // self.groups)
        return Tensor((*x.shape[:-1], lanes), I32)

    def reference(self, x: NDArray, factors: NDArray | None = None) -> NDArray:
        groups = np.split(x if factors is None else x * factors, self.groups, -1)
        return np.concatenate([self.rounding.activations(group) for group in groups], -1)


@dataclass(frozen=True)
class RoundToBfloat16(ToBfloat16):
    """A row of these bits is already its records, so any kernel can round as it stores.
    Subnormal numbers may become 0, as they do in the dot product."""

    def vector(self, x: Vec) -> Vec:
        return isa().bfloat16_inputs(x)


def depth_axis(op: Op) -> int:
    """That of a product's weights."""
    return -2 if isinstance(op, MatMul) else -1


@dataclass(frozen=True)
class Rounded(Op):
    """`(x, weights, bias?)`: the float32 product `op` of operands that have records for their
    depth. The sums of a block of integers are exact."""

    op: Conv | ConvTranspose | MatMul
    rounding: Rounding

    @property
    def name(self) -> str:
        return f"{self.rounding.dot.name}_{self.op.name}"

    def infer(self, check: Checks, x: Tensor, weights: Tensor, *bias: Tensor) -> Tensor:
        lanes = Tensor((*x.shape[:-1], x.shape[-1] * x.dtype.itemsize // 4), F32)
        return self.op.infer(check, lanes, replace(weights, dtype=F32), *bias)

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        axis = depth_axis(self.op)
        shape = list(inputs[1].shape)
        shape[axis] = shape[axis] // self.rounding.record * self.rounding.block
        operands = Tensor((*inputs[0].shape[:-1], shape[axis]), F32), Tensor(tuple(shape), F32)
        return self.op.flops(operands, outputs)

    def reference(self, x: NDArray, weights: NDArray, *bias: NDArray) -> NDArray:
        axis = depth_axis(self.op)
        weights = self.rounding.restored(weights.swapaxes(axis, -1), are_weights=True)
        x = self.rounding.restored(x, are_weights=False)
        return self.op.reference(x, weights.swapaxes(axis, -1), *bias)
