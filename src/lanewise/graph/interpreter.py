"""Runs a graph on the operators' NumPy definitions."""

from collections.abc import Mapping, Sequence

import numpy as np

from lanewise.base import limits
from lanewise.base.errors import ArgumentError
from lanewise.graph.builder import Builder
from lanewise.graph.checks import SizeError, require_all
from lanewise.graph.dims import Expr, evaluate, with_sizes
from lanewise.graph.nodes import Graph, Node, run_reference
from lanewise.graph.tensor import NDArray, Tensor


class Evaluator(Builder):
    """Computes each node as it is added. What is built with it knows every size and every
    condition, and so assumes nothing."""

    is_eager = True

    def _folded(self, node: Node) -> tuple[Tensor, ...] | None:
        values = [x.value for x in node.inputs if x.value is not None]
        if len(values) < len(node.inputs):  # A reader goes on past what it can't translate.
            return None
        return tuple(map(known, run_reference(node.op, values, node.outputs)))


def known(array: NDArray) -> Tensor:
    """An array of any type as a constant."""
    array = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    return Tensor(array.shape, array.dtype, array)


def interpret(graph: Graph, arrays: Sequence[NDArray]) -> list[NDArray]:
    """The graph's results, given its inputs and then the values of its states."""
    given = (*graph.inputs, *(state.before for state in graph.states))
    values = dict(zip(given, arrays, strict=True))
    sizes: dict[str, int] = {}
    for tensor, array in values.items():
        learn_sizes(tensor, array.shape, sizes)
    require_all(graph.requirements, sizes)
    for node in graph.nodes:
        run_node(node, values, sizes)
        if node.unknowns:
            require_all(graph.requirements, sizes)
    return [np.array(value_of(tensor, values, sizes), order="C") for tensor in graph.results]


def run_node(node: Node, values: dict[Tensor, NDArray], sizes: dict[str, int]) -> None:
    """Adds the node's results to `values`, and the sizes that they reveal to `sizes`."""
    operands = [value_of(tensor, values, sizes) for tensor in node.inputs]
    for tensor in node.outputs:
        dims = [n for n in tensor.shape if not isinstance(n, Expr) or n.symbols <= sizes.keys()]
        limits.require_tensor([evaluate(n, sizes) for n in dims], tensor.dtype.itemsize)
    try:
        op = with_sizes(node.op, sizes) if node.op_symbols else node.op
        results = run_reference(op, operands, node.outputs)
    except SizeError as error:
        raise SizeError(str(error), node.origin) from None
    except ArgumentError as error:
        raise ArgumentError(f"{', '.join(node.origin) or node.op.name}: {error}") from None
    for tensor, array in zip(node.outputs, results, strict=True):
        values[tensor] = array
        if node.unknowns:
            learn_sizes(tensor, array.shape, sizes)


def value_of(tensor: Tensor, values: Mapping[Tensor, NDArray], sizes: Mapping[str, int]) -> NDArray:
    if tensor.value is None:
        return values[tensor]
    if not tensor.holds_sizes:
        return tensor.value
    numbers = [evaluate(dim, sizes) for dim in tensor.value.flat]
    return np.array(numbers, tensor.dtype).reshape(tensor.value.shape)


def learn_sizes(tensor: Tensor, shape: tuple[int, ...], sizes: dict[str, int]) -> None:
    """Notes the value of each symbol that stands alone in the tensor's shape, and is new."""
    for dim, size in zip(tensor.shape, shape, strict=True):
        if isinstance(dim, Expr) and dim.name:
            sizes.setdefault(dim.name, size)
