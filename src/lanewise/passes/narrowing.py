"""Gives each float product the quickest arithmetic that the precision allows it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from lanewise.base.precision import ARITHMETICS, COARSEST, Allowance, Precision
from lanewise.graph import Graph, NDArray, Node, Op, Tensor, constant
from lanewise.graph.dims import is_fixed
from lanewise.graph.tensor import F32, F64
from lanewise.lang.dots import BFLOAT16
from lanewise.ops.attention import Attention
from lanewise.ops.casts import Widened
from lanewise.ops.convolution import Conv, ConvTranspose
from lanewise.ops.low_bit import LowBitMatMul
from lanewise.ops.matmul import MatMul
from lanewise.ops.movement import Reshape, Slice, Transpose
from lanewise.ops.rounded import Rounded, Rounding, RoundRows, RoundToBfloat16, depth_axis
from lanewise.ops.shapes import move_axis, reshape
from lanewise.ops.windows import Window
from lanewise.passes.rewriting import Rewriter, rewrite, rewriting

Product: TypeAlias = Conv | ConvTranspose | MatMul

#: A coarser arithmetic must take at most this part of the time of a finer one.
_WORTHWHILE = 0.9
#: Input channels whose weights are within so many octaves of the median are left as they are.
_EVEN_OCTAVES, _MOST_OCTAVES = 1.5, 20
#: Rounding could make a larger weight infinite.
_LARGEST_WEIGHT = 2.0**100


@dataclass(frozen=True)
class Option:
    #: None for float32.
    rounding: Rounding | None
    cycles: float

    @property
    def arithmetic(self) -> str:
        return self.rounding.dot.name if self.rounding else "float32"


#: A back end's ways to compute a layer, with float32 first, or none if it has no other.
Options: TypeAlias = Callable[[Node], Sequence[Option]]


def narrow(graph: Graph, precision: Precision, options: Options) -> Graph:
    if precision == "float32":
        return graph
    listed = {} if isinstance(precision, str) else dict(precision.layers)
    others = Allowance(COARSEST[precision] if isinstance(precision, str) else "float32")
    graph = expose_layers(graph)
    names, inputs = layer_names(graph), dict[tuple[object, ...], Tensor]()

    def rule(b: Rewriter, node: Node) -> Tensor | None:
        if isinstance(node.op, LowBitMatMul) and precision == "8-bit":
            return b.apply(replace(node.op, may_round=True), *node.inputs)
        name = names.get(node.outputs[0])
        allowed = listed.get(name, others) if name else Allowance()
        if allowed.arithmetic == "float32":
            return None
        rounding = worthwhile(options(node), allowed.arithmetic)[-1].rounding
        return narrowed(b, node, rounding, allowed.outliers, inputs) if rounding else None

    return rewrite(graph, rule)


@rewriting
def expose_layers(b: Rewriter, node: Node) -> Tensor | None:
    """Puts layers in the form that can be narrowed: with float32 weights and a known depth."""
    op = node.op
    if isinstance(op, Widened) and node.inputs[0].data is not None:
        return constant(node.inputs[0].data, F32)
    if not isinstance(op, Product) or node.inputs[1].data is None:
        return None
    x, weights, *bias = node.inputs
    if not is_fixed(x.shape[-1:]):  # The layer has required it to be this.
        depth = weights.shape[depth_axis(op)] * _groups(op)
        x = b.apply(Slice(x.rank - 1, 0, depth), x)
    if isinstance(op, Conv) and (side := _patch_side(op, x)) > 1:
        # A patch has too few channels to be worth rounding, until each of its rows is one pixel.
        op = Conv((*op.windows[:-1], Window(1)))
        x, weights = (
            reshape(b, y, (*y.shape[:-2], y.shape[-2] // side, y.shape[-1] * side))
            for y in (x, weights)
        )
    return None if x is node.inputs[0] else b.apply(op, x, weights, *bias)


def _patch_side(op: Conv, x: Tensor) -> int:
    side = op.windows[-1].size
    is_tiled = op.windows[-1] == Window(side, side) and x.shape[-2] % side == 0
    return side if is_tiled and op.groups == 1 else 1


def worthwhile(options: Sequence[Option], coarsest: str = ARITHMETICS[-1]) -> list[Option]:
    """Float32, and then ever coarser and quicker options. Bfloat16 needs no scales, and so gains
    more on int16 than an estimate shows."""
    kept = [options[0] if options else Option(None, 0)]
    for arithmetic in ARITHMETICS[1 : ARITHMETICS.index(coarsest) + 1]:
        for option in (x for x in options if x.arithmetic == arithmetic):
            is_free = arithmetic == "bfloat16" and len(kept) > 1
            if option.cycles <= kept[-1].cycles * (1 if is_free else _WORTHWHILE):
                kept.append(option)
    return kept


def layer_names(graph: Graph) -> dict[Tensor, str]:
    """By their results, the nodes that may be narrowed, as a recipe calls them."""
    names, seen = {}, Counter[str]()
    for node in filter(_is_layer, graph.nodes):
        name = node.origin[0] if node.origin else node.op.name
        seen[name] += 1
        names[node.output] = name if seen[name] == 1 else f"{name} #{seen[name]}"
    return names


def _is_layer(node: Node) -> bool:
    if not isinstance(node.op, Attention | Product) or node.output.size == 0:
        return False
    x, weights = node.inputs[:2]
    if x.value is not None or {x.dtype, weights.dtype, node.output.dtype} != {F32}:
        return False
    if not is_fixed((x.shape[-1], weights.shape[-2] if isinstance(node.op, MatMul) else 0)):
        return False
    if weights.data is None or isinstance(node.op, Attention):
        return isinstance(node.op, Attention | MatMul)
    ends = weights.data.min(initial=0), weights.data.max(initial=0)
    return all(abs(end) < _LARGEST_WEIGHT for end in ends)


def narrowed(
    b: Rewriter,
    node: Node,
    rounding: Rounding,
    outliers: Sequence[tuple[int, int]],
    inputs: dict[tuple[object, ...], Tensor],
) -> Tensor:
    """`inputs` keeps the rounded ones, which several layers may share."""
    op, (x, weights, *others) = node.op, node.inputs
    if isinstance(op, Attention):
        return b.apply(replace(op, dot=rounding.dot), *node.inputs)
    assert isinstance(op, Product)
    groups, factors = _groups(op), None
    if weights.data is None:
        rows = b.apply(RoundRows(rounding), move_axis(b, weights, -1, -2))
        weights = move_axis(b, rows, -1, -2)
    else:
        filters = filters_of(node)
        if rounding.dot != BFLOAT16:
            factors = channel_factors(filters, outliers)
        if factors is not None:
            filters = filters / np.where(factors, factors, 1)[:, None]
        records = rounding.weights(filters)
        shape = weights.data.swapaxes(-1, depth_axis(op)).shape
        records = records.reshape(*shape[:-1], records.shape[-1])
        weights = constant(records.swapaxes(-1, depth_axis(op)))
    key = (x, rounding, groups, None if factors is None else factors.tobytes())
    if key not in inputs and rounding.dot == BFLOAT16:
        inputs[key] = _as_bfloat16(b, x)
    elif key not in inputs:
        given = [] if factors is None else [factors.ravel()]
        inputs[key] = b.apply(RoundRows(rounding, groups), x, *given)
    return b.apply(Rounded(op, rounding), inputs[key], weights, *others)


def filters_of(node: Node) -> NDArray:
    """A layer's constant weights as (group, output and tap, input)."""
    weights = node.inputs[1].data
    assert weights is not None
    rows = weights.swapaxes(-1, depth_axis(node.op))
    return rows.reshape(_groups(node.op), -1, rows.shape[-1])


