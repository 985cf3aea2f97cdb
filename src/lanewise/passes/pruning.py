"""Removes the channels that training has left dead: nothing reads them, or they never vary."""

from dataclasses import dataclass, replace

import numpy as np

from lanewise.graph import Graph, NDArray, Node, Tensor
from lanewise.graph.dims import round_up
from lanewise.graph.tensor import F32
from lanewise.ops.convolution import Conv
from lanewise.ops.elementwise import Function
from lanewise.ops.matmul import MatMul
from lanewise.ops.movement import Reshape
from lanewise.ops.reduction import Reduce
from lanewise.passes.layers import has_constant_weights, is_padded, parameters
from lanewise.passes.rewriting import Rewriter, readers_in, rewrite

#: Channels are kept in whole vectors of the widest target.
_GRAIN = 16


@dataclass(frozen=True)
class _Remnant:
    """What is left of a tensor's channels."""

    kept: NDArray
    #: The value of each channel that is removed but still read, and 0 for the others.
    levels: NDArray


def prune_channels(graph: Graph) -> Graph:
    left: dict[Tensor, _Remnant] = {}
    readers, results = readers_in(graph), frozenset(graph.results)
    for layer in filter(_mixes_channels, graph.nodes):
        left |= _remnants_after(layer, readers, results)
    if not left:
        return graph
    sources = {node.outputs[0]: node.inputs[0] for node in graph.nodes if _mixes_channels(node)}

    def rule(b: Rewriter, node: Node) -> Tensor | None:
        made = node.outputs[0]
        if made in sources and (made in left or sources[made] in left):
            return _thinner_layer(b, node, left.get(sources[made]), left.get(made))
        return _thinner_node(b, node, left[made].kept) if made in left else None

    return rewrite(graph, rule)


def _mixes_channels(node: Node) -> bool:
    if isinstance(node.op, Conv):
        is_dense = node.op.groups == 1
    else:
        is_dense = isinstance(node.op, MatMul) and node.inputs[1].rank == 2
    is_layer = is_dense and has_constant_weights(node) and node.inputs[1].size != 0
    return is_layer and bool(np.isfinite(parameters(node)[0]).all())


def _filters(layer: Node) -> tuple[NDArray, NDArray]:
    """The weights as (outputs, taps, inputs), and the bias."""
    weights, bias = parameters(layer)
    weights = weights.T if isinstance(layer.op, MatMul) else weights
    return weights.reshape(len(weights), -1, weights.shape[-1]), bias


def _remnants_after(
    layer: Node, readers: dict[Tensor, list[Node]], results: frozenset[Tensor]
) -> dict[Tensor, _Remnant]:
    """For the tensors that carry the layer's channels up to the next layers that mix them."""
    filters, bias = _filters(layer)
    # For each channel, the value that it always has, or NaN.
    levels = {layer.output: np.where(filters.any((1, 2)), np.nan, bias)}
    needed = np.zeros(len(bias), bool)
    waiting = [layer.output]
    for tensor in waiting:
        if tensor in results:
            return {}
        for node in readers[tensor]:
            if _mixes_channels(node):
                is_read = _filters(node)[0].any((0, 1))
                needed |= is_read & np.isnan(_under_windows(node, levels[tensor]))
            elif node.outputs[0] not in levels and all(
                x in levels or x.data is not None for x in node.inputs
            ):
                if (made := _levels_after(node, levels)) is None:
                    return {}
                levels[node.output] = made
                waiting.append(node.output)
    others = (node for tensor in levels for node in readers[tensor] if not _mixes_channels(node))
    count = round_up(max(int(needed.sum()), 1), _GRAIN)
    if count >= len(bias) or any(node.outputs[0] not in levels for node in others):
        return {}
    needed[np.flatnonzero(~needed)[: count - needed.sum()]] = True
    kept = np.flatnonzero(needed)
    return {
        x: _Remnant(kept, np.where(needed | np.isnan(each), 0, each)) for x, each in levels.items()
    }


def _under_windows(layer: Node, levels: NDArray) -> NDArray:
    """A channel varies under a padded window, unless it is 0 as the padding is."""
    return np.where(levels == 0, 0, np.nan) if is_padded(layer) else levels


def _levels_after(node: Node, levels: dict[Tensor, NDArray]) -> NDArray | None:
    """None for a node that doesn't keep the channels apart."""
    op, x, made = node.op, node.inputs[0], node.outputs[0]
    channels = next(len(levels[each]) for each in node.inputs if each in levels)
    if made.dtype != F32 or made.shape[-1:] != (channels,):
        return None
    if isinstance(op, Function):
        constants = {c: c.data for c in node.inputs if c.data is not None}
        if any(data.size not in (1, *data.shape[-1:]) for data in constants.values()):
            return None
        operands = [constants[c].ravel() if c in constants else levels[c] for c in node.inputs]
        with np.errstate(all="ignore"):
            result = op.reference(*operands).astype(F32)
        varies = np.isnan(sum(levels[each] for each in node.inputs if each in levels))
        return np.where(varies | np.isinf(result), np.nan, result)
    if isinstance(op, Conv) and op.groups == channels == x.shape[-1] and has_constant_weights(node):
        filters, bias = _filters(node)
        sums = _under_windows(node, levels[x]) * filters.sum((1, 2), float)
        return np.asarray(bias + np.where(filters.any((1, 2)), sums, 0))
    is_mean = isinstance(op, Reduce) and op.kind == "mean" and x.rank - 1 not in op.axes
    return levels[x] if is_mean or isinstance(op, Reshape) else None


def _thinner_layer(
    b: Rewriter, layer: Node, inputs: _Remnant | None, outputs: _Remnant | None
) -> Tensor:
    filters, bias = _filters(layer)
    if inputs:
        bias = (bias + filters.sum(1, float) @ inputs.levels).astype(F32)
        filters = filters[..., inputs.kept]
    if outputs:
        filters, bias = filters[outputs.kept], bias[outputs.kept]
    if isinstance(layer.op, Conv):
        weights = filters.reshape(len(filters), *(w.size for w in layer.op.windows), -1)
    else:
        weights = filters[:, 0].T
    return b.apply(layer.op, layer.inputs[0], weights, bias)


def _thinner_node(b: Rewriter, node: Node, kept: NDArray) -> Tensor:
    op, (x, *_) = node.op, node.inputs
    if isinstance(op, Conv):
        weights, bias = parameters(node)
        return b.apply(replace(op, groups=len(kept)), x, weights[kept], bias[kept])
    if isinstance(op, Reshape):
        return b.apply(Reshape((*op.shape[:-1], len(kept))), x)
    operands = (c if c.data is None or c.size == 1 else c.data[..., kept] for c in node.inputs)
    return b.apply(op, *operands)
