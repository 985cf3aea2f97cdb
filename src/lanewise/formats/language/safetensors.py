"""The safetensors container: a JSON table, and then the tensors back to back."""

import os
from collections.abc import Callable
from typing import BinaryIO

from lanewise.base.errors import ModelError, UnsupportedError
from lanewise.formats.language.fields import Fields
from lanewise.formats.language.weights import FLOAT_TYPES, Stored

_LENGTH_BYTES = 8
#: The format's own limit.
_LONGEST_TABLE = 100_000_000


def read_safetensors(file: BinaryIO, is_wanted: Callable[[str], bool]) -> list[Stored]:
    size, length = os.fstat(file.fileno()).st_size, file.read(_LENGTH_BYTES)
    start = _LENGTH_BYTES + int.from_bytes(length, "little")
    if start > min(size, _LONGEST_TABLE):
        raise ModelError(f"it is cut short, or no safetensors file: it starts with {length!r}")
    table = Fields.of_json(file.read(start - _LENGTH_BYTES), "its table of tensors")
    entries = {name: table.section(name) for name in table.values if name != "__metadata__"}
    spans = {name: entry.list_of("data_offsets", int) for name, entry in entries.items()}
    tensors, end = [], 0
    for name in sorted(spans, key=spans.__getitem__):
        if len(spans[name]) != 2 or spans[name][0] != end or spans[name][1] < end:
            raise ModelError(f"tensor {name!r} takes bytes {spans[name]}, but must start at {end}")
        first, end = spans[name]
        if is_wanted(name):
            if (type := entries[name].get("dtype", str)) not in FLOAT_TYPES:
                known = ", ".join(FLOAT_TYPES)
                raise UnsupportedError(f"tensor {name!r} has type {type}; lanewise reads {known}")
            shape = tuple(entries[name].list_of("shape", int))
            tensors.append(Stored(name, type, shape, file, start + first))
            if tensors[-1].size != end - first:
                raise ModelError(f"tensor {name!r} of shape {shape} has {end - first:,} bytes")
    if start + end != size:
        raise ModelError(f"it is damaged or cut short: it has {size:,} bytes, not {start + end:,}")
    return tensors
