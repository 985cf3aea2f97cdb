"""Finds the results that can be made in the very memory of an input, such as a key-value cache."""

from lanewise.graph.nodes import Graph, Node
from lanewise.graph.tensor import Tensor


def overwritten(node: Node, graph: Graph) -> Tensor | None:
    """The operand that a node updates, if nothing else needs it as it was."""
    if not node.op.is_update:
        return None
    first, *others = node.inputs
    return first if graph.reader_counts[first] == 1 and first not in others else None


def originals(graph: Graph) -> dict[Tensor, Tensor]:
    """For each result of one or more such updates, the tensor that the first of them overwrites."""
    found: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        if operand := overwritten(node, graph):
            found[node.output] = found.get(operand, operand)
    return found
