"""Finds hard-swish where an exporter has spelled it out, which spares a division."""

from lanewise.graph import Graph, Node, Op, Tensor
from lanewise.ops.activations import hard_swish
from lanewise.ops.arithmetic import add, clip, divide, multiply
from lanewise.passes.rewriting import Rewriter, rewrite


def find_hard_swish(graph: Graph) -> Graph:
    """`x · clip(x + 3, 0, 6) / 6`"""

    def rule(b: Rewriter, node: Node) -> Tensor | None:
        if not _is(node, divide, 6) or node.output.dtype.kind != "f":
            return None
        product = b.producer(node.inputs[0])
        if product is None or product.op is not multiply:
            return None
        for x, gate in (product.inputs, product.inputs[::-1]):
            clipped = b.producer(gate)
            shifted = clipped and _is(clipped, clip, 0, 6) and b.producer(clipped.inputs[0])
            if clipped and shifted and _is(shifted, add, 3) and shifted.inputs[0] is x:
                b.absorb(shifted, clipped, product)
                return b.apply(hard_swish, x)
        return None

    return rewrite(graph, rule) if any(node.op is clip for node in graph.nodes) else graph


def _is(node: Node, op: Op, *numbers: float) -> bool:
    """Whether the node is `op` of its first operand and these numbers."""
    if node.op is not op or node.output.shape != node.inputs[0].shape:
        return False
    given = [x.data.item() for x in node.inputs[1:] if x.data is not None and x.size == 1]
    return given == [*numbers]
