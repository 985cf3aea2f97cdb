"""Builds a graph node by node, checking shapes and folding constants on the way."""

from collections.abc import Sequence
from typing import ClassVar, TypeAlias

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.base.limits import MOST_AXES
from lanewise.graph.checks import Checks
from lanewise.graph.dims import Expr, OpenSizeError, fixed, is_fixed, symbols_in
from lanewise.graph.nodes import Graph, Node, Op, State, as_sequence, run_reference
from lanewise.graph.tensor import BOOL, F32, NDArray, Tensor, constant, require_bytes_within_limit

#: An array becomes a constant. So does a number, with the type of the first numeric tensor.
Operand: TypeAlias = Tensor | NDArray | float | Expr

#: Folding must not turn a few bytes of a file into a huge constant.
_FOLDING_GROWTH = 1 << 20


class Builder:
    #: Whether each node is computed as it is added, so that every tensor is a constant.
    is_eager: ClassVar[bool] = False

    def __init__(self) -> None:
        self.check = Checks()
        self.nodes: list[Node] = []
        self._producers: dict[Tensor, Node] = {}

    @property
    def origin(self) -> tuple[str, ...]:
        """Given to the nodes and requirements that are added from now on."""
        return self.check.origin

    @origin.setter
    def origin(self, names: tuple[str, ...]) -> None:
        self.check.origin = names

    def apply(self, op: Op, *operands: Operand) -> Tensor:
        """The result of an operator that has one. Wrong operands raise `ArgumentError`."""
        (result,) = self.apply_all(op, *operands)
        return result

    def apply_all(self, op: Op, *operands: Operand) -> tuple[Tensor, ...]:
        inputs = _as_tensors(operands)
        known = len(self.check.unknowns)
        try:
            outputs = tuple(as_sequence(op.infer(self.check, *inputs)))
            for output in outputs:
                self.check.that(output.rank <= MOST_AXES, f"it needs over {MOST_AXES} axes")
                for dim in output.shape:
                    self.check.at_least(dim, 0, "each size of the result")
                require_bytes_within_limit(output.shape, output.dtype)
        except ArgumentError as error:
            raise ArgumentError(f"{op.name}: {error}") from None
        node = Node(op, inputs, outputs, self.origin, tuple(self.check.unknowns[known:]))
        if (folded := self._folded(node)) is not None:
            return folded
        self.add(node)
        return outputs

    def _folded(self, node: Node) -> tuple[Tensor, ...] | None:
        return fold(node) if node.op.folds_when_built else None

    def add(self, node: Node) -> None:
        """Appends a node that has already been checked."""
        self.nodes.append(node)
        self._producers.update(dict.fromkeys(node.outputs, node))

    def producer(self, tensor: Tensor) -> Node | None:
        return self._producers.get(tensor)

    def finish(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], states: Sequence[State] = ()
    ) -> Graph:
        requirements = tuple(self.check.requirements.values())
        nodes = tuple(self.nodes)
        return Graph(tuple(inputs), tuple(outputs), nodes, requirements, tuple(states)).pruned()


def fold(node: Node) -> tuple[Tensor, ...] | None:
    """The node's results as constants, if they can be known now."""
    values = [tensor.value for tensor in node.inputs if tensor.value is not None]
    if len(values) < len(node.inputs) or symbols_in(node.op):
        return None
    if not node.unknowns:
        sizes = [output.size for output in node.outputs]
        if not is_fixed(dim for output in node.outputs for dim in output.shape):
            return None
        if sum(fixed(sizes)) > 2 * sum(value.size for value in values) + _FOLDING_GROWTH:
            return None
    if not any(tensor.holds_sizes for tensor in node.inputs):
        return tuple(map(constant, run_reference(node.op, values, node.outputs)))
    try:
        results = as_sequence(node.op.on_sizes(*values))
    except OpenSizeError:
        return None
    return tuple(constant(r, t.dtype) for r, t in zip(results, node.outputs, strict=True))


def _as_tensors(operands: Sequence[Operand]) -> tuple[Tensor, ...]:
    typed = (x.dtype for x in operands if isinstance(x, Tensor | np.ndarray) and x.dtype != BOOL)
    dtype = next(typed, F32)

    def convert(x: Operand) -> Tensor:
        if isinstance(x, Tensor):
            return x
        return constant(x, None if isinstance(x, np.ndarray | np.generic | bool) else dtype)

    return tuple(map(convert, operands))
