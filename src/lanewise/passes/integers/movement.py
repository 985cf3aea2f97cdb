"""Lets whatever only moves or selects elements do so on the integers, not on their floats."""

from lanewise.graph import Node, Op, Tensor
from lanewise.ops.casts import Dequantize, Quantize
from lanewise.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from lanewise.ops.pooling import MaxPool
from lanewise.ops.resize import Resize
from lanewise.ops.shapes import reshape
from lanewise.passes.algebra import number
from lanewise.passes.padding import pads_with_zeros
from lanewise.passes.rewriting import Rewriter, rewriting


def picks_elements(op: Op) -> bool:
    """Whether each element of the result is one of the operands', picked by place or by order."""
    is_nearest = isinstance(op, Resize) and op.mode == "nearest"
    return is_nearest or isinstance(op, Reshape | Transpose | Slice | Pad | Concat | MaxPool)


@rewriting
def move_integers(b: Rewriter, node: Node) -> Tensor | None:
    if isinstance(node.op, Quantize):
        return _quantized_parts(b, node)
    return _before_dequantize(b, node) if picks_elements(node.op) else None


def _before_dequantize(b: Rewriter, node: Node) -> Tensor | None:
    found = b.made_by(node.inputs[0], Dequantize)
    if not found or isinstance(node.op, Concat):
        return None
    q, *parameters = found[1].inputs
    if q.shape != node.inputs[0].shape or any(x.size != 1 for x in parameters):
        return None
    if isinstance(node.op, MaxPool) and not (number(parameters[0]) or 0) > 0:
        return None
    is_filled = isinstance(node.op, Pad) and node.op.mode == "constant"
    if is_filled and not pads_with_zeros(node):
        return None
    scale, zero_point = (reshape(b, x, ()) for x in parameters)
    moved = b.apply(node.op, q, *[zero_point] * is_filled)
    return b.apply(Dequantize(), moved, scale, zero_point)


def _quantized_parts(b: Rewriter, node: Node) -> Tensor | None:
    x, *parameters = node.inputs
    found = b.made_by(x, Concat)
    if not found or not b.has_one_reader(x) or any(p.rank for p in parameters):
        return None
    parts = [b.apply(node.op, part, *parameters) for part in found[1].inputs]
    return b.apply(found[0], *parts)
