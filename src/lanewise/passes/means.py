"""Simpler ways to take a mean."""

from dataclasses import replace

from lanewise.graph import Node, Tensor
from lanewise.graph.tensor import F32
from lanewise.ops.arithmetic import multiply, subtract
from lanewise.ops.casts import Dequantize, cast
from lanewise.ops.pooling import AveragePool
from lanewise.ops.reduction import Reduce
from lanewise.ops.shapes import slice_axis
from lanewise.passes.rewriting import Rewriter, rewriting


@rewriting
def find_global_means(b: Rewriter, node: Node) -> Tensor | None:
    """A pool with one window is a reduction, which threads can share by rows."""
    if not isinstance(node.op, AveragePool):
        return None
    (x,) = node.inputs
    for window, length in zip(node.op.windows, x.shape[1:-1], strict=True):
        is_first = (window.before, window.dilation, window.outputs(length)) == (0, 1, 1)
        if not is_first or not isinstance(length, int) or window.size > length:
            return None
    for axis, window in enumerate(node.op.windows, 1):
        x = slice_axis(b, x, axis, 0, window.size)
    return b.apply(Reduce("mean", tuple(range(1, x.rank - 1))), x)


@rewriting
def average_integers(b: Rewriter, node: Node) -> Tensor | None:
    """Takes the mean of quantised values on their integers, so that only the result is scaled."""
    if not (isinstance(node.op, Reduce) and node.op.kind == "mean"):
        return None
    if not (made := b.made_by(node.inputs[0], Dequantize)) or node.output.dtype != F32:
        return None
    q, scale, zero_point = made[1].inputs
    if not scale.size == zero_point.size == 1 or q.shape != node.inputs[0].shape:
        return None
    if q.dtype.itemsize > 2:  # Float32 could not hold them.
        return None
    b.absorb(made[1])
    mean = b.apply(replace(node.op, dtype=F32), q)
    return b.apply(multiply, b.apply(subtract, mean, cast(b, zero_point, F32)), scale)
