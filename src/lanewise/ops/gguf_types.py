"""GGUF's quantised weight types, each of which stores a row as records of 32 or 256 weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lanewise.graph import Checks, DType, NDArray, Tensor
from lanewise.graph.tensor import I8, U8
from lanewise.ops.encodings import BlockEncoding, Blocks, unpacked


def _rows(x: NDArray) -> NDArray:
    return x.reshape(len(x), -1)


def _fields(packed: NDArray, bits: int, run: int) -> NDArray:
    """Each `run` of bytes gives all its lowest fields, then all the next ones, and so on."""
    runs = packed.reshape(len(packed), -1, run)
    return _rows(np.stack([runs >> at & (1 << bits) - 1 for at in range(0, 8, bits)], -2))


def _small_records(records: NDArray) -> Blocks:
    names, levels, bits = records.dtype.names or (), _fields(records["low"], 4, 16), 4
    if "high" in names:
        levels, bits = levels | _rows(unpacked(records["high"], 1)) << 4, 5
    if "offset" in names:
        return Blocks(bits, levels, records["scale"], offsets=records["offset"])
    return Blocks(bits, levels, records["scale"], 2 ** (bits - 1))


def _q8_0(records: NDArray) -> Blocks:
    return Blocks(8, _rows(records["levels"] ^ 128), records["scale"], 128)


def _q4_k_or_q5_k(records: NDArray) -> Blocks:
    levels, bits = _fields(records["low"], 4, 32), 4
    if "high" in (records.dtype.names or ()):
        levels, bits = levels | _fields(records["high"], 1, 32) << 4, 5
    # Factors have 6 bits. The last four of each kind have their top bits in the first four's bytes.
    first_scales, first_offsets, last = np.split(records["factors"], 3, -1)
    of_scales, of_offsets = (
        _rows(np.concatenate([first & 63, low | first >> 6 << 4], -1)).view(I8)
        for first, low in ((first_scales, last & 15), (first_offsets, last >> 4))
    )
    return Blocks(bits, levels, records["scale"], 0, -records["minimum"], of_scales, of_offsets, 6)


def _q6_k(records: NDArray) -> Blocks:
    levels = _fields(records["low"], 4, 64) | _fields(records["high"], 2, 32) << 4
    return Blocks(6, levels, records["scale"], 32, scale_factors=_rows(records["factors"]))


class GgufType(NamedTuple):
    weights: int
    record: DType
    decode: Callable[[NDArray], Blocks]


def _type(weights: int, decode: Callable[[NDArray], Blocks], **fields: str) -> GgufType:
    return GgufType(weights, np.dtype(list(fields.items())), decode)


GGUF_TYPES = {
    "Q4_0": _type(32, _small_records, scale="<f2", low="16u1"),
    "Q4_1": _type(32, _small_records, scale="<f2", offset="<f2", low="16u1"),
    "Q5_0": _type(32, _small_records, scale="<f2", high="4u1", low="16u1"),
    "Q5_1": _type(32, _small_records, scale="<f2", offset="<f2", high="4u1", low="16u1"),
    "Q8_0": _type(32, _q8_0, scale="<f2", levels="32u1"),
    "Q4_K": _type(256, _q4_k_or_q5_k, scale="<f2", minimum="<f2", factors="12u1", low="128u1"),
    "Q5_K": _type(
        256, _q4_k_or_q5_k, scale="<f2", minimum="<f2", factors="12u1", high="32u1", low="128u1"
    ),
    "Q6_K": _type(256, _q6_k, low="128u1", high="64u1", factors="16i1", scale="<f2"),
}


@dataclass(frozen=True)
class Gguf(BlockEncoding):
    """`(bytes,)`: (rows, bytes), just as they lie in the file."""

    #: A key of `GGUF_TYPES`.
    type: str

    def depth(self, check: Checks, *parts: Tensor) -> int:
        (stored,), (weights, record, _) = parts, GGUF_TYPES[self.type]
        check.that((stored.rank, stored.dtype) == (2, U8), "the weights must be a matrix of bytes")
        records, rest = divmod(int(stored.shape[1]), record.itemsize)
        check.that(records > 0 and rest == 0, f"a row is not whole blocks of {self.type}")
        return records * weights

    def blocks(self, *parts: NDArray) -> Blocks:
        _, record, decode = GGUF_TYPES[self.type]
        return decode(np.ascontiguousarray(parts[0]).view(record))
