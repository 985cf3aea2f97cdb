"""Finds attention where it is spelled out as two products with a softmax between them."""

import math
from dataclasses import dataclass, field

from lanewise.graph import Node, Shape, Tensor
from lanewise.graph.dims import product
from lanewise.graph.tensor import F16, F32
from lanewise.ops.arithmetic import Where, add, bitwise_not, divide, multiply
from lanewise.ops.attention import Attention, Zeros
from lanewise.ops.matmul import MatMul
from lanewise.ops.movement import Broadcast, Reshape, Transpose
from lanewise.ops.rounding import is_nan
from lanewise.ops.shapes import move_axis, reshape
from lanewise.ops.softmax import Softmax
from lanewise.passes.algebra import number
from lanewise.passes.rewriting import Rewriter, rewriting

#: Past this, a product could leave the range of floats if it were scaled at another point.
_WIDEST_SCALE = 2.0**30


@dataclass
class _Scores:
    """`scale · q · keys`, and then each mask. It is collected backwards from the softmax."""

    #: The product's node, and then those after it.
    nodes: list[Node]
    scale: float = 1
    #: Each an addition or a `Where`, with the position of the scores among its operands.
    masks: list[tuple[Node, int]] = field(default_factory=list)


@rewriting
def find_attention(b: Rewriter, node: Node) -> Tensor | None:
    if not _is_product(node) or not b.has_one_reader(node.inputs[0]):
        return None
    weights, v = node.inputs
    guarded = _guarded_against_nan(b, weights)
    weights = guarded or weights
    while (earlier := _regrouped(b, weights)) and b.has_one_reader(earlier):
        weights = earlier
    made = b.made_by(weights, Softmax)
    if not made or made[0] != Softmax(weights.rank - 1) or weights is v:
        return None
    scores = _scores(b, made[1].inputs[0])
    if scores is None:
        return None

    (q_scale, q), (k_scale, keys) = (_unscaled(b, x) for x in scores.nodes[0].inputs)
    scale = scores.scale * q_scale * k_scale
    operands = [q, _swapped(b, keys), v]
    groupings = {x.shape[:-2] for x in (node.output, *(each.output for each in scores.nodes))}
    # Exporters make one axis of batch and heads, which would copy heads that lie side by side.
    heads = (scores.masks[0][0].output if scores.masks else _ungrouped(b, q)).shape[:-2]
    if all(product(x.shape[:-2]) == product(heads) for x in (*operands, node.output)):
        operands = [_with_heads(b, x, heads) for x in operands]
    elif len(groupings) > 1:
        return None
    if any(mask.output.shape[:-2] != heads for mask, _ in scores.masks):
        return None

    b.absorb(*scores.nodes, made[1])
    masks = [_mask(b, *each) for each in scores.masks]
    fills = tuple(fill for each in scores.masks if (fill := _fill(*each)) is not None)
    attention = Attention(scale, fills=fills, zeros=Zeros.IF_NAN if guarded else Zeros.NEVER)
    return reshape(b, b.apply(attention, *operands, *masks), node.output.shape)


def _scores(b: Rewriter, x: Tensor, depth: int = 12) -> _Scores | None:
    node = b.producer(x)
    if node is None or depth == 0 or not b.has_one_reader(x):
        return None
    if _is_product(node):
        return _Scores([node])
    factor, scaled = _scaling(node)
    if earlier := scaled or _regrouped(b, x):
        scores = _scores(b, earlier, depth - 1)
        if scores is None or (scaled and scores.masks):
            return None
        return _Scores([*scores.nodes, node], scores.scale * factor, scores.masks)
    for at in _masked_operands(node):
        if node.inputs[at].shape == x.shape and (scores := _scores(b, node.inputs[at], depth - 1)):
            return _Scores([*scores.nodes, node], scores.scale, [*scores.masks, (node, at)])
    return None


def _is_product(node: Node) -> bool:
    return isinstance(node.op, MatMul) and len(node.inputs) == 2 and node.output.dtype in (F16, F32)


def _masked_operands(node: Node) -> list[int]:
    """The positions at which the node could be taking scores in order to mask them."""
    if node.op is add and node.inputs[0] is not node.inputs[1]:
        return [0, 1]
    if isinstance(node.op, Where):
        return [at for at in (1, 2) if _fill(node, at) is not None]
    return []


def _fill(node: Node, scores_at: int) -> float | None:
    """The number that the node puts in the place of hidden scores, if it is such a `Where`."""
    fill = number(node.inputs[3 - scores_at]) if isinstance(node.op, Where) else None
    return None if fill is None or math.isnan(fill) else fill


def _mask(b: Rewriter, node: Node, scores_at: int) -> Tensor:
    """What the node adds to the scores or where it keeps them, in no more elements than needed."""
    mask = node.inputs[1 - scores_at if node.op is add else 0]
    while spread := b.made_by(mask, Broadcast):
        mask = spread[1].inputs[0]
    return b.apply(bitwise_not, mask) if scores_at == 2 else mask


def _guarded_against_nan(b: Rewriter, x: Tensor) -> Tensor | None:
    """The weights, if `x` is those with NaN as 0, which PyTorch writes for a wholly hidden row."""
    if made := b.made_by(x, Where):
        condition, replacement, weights = made[1].inputs
        test = b.producer(condition)
        is_guard = test and test.op is is_nan and test.inputs[0] is weights
        if is_guard and number(replacement) == 0 and weights.shape == x.shape:
            return weights
    return None


def _scaling(node: Node) -> tuple[float, Tensor | None]:
    """The factor and the operand, if the node multiplies or divides by a number."""
    if node.op is multiply or node.op is divide:
        orders = (node.inputs, node.inputs[::-1]) if node.op is multiply else (node.inputs,)
        for x, other in orders:
            factor = number(other) or 0
            if 1 / _WIDEST_SCALE < abs(factor) < _WIDEST_SCALE and x.shape == node.output.shape:
                return (factor if node.op is multiply else 1 / factor), x
    return 1, None


def _unscaled(b: Rewriter, x: Tensor) -> tuple[float, Tensor]:
    node = b.producer(x)
    factor, earlier = _scaling(node) if node else (1, None)
    return factor, earlier or x


def _regrouped(b: Rewriter, x: Tensor) -> Tensor | None:
    """The operand, if `x` is the same matrices under other leading axes."""
    made = b.made_by(x, Reshape)
    return made[1].inputs[0] if made and made[1].inputs[0].shape[-2:] == x.shape[-2:] else None


def _ungrouped(b: Rewriter, x: Tensor) -> Tensor:
    while earlier := _regrouped(b, x):
        x = earlier
    return x


def _with_heads(b: Rewriter, x: Tensor, heads: Shape) -> Tensor:
    return reshape(b, _ungrouped(b, x), (*heads, *x.shape[-2:]))


def _swapped(b: Rewriter, x: Tensor) -> Tensor:
    made = b.made_by(x, Transpose)
    if made and made[0].order == (*range(x.rank - 2), x.rank - 1, x.rank - 2):
        return made[1].inputs[0]
    return move_axis(b, x, -1, -2)
