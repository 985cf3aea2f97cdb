"""`IOBinding`: the inputs of a run, and the memory that its results go to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.compat.onnxruntime.devices import require_cpu
from lanewise.compat.onnxruntime.errors import raising
from lanewise.compat.onnxruntime.values import OrtValue, OrtValueVector, array_at, described
from lanewise.graph import NDArray


class IOBinding:
    """What is bound is not copied: a run reads and writes the caller's memory."""

    def __init__(self, session: object = None) -> None:
        self.inputs: dict[str, Any] = {}
        #: Where each result is to be written, or None for a new array.
        self.destinations: dict[str, NDArray | None] = {}
        #: The results of the last run, or what has been bound since.
        self._outputs: dict[str, Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray) -> None:
        self.inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.inputs[name] = ortvalue.content

    @raising(RuntimeError)
    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self.inputs[name] = array_at(buffer_ptr, shape, element_type)

    @raising(RuntimeError)
    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without an address the result is a new array, on the CPU whatever `device_type` is."""
        destination = None
        if buffer_ptr is not None:
            require_cpu(device_type)
            if element_type is None or shape is None:
                raise ArgumentError(f"output {name!r} has an address, but no type or no shape")
            destination = array_at(buffer_ptr, shape, element_type)
        self.destinations[name] = self._outputs[name] = destination

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        destination = ortvalue.content if ortvalue.is_tensor() else None
        self.destinations[name] = self._outputs[name] = destination

    def get_outputs(self) -> list[OrtValue]:
        return [*map(OrtValue, self._outputs.values())]

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        return OrtValueVector(self.get_outputs())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [None if x is None else x.copy() for x in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        self.inputs = {}

    def clear_binding_outputs(self) -> None:
        self.destinations, self._outputs = {}, {}

    def synchronize_inputs(self) -> None:
        """Does nothing: there is no other device to wait for."""

    synchronize_outputs = synchronize_inputs

    def deliver(self, results: Sequence[Any]) -> None:
        """Takes a run's results. If one doesn't fit its destination, none is written."""
        outputs = dict(zip(self.destinations, results, strict=True))
        copies = {
            name: destination
            for name, destination in self.destinations.items()
            if destination is not None and destination is not outputs[name]
        }
        for name, to in copies.items():
            result = np.asarray(outputs[name])
            if (to.shape, to.dtype) != (result.shape, result.dtype) or not to.flags.writeable:
                raise ArgumentError(
                    f"output {name!r} is {described(result)}, but is bound to {described(to)}"
                )
        for name, to in copies.items():
            to[...] = outputs[name]
        self._outputs = outputs | copies
