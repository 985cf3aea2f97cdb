"""A decoded file, and what its tables mean."""

from typing import Any

import numpy as np

from lanewise.base.errors import ModelError
from lanewise.formats.tflite import schema
from lanewise.formats.tflite.builtins import OPTIONS
from lanewise.formats.tflite.flatbuffer import Variant, decode
from lanewise.graph import NDArray


class File:
    def __init__(self, data: bytes) -> None:
        if data[4:8] != schema.IDENTIFIER:
            found, expected = bytes(data[4:8]), schema.IDENTIFIER
            raise ModelError(f"not a .tflite model: bytes 4 to 8 are {found!r}, not {expected!r}")
        self.data = data
        self.model = decode(schema.Model, data)

    @property
    def entry_points(self) -> list[int]:
        """The subgraphs that a program can call: the first, and that of each signature."""
        return sorted({0, *(x.subgraph_index for x in self.model.signature_defs)})

    def buffer(self, index: int) -> NDArray | None:
        """The bytes of a buffer, unless it is empty."""
        if index >= len(self.model.buffers):
            if index == 0:
                return None
            raise ModelError(f"buffer {index} is not among the {len(self.model.buffers)} buffers")
        buffer = self.model.buffers[index]
        content = self._part(buffer.offset, buffer.size) if buffer.offset > 1 else buffer.data
        return content if content is not None and content.size else None

    def kind(self, operator: schema.Operator) -> str:
        """The name of a builtin operator, or "CUSTOM"."""
        return self.model.operator_codes[operator.opcode_index].builtin

    def name(self, operator: schema.Operator) -> str:
        code = self.model.operator_codes[operator.opcode_index]
        return code.custom_code if code.builtin == "CUSTOM" else code.builtin

    def label(self, subgraph: int, position: int) -> str:
        """How messages and profiles call an operator."""
        name = self.name(self.model.subgraphs[subgraph].operators[position])
        shown = name if name.isprintable() else repr(name)
        return f"{shown} #{position}" + (f" of subgraph {subgraph}" if subgraph else "")

    def stored_options(self, operator: schema.Operator) -> Variant | None:
        """Options of another operator's type count as none, as they do in LiteRT."""
        if (described := OPTIONS.get(self.kind(operator))) is None:
            return None
        given = (
            operator.builtin_options_2 if described.in_second_union else operator.builtin_options
        )
        return given if given and given.member == described.member else None

    def options(self, operator: schema.Operator) -> dict[str, Any]:
        if given := self.stored_options(operator):
            return given.fields
        described = OPTIONS.get(self.kind(operator))
        return {k: slot.default for k, slot in described.table.slots.items()} if described else {}

    def custom_options(self, operator: schema.Operator) -> bytes:
        if (offset := operator.large_custom_options_offset) > 1:
            return self._part(offset, operator.large_custom_options_size).tobytes()
        return b"" if operator.custom_options is None else operator.custom_options.tobytes()

    def callees(self, operator: schema.Operator) -> list[int]:
        """The subgraphs that an operator runs."""
        return [v for name, v in self.options(operator).items() if name.endswith("subgraph_index")]

    def of_kind(self, kind: str, subgraph: int) -> list[schema.Operator]:
        return [x for x in self.model.subgraphs[subgraph].operators if self.kind(x) == kind]

    def initialisers(self, subgraph: int) -> list[int]:
        """The subgraphs that this one runs once, before its first call."""
        return [self.callees(x)[0] for x in self.of_kind("CALL_ONCE", subgraph)]

    def reached_from(self, subgraph: int) -> list[int]:
        """`subgraph`, and all that it runs in turn."""
        reached, seen = [subgraph], {subgraph}
        for caller in reached:
            for operator in self.model.subgraphs[caller].operators:
                reached += [index for index in self.callees(operator) if index not in seen]
                seen.update(self.callees(operator))
        return reached

    def _part(self, offset: int, size: int) -> NDArray:
        if offset + size > len(self.data):
            raise ModelError(
                f"the file is cut short: it has data up to offset {offset + size}, "
                f"but is {len(self.data)} bytes long"
            )
        return np.frombuffer(self.data, np.uint8, size, offset)