def _groups(op: Op) -> int:
    return op.groups if isinstance(op, Conv | ConvTranspose) else 1


def channel_factors(filters: NDArray, outliers: Sequence[tuple[int, int]] = ()) -> NDArray | None:
    """(group, input): powers of two that go into the activations and out of the weights.

    An integer's error follows the largest numbers of its block. Once every channel's weights are
    about as large, those are the largest terms too, so the error is small beside the sum's own.
    A channel without weights gets 0.
    """
    lengths = np.sqrt(np.einsum("goi,goi->gi", filters, filters, dtype=F64))
    with np.errstate(divide="ignore"):
        octaves = np.log2(lengths / np.median(lengths[lengths > 0] if lengths.any() else 1))
    shifts = np.where(abs(octaves) > _EVEN_OCTAVES, np.rint(octaves), 0)
    shifts = shifts.clip(-_MOST_OCTAVES, _MOST_OCTAVES)
    for channel, shift in outliers:
        if channel < shifts.size:  # Pruning may leave fewer on one path than on another.
            shifts.flat[channel] -= shift
    return (np.exp2(shifts) * (lengths > 0)).astype(F32) if shifts.any() else None


def _as_bfloat16(b: Rewriter, x: Tensor) -> Tensor:
    """Ahead of reshapes and transposes, where the kernel that makes `x` can do it."""
    node = b.producer(x)
    if node and isinstance(node.op, Reshape | Transpose) and b.has_one_reader(x):
        return b.apply(node.op, _as_bfloat16(b, node.inputs[0]))
    return b.apply(RoundToBfloat16(), x)
