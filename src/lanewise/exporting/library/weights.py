"""The weights file: a header, and then parts that only its own library knows the places of.

The library holds the header, the length and a checksum, and refuses any other file.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lanewise.base.memory import ALIGNMENT
from lanewise.graph import NDArray

#: Every file of an export has this in it. The weights begin with it.
MARK = b"Made by lanewise export."
_WORDS_AT_ONCE = 1 << 17


class Part(NamedTuple):
    start: int = 0
    bytes: int = 0


class Seal(NamedTuple):
    """What a library knows its weights by."""

    header: bytes
    bytes: int
    checksum: tuple[int, int]


class Weights:
    """Writes each part as it comes, so that only one target's weights are ever in memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._parts: dict[bytes, Part] = {}
        path.write_bytes(bytes(ALIGNMENT))

    def add(self, array: NDArray) -> Part:
        """Targets that pack alike share a part."""
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        digest = hashlib.sha256(data).digest()
        if digest not in self._parts:
            with self._path.open("ab") as file:
                self._parts[digest] = Part(file.tell(), len(data))
                file.writelines([data, bytes(-len(data) % ALIGNMENT)])
        return self._parts[digest]

    def finish(self, symbols: Iterable[str]) -> Seal:
        """The kernels' symbols tell apart two exports that differ only in their code."""
        identity = hashlib.sha256(b"".join([*self._parts, *map(str.encode, symbols)])).digest()
        header = (MARK + identity).ljust(ALIGNMENT, b"\0")
        total = total_of_totals = 0
        with self._path.open("r+b") as file:
            file.write(header)
            # Fletcher's two sums, which C computes as fast as it can read. Folding each word's
            # halves lets a change of its top bits count too.
            while len(words := np.frombuffer(file.read(8 * _WORDS_AT_ONCE), "<u8")):
                totals = np.cumsum(words ^ words >> 32) + np.uint64(total)
                total, total_of_totals = int(totals[-1]), total_of_totals + int(totals.sum())
            return Seal(header, file.tell(), (total, total_of_totals % 2**64))
