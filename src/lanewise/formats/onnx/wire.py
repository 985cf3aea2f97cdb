"""Protocol buffers' wire format.

Reading it here spares the second that importing `onnx` takes, and leaves the weights in place.
"""

from __future__ import annotations

import re
from functools import cache

import numpy as np

from lanewise.base.errors import ModelError
from lanewise.graph import NDArray

_VARINT, _FIXED64, _COUNTED, _FIXED32 = 0, 1, 2, 5
_LONGEST_VARINT = 10
#: So many repeats of a field are quicker to read with NumPy. A forest's attributes have millions.
_LONG_RUN = 256


def damaged(problem: str) -> ModelError:
    return ModelError(f"the .onnx file is damaged: {problem}")


class Message:
    """The fields of one message, by number. An absent field has its type's default."""

    __slots__ = ("_fields", "data")

    def __init__(self, data: memoryview) -> None:
        self.data = data
        self._fields: dict[int, list[int | memoryview]] = {}
        at, end, tag = 0, len(data), 0
        while at < end:
            if data[at] == tag and tag & 7 != _COUNTED and (run := _run_of(tag).match(data, at)):
                self._fields.setdefault(tag >> 3, []).extend(_values(data[at : run.end()]))
                at = run.end()
                continue
            tag, at = _varint(data, at)
            value: int | memoryview
            if tag & 7 == _VARINT:
                value, at = _varint(data, at)
            else:
                length, at = _length(data, at, tag & 7)
                if length > end - at:
                    raise damaged(f"a field has {length} bytes, but only {end - at} are left")
                value, at = data[at : at + length], at + length
            if tag < 8:
                raise damaged("a field has the number 0")
            self._fields.setdefault(tag >> 3, []).append(value)

    def __contains__(self, number: int) -> bool:
        return number in self._fields

    def integer(self, number: int) -> int:
        value = self._fields.get(number, [0])[-1]
        if not isinstance(value, int):
            raise damaged(f"field {number} must be a number, but holds bytes")
        return value - 2**64 if value >= 2**63 else value

    def integers(self, number: int) -> NDArray:
        """A repeated field of varints, packed or not, as int64."""
        values = self._fields.get(number, [])
        if memoryview not in map(type, values):
            return np.array(values, np.uint64).view(np.int64)
        runs = [np.array([v], np.uint64) if isinstance(v, int) else _unpacked(v) for v in values]
        return np.concatenate(runs).view(np.int64)

    def reals(self, number: int, dtype: str = "<f4") -> NDArray:
        """A repeated field of floats, packed or not."""
        chunks = self.chunks(number)
        data = chunks[0] if len(chunks) == 1 else b"".join(chunks)
        if len(data) % np.dtype(dtype).itemsize:
            raise damaged(f"field {number} has {len(data)} bytes, which are not whole floats")
        return np.frombuffer(data, dtype)

    def chunks(self, number: int) -> list[memoryview]:
        values = self._fields.get(number, ())
        chunks = [value for value in values if isinstance(value, memoryview)]
        if len(chunks) < len(values):
            raise damaged(f"field {number} must hold bytes, but is a number")
        return chunks

    def texts(self, number: int) -> tuple[str, ...]:
        return tuple([str(chunk, "utf-8", "backslashreplace") for chunk in self.chunks(number)])

    def text(self, number: int) -> str:
        return self.texts(number)[-1] if number in self._fields else ""

    def messages(self, number: int) -> list[Message]:
        return [Message(chunk) for chunk in self.chunks(number)]

    def message(self, number: int) -> Message:
        """A message that is given several times is all of them merged."""
        chunks = self.chunks(number)
        return Message(chunks[0] if len(chunks) == 1 else memoryview(b"".join(chunks)))

    def pairs(self, number: int) -> dict[str, str]:
        """A repeated field of entries whose fields 1 and 2 are a key and a value."""
        return {entry.text(1): entry.text(2) for entry in self.messages(number)}


@cache
def _run_of(tag: int) -> re.Pattern[bytes]:
    """Matches a long run of numbers that each have this tag of one byte."""
    values = {_VARINT: rb"[\x80-\xff]{0,9}+[\0-\x7f]", _FIXED32: rb"...."}
    value = values.get(tag & 7, rb"(?!)") if 8 <= tag < 0x80 else rb"(?!)"
    return re.compile(rb"(?:\x%02x%s){%d,}+" % (tag, value, _LONG_RUN), re.DOTALL)


def _values(run: memoryview) -> list[int | memoryview]:
    """Floats come as if they had been packed."""
    if run[0] & 7 == _VARINT:
        return [*_unpacked(run)[1::2].tolist()]
    return [memoryview(np.frombuffer(run, np.uint8).reshape(-1, 5)[:, 1:].tobytes())]


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """The number at `at`, and the position after it."""
    if at < len(data) and data[at] < 0x80:
        return data[at], at + 1
    value = 0
    for count, byte in enumerate(data[at : at + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value % 2**64, at + count + 1
    raise damaged("a number has no end")


def _length(data: memoryview, at: int, wire_type: int) -> tuple[int, int]:
    if wire_type == _COUNTED:
        return _varint(data, at)
    if wire_type not in (_FIXED32, _FIXED64):
        raise damaged(f"a field has the unknown wire type {wire_type}")
    return 4 if wire_type == _FIXED32 else 8, at


def _unpacked(packed: memoryview) -> NDArray:
    data = np.frombuffer(packed, np.uint8)
    ends = np.flatnonzero(data < 0x80)
    lengths = np.diff(ends, prepend=-1)
    if lengths.sum() < len(data) or lengths.max(initial=0) > _LONGEST_VARINT:
        raise damaged("a number has no end")
    values = np.zeros(len(ends), np.uint64)
    for place in range(lengths.max(initial=0)):
        long_enough = lengths > place
        digits = data[(ends - lengths + 1 + place)[long_enough]] & 0x7F
        values[long_enough] |= digits.astype(np.uint64) << np.uint64(7 * place)
    return values
