"""Attention and rotary embedding. Inside, tensors are (batch, heads, positions, depth)."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from lanewise.formats.onnx.operators.matmul import flipped
from lanewise.formats.onnx.signatures import choice, translates, wants
from lanewise.formats.onnx.structure import Call
from lanewise.graph import Builder, Dim, DType, Operand, Tensor, constant
from lanewise.graph.dims import is_fixed, larger
from lanewise.graph.tensor import BOOL, I64
from lanewise.ops.activations import tanh
from lanewise.ops.arithmetic import (
    Where,
    add,
    bitwise_and,
    clip,
    divide,
    equal,
    greater_equal,
    less,
    less_equal,
    multiply,
    subtract,
)
from lanewise.ops.attention import Attention, Zeros
from lanewise.ops.casts import cast
from lanewise.ops.generators import counting
from lanewise.ops.indexing import Gather
from lanewise.ops.key_value_cache import CachedAttention
from lanewise.ops.matmul import MatMul
from lanewise.ops.movement import Pad
from lanewise.ops.reduction import Reduce
from lanewise.ops.shapes import (
    broadcast_to,
    concat,
    expand_dims,
    reshape,
    slice_axis,
    split,
    stack,
    transpose,
)
from lanewise.ops.softmax import softmax


def split_heads(b: Builder, x: Tensor, heads: int | None) -> Tensor:
    """(batch, positions, heads · depth) with an axis for the heads, unless it has one."""
    if x.rank == 4:
        return x
    fits = x.rank == 3 and heads is not None and heads > 0
    b.check.that(fits, f"the shape {x.shape} can't be split into {heads} heads")
    assert heads is not None
    return transpose(b, reshape(b, x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def join_heads(b: Builder, x: Tensor) -> Tensor:
    batch, heads, positions, depth = x.shape
    return reshape(b, transpose(b, x, (0, 2, 1, 3)), (batch, positions, heads * depth))


def extended(b: Builder, past: Tensor | None, x: Tensor) -> Tensor:
    return x if past is None else concat(b, [past, x], 2)


def by_batch(b: Builder, x: Tensor) -> Tensor:
    """One integer for each item of the batch, shaped to broadcast against the scores."""
    return reshape(b, cast(b, x, I64), (x.size, 1, 1, 1))


def within_reach(
    b: Builder, queries: Dim, keys: Dim, past: Operand, before: int, after: int
) -> list[Tensor]:
    """Whether each key is near enough to each query, on each side whose limit is not negative."""
    positions = b.apply(add, counting(b, queries, trailing=1), past)
    distances = b.apply(subtract, counting(b, keys), positions)
    sides = ((greater_equal, -before, before), (less_equal, after, after))
    return [b.apply(test, distances, limit) for test, limit, given in sides if given >= 0]


def all_of(b: Builder, conditions: Sequence[Tensor]) -> list[Tensor]:
    """As one mask, or as none if there are none."""
    return [reduce(lambda x, y: b.apply(bitwise_and, x, y), conditions)] if conditions else []


def usual_scale(q: Tensor) -> float:
    return float((int(q.shape[-1]) or 1) ** -0.5)


def attend(b: Builder, op: Attention, q: Tensor, k: Tensor, v: Tensor, *masks: Tensor) -> Tensor:
    """Neighbouring heads of the queries may share one of the keys."""
    b.check.that(q.rank == k.rank == v.rank == 4, "the queries, keys and values must have heads")
    y = b.apply(op, *_grouped(b, q, k, v, *masks))
    return reshape(b, y, (*q.shape[:3], v.shape[-1]))


def _grouped(b: Builder, q: Tensor, k: Tensor, *others: Tensor) -> list[Tensor]:
    """With an axis for the heads of the keys, and one for the heads that share each."""
    heads, shared = q.shape[1], k.shape[1]

    def grouped(x: Tensor) -> Tensor:
        b.check.that(x.rank <= 4, f"a mask of shape {x.shape} has too many axes")
        first, own, *rest = (1,) * (4 - x.rank) + x.shape
        sides = (own, 1) if own in (1, shared) else (shared, own // shared)
        return x if heads == shared else reshape(b, x, (first, *sides, *rest))

    return [grouped(x) for x in (q, k, *others)]


def _scores_by_step(
    b: Builder, op: Attention, q: Tensor, k: Tensor, *given: Tensor
) -> list[Tensor]:
    """The scores that `op` never stores: after the product, cap, masks and softmax."""
    shape = (*q.shape[:3], k.shape[2])
    earlier = within_reach(b, q.shape[2], k.shape[2], op.past, -1, 0) if op.causal else []
    q, k, *masks = _grouped(b, q, k, *given, *earlier)
    capped = products = b.apply(multiply, b.apply(MatMul(), q, flipped(b, k)), op.scale)
    if op.cap:
        capped = b.apply(multiply, b.apply(tanh, b.apply(divide, products, op.cap)), op.cap)
    masked = capped
    for mask in masks:
        is_added = mask.dtype != BOOL
        masked = b.apply(add, masked, mask) if is_added else b.apply(Where(), mask, masked, -np.inf)
    sees_nothing = b.apply(equal, b.apply(Reduce("max", (masked.rank - 1,)), masked), -np.inf)
    weights = b.apply(Where(), sees_nothing, 0, softmax(b, masked))
    return [reshape(b, x, shape) for x in (products, capped, masked, weights)]


@translates("Attention")
def _attention(
    b: Builder,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    past_keys: Tensor | None,
    past_values: Tensor | None,
    key_counts: Tensor | None,
    *,
    is_causal: bool = False,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
    call: Call,
) -> list[Tensor | None]:
    """The softmax is in float32 or better, whatever precision is asked for."""
    was_joined = q.rank == 3
    q, new_keys = split_heads(b, q, q_num_heads), split_heads(b, k, kv_num_heads)
    k, v = (
        extended(b, past_keys, new_keys),
        extended(b, past_values, split_heads(b, v, kv_num_heads)),
    )
    queries, keys = q.shape[2], k.shape[2]
    past = keys - new_keys.shape[2]
    allowed, offset = [], constant(np.array(past, object), I64)
    if key_counts is not None:
        allowed.append(b.apply(less, counting(b, keys), by_batch(b, key_counts)))
        offset = b.apply(subtract, by_batch(b, key_counts), queries)
    after = 0 if is_causal and key_counts is not None else right_window_size
    allowed += within_reach(b, queries, keys, offset, left_window_size, after)
    masks = [*([] if mask is None else [_whole_mask(b, mask, keys, q.dtype)]), *all_of(b, allowed)]
    causal = is_causal and key_counts is None
    scale = usual_scale(q) if scale is None else scale
    op = Attention(scale, causal, past if causal else 0, max(softcap, 0), zeros=Zeros.IF_HIDDEN)
    reach = 0 if is_causal else right_window_size
    has_limits = key_counts is not None or left_window_size >= 0 or right_window_size >= 0
    is_plain = mask is None and q.size != 0 and is_fixed((q.shape[1], k.shape[1]))
    if has_limits and is_plain and (reach >= 0 or left_window_size < 0):
        window = left_window_size + 1 + reach if left_window_size >= 0 else 0
        limited = CachedAttention(scale, window, op.cap, causal=reach >= 0, has_ends=True)
        y = _between(b, limited, q, k, cast(b, v, q.dtype), b.apply(add, offset, reach), key_counts)
    else:
        y = attend(b, op, q, k, cast(b, v, q.dtype), *masks)
    step = choice("qk_matmul_output_mode", qk_matmul_output_mode, {n: n for n in range(4)})
    scores = _scores_by_step(b, op, q, k, *masks)[step] if wants(call, 3) else None
    return [join_heads(b, y) if was_joined else y, k, v, scores]


def _between(
    b: Builder,
    op: CachedAttention,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    start: Tensor,
    end: Tensor | None,
) -> Tensor:
    """Where positions alone say which keys a query sees, no mask is built."""
    batch, keys = q.shape[:1], constant(np.array(k.shape[2], object), I64)
    end = b.apply(clip, cast(b, end, I64), 0, keys) if end else keys
    limits = (broadcast_to(b, reshape(b, x, (x.size,)), batch) for x in (start, end))
    return b.apply(op, q, k, v, *limits)


def _whole_mask(b: Builder, mask: Tensor, keys: Dim, dtype: DType) -> Tensor:
    """The keys that it is too short for are hidden."""
    mask = mask if mask.dtype == BOOL else cast(b, mask, dtype)
    if not mask.rank or not isinstance(mask.shape[-1], int):
        return mask
    missing = larger(keys - mask.shape[-1], 0)
    pad = Pad((*[(0, 0)] * (mask.rank - 1), (0, missing)))
    return mask if missing == 0 else b.apply(pad, mask, *[-np.inf] * (mask.dtype != BOOL))


@translates("RotaryEmbedding")
def rotary_embedding(
    b: Builder,
    x: Tensor,
    cosines: Tensor,
    sines: Tensor,
    positions: Tensor | None,
    *,
    interleaved: bool = False,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = split_heads(b, x, num_heads)
    depth = rotary_embedding_dim or heads.shape[3]
    turned, kept = split(b, heads, (depth, -1), 3)
    if positions is not None:
        cosines, sines = (b.apply(Gather(0), table, positions) for table in (cosines, sines))
    b.check.that(max(cosines.rank, sines.rank) <= 3, "the angles must have at most 3 axes")
    cosines, sines = (expand_dims(b, table, [1]) for table in (cosines, sines))
    if interleaved:
        first, second = (slice_axis(b, turned, 3, start, None, 2) for start in (0, 1))
    else:
        first, second = split(b, turned, (depth // 2, depth // 2), 3)
    real = b.apply(subtract, b.apply(multiply, first, cosines), b.apply(multiply, second, sines))
    imaginary = b.apply(add, b.apply(multiply, first, sines), b.apply(multiply, second, cosines))
    parts = [real, imaginary]
    if interleaved:
        parts = [reshape(b, stack(b, parts, -1), turned.shape)]
    y = concat(b, parts if kept.shape[3] == 0 else [*parts, kept], 3)
    return join_heads(b, y) if x.rank == 3 else y
