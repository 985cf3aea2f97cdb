"""`CompiledModel`, LiteRT's newer interface: signatures that run from buffers to buffers."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from lanewise.api.settings import checked_settings
from lanewise.base import settings
from lanewise.base.errors import ArgumentError
from lanewise.compat.litert.options import Environment, HardwareAccelerator, Options
from lanewise.compat.litert.shared import InterpreterError, Shared, open_file
from lanewise.compat.litert.subgraph import Subgraph
from lanewise.compat.litert.tensor_buffer import TensorBuffer
from lanewise.formats.tflite import schema
from lanewise.graph import DType

#: What LiteRT calls the first subgraph of a file that has no signatures.
_UNNAMED = "<placeholder signature>"
_HOST_MEMORY = 1
Item = TypeVar("Item")


@dataclass(frozen=True)
class _Signature:
    key: str
    subgraph: Subgraph
    #: The name and index of each tensor.
    inputs: list[tuple[str, int]]
    outputs: list[tuple[str, int]]

    def layout(self, index: int) -> tuple[Sequence[int], DType]:
        self.subgraph.allocate()  # A result's shape follows from those of the inputs.
        return self.subgraph.shape(index), self.subgraph.value(index).dtype

    def details(self, index: int) -> dict[str, Any]:
        name, (shape, dtype) = self.subgraph.tables.tensors[index].name, self.layout(index)
        return {"name": name, "index": index, "dtype": dtype.name, "shape": list(shape)}

    def requirements(self, index: int) -> dict[str, Any]:
        shape, dtype = self.layout(index)
        return {"buffer_size": math.prod(shape) * dtype.itemsize, "supported_types": [_HOST_MEMORY]}

    def buffer(self, index: int) -> TensorBuffer:
        return TensorBuffer(np.zeros(*self.layout(index)))

    def run(self, inputs: Sequence[TensorBuffer], outputs: Sequence[TensorBuffer]) -> None:
        subgraph = self.subgraph
        if (len(inputs), len(outputs)) != (len(self.inputs), len(self.outputs)):
            raise InterpreterError(
                f"{self.key!r} takes {len(self.inputs)} buffers and fills {len(self.outputs)}, "
                f"but got {len(inputs)} and {len(outputs)}"
            )
        for (_, index), buffer in zip(self.inputs, inputs, strict=True):
            shape = tuple(subgraph.shape(index))
            is_flat = buffer.shape == (math.prod(shape),)
            if buffer.shape != shape and not is_flat:
                subgraph.resize(index, buffer.shape, strict=True)
        subgraph.allocate()
        for (name, index), buffer in zip(self.inputs, inputs, strict=True):
            own = subgraph.value(index)
            _check_type(name, buffer, own.dtype)
            subgraph.set(index, buffer.view(own.shape, own.dtype))
        subgraph.invoke()
        for (name, index), buffer in zip(self.outputs, outputs, strict=True):
            result = subgraph.value(index)
            _check_type(name, buffer, result.dtype)
            buffer.view(result.shape, result.dtype)[...] = result
            if result.size != math.prod(buffer.shape):
                buffer.shape = result.shape


class CompiledModel:
    """Runs a .tflite model. As with LiteRT's, one thread at a time may use it.

    >>> model = CompiledModel.from_file("tiny_ad_f32.tflite")
    >>> inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    >>> inputs[0].write(np.zeros(640, np.float32))
    >>> model.run_by_index(0, inputs, outputs)
    >>> outputs[0].read(640, np.float32).shape
    (640,)
    """

    def __init__(self, shared: Shared, environment: Environment | None) -> None:
        self.environment = environment or Environment.create()
        self._signatures = _signatures_of(shared)
        # A program may try one accelerator after another, so a refusal must come now. Of several
        # signatures it may never call the one that is refused.
        if len(self._signatures) == 1:
            with suppress(InterpreterError):  # The file's sizes may be mere placeholders.
                self._signatures[0].subgraph.allocate()

    @classmethod
    def from_file(
        cls,
        model_path: str | os.PathLike[str],
        hardware_accel: HardwareAccelerator | None = None,
        environment: Environment | None = None,
        options: Options | None = None,
    ) -> CompiledModel:
        return cls(_opened(model_path, None, hardware_accel, options), environment)

    @classmethod
    def from_buffer(
        cls,
        model_data: bytes,
        hardware_accel: HardwareAccelerator | None = None,
        environment: Environment | None = None,
        options: Options | None = None,
    ) -> CompiledModel:
        return cls(_opened(None, model_data, hardware_accel, options), environment)

    def __enter__(self) -> CompiledModel:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._signatures = []

    def is_fully_accelerated(self) -> bool:
        """Whether every step of every signature is on a kernel."""
        return all(x.subgraph.is_on_kernels() for x in self._signatures)

    def get_num_signatures(self) -> int:
        return len(self._signatures)

    def get_signature_index(self, key: str) -> int:
        """An empty key is the first, and an unknown one gives −1."""
        return next((at for at, x in enumerate(self._signatures) if key in ("", x.key)), -1)

    def get_signature_by_index(self, index: int) -> dict[str, Any]:
        key = self._at(index).key
        return {"key": key, **self.get_signature_list()[key]}

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            x.key: {"inputs": [*dict(x.inputs)], "outputs": [*dict(x.outputs)]}
            for x in self._signatures
        }

    def get_input_tensor_details(self, signature_key: str) -> dict[str, Any]:
        signature = self._named(signature_key)
        return {name: signature.details(index) for name, index in signature.inputs}

    def get_output_tensor_details(self, signature_key: str) -> dict[str, Any]:
        signature = self._named(signature_key)
        return {name: signature.details(index) for name, index in signature.outputs}

    def get_input_buffer_requirements(
        self, input_index: int, signature_index: int = 0
    ) -> dict[str, Any]:
        signature = self._at(signature_index)
        return signature.requirements(_item(signature.inputs, input_index, "input")[1])

    def get_output_buffer_requirements(
        self, output_index: int, signature_index: int = 0
    ) -> dict[str, Any]:
        signature = self._at(signature_index)
        return signature.requirements(_item(signature.outputs, output_index, "output")[1])

    def create_input_buffers(self, signature_index: int) -> list[TensorBuffer]:
        signature = self._at(signature_index)
        return [signature.buffer(index) for _, index in signature.inputs]

    def create_output_buffers(self, signature_index: int) -> list[TensorBuffer]:
        signature = self._at(signature_index)
        return [signature.buffer(index) for _, index in signature.outputs]

    def create_input_buffer_by_name(self, signature_key: str, input_name: str) -> TensorBuffer:
        signature = self._named(signature_key)
        return signature.buffer(_entry(dict(signature.inputs), input_name, "input"))

    def create_output_buffer_by_name(self, signature_key: str, output_name: str) -> TensorBuffer:
        signature = self._named(signature_key)
        return signature.buffer(_entry(dict(signature.outputs), output_name, "output"))

    def resize_input_tensor(
        self, input_index: int, dims: Sequence[int], signature_index: int = 0, strict: bool = True
    ) -> None:
        signature = self._at(signature_index)
        _, index = _item(signature.inputs, input_index, "input")
        signature.subgraph.resize(index, tuple(map(int, dims)), strict)

    def resize_input_tensor_by_name(
        self, signature_key: str, input_name: str, dims: Sequence[int], strict: bool = True
    ) -> None:
        names = self.get_signature_list().get(signature_key, {}).get("inputs", [])
        if input_name not in names:
            raise ArgumentError(f"signature {signature_key!r} has no input {input_name!r}: {names}")
        at = self.get_signature_index(signature_key)
        self.resize_input_tensor(names.index(input_name), dims, at, strict)

    def run_by_index(
        self,
        signature_index: int,
        input_buffers: Sequence[TensorBuffer],
        output_buffers: Sequence[TensorBuffer],
    ) -> None:
        self._at(signature_index).run(input_buffers, output_buffers)

    def run_by_name(
        self,
        signature_key: str,
        input_map: Mapping[str, TensorBuffer],
        output_map: Mapping[str, TensorBuffer],
    ) -> None:
        signature = self._named(signature_key)
        signature.run(
            [_entry(input_map, name, "buffer for input") for name, _ in signature.inputs],
            [_entry(output_map, name, "buffer for output") for name, _ in signature.outputs],
        )

    def _at(self, index: int) -> _Signature:
        return _item(self._signatures, index, "signature")

    def _named(self, key: str) -> _Signature:
        return (
            _entry({x.key: x for x in self._signatures}, key, "signature") if key else self._at(0)
        )


def _opened(
    path: str | os.PathLike[str] | None,
    content: bytes | None,
    accelerators: HardwareAccelerator | None,
    options: Options | None,
) -> Shared:
    if options is not None and accelerators is not None:
        raise ArgumentError("give either options or hardware_accel, but not both")
    options = options or Options(accelerators or HardwareAccelerator.CPU)
    allowed = HardwareAccelerator(int(options.hardware_accelerators))
    if allowed == HardwareAccelerator.NPU:
        raise InterpreterError("lanewise runs on no NPU: allow HardwareAccelerator.CPU as well")
    is_gpu = HardwareAccelerator.GPU in allowed and HardwareAccelerator.CPU not in allowed
    threads = max(options.cpu_options.num_threads, 0) or None
    try:
        chosen = checked_settings(threads, None, "gpu" if is_gpu else None)
        return Shared(open_file(path, content), settings.current().overridden(**chosen), False)
    except ValueError as error:
        raise InterpreterError(str(error)) from None


def _signatures_of(shared: Shared) -> list[_Signature]:
    def ends(maps: Iterable[schema.TensorMap]) -> list[tuple[str, int]]:
        return [(x.name, x.tensor_index) for x in maps]

    if not (listed := shared.file.model.signature_defs):
        main = Subgraph(shared, 0)
        sides = (main.tables.inputs, main.tables.outputs)
        inputs, outputs = ([(main.tables.tensors[at].name, at) for at in side] for side in sides)
        return [_Signature(_UNNAMED, main, inputs, outputs)]
    return [
        _Signature(
            x.signature_key, Subgraph(shared, x.subgraph_index), ends(x.inputs), ends(x.outputs)
        )
        for x in listed
    ]


def _check_type(name: str, buffer: TensorBuffer, dtype: DType) -> None:
    if buffer.dtype != dtype:
        raise InterpreterError(f"{name!r} is {dtype}, but its buffer is {buffer.dtype}")


def _item(items: Sequence[Item], index: int, what: str) -> Item:
    if not 0 <= index < len(items):
        raise InterpreterError(f"there is no {what} {index}: there are {len(items)}")
    return items[index]


def _entry(entries: Mapping[str, Item], key: str, what: str) -> Item:
    if key not in entries:
        raise InterpreterError(f"there is no {what} {key!r}, only {list(entries)}")
    return entries[key]
