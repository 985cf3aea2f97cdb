"""Flushes tiny weights to zero, for the inputs on which they can't show.

Weight decay leaves a dead channel's weights near 1e-30, where pruning needs them to be 0. Interval
arithmetic finds those that vanish beside their bias as long as the model's inputs are moderate.
Each run checks that they are, and otherwise takes the weights as the file has them.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from lanewise.graph import Builder, Graph, NDArray, Node, Tensor, constant
from lanewise.graph.backend import Backend
from lanewise.graph.dims import typical
from lanewise.graph.tensor import F32, F64
from lanewise.ops.activations import relu, relu6
from lanewise.ops.arithmetic import add, bitwise_and, less_equal
from lanewise.ops.control import If
from lanewise.ops.convolution import Conv
from lanewise.ops.pooling import AveragePool, MaxPool
from lanewise.ops.reduction import Reduce
from lanewise.ops.rounding import absolute
from lanewise.ops.subgraphs import branch
from lanewise.passes.layers import has_constant_weights, parameters
from lanewise.passes.pruning import prune_channels
from lanewise.passes.rewriting import optimise_bodies

#: The largest input that counts as moderate.
_MODERATE = 2.0**16
#: What a filter's flushed weights may add up to, as a share of its bias: far below its last place.
_VANISHING = 2.0**-30
#: Only weights below this are worth looking at.
_TINY = 2.0**-64
#: A second path is worth its memory and its compiling if the first has at most this share of work.
_WORTHWHILE = 0.75


class _Interval(NamedTuple):
    """The values that each channel may have. It always holds 0, and so any padding."""

    low: NDArray
    high: NDArray


def flush_tiny_weights(graph: Graph, backend: Backend, finish: Callable[[Graph], Graph]) -> Graph:
    """The graph after the passes of `finish`, which may get two paths to work on."""
    is_plain = all(x.dtype == F32 for x in graph.inputs) and not graph.states
    is_plain &= backend.knows(If)
    is_plain &= all(backend.has_kernel(x) and not x.unknowns for x in graph.nodes)
    if not is_plain or not any(map(_has_tiny_weights, graph.nodes)):
        return finish(graph)
    flushed = _flushed(graph)
    if _flops(prune_channels(flushed)) > _WORTHWHILE * _flops(prune_channels(graph)):
        return finish(graph)

    b = Builder()
    peaks = (
        b.apply(Reduce("max", tuple(range(x.rank))), b.apply(absolute, x)) for x in graph.inputs
    )
    tests = (b.apply(less_equal, peak, _MODERATE) for peak in peaks)
    is_moderate = reduce(lambda x, y: b.apply(bitwise_and, x, y), tests)
    outputs = branch(b, is_moderate, _as_arm(flushed), _as_arm(graph))
    guarded = replace(b.finish(graph.inputs, outputs), requirements=graph.requirements)
    return finish(optimise_bodies(guarded, finish))


def _has_tiny_weights(node: Node) -> bool:
    if not isinstance(node.op, Conv) or not has_constant_weights(node):
        return False
    sizes = abs(parameters(node)[0])
    return bool(((sizes < _TINY) & (sizes > 0)).any())


def _flushed(graph: Graph) -> Graph:
    known = {x: _Interval(np.array(-_MODERATE), np.array(_MODERATE)) for x in graph.inputs}
    nodes = []
    for node in graph.nodes:
        op, x = node.op, known.get(node.inputs[0]) if node.inputs else None
        if x and isinstance(op, Conv) and has_constant_weights(node):
            with np.errstate(all="ignore"):
                known[node.output], weights = _convolved(node, op, x)
            node = replace(node, inputs=(node.inputs[0], constant(weights), *node.inputs[2:]))
        elif x and op in (relu, relu6):
            known[node.output] = _Interval(*(np.asarray(op.reference(end)) for end in x))
        elif x and op is add and (y := known.get(node.inputs[1])):
            known[node.output] = _Interval(x.low + y.low, x.high + y.high)
        elif x and isinstance(op, AveragePool | MaxPool):
            known[node.output] = x
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def _convolved(layer: Node, conv: Conv, x: _Interval) -> tuple[_Interval, NDArray]:
    """The results' interval, and the weights without those that vanish in it."""
    weights, bias = parameters(layer)
    outputs, inputs = len(weights), weights.shape[-1]
    filters = weights.reshape(conv.groups, outputs // conv.groups, -1, inputs).astype(F64)
    ends = (np.broadcast_to(end, conv.groups * inputs).reshape(-1, 1, 1, inputs) for end in x)
    terms = np.stack([filters * end for end in ends]).reshape(2, outputs, -1)
    low, high = bias + terms.min(0).sum(1), bias + terms.max(0).sum(1)
    shares = _VANISHING * abs(bias[:, None]) / terms.shape[-1]
    vanishes = (abs(terms).max(0) < shares).reshape(weights.shape) & (abs(weights) < _TINY)
    # Past the range of float32 a value may be anything, and no weight vanishes beside it.
    low, high = (np.where(abs(end) <= np.finfo(F32).max, end, np.nan) for end in (low, high))
    return _Interval(np.minimum(low, 0), np.maximum(high, 0)), np.where(vanishes, 0, weights)


def _flops(graph: Graph) -> int:
    return sum(typical(node.op.flops(node.inputs, node.outputs)) for node in graph.nodes)


def _as_arm(graph: Graph) -> Callable[[Builder], Sequence[Tensor]]:
    def build(b: Builder) -> Sequence[Tensor]:
        for node in graph.nodes:
            b.add(node)
        return graph.outputs

    return build
