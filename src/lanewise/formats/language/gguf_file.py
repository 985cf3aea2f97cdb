"""The GGUF container: typed metadata, and a table of tensors."""

import mmap
import struct
from typing import Any, BinaryIO

import numpy as np

from lanewise.base.errors import ModelError, UnsupportedError
from lanewise.formats.language.fields import Fields
from lanewise.formats.language.weights import Stored
from lanewise.graph.dims import round_up

MAGIC = b"GGUF"
_STRING, _ARRAY = 8, 9
#: The other types of value, as `struct` and NumPy spell them.
_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_TYPES = {
    0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 6: "Q5_0", 7: "Q5_1", 8: "Q8_0", 12: "Q4_K",
    13: "Q5_K", 14: "Q6_K", 30: "BF16",
}  # fmt: skip
_OTHER_TYPES = {
    9: "Q8_1", 10: "Q2_K", 11: "Q3_K", 15: "Q8_K", 16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS",
    19: "IQ1_S", 20: "IQ4_NL", 21: "IQ3_S", 22: "IQ2_S", 23: "IQ4_XS", 24: "I8", 25: "I16",
    26: "I32", 27: "I64", 28: "F64", 29: "IQ1_M", 34: "TQ1_0", 35: "TQ2_0", 39: "MXFP4",
    40: "NVFP4", 41: "Q1_0",
}  # fmt: skip
_MOST_AXES, _MOST_DEPTH = 4, 4


class GgufFile:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        if (start := file.read(len(MAGIC))) != MAGIC:
            raise ModelError(f"expected a GGUF file, but it starts with {start!r}")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            reader = _Reader(data, len(MAGIC))
            if (version := reader.scalar("I")) not in (2, 3):
                what = "a big-endian GGUF file" if version >> 24 else f"GGUF version {version}"
                raise UnsupportedError(f"it is {what}")
            tensors, pairs = reader.count(), reader.count()
            self.metadata = Fields(dict(reader.pair() for _ in range(pairs)))
            self._table = [reader.tensor() for _ in range(tensors)]
        self._alignment = self.metadata.count("general.alignment", 32)
        self._start = round_up(reader.at, self._alignment)

    def tensors(self) -> list[Stored]:
        """Raises `UnsupportedError` with the names of all the types that can't be run."""
        if unknown := sorted({number for _, _, number, _ in self._table} - _TYPES.keys()):
            names = ", ".join(_OTHER_TYPES.get(number, f"number {number}") for number in unknown)
            raise UnsupportedError(
                f"it has weights of type {names}; lanewise runs {', '.join(_TYPES.values())}"
            )
        tensors, end = [], 0
        for name, shape, number, offset in sorted(self._table, key=lambda row: row[-1]):
            if offset < end or offset % self._alignment:
                raise ModelError(f"tensor {name!r} can't start at offset {offset:,}")
            tensors.append(Stored(name, _TYPES[number], shape, self._file, self._start + offset))
            end = offset + tensors[-1].size
        return tensors


class _Reader:
    def __init__(self, data: mmap.mmap, at: int) -> None:
        self._data, self.at = data, at

    def pair(self) -> tuple[str, Any]:
        return self._strings(1)[0], self._values(self.scalar("I"), 1, 0)[0]

    def tensor(self) -> tuple[str, tuple[int, ...], int, int]:
        """Its name, its shape in NumPy's order, its type and its offset."""
        (name,), rank = self._strings(1), self.scalar("I")
        if rank > _MOST_AXES:
            raise ModelError(f"tensor {name!r:.80} has {rank:,} axes")
        shape = tuple(self._scalars("Q", rank)[::-1])
        return name, shape, self.scalar("I"), self.scalar("Q")

    def scalar(self, code: str) -> int:
        value: int = self._scalars(code, 1)[0]
        return value

    def count(self) -> int:
        """Of things that follow, each of which takes a byte at least."""
        count = self.scalar("Q")
        self._require(self.at + count)
        return count

    def _values(self, type: int, count: int, depth: int) -> list[Any]:
        if type == _STRING:
            return self._strings(count)
        if type == _ARRAY and depth < _MOST_DEPTH:
            return [self._values(self.scalar("I"), self.count(), depth + 1) for _ in range(count)]
        if type not in _SCALARS:
            raise ModelError(f"its metadata has a value of type {type} near byte {self.at:,}")
        return self._scalars(_SCALARS[type], count)

    def _scalars(self, code: str, count: int) -> list[Any]:
        start, self.at = self.at, self.at + count * np.dtype(code).itemsize
        self._require(self.at)
        values: list[Any] = np.frombuffer(self._data[start : self.at], code).tolist()
        return values

    def _strings(self, count: int) -> list[str]:
        """A vocabulary has half a million, so the loop is kept bare."""
        data, at, strings = self._data, self.at, []
        length_at, size = struct.Struct("<Q").unpack_from, len(self._data)
        for _ in range(count):
            start = at + 8
            if start > size or (at := start + length_at(data, at)[0]) > size:
                self._require(max(start, at))
            strings.append(data[start:at].decode("utf-8", "replace"))
        self.at = at
        return strings

    def _require(self, end: int) -> None:
        if end > len(self._data):
            raise ModelError(
                f"it is damaged or cut short: its header goes on past byte {len(self._data):,}"
            )
