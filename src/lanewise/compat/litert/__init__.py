"""A drop-in for `ai_edge_litert` and `tflite_runtime`: `Interpreter`, and `CompiledModel`."""

from __future__ import annotations

import enum
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from lanewise.api.settings import checked_settings
from lanewise.base import settings
from lanewise.base.errors import ArgumentError
from lanewise.compat.litert.compiled_model import CompiledModel
from lanewise.compat.litert.details import operator_details, signature_details, tensor_details
from lanewise.compat.litert.options import (
    CpuKernelMode,
    CpuOptions,
    Environment,
    EnvironmentOptions,
    GpuOptions,
    HardwareAccelerator,
    IntelOpenVinoOptions,
    Options,
    QualcommOptions,
)  # fmt: skip
from lanewise.compat.litert.shared import InterpreterError, Shared, open_file
from lanewise.compat.litert.subgraph import Subgraph
from lanewise.compat.litert.tensor_buffer import TensorBuffer
from lanewise.graph import NDArray

__all__ = [
    "CompiledModel", "CpuKernelMode", "CpuOptions", "Delegate", "Environment", "EnvironmentOptions",
    "GpuOptions", "HardwareAccelerator", "IntelOpenVinoOptions", "Interpreter",
    "InterpreterWithCustomOps", "OpResolverType", "Options", "QualcommOptions", "SignatureRunner",
    "TensorBuffer", "load_delegate",
]  # fmt: skip


class OpResolverType(enum.Enum):
    """Accepted, and all the same: lanewise has one set of kernels."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class _DelegateError(ArgumentError, OSError):
    """Programs catch either, and then go on without the delegate."""


class Delegate:
    def __init__(self, library: str, options: Mapping[str, Any] | None = None) -> None:
        raise _DelegateError(f"Failed to load delegate from {library}: lanewise has no delegates")


def load_delegate(library: str, options: Mapping[str, Any] | None = None) -> Delegate:
    return Delegate(library, options)


class Interpreter:
    """Runs a .tflite model. As with LiteRT's, one thread at a time may use it.

    >>> interpreter = Interpreter("tiny_ad_f32.tflite")
    >>> interpreter.allocate_tensors()
    >>> (x,), (y,) = interpreter.get_input_details(), interpreter.get_output_details()
    >>> interpreter.set_tensor(x["index"], np.zeros(x["shape"], x["dtype"]))
    >>> interpreter.invoke()
    >>> interpreter.get_tensor(y["index"]).shape
    (1, 640)
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Delegate] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
    ) -> None:
        # By name, since a program may still hold LiteRT's own enumeration.
        if getattr(experimental_op_resolver_type, "name", None) not in OpResolverType.__members__:
            raise ArgumentError(f"Unrecognized op resolver type: {experimental_op_resolver_type}")
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < 1):
            raise ArgumentError(f"num_threads is {num_threads!r}, but should be an int >= 1")
        if experimental_delegates:
            raise ArgumentError("experimental_delegates must be empty: lanewise has no delegates")
        self._file = open_file(model_path, model_content)
        self._compresses_zero_points = experimental_compress_quantization_zero_points
        chosen = settings.current().overridden(**checked_settings(num_threads, None, None))
        shared = Shared(self._file, chosen, experimental_preserve_all_tensors)
        self._subgraphs = [Subgraph(shared, at) for at in range(len(self._file.model.subgraphs))]
        self._main = self._subgraphs[0]
        #: The arrays from `tensor` that are still alive.
        self._views: list[weakref.ref[NDArray]] = []

    @property
    def experimental_compress_quantization_zero_points(self) -> bool:
        return self._compresses_zero_points

    def allocate_tensors(self) -> None:
        """Compiles the model, unless it has been compiled for these or for open sizes."""
        self._ensure_safe()
        self._main.allocate()

    def resize_tensor_input(self, input_index: int, tensor_size: Any, strict: bool = False) -> None:
        self._ensure_safe()
        shape = np.array(tensor_size, np.int32)
        if shape.ndim != 1:
            raise ArgumentError(f"Shape should be 1D instead of {shape.ndim}.")
        self._main.resize(input_index, tuple(shape.tolist()), strict)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self._main.set(tensor_index, value)

    def invoke(self) -> None:
        if self._views:
            self._ensure_safe()
        self._main.invoke()

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Any:
        """A copy of any tensor. One that the last run did not keep is computed now."""
        subgraph = self._subgraph(subgraph_index) if subgraph_index else self._main
        return subgraph.copy_of(tensor_index)

    def tensor(self, tensor_index: int) -> Callable[[], NDArray]:
        """A function that gives the tensor's own memory. Let go of that before the next run."""

        live, views = self._main.live, self._views

        def view() -> NDArray:
            # By way of a memoryview, so that slices of the array keep it alive.
            array = np.asarray(live(tensor_index).data)
            views.append(weakref.ref(array, views.remove))
            return array

        return view

    def reset_all_variables(self) -> None:
        self._main.reset_variables()

    def num_subgraphs(self) -> int:
        return len(self._subgraphs)

    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._get_tensor_details(index, 0) for index in self._main.tables.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [self._get_tensor_details(index, 0) for index in self._main.tables.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        count = len(self._subgraph(subgraph_index).tables.tensors)
        return [self._get_tensor_details(index, subgraph_index) for index in range(count)]

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {side: list(tensors) for side, tensors in signature.items()}
            for key, signature in self._get_full_signature_list().items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        keys = list(self._get_full_signature_list())
        if signature_key is None and len(keys) != 1:
            raise ArgumentError(f"signature_key is None, but the model has the signatures {keys}")
        return SignatureRunner(self, keys[0] if signature_key is None else signature_key)

    # LiteRT does not publish the next four, but programs call them.

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return signature_details(self._file)

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int) -> dict[str, Any]:
        subgraph = self._subgraph(subgraph_index)
        index = subgraph.checked(tensor_index)
        stored, shape = subgraph.tables.tensors[index], subgraph.shape(index)
        return tensor_details(stored, index, shape, self._compresses_zero_points)

    def _get_op_details(self, op_index: int) -> dict[str, Any]:
        if not 0 <= op_index < len(self._main.tables.operators):
            raise ArgumentError(f"Invalid node index {op_index}")
        return operator_details(self._file, int(op_index))

    def _get_ops_details(self) -> list[dict[str, Any]]:
        return list(map(self._get_op_details, range(len(self._main.tables.operators))))

    def _subgraph(self, index: int) -> Subgraph:
        if not 0 <= index < len(self._subgraphs):
            raise ArgumentError(f"Invalid subgraph index {index}: there are {len(self._subgraphs)}")
        return self._subgraphs[index]

    def _ensure_safe(self) -> None:
        """A view that outlived a run would show stale values, so it is an error here too."""
        if self._views:
            raise InterpreterError(
                "There is at least 1 reference to internal data in the interpreter: hold the "
                "function that tensor() returns, and not its array or a slice of that"
            )

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Interpreter can't be pickled, but a model from lanewise.load can")


