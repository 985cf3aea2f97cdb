"""A checkpoint's tensors: where they lie, and their values in the file's type or a smaller one."""

import math
import os
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from lanewise.base.errors import ModelError
from lanewise.graph import DType, NDArray
from lanewise.graph.tensor import F16, F32, I8, U8, U16
from lanewise.ops.encodings import Encoding, Floats
from lanewise.ops.gguf_types import GGUF_TYPES, Gguf

FLOAT_TYPES: dict[str, DType] = {"F32": F32, "F16": F16, "BF16": U16}
#: So many weights are quantised at a time, which stay in the cache.
_BATCH = 1 << 16


def bytes_of(type: str, shape: tuple[int, ...]) -> int:
    if type in FLOAT_TYPES:
        return math.prod(shape) * FLOAT_TYPES[type].itemsize
    return math.prod(shape) // block_of(type) * GGUF_TYPES[type].record.itemsize


def block_of(type: str) -> int:
    """A row's length is a multiple of this."""
    return 1 if type in FLOAT_TYPES else GGUF_TYPES[type].weights


def encoding_of(type: str) -> Encoding:
    """For any type but F32."""
    return Floats() if type in FLOAT_TYPES else Gguf(type)


@dataclass(frozen=True)
class Stored:
    """A tensor in an open file. Its `type` has GGUF's name."""

    name: str
    type: str
    shape: tuple[int, ...]
    file: BinaryIO
    offset: int

    def __post_init__(self) -> None:
        if not self.shape or min(self.shape) < 1 or self.shape[-1] % block_of(self.type):
            raise ModelError(f"tensor {self.name!r} of {self.type} can't have shape {self.shape}")
        end, size = self.offset + self.size, os.fstat(self.file.fileno()).st_size
        if end > size:
            raise ModelError(
                f"it is cut short: tensor {self.name!r} ends at byte {end:,} of {size:,}"
            )

    @property
    def size(self) -> int:
        return bytes_of(self.type, self.shape)

    def rows(self, type: str) -> NDArray:
        """As `encoding_of(type)` takes them. `type` is its own, or for floats Q4_0 or Q8_0."""
        data = np.empty(self.size, U8)
        self.file.seek(self.offset)
        if self.file.readinto(data) != self.size:  # type: ignore[attr-defined]
            raise ModelError(f"it was cut short while tensor {self.name!r} was read")
        rows = data.view(FLOAT_TYPES.get(self.type, U8)).reshape(math.prod(self.shape[:-1]), -1)
        if type == self.type:
            return rows
        batches = np.array_split(rows, min(len(rows), rows.size // _BATCH + 1))
        return np.concatenate([quantized(self._real(batch), type) for batch in batches])

    def floats(self) -> NDArray:
        return self._real(self.rows(self.type)).reshape(self.shape)

    def _real(self, rows: NDArray) -> NDArray:
        return rows if self.type == "F32" else encoding_of(self.type).real(rows).astype(F32)


@np.errstate(all="ignore")
def quantized(rows: NDArray, type: str) -> NDArray:
    """Float32 rows as the bytes of Q4_0 or Q8_0."""
    blocks = rows.reshape(-1, block_of(type))
    records = np.empty(len(blocks), GGUF_TYPES[type].record)
    # The largest weight of a block gets the lowest level, which in 4 bits has no positive twin.
    lowest, highest = (-8, 7) if type == "Q4_0" else (-127, 127)
    peaks = np.take_along_axis(blocks, abs(blocks).argmax(1)[:, None], 1)
    levels = np.rint(blocks * (lowest / np.where(peaks == 0, 1, peaks))).clip(lowest, highest)
    # The scale is the least-squares one for those levels.
    fits, norms = (np.einsum("ij,ij->i", levels, x) for x in (blocks, levels))
    records["scale"] = fits / np.maximum(norms, 1)
    if type == "Q4_0":
        low, high = np.split((levels - lowest).astype(U8), 2, 1)
        records["low"] = low | high << 4
    else:
        records["levels"] = levels.astype(I8).view(U8)
    return records.view(U8).reshape(len(rows), -1)
