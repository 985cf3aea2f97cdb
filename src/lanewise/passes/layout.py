"""Moves transposes and reshapes out from between the nodes that compute.

Each is carried past the operators that don't care about it, until it cancels against another or
reaches an edge of the graph. A channels-first model thus runs channels-last, and an activation
ends up right after the convolution that it can fuse into.
"""

from collections.abc import Sequence
from itertools import accumulate
from operator import mul

from lanewise.graph import Dim, Graph, Node, Op, Shape, Tensor
from lanewise.ops.casts import Dequantize
from lanewise.ops.dynamic_quantization import FitRange
from lanewise.ops.elementwise import Elementwise
from lanewise.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from lanewise.ops.shapes import reshape, transpose
from lanewise.passes.rewriting import Rewriter, rewrite

Order = tuple[int, ...]

#: How many nodes back from its reader a transpose is carried toward the graph's inputs.
_LONGEST_PRELUDE = 8


def settle_layout(graph: Graph) -> Graph:
    def rule(b: Rewriter, node: Node) -> Tensor | Sequence[Tensor] | None:
        if isinstance(node.op, Transpose):
            return _transposed(b, node.inputs[0], node.op.order)
        if isinstance(node.op, Reshape):
            return _reshaped(b, node.inputs[0], node.op.shape)
        if node.outputs and node.op.transposed(tuple(range(node.outputs[0].rank))):
            return _before_transpose(b, node) or _before_reshape(b, node.op, node.inputs)
        if isinstance(node.op, FitRange) and node.op.axes == node.inputs[0].rank:
            found = b.made_by(node.inputs[0], Transpose)
            return b.apply_all(node.op, *found[1].inputs) if found else None
        operands = tuple(_transposed_early(b, x) for x in node.inputs)
        return None if operands == node.inputs else b.apply_all(node.op, *operands)

    moves = any(isinstance(node.op, Transpose | Reshape) for node in graph.nodes)
    return rewrite(graph, rule) if moves else graph


def _transposed(b: Rewriter, x: Tensor, order: Order) -> Tensor:
    if found := b.made_by(x, Transpose):
        inner, node = found
        return transpose(b, node.inputs[0], [inner.order[axis] for axis in order])
    if reshaping := b.made_by(x, Reshape):
        # A reshape between two transposes would make each a copy.
        source = reshaping[1].inputs[0]
        if b.made_by(source, Transpose) and (earlier := _matching(order, x.shape, source.shape)):
            return reshape(b, _transposed(b, source, earlier), [x.shape[axis] for axis in order])
    return transpose(b, x, order)


def _reshaped(b: Rewriter, x: Tensor, shape: Shape) -> Tensor:
    if reshaping := b.made_by(x, Reshape):
        return _reshaped(b, reshaping[1].inputs[0], shape)
    found = b.made_by(x, Transpose)
    if found and (order := _matching(_inverse(found[0].order), x.shape, shape)):
        stored = _reshaped(b, found[1].inputs[0], tuple(shape[axis] for axis in order))
        return transpose(b, stored, _inverse(order))
    return reshape(b, x, shape)


def _before_transpose(b: Rewriter, node: Node) -> Tensor | None:
    """The node on what an operand was before its transpose, and then that transpose."""
    joins = isinstance(node.op, Concat)
    if joins and any(x.value is None and _is_prelude(b, x) for x in node.inputs):
        return None  # As a cache is extended: the old part is best copied as it lies.
    for x in node.inputs:
        is_whole = not isinstance(node.op, Elementwise) or _spans(x, node.output)
        if is_whole and (found := b.made_by(x, Transpose)):
            order = _inverse(found[0].order)
            operands = (_aligned(b, y, order) for y in node.inputs)
            return transpose(b, b.apply(_permuted(node, order), *operands), found[0].order)
    return None


