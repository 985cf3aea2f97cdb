"""Finds GELU, hard-swish and Mish where an exporter has spelled them out."""

import math

from lanewise.graph import Graph, Node, Op, Tensor
from lanewise.ops.activations import gelu, gelu_tanh, hard_swish, mish, softplus, tanh
from lanewise.ops.arithmetic import add, clip, divide, multiply
from lanewise.ops.elementary import erf, exp, log, log1p
from lanewise.passes.algebra import Polynomial, behind, between, expand, is_arithmetic, sources
from lanewise.passes.rewriting import Rewriter, rewrite, rewriting


@rewriting
def find_gelu(b: Rewriter, node: Node) -> Tensor | None:
    """With erf or with tanh."""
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


def find_hard_swish(graph: Graph) -> Graph:
    """`x · clip(x + 3, 0, 6) / 6`. As one function it needs no division."""
    return rewrite(graph, _hard_swish) if any(node.op is clip for node in graph.nodes) else graph


def _hard_swish(b: Rewriter, node: Node) -> Tensor | None:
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


def _is(node: Node, op: Op, *numbers: float) -> bool:
    """Whether the node is `op` of its first operand and these numbers."""
    if node.op is not op or node.output.shape != node.inputs[0].shape:
        return False
    given = [x.data.item() for x in node.inputs[1:] if x.data is not None and x.size == 1]
    return given == [*numbers]


def find_mish(graph: Graph) -> Graph:
    """`x · tanh(softplus(x))`. As one function it needs no logarithm and no tanh."""
    return rewrite(graph, _mish) if any(node.op is tanh for node in graph.nodes) else graph


def _mish(b: Rewriter, node: Node) -> Tensor | None:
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
    """It may itself be `log(1 + exp(x))`."""
    node = b.producer(y)
    if node is None or node.op not in (log, log1p):
        return node is not None and node.op is softplus and node.inputs[0] is x
    argument = expand(b, node.inputs[0], []) + (1 if node.op is log1p else 0)
    return any(
        power.inputs[0] is x and argument.is_close(Polynomial.of(power.output) + 1)
        for power in sources(b, node.inputs, exp)
    )
