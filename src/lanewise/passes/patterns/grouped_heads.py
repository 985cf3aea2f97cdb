"""Finds grouped-query attention where an exporter repeats each head of the keys and values."""

from lanewise.graph import Node, Tensor
from lanewise.ops.attention import Attention
from lanewise.ops.movement import Broadcast
from lanewise.ops.shapes import reshape, unmoved
from lanewise.passes.rewriting import Rewriter, rewriting


@rewriting
def find_grouped_heads(b: Rewriter, node: Node) -> Tensor | None:
    """The heads of a group get an axis of their own, so that nothing is copied for each."""
    if not isinstance(node.op, Attention) or any(x.rank != 4 for x in node.inputs[:3]):
        return None
    q, k, v, *masks = node.inputs
    keys, values = _unrepeated(b, k), _unrepeated(b, v)
    if not (keys and values and keys.shape[1] == values.shape[1]):
        return None
    groups = keys.shape[1]

    def grouped(x: Tensor) -> Tensor:
        batch, heads, *matrix = (1,) * (4 - x.rank) + x.shape
        return reshape(
            b, x, (batch, *((1, 1) if heads == 1 else (groups, heads // groups)), *matrix)
        )

    y = b.apply(node.op, grouped(q), keys, values, *map(grouped, masks))
    return reshape(b, y, node.output.shape)


def _unrepeated(b: Rewriter, x: Tensor) -> Tensor | None:
    """(batch, groups, 1, positions, depth), if `x` repeats each of those groups."""
    source, view = unmoved(b, x)
    if not (view and view.is_dense and (made := b.made_by(source, Broadcast))):
        return None
    (once,), (batch, _, *matrix) = made[1].inputs, x.shape
    fits = source.rank == 5 and source.shape[0] == batch and [*source.shape[3:]] == matrix
    return once if fits and once.shape == (*source.shape[:2], 1, *matrix) else None
