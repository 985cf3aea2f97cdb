"""Finds Mish where it is spelled out. As one function it needs no logarithm and no tanh."""

from lanewise.graph import Graph, Node, Tensor
from lanewise.ops.activations import mish, softplus, tanh
from lanewise.ops.arithmetic import multiply
from lanewise.ops.elementary import exp, log, log1p
from lanewise.passes.algebra import Polynomial, between, expand, sources
from lanewise.passes.rewriting import Rewriter, rewrite


def find_mish(graph: Graph) -> Graph:
    """`x · tanh(softplus(x))`, where softplus may itself be `log(1 + exp(x))`."""
    return rewrite(graph, _rule) if any(node.op is tanh for node in graph.nodes) else graph


def _rule(b: Rewriter, node: Node) -> Tensor | None:
    if node.op is not multiply:
        return None
    for x, factor in (node.inputs, node.inputs[::-1]):
        gate = b.producer(factor)
        is_gated = gate and gate.op is tanh and _is_softplus(b, gate.inputs[0], x)
        if is_gated and x.shape == node.output.shape:
            b.absorb(*between(b, x, node))
            return b.apply(mish, x)
    return None


def _is_softplus(b: Rewriter, y: Tensor, x: Tensor) -> bool:
    node = b.producer(y)
    if node is None or node.op not in (log, log1p):
        return node is not None and node.op is softplus and node.inputs[0] is x
    argument = expand(b, node.inputs[0], []) + (1 if node.op is log1p else 0)
    return any(
        power.inputs[0] is x and argument.is_close(Polynomial.of(power.output) + 1)
        for power in sources(b, node.inputs, exp)
    )
