"""Runs PyTorch's ONNX exporter, and keeps the weights apart from the graph that it writes."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch

from lanewise.api.loading import WithData, load
from lanewise.api.model import Model
from lanewise.api.pytorch.translations import TRANSLATIONS, ir
from lanewise.base.errors import UnsupportedError
from lanewise.graph import NDArray

_SHORT, _LONG = ir.DataType.BFLOAT16, ir.DataType.FLOAT


@dataclass(frozen=True)
class Exported:
    """An ONNX graph that takes its weights as inputs."""

    proto: onnx.ModelProto
    #: PyTorch's own description, after its decompositions.
    program: Any
    #: The module's own weights.
    weights: Mapping[str, NDArray]

    def loaded(self, weights: Mapping[str, NDArray], options: Mapping[str, Any]) -> Model:
        """With copies of these inputs as constants. They are external data, which has no limit."""
        proto = onnx.ModelProto()
        proto.CopyFrom(self.proto)
        del proto.graph.input[:]
        proto.graph.input.extend(x for x in self.proto.graph.input if x.name not in weights)
        for name, array in weights.items():
            code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = proto.graph.initializer.add(name=name, dims=array.shape, data_type=code)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=name)
        files = {name: array.tobytes() for name, array in weights.items()}
        return load(WithData(proto.SerializeToString(), files), **options)


def exported(module: Any, examples: Sequence[Any], dynamic_shapes: Any) -> Exported:
    """The exporter's optimiser is left out: it would fold weights, and our passes do its work."""
    try:
        with _quietly(), torch.no_grad():
            result = torch.onnx.export(
                module,
                tuple(examples),
                kwargs={},  # Otherwise a last example that is a dict would stand for them.
                dynamic_shapes=dynamic_shapes,
                dynamo=True,
                custom_translation_table=TRANSLATIONS,
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise UnsupportedError(f"PyTorch can't export it to ONNX: {_cause(error)}") from error
    learning = torch.ops.aten._native_batch_norm_legit_functional.default
    if result.exported_program.graph.find_nodes(op="call_function", target=learning):
        raise UnsupportedError("the exporter mistranslates a batch norm in training: call eval()")
    graph = result.model.graph
    weights = {name: _wide(x.const_value) for name, x in graph.initializers.items()}
    graph.inputs.extend([graph.initializers.pop(name) for name in weights])
    _widen(result.model)
    return Exported(result.model_proto, result.exported_program, weights)


def as_array(tensor: Any) -> NDArray:
    """A view where that can be. `Tensor.numpy` would forbid the tensor to grow ever after."""
    tensor = tensor.detach().resolve_neg()
    return np.from_dlpack(tensor.float() if tensor.dtype == torch.bfloat16 else tensor)


def _wide(tensor: Any) -> NDArray:
    array: NDArray = tensor.numpy()
    return array.astype(np.float32) if tensor.dtype == _SHORT else array


def _widen(model: Any) -> None:
    """Puts float32 for bfloat16, which has no kernels and is no type of NumPy's."""
    values = [*model.graph.inputs]
    for graph in (model.graph, *model.functions.values()):
        for node in ir.traversal.RecursiveGraphIterator(graph):
            values += node.outputs
            for name, attribute in list(node.attributes.items()):
                if name in ("to", "dtype") and attribute.value == _SHORT:
                    node.attributes[name] = ir.AttrInt64(name, _LONG)
                elif getattr(attribute.value, "dtype", None) == _SHORT:
                    node.attributes[name] = ir.AttrTensor(name, ir.tensor(_wide(attribute.value)))
    for value in values:
        if value.dtype == _SHORT:
            value.dtype = _LONG


def _cause(error: BaseException) -> str:
    """The exporter's own message is pages of advice."""
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter logs each optional package that is missing, and warns of its own internals."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        logger.setLevel(level)
