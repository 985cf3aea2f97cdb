"""ONNX Runtime's mixtures of experts, with float or low-bit weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lanewise.formats.onnx.operators.microsoft_blocks import packed_parts
from lanewise.formats.onnx.signatures import AttributeGroup, NoTranslationError, choice, translates
from lanewise.graph import Builder, Operand, Tensor, constant
from lanewise.graph.dims import fixed
from lanewise.graph.tensor import F32
from lanewise.ops.activations import gelu_tanh, relu, silu, swish
from lanewise.ops.arithmetic import add, clip, divide, minimum, multiply
from lanewise.ops.encodings import Encoding, Floats, Packed, unpacked
from lanewise.ops.indexing import Gather, GatherElements
from lanewise.ops.low_bit import ExpertMatMul
from lanewise.ops.reduction import reduce
from lanewise.ops.shapes import expand_dims, reshape, slice_axis, split
from lanewise.ops.softmax import softmax
from lanewise.ops.sorting import TopK

_ACTIVATIONS = {"relu": relu, "gelu": gelu_tanh, "silu": silu, "identity": None}


@dataclass(frozen=True)
class _Layer:
    op: ExpertMatMul
    parts: Sequence[Operand]
    bias: Tensor | None

    def __call__(self, b: Builder, x: Tensor, picks: Tensor) -> Tensor:
        y = b.apply(self.op, x, picks, *self.parts)
        return b.apply(add, y, b.apply(Gather(0), self.bias, picks)) if self.bias else y


@dataclass(frozen=True)
class _Mixture(AttributeGroup):
    k: int = 1
    activation_alpha: float = 1.0
    activation_beta: float = 0.0
    activation_type: str = "relu"
    normalize_routing_weights: bool = False
    swiglu_fusion: int = 0
    swiglu_limit: float = math.inf
    use_sparse_mixer: bool = False

    def route(self, b: Builder, logits: Tensor) -> Sequence[Tensor]:
        """The logits of each token's experts, and their numbers."""
        b.check.that(logits.rank == 2 and self.k > 0, "each token needs a row of logits, and k > 0")
        return b.apply_all(TopK(self.k, 1), logits)

    def mix(
        self, b: Builder, x: Tensor, picks: Tensor, weights: Tensor, layers: list[_Layer]
    ) -> Tensor:
        b.check.that(x.rank > 0, "the input must not be one number")
        first, last, *third = layers
        rows = reshape(b, x, (picks.shape[0], 1, x.shape[-1]))
        hidden = self._activated(b, first(b, rows, picks), *(y(b, rows, picks) for y in third))
        y = b.apply(multiply, last(b, hidden, picks), expand_dims(b, weights, [2]))
        return reshape(b, reduce(b, "sum", y, [1], keep=False), x.shape)

    def _activated(self, b: Builder, gate: Tensor, linear: Tensor | None = None) -> Tensor:
        if self.activation_type != "swiglu":
            function = choice("activation_type", self.activation_type, _ACTIVATIONS)
            y = b.apply(function, gate) if function else gate
            return b.apply(multiply, y, linear) if linear else y
        if linear is None and self.swiglu_fusion == 2:
            gate, linear = split(b, gate, [gate.shape[2] // 2] * 2, 2)
        elif linear is None:
            gate, linear = (slice_axis(b, gate, 2, start, None, 2) for start in (0, 1))
        limit = self.swiglu_limit
        gate = b.apply(swish, b.apply(minimum, gate, limit), self.activation_alpha)
        linear = b.apply(add, b.apply(clip, linear, -limit, limit), self.activation_beta)
        return b.apply(multiply, gate, linear)


def _normalised(b: Builder, weights: Tensor) -> Tensor:
    return b.apply(divide, weights, reduce(b, "sum", weights, [1], keep=True))


def _product(b: Builder, encoding: Encoding, weights: Tensor, may_round: bool) -> ExpertMatMul:
    fits = weights.rank == 3 and weights.size != 0
    b.check.that(fits, f"the weights {weights.shape} are not (experts, outputs, inputs)")
    return ExpertMatMul(encoding, int(weights.shape[0]), may_round)


@translates("com.microsoft.MoE")
def _moe(
    b: Builder,
    x: Tensor,
    logits: Tensor,
    first: Tensor,
    first_bias: Tensor | None,
    last: Tensor,
    last_bias: Tensor | None,
    third: Tensor | None,
    third_bias: Tensor | None,
    *,
    mixture: _Mixture,
) -> Tensor:
    def layer(weights: Tensor, bias: Tensor | None) -> _Layer:
        op = _product(b, Floats(), weights, False)
        return _Layer(op, [reshape(b, weights, (-1, weights.shape[2]))], bias)

    given = (first, first_bias), (last, last_bias), (third, third_bias)
    _, picks = mixture.route(b, logits)
    shares = b.apply(GatherElements(1), softmax(b, logits), picks)
    shares = _normalised(b, shares) if mixture.normalize_routing_weights else shares
    return mixture.mix(b, x, picks, shares, [layer(w, bias) for w, bias in given if w])


@translates("com.microsoft.QMoE")
def _quantized_moe(
    b: Builder,
    x: Tensor,
    logits: Tensor,
    first: Tensor,
    first_scales: Tensor,
    first_bias: Tensor | None,
    last: Tensor,
    last_scales: Tensor,
    last_bias: Tensor | None,
    third: Tensor | None,
    third_scales: Tensor | None,
    third_bias: Tensor | None,
    first_zeros: Tensor | None,
    last_zeros: Tensor | None,
    third_zeros: Tensor | None,
    router_weights: Tensor | None,
    *,
    mixture: _Mixture,
    accuracy_level: int = 0,
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int | None = None,
    fc2_expert_weight_bits: int | None = None,
    fc3_expert_weight_bits: int | None = None,
    quant_type: str = "int",
    weights_prepacked: int = -1,
) -> Tensor:
    if quant_type != "int" or weights_prepacked == 1:
        raise NoTranslationError("weights_prepacked" if quant_type == "int" else quant_type)

    def layer(
        weights: Tensor, scales: Tensor, zeros: Tensor | None, bias: Tensor | None, bits: int | None
    ) -> _Layer:
        bits = bits or expert_weight_bits
        b.check.that(2 <= bits <= 8, f"weights can't have {bits} bits")
        op = _product(b, Packed(bits), weights, accuracy_level == 4)
        experts, outputs, length = fixed(weights.shape)
        depth, rows = length * 8 // bits, experts * outputs
        size = depth if scales.rank == 2 else block_size or depth // max(int(scales.shape[-1]), 1)
        b.check.that(size > 0 and size * bits % 8 == 0, "a block must be whole bytes")
        if zeros and zeros.rank == 2 and zeros.data is not None:  # Packed along the outputs.
            zeros = constant(unpacked(zeros.data, bits)[:, :outputs], F32)
        return _Layer(op, packed_parts(weights, scales, zeros, rows, depth, size, bits), bias)

    layers = [
        layer(first, first_scales, first_zeros, first_bias, fc1_expert_weight_bits),
        layer(last, last_scales, last_zeros, last_bias, fc2_expert_weight_bits),
    ]
    if third and third_scales:
        layers.append(layer(third, third_scales, third_zeros, third_bias, fc3_expert_weight_bits))
    best, picks = mixture.route(b, logits)
    if router_weights is None:
        return mixture.mix(b, x, picks, softmax(b, best), layers)
    shares = b.apply(GatherElements(1), router_weights, picks)
    shares = _normalised(b, shares) if mixture.normalize_routing_weights else shares
    return mixture.mix(b, x, picks, shares, layers)
