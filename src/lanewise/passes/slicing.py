"""Computes only the part of a tensor that a later slice keeps.

A classifier reads one token of a transformer's last layer, and most of that layer's work is on the
others.
"""

from collections.abc import Sequence
from dataclasses import replace

from lanewise.graph import Graph, Node, Tensor
from lanewise.graph.dims import product, symbols_in
from lanewise.ops.attention import Attention
from lanewise.ops.elementwise import Elementwise
from lanewise.ops.low_bit import LowBitMatMul
from lanewise.ops.matmul import MatMul
from lanewise.ops.movement import Reshape, Slice, Transpose
from lanewise.ops.normalization import Normalize
from lanewise.ops.reduction import Reduce
from lanewise.ops.softmax import Softmax
from lanewise.passes.rewriting import Rewriter, rewrite

#: For each operand of a node, the part of it that is needed, or None for all.
Parts = Sequence[Slice | None]


def slice_early(graph: Graph) -> Graph:
    narrowed = _narrowed(graph)
    operands = {node.outputs[0]: node.inputs for node in graph.nodes}

    def rule(b: Rewriter, node: Node) -> Tensor | None:
        are_cut = [x in narrowed for x in operands[node.outputs[0]]]
        if node.outputs[0] not in narrowed:
            return node.inputs[0] if any(are_cut) else None  # Then it is the slice itself.
        op, (kept, parts) = node.op, narrowed[node.output]
        if isinstance(op, Reshape):
            op = Reshape((*op.shape[: kept.axis], kept.count, *op.shape[kept.axis + 1 :]))
        each = zip(node.inputs, parts, are_cut, strict=True)
        return b.apply(
            op, *(x if is_cut or not part else b.apply(part, x) for x, part, is_cut in each)
        )

    return rewrite(graph, rule) if narrowed else graph


def _narrowed(graph: Graph) -> dict[Tensor, tuple[Slice, Parts]]:
    """The tensors of which all readers need the same part, and which can be made in part."""
    needs: dict[Tensor, Slice | None] = dict.fromkeys(graph.results)
    found = {}
    found_later: set[str] = set()
    for node in reversed(graph.nodes):
        kept = needs.get(node.outputs[0]) if node.inputs and len(node.outputs) == 1 else None
        found_later.update(node.unknowns)
        is_known = found_later.isdisjoint(symbols_in(kept))
        parts = _parts_for(node, kept) if kept and kept.count != 0 and is_known else None
        if kept and parts:
            found[node.output] = kept, parts
        elif isinstance(node.op, Slice):
            parts = [node.op]
        for x, part in zip(node.inputs, parts or [None] * len(node.inputs), strict=True):
            needs[x] = part if needs.get(x, part) == part else None
    return found


def _parts_for(node: Node, kept: Slice) -> Parts | None:
    """None if that part of the result can't be made from parts of the operands."""
    op, x, axis, result = node.op, node.inputs[0], kept.axis, node.output

    def broadcast(operand: Tensor) -> Slice | None:
        own = axis - result.rank + operand.rank
        return replace(kept, axis=own) if own >= 0 and operand.shape[own] != 1 else None

    if result.shape[axis] == 1:
        return None
    if isinstance(op, Elementwise):
        return [broadcast(operand) for operand in node.inputs]
    if isinstance(op, Normalize | Reduce | Softmax):
        return None if axis in ((op.axis,) if isinstance(op, Softmax) else op.axes) else [kept]
    if isinstance(op, Transpose):
        return [replace(kept, axis=op.order[axis])]
    if isinstance(op, Reshape):
        place = (product(result.shape[:axis]), result.shape[axis])
        alike = (at for at in range(x.rank) if (product(x.shape[:at]), x.shape[at]) == place)
        return next(([replace(kept, axis=at)] for at in alike), None)
    if axis == result.rank - 2 and isinstance(op, MatMul | LowBitMatMul):
        return [broadcast(x), *[None] * (len(node.inputs) - 1)]
    if axis == result.rank - 2 and isinstance(op, Attention) and not op.causal:
        return [broadcast(x), None, None, *map(broadcast, node.inputs[3:])]
    return None
