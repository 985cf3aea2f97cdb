"""The attention operators that ONNX Runtime's transformer tools write."""

from dataclasses import dataclass

import numpy as np

from lanewise.formats.onnx.operators.attention import (
    attend,
    by_batch,
    extended,
    join_heads,
    split_heads,
    usual_scale,
    within_reach,
)
from lanewise.formats.onnx.operators.matmul import gemm
from lanewise.formats.onnx.operators.microsoft_quantized import integer_matmul_to_float
from lanewise.formats.onnx.signatures import (
    AttributeGroup,
    Ints,
    NoTranslationError,
    translates,
)
from lanewise.graph import Builder, Dim, Tensor
from lanewise.graph.tensor import F32
from lanewise.ops.arithmetic import (
    Where,
    add,
    bitwise_and,
    bitwise_or,
    equal,
    greater,
    greater_equal,
    less,
)
from lanewise.ops.attention import Attention
from lanewise.ops.casts import cast
from lanewise.ops.generators import counting
from lanewise.ops.shapes import (
    expand_dims,
    slice_axis,
    split,
    squeeze,
    stack,
)
from lanewise.ops.softmax import LOWEST


@dataclass(frozen=True)
class _Heads(AttributeGroup):
    num_heads: int
    #: What a mask adds to the score of a hidden key.
    mask_filter_value: float = -10000.0
    scale: float = 0.0
    unidirectional: bool = False

    def attend(
        self,
        b: Builder,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        past: Dim,
        mask: Tensor | None,
        bias: Tensor | None,
    ) -> Tensor:
        """`past` counts the keys that come from a cache."""
        (batch, _, queries, _), keys = q.shape, k.shape[2]
        scale, biases = self.scale or usual_scale(q), [] if bias is None else [bias]
        padding = []
        if mask is not None:
            levels = (np.array(x, F32) for x in (0, self.mask_filter_value))
            padding = [cast(b, b.apply(Where(), _allowed(b, mask, batch, keys), *levels), q.dtype)]
        may_tie = biases or (padding and self.mask_filter_value <= LOWEST)
        if not self.unidirectional:
            op, masks = Attention(scale), [*padding, *biases]
        elif may_tie or past + queries != keys:
            # A later key only gets the lowest score, and the last query sees every key.
            (earlier,) = within_reach(b, queries, keys, past, -1, 0)
            is_last = b.apply(equal, counting(b, queries, trailing=1), queries - 1)
            op = Attention(scale, fills=(LOWEST,))
            masks = [*padding, b.apply(bitwise_or, earlier, is_last), *biases]
        else:
            op, masks = Attention(scale, causal=True, past=past), padding
        return join_heads(b, attend(b, op, q, k, v, *masks))


def _allowed(b: Builder, mask: Tensor, batch: Dim, keys: Dim) -> Tensor:
    """A mask is ones and zeros, or each sequence's end, which its start may follow."""
    if mask.rank in (2, 3):
        return expand_dims(b, b.apply(greater, mask, 0), range(1, 5 - mask.rank))
    if mask.rank != 1:
        raise NoTranslationError(f"a mask of rank {mask.rank}")
    if mask.size == 3 * batch + 2:  # Offsets follow the ends, and only GPUs read them.
        mask = slice_axis(b, mask, 0, 0, batch)
    ends, *starts = split(b, mask, [batch] * (2 if mask.size == 2 * batch else 1), 0)
    allowed = b.apply(less, counting(b, keys), by_batch(b, ends))
    for start in starts:
        begun = b.apply(greater_equal, counting(b, keys), by_batch(b, start))
        allowed = b.apply(bitwise_and, allowed, begun)
    return allowed


def _refuse(**features: object) -> None:
    if used := [name for name, value in features.items() if value]:
        raise NoTranslationError(", ".join(used))


def _self_attention(
    b: Builder,
    heads: _Heads,
    parts: list[Tensor],
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None = None,
) -> list[Tensor | None]:
    b.check.that(len(parts) == 3, "qkv_hidden_sizes must be three sizes")
    q, k, v = (split_heads(b, x, heads.num_heads) for x in parts)
    if past is not None:
        old_keys, old_values = (squeeze(b, x, [0]) for x in split(b, past, (1, 1), 0))
        k, v = extended(b, old_keys, k), extended(b, old_values, v)
    present = stack(b, [k, v], 0) if k.shape == v.shape else None
    if mask is not None and mask.shape[1:] == (1,):  # It would add the same to every score.
        mask = None
    return [heads.attend(b, q, k, v, k.shape[2] - q.shape[2], mask, bias), present]


@translates("com.microsoft.Attention")
def _attention(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    past: Tensor | None,
    score_bias: Tensor | None,
    *,
    heads: _Heads,
    qkv_hidden_sizes: Ints = (),
    do_rotary: bool = False,
    past_present_share_buffer: bool = False,
) -> list[Tensor | None]:
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = gemm(b, x, weights, bias)
    parts = split(b, projected, qkv_hidden_sizes or [projected.shape[-1] // 3] * 3, -1)
    return _self_attention(b, heads, parts, mask, past, score_bias)


@translates("com.microsoft.QAttention")
def _quantized_attention(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None,
    x_zero: Tensor | None,
    weight_zero: Tensor | None,
    past: Tensor | None,
    *,
    heads: _Heads,
    do_rotary: bool = False,
    past_present_share_buffer: bool = False,
) -> list[Tensor | None]:
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    y = integer_matmul_to_float(b, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(b, heads, split(b, y, [y.shape[-1] // 3] * 3, -1), mask, past)


@translates("com.microsoft.MultiHeadAttention")
def _multi_head_attention(
    b: Builder,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    score_bias: Tensor | None,
    past_keys: Tensor | None,
    past_values: Tensor | None,
    *,
    heads: _Heads,
) -> list[Tensor]:
    b.check.that(q.rank == 3, f"the queries {q.shape} are not (batch, positions, width)")
    if bias is not None:
        # Keys and values that come by head are a cache, and have had their bias.
        pairs = zip((q, k, v), split(b, bias, (q.shape[2], q.shape[2], -1), 0), strict=True)
        q, k, v = (b.apply(add, x, part) if x.rank == 3 else x for x, part in pairs)
    q, k, v = (split_heads(b, x, heads.num_heads) for x in (q, k, v))
    k, v = extended(b, past_keys, k), extended(b, past_values, v)
    past = 0 if past_keys is None else past_keys.shape[2]
    return [heads.attend(b, q, k, v, past, mask, score_bias), k, v]
