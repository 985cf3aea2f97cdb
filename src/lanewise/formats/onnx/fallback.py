"""The long tail: a trusted node without a translation becomes one step on `onnx.reference`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from lanewise.base.errors import ArgumentError, UnsupportedError
from lanewise.formats.onnx import trusted
from lanewise.formats.onnx.signatures import Value
from lanewise.formats.onnx.structure import Call, Declared
from lanewise.formats.onnx.tensors import dtype_of
from lanewise.graph import Builder, Dim, DType, Expr, NDArray, Tensor
from lanewise.graph.dims import evaluate
from lanewise.ops.long_tail import OnNumpy, Result

#: Shape inference is shown the values of constants up to this size.
_LARGEST_SHOWN = 64


@dataclass(frozen=True)
class OnReference(OnNumpy):
    @property
    def is_fallback(self) -> bool:
        return True


def check_attributes(call: Call) -> None:
    """One that the format doesn't know is the file's fault, and not something that we lack."""
    schema = trusted.schema_of(call)
    if unknown := schema and sorted(call.attributes.keys() - schema.attributes.keys()):
        raise ArgumentError(f"it has no attribute {unknown[0]!r} in opset {call.opset}")


def can_run(call: Call, inputs: Sequence[Value] = ()) -> bool:
    """Whether the operator is one that `onnx` knows and is trusted with, on tensors alone."""
    is_known = call.operator in trusted.ROWS and trusted.schema_of(call) is not None
    self_contained = not any(body.captured for body in call.bodies)
    on_tensors = all(x is None or isinstance(x, Tensor) for x in inputs)
    return is_known and self_contained and on_tensors


def apply(
    b: Builder, call: Call, inputs: Sequence[Value], declared: Mapping[str, Declared]
) -> list[Tensor | None]:
    tensors = {f"x{at}": x for at, x in enumerate(inputs) if isinstance(x, Tensor)}
    _require_trusted(call, (x.dtype for x in tensors.values()))
    step = _Step(call, tensors)
    op = OnReference(f"onnx.reference:{call.operator}", step, step.results(declared))
    _require_trusted(call, (dtype for _, dtype in op.results))
    results = iter(b.apply_all(op, *tensors.values()))
    return [next(results) if name else None for name in call.outputs]


def _require_trusted(call: Call, types: Iterable[DType]) -> None:
    if untested := trusted.traits_of(call, types) - trusted.ROWS[call.operator].traits():
        raise UnsupportedError(
            f"the model needs {call.operator} with {', '.join(sorted(untested))}"
        )


class _Step:
    """A model of one node."""

    def __init__(self, call: Call, inputs: dict[str, Tensor]) -> None:
        self._call, self._inputs = call, inputs
        self._outputs = [f"y{at}" if name else "" for at, name in enumerate(call.outputs)]
        open_sizes = {size for x in inputs.values() for size in x.shape if isinstance(size, Expr)}
        self._symbols: dict[str, Dim] = {f"size {size}": size for size in open_sizes}

    def __call__(self, *arrays: NDArray) -> list[NDArray]:
        evaluator = self._evaluator
        try:
            with np.errstate(all="ignore"):
                # Some of its operators write to their inputs.
                feeds = {name: x.copy() for name, x in zip(self._inputs, arrays, strict=True)}
                return [*map(np.asarray, evaluator.run(None, feeds))]
        except MemoryError:
            raise
        except Exception as error:
            raise ArgumentError(f"onnx.reference failed: {error}") from error

    def results(self, declared: Mapping[str, Declared]) -> tuple[Result, ...]:
        """By ONNX's shape inference. Failing that, the ranks are the file's or a trial run's."""
        try:
            onnx.checker.check_node(self._node, self._context())
            inferred = onnx.shape_inference.infer_shapes(self._model(shown=True), True, True)
        except Exception as error:
            raise ArgumentError(str(error).strip()) from None
        described = [output.type for output in inferred.graph.output]
        if any(kind.WhichOneof("value") not in (None, "tensor_type") for kind in described):
            raise UnsupportedError(f"{self._call} gives something other than tensors")
        types = [kind.tensor_type for kind in described]
        if all(kind.elem_type and kind.HasField("shape") for kind in types):
            return tuple((self._shape(kind.shape), dtype_of(kind.elem_type)) for kind in types)
        stated = [declared.get(name, Declared(name)) for name in self._call.outputs if name]
        ranked = [((None,) * len(x.shape), x.dtype) for x in stated if x.dtype and x.shape]
        if len(ranked) == len(stated):
            return tuple(ranked)
        trial = self(*map(_example, self._inputs.values()))
        return tuple(((None,) * y.ndim, y.dtype) for y in trial)

    def _shape(self, shape: Any) -> tuple[Dim | None, ...]:
        return tuple(
            dim.dim_value if dim.HasField("dim_value") else self._symbols.get(dim.dim_param)
            for dim in shape.dim
        )

    @cached_property
    def _evaluator(self) -> Any:
        try:
            return ReferenceEvaluator(self._model(shown=False))
        except Exception as error:
            raise UnsupportedError(f"onnx.reference can't run {self._call}: {error}") from None

    @cached_property
    def _node(self) -> onnx.NodeProto:
        domain, _, operator = self._call.operator.rpartition(".")
        names = [f"x{at}" for at in range(len(self._call.inputs))]
        inputs = [name if name in self._inputs else "" for name in names]
        node = helper.make_node(operator, inputs, self._outputs, domain=domain)
        for name, attribute in self._call.attributes.items():
            if isinstance(attribute.value, np.ndarray):  # It may have come from another file.
                array = numpy_helper.from_array(attribute.value)
                node.attribute.append(helper.make_attribute(name, array))
            else:
                node.attribute.add().ParseFromString(bytes(attribute.encoded))
                node.attribute[-1].name = name
        return node

    @cached_property
    def _opsets(self) -> dict[str, int]:
        newest = onnx.defs.onnx_opset_version()
        inner = (call for body in self._call.bodies for call in body.all_calls())
        used = {call.operator.rpartition(".")[0]: call.opset for call in (*inner, self._call)}
        return {**used, "": min(used.get("", newest), newest)}

    def _context(self) -> Any:
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = onnx.IR_VERSION, self._opsets
        return context

    def _model(self, *, shown: bool) -> onnx.ModelProto:
        inputs, constants = [], []
        for name, x in self._inputs.items():
            if shown and x.data is not None and x.data.size <= _LARGEST_SHOWN:
                constants.append(numpy_helper.from_array(x.data, name))
            else:
                shape = [f"size {size}" if isinstance(size, Expr) else size for size in x.shape]
                code = helper.np_dtype_to_tensor_dtype(x.dtype)
                inputs.append(helper.make_tensor_value_info(name, code, shape))
        outputs = [onnx.ValueInfoProto(name=name) for name in self._outputs if name]
        graph = helper.make_graph([self._node], "step", inputs, outputs, constants)
        opsets = [helper.make_opsetid(*entry) for entry in self._opsets.items()]
        return helper.make_model(graph, opset_imports=opsets)


def _example(x: Tensor) -> NDArray:
    if x.data is not None:
        return x.data
    shape = [
        max(evaluate(size, dict.fromkeys(size.symbols, 8)), 1) if isinstance(size, Expr) else size
        for size in x.shape
    ]
    return np.ones(shape, x.dtype)