def _before_reshape(b: Rewriter, op: Op, inputs: Sequence[Tensor]) -> Tensor | None:
    # The integer passes look for a Dequantize right before its reader.
    if not isinstance(op, Elementwise) or isinstance(op, Dequantize):
        return None
    sources = {x: found[1].inputs[0] for x in inputs if (found := b.made_by(x, Reshape))}
    if not sources:
        return None
    outer, inner = next(iter(sources.items()))

    def unshaped(x: Tensor) -> Tensor | None:
        if x in sources and (x.shape, sources[x].shape) == (outer.shape, inner.shape):
            return sources[x]
        if x.data is None or x.rank > outer.rank:
            return None
        if x.size == 1:
            return reshape(b, x, ())
        is_row = (x.size,) == x.shape[-1:] == outer.shape[-1:] == inner.shape[-1:]
        return reshape(b, x, (x.size,)) if is_row else None

    operands = [y for x in inputs if (y := unshaped(x))]
    return reshape(b, b.apply(op, *operands), outer.shape) if len(operands) == len(inputs) else None


def _transposed_early(b: Rewriter, x: Tensor, depth: int = _LONGEST_PRELUDE) -> Tensor:
    """`x` with its transpose moved before what prepares the graph's inputs and weights, so that
    other passes find a pad or a dequantisation next to its convolution."""
    found = b.made_by(x, Transpose)
    node = found and b.producer(found[1].inputs[0])
    if not found or not node or not depth or not isinstance(node.op, Elementwise | Pad | Concat):
        return x
    is_spare = isinstance(node.op, Concat) or _is_prelude(b, node.output)
    if not (isinstance(node.op, Dequantize) or (is_spare and b.has_one_reader(node.output))):
        return x
    order, origin = found[0].order, b.origin
    operands = [_transposed_early(b, _aligned(b, y, order), depth - 1) for y in node.inputs]
    b.origin = node.origin
    result = b.apply(_permuted(node, order), *operands)
    b.origin = origin
    return result


def _is_prelude(b: Rewriter, x: Tensor, depth: int = _LONGEST_PRELUDE) -> bool:
    """Whether `x` is an input, or follows from inputs by nodes that favour no layout."""
    node = b.producer(x)
    if node is None:
        return True
    is_neutral = depth > 0 and isinstance(node.op, Elementwise | Pad | Slice | Reshape)
    return is_neutral and all(_is_prelude(b, y, depth - 1) for y in set(node.inputs))


def _spans(x: Tensor, result: Tensor) -> bool:
    """Whether `x` is not broadcast to make `result`."""
    return [size == 1 for size in x.shape] == [size == 1 for size in result.shape]


def _aligned(b: Rewriter, x: Tensor, order: Order) -> Tensor:
    """An operand that is broadcast may have fewer axes than `order`."""
    if x.size == 1 and x.rank < len(order):
        return x
    missing = len(order) - x.rank
    return _transposed(b, _reshaped(b, x, (1,) * missing + x.shape) if missing else x, order)


def _permuted(node: Node, order: Order) -> Op:
    op = node.op.transposed(order)
    assert op is not None
    return op


def _inverse(order: Order) -> Order:
    return tuple(map(order.index, range(len(order))))


def _matching(order: Order, shape: Shape, other: Shape) -> Order | None:
    """The order of the axes of `other` that moves the elements as `order` moves those of `shape`.

    There is one if `order` keeps together the axes that a reshape to `other` merges.
    """
    ours, theirs = _ends(shape), _ends(other)
    if 0 in shape or list(ours)[-1:] != list(theirs)[-1:]:
        return None
    shared = ours.keys() & theirs.keys()
    pairs = zip(_runs(ours, shared), _runs(theirs, shared), strict=True)
    runs = {run[0]: (run, match) for run, match in pairs}
    moved = [axis for axis in order if shape[axis] != 1]
    firsts = [runs[axis] for axis in moved if axis in runs]
    if [axis for run, _ in firsts for axis in run] != moved:
        return None
    matched = (axis for _, match in firsts for axis in match)
    return tuple(axis if size == 1 else next(matched) for axis, size in enumerate(other))


def _ends(shape: Shape) -> dict[Dim, int]:
    """Each axis whose size is not 1, by the product of the sizes up to and including its own."""
    products = zip(accumulate(shape, mul), enumerate(shape), strict=True)
    return {total: axis for total, (axis, size) in products if size != 1}


def _runs(ends: dict[Dim, int], cuts: set[Dim]) -> list[list[int]]:
    runs: list[list[int]] = [[]]
    for total, axis in ends.items():
        runs[-1].append(axis)
        if total in cuts:
            runs.append([])
    return runs[:-1]