class InterpreterWithCustomOps(Interpreter):
    """Native registerers are ignored. An operator is built in, or from `lanewise.custom_op`."""

    def __init__(self, custom_op_registerers: Sequence[Any] | None = None, **options: Any) -> None:
        super().__init__(**options)


class SignatureRunner:
    """Runs one signature on arrays by name, whatever their sizes."""

    def __init__(
        self, interpreter: Interpreter | None = None, signature_key: str | None = None
    ) -> None:
        if interpreter is None:
            raise ArgumentError("a signature runner needs an interpreter")
        subgraphs = {
            s.signature_key: s.subgraph_index for s in interpreter._file.model.signature_defs
        }
        if signature_key not in subgraphs:
            raise ArgumentError(
                f"Invalid signature_key {signature_key!r}: there are {[*subgraphs]}"
            )
        self._interpreter, self._index = interpreter, subgraphs[signature_key]
        self._inputs, self._outputs = interpreter._get_full_signature_list()[signature_key].values()

    def __call__(self, /, **inputs: Any) -> dict[str, NDArray]:
        if inputs.keys() != self._inputs.keys():
            raise ArgumentError(f"the inputs are {[*inputs]}, but must be {[*self._inputs]}")
        subgraph = self._interpreter._subgraph(self._index)
        for name, value in inputs.items():
            subgraph.resize(self._inputs[name], np.shape(value), strict=False)
        subgraph.allocate()
        for name, value in inputs.items():
            subgraph.set(self._inputs[name], value)
        subgraph.invoke()
        return {name: subgraph.copy_of(index) for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return self._details(self._inputs)

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return self._details(self._outputs)

    def _details(self, tensors: Mapping[str, int]) -> dict[str, dict[str, Any]]:
        describe = self._interpreter._get_tensor_details
        return {name: describe(index, self._index) for name, index in tensors.items()}
