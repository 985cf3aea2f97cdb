"""Lets a reduction cast its elements as it loads them, so that no wider copy is made."""

from dataclasses import replace

from lanewise.graph import Graph, Node, Tensor
from lanewise.graph.tensor import BOOL, F16
from lanewise.ops.casts import Cast
from lanewise.ops.reduction import CumulativeSum, Reduce
from lanewise.passes.rewriting import Rewriter, rewrite


def widen_on_load(graph: Graph) -> Graph:
    def rule(b: Rewriter, node: Node) -> Tensor | None:
        if not isinstance(node.op, Reduce | CumulativeSum) or node.op.dtype is not None:
            return None
        (wide,) = node.inputs
        if not (made := b.made_by(wide, Cast)) or wide.dtype == F16:
            return None
        (x,) = made[1].inputs
        is_widened = (
            x.dtype.kind in ("b", "i", "u", wide.dtype.kind)
            and x.dtype.itemsize <= wide.dtype.itemsize
        )
        if not is_widened and wide.dtype != BOOL:
            return None
        b.absorb(made[1])
        return b.apply(replace(node.op, dtype=wide.dtype), x)

    return rewrite(graph, rule)
