"""Finds GELU where it is spelled out, with erf or with tanh."""

import math

from lanewise.graph import Graph, Node, Tensor
from lanewise.ops.activations import gelu, gelu_tanh, tanh
from lanewise.ops.elementary import erf
from lanewise.passes.algebra import Polynomial, behind, between, expand, is_arithmetic, sources
from lanewise.passes.rewriting import Rewriter, rewrite


def find_gelu(graph: Graph) -> Graph:
    return rewrite(graph, _rule)


def _rule(b: Rewriter, node: Node) -> Tensor | None:
    if not is_arithmetic(node):
        return None
    for gate in sources(b, node.inputs, erf, tanh):
        for x in behind(b, gate.inputs):
            unknown = Polynomial.of(x)
            if gate.op is erf:
                op, inner = gelu, unknown * math.sqrt(0.5)
            else:
                op, inner = gelu_tanh, (unknown * x * x * 0.044715 + x) * math.sqrt(2 / math.pi)
            if (
                x.shape == node.output.shape
                and expand(b, gate.inputs[0], [x]).is_close(inner)
                and expand(b, node, [x]).is_close((unknown * gate.output + x) * 0.5)
            ):
                b.absorb(*between(b, x, node))
                return b.apply(op, x)
    return None
