"""One of Dynamo's graphs as a function that can be exported: tensors in, new tensors out."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from lanewise.api.pytorch.exporting import Exported, exported
from lanewise.api.pytorch.fast_paths import SpelledOut
from lanewise.api.pytorch.layouts import Layout, formula_of
from lanewise.base.errors import UnsupportedError

#: These would not follow `torch.manual_seed`.
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


class Captured:
    """What Dynamo knows of a graph. Arguments and results go by their positions."""

    def __init__(self, module: Any, examples: Sequence[Any]) -> None:
        self.module = module
        holders = module.graph.find_nodes(op="placeholder")
        fakes = [node.meta["example_value"] for node in holders]
        returned = [node.meta["example_value"] for node in module.graph.output_node().args[0]]
        for x in (*examples, *returned):
            _require_plain(x)
        if kinds := {type(x) for _, x in _tensors(examples)} - {torch.Tensor, torch.nn.Parameter}:
            raise UnsupportedError(f"it takes a {kinds.pop().__name__}")
        if any("as_strided" in str(node.target) for node in module.graph.nodes):
            raise UnsupportedError("it depends on the strides of a tensor")
        self.shapes = {at: tuple(map(formula_of, x.shape)) for at, x in _tensors(fakes)}
        #: The argument and axis that give each symbol, and the symbols that are arguments.
        self.axes = {
            size: (at, axis)
            for at, shape in self.shapes.items()
            for axis, size in enumerate(shape)
            if not isinstance(size, int)
        }
        self.integers = {at: formula_of(x) for at, x in enumerate(fakes) if at not in self.shapes}
        self.used = [at for at, node in enumerate(holders) if node.users]
        #: Python's floats arrive as tensors, of which the graph takes `item()`.
        self.floats = [at for at in self.used if holders[at].meta["grapharg"].pass_arg_as_tensor]
        self.weights = [at for at in self.used if _is_weight(holders[at], examples[at])]
        #: The arguments that have a gradient's history when the graph ends.
        self.with_history = {at for at, x in _tensors(fakes) if x.grad_fn is not None}
        #: A `Layout` for a tensor, and a formula for a number.
        self.results = [
            Layout.of(x, fakes, returned) if isinstance(x, torch.Tensor) else formula_of(x)
            for x in returned
        ]
        self.computed = [
            at for at, x in enumerate(self.results) if isinstance(x, Layout) and x.base is None
        ]
        self.needs_gradients = any(x.grad_fn is not None for _, x in _tensors([*fakes, *returned]))
        switches = module.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
        #: The mode in which the graph leaves gradients, if it sets that.
        self.grad_mode = switches[-1].args[0] if switches else None


class Function(torch.nn.Module):  # type: ignore[misc]
    """Takes the arguments `fed`, and gives the computed results and then the written arguments.

    The floats in `constants` keep the values that they have in `arguments`.
    """

    def __init__(
        self, graph: Captured, arguments: Sequence[Any], constants: Collection[int]
    ) -> None:
        super().__init__()
        self.training, self._graph = False, graph
        self.numbers = {at: np.float64(arguments[at]) for at in constants}
        self._settled: dict[int, Any] = {at: arguments[at] for at in graph.integers} | self.numbers
        opened = {at: x for at, x in graph.integers.items() if not isinstance(x, int)}
        self._from_axes = {at: graph.axes[x] for at, x in opened.items() if x in graph.axes}
        self.fed = [
            at
            for at in range(len(arguments))
            if (at in graph.shapes and at not in constants)
            or (at in opened and at in graph.used and at not in self._from_axes)
        ]
        self.written: list[int] = []

    def forward(self, inputs: list[Any]) -> list[Any]:
        values = self._settled | dict(zip(self.fed, inputs, strict=True))
        values |= {at: values[of].shape[axis] for at, (of, axis) in self._from_axes.items()}
        values |= {at: values[at].clone() for at in self.written}
        with SpelledOut() if torch.onnx.is_in_onnx_export() else nullcontext():
            results = self._graph.module(*(values[at] for at in range(len(values))))
        return [results[at] for at in self._graph.computed] + [values[at] for at in self.written]

    def exported(self, arguments: Sequence[Any]) -> Exported:
        """The exporter drops writes to inputs. Once they are known, they go to copies instead."""
        given = [arguments[at] for at in self.fed]
        examples = [_stand_in(x) if isinstance(x, torch.Tensor) else x for x in given]
        result = exported(self, [examples], [[*map(self._open_sizes, self.fed)]] if given else None)
        signature = result.program.graph_signature
        if targets := set(signature.user_inputs_to_mutate.values()):
            names = zip(self.fed, signature.user_inputs, strict=True)
            self.written = [at for at, name in names if name in targets]
            return self.exported(arguments)
        if any(node.op_type.startswith(_RANDOM) for node in result.proto.graph.node):
            raise UnsupportedError("it draws random numbers")
        return result

    def _open_sizes(self, at: int) -> Any:
        if at not in self._graph.shapes:
            return torch.export.Dim.DYNAMIC
        sizes = enumerate(self._graph.shapes[at])
        return {axis: torch.export.Dim.DYNAMIC for axis, n in sizes if not isinstance(n, int)}


def _stand_in(x: Any) -> Any:
    """The exporter reads no values, and can't take arguments that share memory."""
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype)


def _tensors(values: Sequence[Any]) -> list[tuple[int, Any]]:
    return [(at, x) for at, x in enumerate(values) if isinstance(x, torch.Tensor)]


def _require_plain(x: Any) -> None:
    if not isinstance(x, torch.Tensor | torch.SymInt | int):
        raise UnsupportedError(f"it takes or gives a {type(x).__name__}")
    if isinstance(x, torch.Tensor):
        if x.device.type != "cpu":
            raise UnsupportedError(f"it has a tensor on {x.device}, and not on the CPU")
        if x.layout != torch.strided or x.is_nested or x.is_quantized or x.is_complex():
            raise UnsupportedError(
                "it takes or gives a sparse, nested, quantised or complex tensor"
            )


def _is_weight(node: Any, example: Any) -> bool:
    """A parameter or buffer, unless it is a table of embeddings, which packing would not help."""
    is_static = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    is_table = all(user.target is torch.nn.functional.embedding for user in node.users)
    return bool(is_static or isinstance(example, torch.nn.Parameter)) and not is_table
