"""The attention operators that ONNX Runtime's transformer tools write."""

from dataclasses import dataclass

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.formats.onnx.operators.attention import (
    all_of,
    attend,
    by_batch,
    extended,
    join_heads,
    rotary_embedding,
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
    Sizes,
    translates,
)
from lanewise.graph import Builder, Dim, Tensor, constant
from lanewise.graph.dims import larger
from lanewise.graph.tensor import F32, I64
from lanewise.ops.arithmetic import (
    Where,
    add,
    bitwise_and,
    bitwise_or,
    equal,
    greater,
    greater_equal,
    less,
    maximum,
    subtract,
)
from lanewise.ops.attention import Attention, Zeros
from lanewise.ops.casts import cast
from lanewise.ops.generators import counting
from lanewise.ops.indexing import ScatterElements
from lanewise.ops.movement import Pad
from lanewise.ops.shapes import (
    broadcast_to,
    expand_dims,
    reshape,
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


@translates("com.microsoft.GroupQueryAttention")
def _group_query_attention(
    b: Builder,
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    past_keys: Tensor | None,
    past_values: Tensor | None,
    last_keys: Tensor,
    total_length: Sizes,
    cosines: Tensor | None,
    sines: Tensor | None,
    position_ids: Tensor | None,
    bias: Tensor | None,
    *,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: bool = False,
    local_window_size: int = -1,
    rotary_interleaved: bool = False,
    scale: float = 0.0,
    softcap: float = 0.0,
    smooth_softmax: int = -1,
) -> list[Tensor]:
    """`last_keys` is the index of each sequence's last key. New ones are written up to there.

    The caches come out with zeros after those, whatever they held.
    """
    _refuse(smooth_softmax=smooth_softmax == 1, local_window_size=local_window_size == 0)
    b.check.that(len(total_length) == 1, "the total length must be one number")
    if k is None or v is None:
        counts = (num_heads, kv_num_heads, kv_num_heads)
        q, k, v = split(b, split_heads(b, q, sum(counts)), counts, 1)
    q, k, v = map(split_heads, [b] * 3, (q, k, v), (num_heads, kv_num_heads, kv_num_heads))
    batch, _, queries, _ = q.shape
    ends = b.apply(add, by_batch(b, last_keys), 1)
    starts = b.apply(maximum, b.apply(subtract, ends, queries), 0)
    positions = b.apply(add, counting(b, queries, trailing=1), starts)
    if do_rotary:
        if cosines is None or sines is None:
            raise ArgumentError("do_rotary needs the tables of cosines and sines")
        rows = reshape(b, positions, (batch, queries))
        if position_ids is not None:
            rows = _given_positions(b, position_ids, queries, total_length[0])
        q, k = (
            _rotated(b, x, rows, cosines, sines, interleaved=rotary_interleaved) for x in (q, k)
        )

    def written(past: Tensor | None, x: Tensor) -> Tensor:
        past = past or split(b, x, (0, -1), 2)[0]
        b.check.that(past.rank == 4, f"the cache {past.shape} must have a rank of 4")
        room = larger(total_length[0] - past.shape[2], 0)
        is_used = b.apply(less, counting(b, past.shape[2], trailing=1), starts)
        used = b.apply(Where(), is_used, past, 0)
        cache = b.apply(Pad(((0, 0), (0, 0), (0, room), (0, 0))), used)
        return b.apply(ScatterElements(2), cache, broadcast_to(b, positions, x.shape), x)

    k, v = written(past_keys, k), written(past_values, v)
    before = local_window_size - 1 if local_window_size > 0 else -1
    filled = b.apply(less, counting(b, k.shape[2]), ends)
    allowed = all_of(b, [filled, *within_reach(b, queries, k.shape[2], starts, before, 0)])
    biases = [] if bias is None else [_as_long(b, bias, k.shape[2])]
    op = Attention(scale or usual_scale(q), cap=max(softcap, 0), zeros=Zeros.IF_HIDDEN)
    return [join_heads(b, attend(b, op, q, k, v, *biases, *allowed)), k, v]


def _given_positions(b: Builder, ids: Tensor, queries: Dim, total: Dim) -> Tensor:
    """A first prompt counts on from the very first one."""
    first = slice_axis(b, reshape(b, ids, (ids.size,)), 0, 0, 1)
    is_first_prompt = b.apply(equal, constant(np.array(total, object), I64), queries)
    return b.apply(Where(), is_first_prompt, b.apply(add, first, counting(b, queries)), ids)


def _as_long(b: Builder, bias: Tensor, keys: Dim) -> Tensor:
    """A bias ends with the keys that are in use, and a cache may go on."""
    b.check.that(bias.rank == 4, f"the bias {bias.shape} must have a rank of 4")
    missing = larger(keys - bias.shape[3], 0)
    return bias if missing == 0 else b.apply(Pad(((0, 0), (0, 0), (0, 0), (0, missing))), bias)


@translates("com.microsoft.RotaryEmbedding")
def _rotated(
    b: Builder,
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: bool = False,
    is_packed_batching: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    _refuse(is_packed_batching=is_packed_batching, scale=scale != 1)
    fits = x.rank in (3, 4) and cosines.rank == 2 and cosines.shape[1] != 0
    b.check.that(fits, f"the input {x.shape} and the table {cosines.shape} do not fit")
    depth = rotary_embedding_dim or 2 * int(cosines.shape[1])
    b.check.that(depth > 1, f"rotary_embedding_dim can't be {depth}")
    b.check.that(num_heads > 0 or not rotary_embedding_dim, "rotary_embedding_dim needs num_heads")
    cosines, sines = (_as_rows(b, table, depth // 2) for table in (cosines, sines))
    if positions.rank < 2:  # Just the first.
        first = reshape(b, cast(b, positions, I64), (1, 1))
        positions = b.apply(add, counting(b, x.shape[-2]), first)
    heads = num_heads or int(x.shape[-1]) // depth
    return rotary_embedding(
        b, x, cosines, sines, positions, interleaved=interleaved, num_heads=heads,
        rotary_embedding_dim=depth,
    )  # fmt: skip


def _as_rows(b: Builder, table: Tensor, width: int) -> Tensor:
    """A table may be as wide as half a head. ONNX Runtime then reads it as if it were narrower."""
    if table.shape[1:] == (width,):
        return table
    b.check.that(table.rank == 2, f"the table {table.shape} is not a matrix")
    b.check.at_least(table.shape[1], width, "the width of the table")
    start = slice_axis(b, reshape(b, table, (table.size,)), 0, 0, table.shape[0] * width)
    return reshape(b, start, (table.shape[0], width))
