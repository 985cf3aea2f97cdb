"""Rewrites a graph until each node that can be is one that the format has, on types and ranks
that LiteRT's kernels take."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.exporting.tflite.functions import spelled_function
from lanewise.exporting.tflite.layers import padding_of
from lanewise.graph import Builder, DType, Graph, Node, Tensor, constant
from lanewise.graph.dims import fixed
from lanewise.graph.tensor import BOOL, F16, F32, I32, I64
from lanewise.ops import shapes
from lanewise.ops.arithmetic import Where, add, bitwise_not, less, multiply
from lanewise.ops.attention import Attention
from lanewise.ops.casts import Cast, Dequantize, Quantize, cast
from lanewise.ops.convolution import Conv, ConvTranspose
from lanewise.ops.elementwise import Elementwise
from lanewise.ops.indexing import Gather
from lanewise.ops.matmul import MatMul
from lanewise.ops.movement import Movement, Pad
from lanewise.ops.normalization import Norm, Normalize
from lanewise.ops.pooling import AveragePool, MaxPool
from lanewise.ops.reduction import ArgExtreme, CumulativeSum, Reduce, identity, reduce
from lanewise.ops.resize import Resize, nearest_indices
from lanewise.ops.rounding import is_nan
from lanewise.ops.softmax import STEPS, QuantizedSoftmax, Softmax
from lanewise.ops.windows import Window
from lanewise.passes.folding import fold_constants
from lanewise.passes.rewriting import rewrite
from lanewise.tracing.functions import inline

#: Some of LiteRT's elementwise kernels end the process on more axes than this.
_MOST_ELEMENTWISE_AXES = 4
_TAKE_FLOAT16 = ("softmax", "sigmoid", "tanh")


def simplified(graph: Graph) -> Graph:
    graph = fold_constants(graph)
    is_lone = len(graph.nodes) == 1

    def rule(b: Builder, node: Node) -> Tensor | None:
        if node.symbols or len(node.outputs) > 1 or (is_lone and _is_plain_softmax(node)):
            return None
        spell = _SPELLINGS.get(type(node.op))
        return (
            _cast_first(b, node)
            or _widened(b, node)
            or _flattened(b, node)
            or (spell(b, node.op, *node.inputs) if spell else spelled_function(b, node))
        )

    while (simpler := rewrite(graph, rule)).nodes != graph.nodes:
        graph = simpler
    return graph


def _is_plain_softmax(node: Node) -> bool:
    if not isinstance(node.op, QuantizedSoftmax):
        return False
    return node.op.axis == node.output.rank - 1 and node.inputs[1].data is not None


def _cast_first(b: Builder, node: Node) -> Tensor | None:
    op = node.op
    if not isinstance(op, Reduce | CumulativeSum) or op.dtype is None:
        return None
    return b.apply(replace(op, dtype=None), cast(b, node.inputs[0], op.dtype))


def _widened(b: Builder, node: Node) -> Tensor | None:
    """Arithmetic is done in float32 or int32 at least. To LiteRT, narrow integers are quantised."""
    op = node.op
    if isinstance(op, Movement | Cast | Gather | QuantizedSoftmax) or op.name in _TAKE_FLOAT16:
        return None

    def wide(dtype: DType) -> DType:
        if dtype.kind in "iu" and not isinstance(op, Quantize | Dequantize):
            return F32 if isinstance(op, MaxPool) else I32 if dtype.itemsize < 4 else dtype
        is_ordered = op.name.startswith(("less", "greater", "maximum", "minimum", "arg_"))
        is_ordered |= op.name in ("clip", "reduce_max", "reduce_min")
        return F32 if dtype == F16 else I32 if dtype == BOOL and is_ordered else dtype

    if all(wide(x.dtype) == x.dtype for x in node.inputs):
        return None
    operands = [cast(b, x, wide(x.dtype)) for x in node.inputs]
    return cast(b, b.apply(op, *operands), node.output.dtype)


def _flattened(b: Builder, node: Node) -> Tensor | None:
    shape = node.output.shape
    if not isinstance(node.op, Elementwise) or len(shape) <= _MOST_ELEMENTWISE_AXES:
        return None

    def flat(x: Tensor) -> Tensor:
        whole = x if x.size == 1 else shapes.broadcast_to(b, x, shape)
        return shapes.reshape(b, whole, [whole.size])

    return shapes.reshape(b, b.apply(node.op, *map(flat, node.inputs)), shape)


def _cast(b: Builder, op: Cast, x: Tensor) -> Tensor | None:
    """CAST saturates floats, where ours wrap around as a wider integer would."""
    if x.dtype.kind != "f" or op.dtype.kind not in "iu" or op.dtype.itemsize >= 4:
        return None
    return cast(b, cast(b, x, I32), op.dtype)


def _arg_extreme(b: Builder, op: ArgExtreme, x: Tensor) -> Tensor | None:
    """ARG_MAX and ARG_MIN pass NaN over, so where there is one they search for its mark."""
    if x.dtype.kind != "f" or not op.nan_wins:
        return None
    missing = b.apply(is_nan, x)
    marks = cast(b, missing if op.kind == "max" else b.apply(bitwise_not, missing), x.dtype)
    keys = b.apply(Where(), reduce(b, "any", missing, [op.axis], keep=True), marks, x)
    return b.apply(replace(op, nan_wins=False), keys)


def _softmax(b: Builder, op: Softmax, x: Tensor) -> Tensor | None:
    if op.axis == x.rank - 1:
        return None
    rows = b.apply(replace(op, axis=x.rank - 1), shapes.move_axis(b, x, op.axis, -1))
    return shapes.move_axis(b, rows, -1, op.axis)


def _quantized_softmax(b: Builder, op: QuantizedSoftmax, q: Tensor, scale: Tensor) -> Tensor:
    shares = b.apply(Softmax(op.axis), b.apply(multiply, cast(b, q, F32), scale))
    return b.apply(Quantize(), shares, 1 / STEPS, constant(np.iinfo(q.dtype).min, q.dtype))


def _normalize(b: Builder, op: Normalize, x: Tensor) -> Tensor:
    def formula(x: Any) -> Any:
        if op.norm is Norm.L2:
            least = max(op.epsilon, float(np.finfo(x.dtype).tiny))
            return x / np.maximum(np.sqrt((x * x).sum(op.axes, keepdims=True)), least)
        if op.norm is Norm.STANDARD:
            x = x - x.mean(op.axes, keepdims=True)
        return x * ((x * x).mean(op.axes, keepdims=True) + op.epsilon) ** -0.5

    return inline(b, formula, [x])[0]


def _attention(b: Builder, op: Attention, q: Tensor, k: Tensor, v: Tensor, *mask: Tensor) -> Tensor:
    scores = b.apply(multiply, b.apply(MatMul(), q, shapes.move_axis(b, k, -1, -2)), op.scale)
    for each in mask:
        hides = each.dtype == BOOL
        scores = b.apply(Where(), each, scores, -np.inf) if hides else b.apply(add, scores, each)
    if op.causal:
        queries, keys = fixed(scores.shape[-2:])
        scores = b.apply(Where(), np.tri(queries, keys, int(op.past), bool), scores, -np.inf)
    return b.apply(MatMul(), b.apply(Softmax(scores.rank - 1), scores), v)


def _gather(b: Builder, op: Gather, x: Tensor, indices: Tensor) -> Tensor | None:
    if not op.wraps and indices.dtype in (I32, I64):
        return None
    indices = cast(b, indices, I32 if indices.dtype == I32 else I64)
    if op.wraps:
        from_end = b.apply(add, indices, x.shape[op.axis])
        indices = b.apply(Where(), b.apply(less, indices, 0), from_end, indices)
    return b.apply(replace(op, wraps=False), x, indices)


def _picked(b: Builder, x: Tensor, axis: int, positions: Any) -> Tensor:
    is_whole = np.array_equal(positions, range(int(x.shape[axis])))
    return x if is_whole else b.apply(Gather(axis), x, constant(positions, I32))


def _pad(b: Builder, op: Pad, x: Tensor, *value: Tensor) -> Tensor | None:
    sizes = fixed(x.shape)
    fits = all(max(fixed(pair)) < size for pair, size in zip(op.widths, sizes, strict=True))
    if op.mode == "constant" or (op.mode in ("reflect", "symmetric") and fits):
        return None
    for axis, (size, pair) in enumerate(zip(sizes, op.widths, strict=True)):
        x = _picked(b, x, axis, np.pad(np.arange(size), fixed(pair), op.mode))
    return x


def _resize(b: Builder, op: Resize, x: Tensor) -> Tensor | None:
    if op.mode == "linear":
        return None
    for axis, s in enumerate(op.samplings, 1):
        x = _picked(b, x, axis, nearest_indices(s, int(x.shape[axis])))
    return x


def _extended(b: Builder, x: Tensor, ends: Sequence[tuple[int, int]], *value: Tensor) -> Tensor:
    """With each spatial axis padded, or cut where a width is negative."""
    widths = ((0, 0), *((max(before, 0), max(after, 0)) for before, after in ends), (0, 0))
    if np.any(widths):
        x = b.apply(Pad(widths), x, *value)
    for axis, (before, after) in enumerate(ends, 1):
        x = shapes.slice_axis(b, x, axis, max(-before, 0), x.shape[axis] + min(after, 0))
    return x


def _unpadded(windows: Sequence[Window]) -> tuple[Window, ...]:
    return tuple(Window(w.size, w.stride, w.dilation) for w in windows)


def _windowed(b: Builder, op: Conv | MaxPool, x: Tensor, *others: Tensor) -> Tensor | None:
    if padding_of(op.windows, x) is not None:
        return None
    value = [constant(identity("max", x.dtype), x.dtype)] if isinstance(op, MaxPool) else []
    x = _extended(b, x, [(w.before, w.after) for w in op.windows], *value)
    return b.apply(replace(op, windows=_unpadded(op.windows)), x, *others)


def _average_pool(b: Builder, op: AveragePool, x: Tensor) -> Tensor | None:
    counts_padding = any(pair != (0, 0) for pair in op.counted or ())
    if padding_of(op.windows, x) is not None and not counts_padding:
        return None
    plain, ends = AveragePool(_unpadded(op.windows)), [(w.before, w.after) for w in op.windows]

    def counting_all(x: Tensor) -> Tensor:
        return b.apply(plain, _extended(b, x, ends))

    # What the two pools make of ones tells how their counts differ.
    ones = np.ones((1, *fixed(x.shape[1:-1]), 1))
    factors = op.reference(ones) / np.maximum(np.asarray(counting_all(constant(ones)).value), 1e-30)
    return b.apply(multiply, counting_all(x), factors.astype(x.dtype))


def _conv_transpose(
    b: Builder, op: ConvTranspose, x: Tensor, filters: Tensor, *bias: Tensor
) -> Tensor | None:
    if op.windows == _unpadded(op.windows) and not bias:
        return None
    whole = b.apply(replace(op, windows=_unpadded(op.windows)), x, filters)
    cut = _extended(b, whole, [(-w.before, -w.after) for w in op.windows])
    return b.apply(add, cut, *bias) if bias else cut


#: `(builder, op, *operands)`: the result in simpler operators, or None if it is simple enough.
_SPELLINGS: dict[type, Callable[..., Tensor | None]] = {
    ArgExtreme: _arg_extreme,
    Attention: _attention,
    AveragePool: _average_pool,
    Cast: _cast,
    Conv: _windowed,
    ConvTranspose: _conv_transpose,
    Gather: _gather,
    MaxPool: _windowed,
    Normalize: _normalize,
    Pad: _pad,
    QuantizedSoftmax: _quantized_softmax,
    Resize: _resize,
    Softmax: _softmax,
}
