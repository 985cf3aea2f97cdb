"""The fused operators that ONNX Runtime's optimiser writes. Our passes fuse them again."""

import functools
from collections.abc import Sequence

from lanewise.base.errors import ArgumentError
from lanewise.formats.onnx.operators.convolution import Sliding, conv
from lanewise.formats.onnx.operators.matmul import flipped, gemm, scaled
from lanewise.formats.onnx.operators.normalization import statistics
from lanewise.formats.onnx.signatures import Floats, choice, translates
from lanewise.graph import Builder, Tensor, constant
from lanewise.graph.tensor import I32
from lanewise.ops import activations
from lanewise.ops.arithmetic import Where, add, clip, equal, greater
from lanewise.ops.casts import Dequantize, cast
from lanewise.ops.elementwise import Function
from lanewise.ops.generators import counting
from lanewise.ops.indexing import Gather
from lanewise.ops.matmul import matmul
from lanewise.ops.normalization import layer_norm, rms_norm
from lanewise.ops.reduction import reduce
from lanewise.ops.shapes import broadcast_to, move_axis, reshape

_ACTIVATIONS: dict[str, Function] = {
    "Clip": clip,
    "Elu": activations.elu,
    "HardSigmoid": activations.hard_sigmoid,
    "HardSwish": activations.hard_swish,
    "LeakyRelu": activations.leaky_relu,
    "Relu": activations.relu,
    "Selu": activations.selu,
    "Sigmoid": activations.sigmoid,
    "Softplus": activations.softplus,
    "Softsign": activations.softsign,
    "Tanh": activations.tanh,
}


def _activated(b: Builder, x: Tensor, name: str, parameters: Floats) -> Tensor:
    if not name:
        return x
    if name == "ThresholdedRelu" and parameters:
        return b.apply(Where(), b.apply(greater, x, parameters[0]), x, 0)
    function: Function = choice("activation", name, _ACTIVATIONS)
    return b.apply(function, x, *parameters[: function.arity - 1])


def _plus(b: Builder, x: Tensor, addend: Tensor | None) -> Tensor:
    return x if addend is None else b.apply(add, x, addend)


@translates("com.microsoft.BiasGelu")
def _bias_gelu(b: Builder, x: Tensor, bias: Tensor) -> Tensor:
    return b.apply(activations.gelu, _plus(b, x, bias))


@translates("com.microsoft.FastGelu")
def _fast_gelu(b: Builder, x: Tensor, bias: Tensor | None) -> Tensor:
    return b.apply(activations.gelu_tanh, _plus(b, x, bias))


@translates("com.microsoft.QuickGelu")
def _quick_gelu(b: Builder, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return b.apply(activations.swish, x, alpha)


@translates("com.microsoft.FusedConv")
def _fused_conv(
    b: Builder,
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    addend: Tensor | None,
    *,
    sliding: Sliding,
    group: int = 1,
    activation: str = "",
    activation_params: Floats = (),
) -> Tensor:
    y = _plus(b, conv(b, x, filters, bias, sliding=sliding, group=group), addend)
    return _activated(b, y, activation, activation_params)


@translates("com.microsoft.FusedGemm")
def _fused_gemm(
    b: Builder,
    left: Tensor,
    right: Tensor,
    addend: Tensor | None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Tensor:
    y = gemm(b, left, right, addend, alpha=alpha, beta=beta, trans_a=trans_a, trans_b=trans_b)
    given = (activation_alpha, activation_beta, activation_gamma)
    return _activated(b, y, activation, tuple(x for x in given if x is not None))


@translates("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def _fused_matmul(
    b: Builder,
    left: Tensor,
    right: Tensor,
    *,
    alpha: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
    trans_batch_a: bool = False,
    trans_batch_b: bool = False,
) -> Tensor:
    left = move_axis(b, left, 0, -2) if trans_batch_a else left
    right = move_axis(b, right, 0, -2) if trans_batch_b else right
    return scaled(b, matmul(b, flipped(b, left, trans_a), flipped(b, right, trans_b)), alpha)


@translates("com.microsoft.SkipLayerNormalization")
def _skip_layer_norm(
    b: Builder,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None,
    bias: Tensor | None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total = b.apply(add, _plus(b, x, bias), skip)
    y = layer_norm(b, total, scale, shift, epsilon=epsilon)
    return [y, *statistics(b, total, -1, epsilon), total]


@translates("com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_rms_norm(
    b: Builder,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    bias: Tensor | None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total = b.apply(add, _plus(b, x, bias), skip)
    y = rms_norm(b, total, scale, epsilon=epsilon)
    return [y, *statistics(b, total, -1, epsilon, centred=False), total]


@translates("com.microsoft.EmbedLayerNormalization")
def _embed_layer_norm(
    b: Builder,
    words: Tensor,
    segments: Tensor | None,
    word_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None,
    positions: Tensor | None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 0,
) -> list[Tensor]:
    tables = (word_table, position_table, segment_table)
    rows = _embeddings(b, tables, words, positions, segments)
    return _embedded(b, rows, scale, shift, words, mask, epsilon)


@translates("com.microsoft.QEmbedLayerNormalization")
def _quantized_embed_layer_norm(
    b: Builder,
    words: Tensor,
    segments: Tensor | None,
    word_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None,
    *parameters: Tensor | None,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    """The five quantised operands' steps follow, and then their zero points. The tables stay in
    8 bits, and only the rows that are looked up become floats."""
    b.check.equal(len(parameters), 10, "the number of steps and zero points and 10")

    def real(at: int, x: Tensor) -> Tensor:
        step, zero = parameters[at], parameters[at + 5]
        if step is None or zero is None:
            raise ArgumentError("a quantised operand lacks its step or its zero point")
        return b.apply(Dequantize(), x, reshape(b, step, ()), reshape(b, zero, ()))

    rows = _embeddings(b, (word_table, position_table, segment_table), words, None, segments)
    rows = [real(at, x) for at, x in enumerate(rows)]
    return _embedded(b, rows, real(3, scale), real(4, shift), words, mask, epsilon)


def _embeddings(
    b: Builder,
    tables: Sequence[Tensor | None],
    words: Tensor,
    positions: Tensor | None,
    segments: Tensor | None,
) -> list[Tensor]:
    b.check.that(words.rank == 2, f"the words {words.shape} are not (batch, positions)")
    indices = (words, positions or counting(b, words.shape[1]), segments)
    return [b.apply(Gather(0), x, at) for x, at in zip(tables, indices, strict=True) if x and at]


def _embedded(
    b: Builder,
    rows: Sequence[Tensor],
    scale: Tensor,
    shift: Tensor,
    words: Tensor,
    mask: Tensor | None,
    epsilon: float,
) -> list[Tensor]:
    """The normalised sum of the rows, the lengths that the mask gives, and the sum itself."""
    total = functools.reduce(functools.partial(b.apply, add), rows)
    kept = broadcast_to(b, constant(0, I32), words.shape) if mask is None else mask
    lengths = reduce(b, "sum", cast(b, b.apply(equal, kept, 1), I32), [1], keep=False)
    return [layer_norm(b, total, scale, shift, epsilon=epsilon), lengths, total]
