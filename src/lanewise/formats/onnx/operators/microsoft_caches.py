"""ONNX Runtime's attention over a key-value cache, as onnxruntime-genai's builder writes it."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.formats.onnx.operators.attention import (
    join_heads,
    split_heads,
    usual_scale,
)
from lanewise.formats.onnx.operators.microsoft_rotary import rotated
from lanewise.formats.onnx.signatures import (
    AttributeGroup,
    NoTranslationError,
    Sizes,
    choice,
    translates,
    wants,
)
from lanewise.formats.onnx.structure import Call
from lanewise.graph import Builder, Dim, NDArray, OpenSizeError, Tensor, constant
from lanewise.graph.dims import larger
from lanewise.graph.tensor import F32, I8, I64, U8, require_bytes_within_limit
from lanewise.ops.arithmetic import (
    Where,
    add,
    bitwise_or,
    clip,
    divide,
    equal,
    maximum,
    minimum,
    multiply,
    subtract,
)
from lanewise.ops.casts import Quantize, cast
from lanewise.ops.generators import counting
from lanewise.ops.indexing import Gather
from lanewise.ops.key_value_cache import AttentionScores, CachedAttention, WriteCache
from lanewise.ops.normalization import rms_norm
from lanewise.ops.shapes import broadcast_to, expand_dims, move_axis, reshape, slice_axis, split


@dataclass(frozen=True)
class _Heads(AttributeGroup):
    num_heads: int
    kv_num_heads: int
    do_rotary: bool = False
    rotary_interleaved: bool = False
    scale: float = 0.0

    def split(self, b: Builder, q: Tensor, k: Tensor | None, v: Tensor | None) -> list[Tensor]:
        """Without keys and values, `q` holds all three."""
        counts = (self.num_heads, self.kv_num_heads, self.kv_num_heads)
        if k is None or v is None:
            return split(b, split_heads(b, q, sum(counts)), counts, 1)
        return list(map(split_heads, [b] * 3, (q, k, v), counts))

    def turned(
        self, b: Builder, x: Tensor, positions: Tensor, cos: Tensor | None, sin: Tensor | None
    ) -> Tensor:
        if not self.do_rotary:
            return x
        if cos is None or sin is None:
            raise ArgumentError("do_rotary needs the tables of cosines and sines")
        return rotated(b, x, positions, cos, sin, interleaved=self.rotary_interleaved)


@dataclass(frozen=True)
class _Norms(AttributeGroup):
    q_norm_epsilon: float | None = None
    k_norm_epsilon: float | None = None
    qk_norm_epsilon: float = 1e-6


@dataclass(frozen=True)
class _Storage(AttributeGroup):
    k_quant_type: str = "NONE"
    v_quant_type: str = "NONE"
    kv_cache_bit_width: int = 8

    def steps(self, b: Builder, kind: str, scale: Tensor | None, x: Tensor) -> Tensor | None:
        """What 1 stands for in the cache of `x`, or None if that holds floats."""
        if not choice("quant_type", kind, {"NONE": False, "PER_TENSOR": True, "PER_CHANNEL": True}):
            return None
        if scale is None:
            raise ArgumentError("a quantised cache needs its scale")
        return reshape(b, scale, () if kind == "PER_TENSOR" else (x.shape[1], 1, x.shape[3]))

    def stored(self, b: Builder, x: Tensor, step: Tensor | None) -> Tensor:
        if step is None:
            return x
        levels = b.apply(Quantize(), cast(b, x, F32), step, np.zeros((), I8))
        if not choice("kv_cache_bit_width", self.kv_cache_bit_width, {8: False, 4: True}):
            return levels
        nibbles = cast(b, b.apply(add, b.apply(clip, levels, -8, 7), 8), U8)
        low, high = (slice_axis(b, nibbles, 3, start, None, 2) for start in (0, 1))
        return b.apply(bitwise_or, low, b.apply(multiply, high, 16))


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
    cos: Tensor | None,
    sin: Tensor | None,
    position_ids: Tensor | None,
    bias: Tensor | None,
    sinks: Tensor | None,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
    q_norm: Tensor | None,
    k_norm: Tensor | None,
    query_counts: Tensor | None,
    *,
    heads: _Heads,
    norms: _Norms,
    storage: _Storage,
    causal: bool = True,
    local_window_size: int = -1,
    qk_output: int = 0,
    sliding_window_cache: bool = False,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    call: Call,
) -> list[Tensor | None]:
    """`last_keys` is the index of each sequence's last key. New ones are written up to there."""
    if local_window_size == 0:
        raise NoTranslationError("local_window_size=0")
    b.check.that(len(total_length) == 1, "the total length must be one number")
    (q, k, v), (total,) = heads.split(b, q, k, v), total_length
    if q_norm and k_norm:
        q = rms_norm(b, q, q_norm, epsilon=norms.q_norm_epsilon or norms.qk_norm_epsilon)
        k = rms_norm(b, k, k_norm, epsilon=norms.k_norm_epsilon or norms.qk_norm_epsilon)

    ends = b.apply(add, _integers(b, last_keys), 1)
    counts = query_counts and _integers(b, query_counts)
    # A layer that reads another's cache brings no keys of its own.
    starts, first_new = (_starts(b, ends, counts or x.shape[2]) for x in (q, k))

    def turned(x: Tensor, start: Tensor) -> Tensor:
        positions = _positions(b, start, x.shape[2])
        if counts:  # Padding may lie past the tables.
            positions = b.apply(minimum, positions, total - 1)
        if position_ids and x.shape[2] != 0:
            is_counted = counts is None
            positions = _given(b, position_ids, x.shape[2], total) if is_counted else position_ids
        return heads.turned(b, x, positions, cos, sin)

    q, k = turned(q, starts), turned(k, first_new)
    k_step = storage.steps(b, storage.k_quant_type, k_scale, k)
    v_step = storage.steps(b, storage.v_quant_type, v_scale, v)
    new = storage.stored(b, k, k_step), storage.stored(b, v, v_step)
    pasts = [
        x or split(b, y, (0, -1), 2)[0] for x, y in zip((past_keys, past_values), new, strict=True)
    ]
    b.check.that(all(x.rank == 4 for x in pasts), "the caches must have a rank of 4")
    capacity, window = pasts[0].shape[2], max(local_window_size, 0)
    room = larger(total - capacity, 0)
    if sliding_window_cache:
        b.check.that(window > 0, "sliding_window_cache needs a local_window_size")
        b.check.at_least(capacity, window, "to hold the window, the cache")
        room, first = new[0].shape[2], _evicted(b, first_new, capacity, window)
        dropped = b.apply(subtract, _evicted(b, ends, capacity, window), first)
        starts, first_new, ends = (b.apply(subtract, x, first) for x in (starts, first_new, ends))
        bias = bias and _from(b, bias, 3, first, capacity + room)
    caches = [b.apply(WriteCache(room), *each, first_new) for each in zip(pasts, new, strict=True)]

    if sinks is None and smooth_softmax == 1:
        sinks = constant(np.zeros(heads.num_heads, q.dtype))
    scale = heads.scale or usual_scale(q)
    op = CachedAttention(scale, window, max(softcap, 0), causal, True, sinks is not None)
    operands = [_scaled(b, q, k_step), *caches, starts, ends, *filter(None, (sinks, bias))]
    y = join_heads(b, _scaled(b, b.apply(op, *operands), v_step))
    if sliding_window_cache:
        caches = [_from(b, x, 2, dropped, capacity) for x in caches]
    scores = None
    if wants(call, 3):
        if sliding_window_cache:
            raise NoTranslationError("qk_output and sliding_window_cache")
        is_weights = choice("qk_output", qk_output, {1: False, 2: True})
        scores = b.apply(AttentionScores(op, total, is_weights), *operands)
    return [y, *caches, scores]


def _integers(b: Builder, x: Tensor) -> Tensor:
    return reshape(b, cast(b, x, I64), (x.size,))


def _starts(b: Builder, ends: Tensor, counts: Tensor | Dim) -> Tensor:
    """A first prompt starts at 0, and may be padded."""
    return b.apply(maximum, b.apply(subtract, ends, counts), 0)


def _positions(b: Builder, starts: Tensor, count: Dim) -> Tensor:
    return b.apply(add, expand_dims(b, starts, [1]), counting(b, count))


def _given(b: Builder, ids: Tensor, queries: Dim, total: Dim) -> Tensor:
    """A first prompt counts on from the very first position."""
    first = slice_axis(b, reshape(b, ids, (ids.size,)), 0, 0, 1)
    is_first_prompt = b.apply(equal, constant(np.array(total, object), I64), queries)
    return b.apply(Where(), is_first_prompt, b.apply(add, first, counting(b, queries)), ids)


def _scaled(b: Builder, x: Tensor, step: Tensor | None) -> Tensor:
    """A cache's steps go into the queries or the result, so its integers are read as they are."""
    if step is None:
        return x
    if step.rank:
        heads = int(x.shape[1])
        step = b.apply(Gather(0), step, np.arange(heads) // (heads // int(step.shape[0])))
    return cast(b, b.apply(multiply, cast(b, x, F32), step), x.dtype)


def _evicted(b: Builder, lengths: Tensor, capacity: Dim, window: int) -> Tensor:
    """How many positions have left a sliding cache. When it is full, all that it can spare go."""
    at_once = capacity - window + 1
    beyond = b.apply(maximum, b.apply(subtract, lengths, window), 0)
    return b.apply(multiply, b.apply(divide, beyond, at_once), at_once)


def _from(b: Builder, x: Tensor, axis: int, firsts: Tensor, count: Dim) -> Tensor:
    """For each sequence, `count` positions from its first. Past the end, the last one repeats."""
    positions = b.apply(minimum, _positions(b, firsts, count), x.shape[axis] - 1)
    return b.apply(Gather(axis, 1), broadcast_to(b, x, (firsts.size, *x.shape[1:])), positions)


@translates("com.microsoft.SparseAttention")
def _sparse_attention(
    b: Builder,
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    past_keys: Tensor,
    past_values: Tensor,
    row_starts: Tensor,
    columns: Tensor,
    total_length: Sizes,
    key_counts: Tensor,
    cos: Tensor | None,
    sin: Tensor | None,
    *,
    heads: _Heads,
    sparse_block_size: int,
) -> list[Tensor]:
    """The heads take the layouts in turn. Each says, in CSR form, which blocks of keys are seen."""
    b.check.that(len(total_length) == 1, "the total length must be one number")
    b.check.that(sparse_block_size > 0, "sparse_block_size must be positive")
    (q, k, v), ends = heads.split(b, q, k, v), _integers(b, key_counts)
    starts = _starts(b, ends, q.shape[2])
    positions = _positions(b, starts, q.shape[2])
    q, k = (heads.turned(b, x, positions, cos, sin) for x in (q, k))
    caches = [b.apply(WriteCache(), *x, starts) for x in ((past_keys, k), (past_values, v))]
    layouts = _block_biases(b, row_starts, columns)
    bias = constant(layouts[np.arange(heads.num_heads) % len(layouts)], q.dtype)
    for axis, places in ((2, counting(b, total_length[0])), (1, positions)):
        bias = b.apply(Gather(axis), bias, b.apply(divide, places, sparse_block_size))
    op = CachedAttention(heads.scale or usual_scale(q), has_ends=True)
    y = b.apply(op, q, *caches, starts, ends, move_axis(b, bias, 1, 0))
    return [join_heads(b, y), *caches]


def _block_biases(b: Builder, row_starts: Tensor, columns: Tensor) -> NDArray:
    """(layout, block of queries, block of keys): 0 where those are seen, and otherwise −inf."""
    if row_starts.data is None or columns.data is None:
        raise OpenSizeError("the layouts depend on data")
    fits = row_starts.rank == columns.rank == 2 and 0 < len(row_starts.data) == len(columns.data)
    b.check.that(fits and row_starts.size != 0, "the layouts' rows and columns do not fit")
    count = row_starts.data.shape[1] - 1
    require_bytes_within_limit((len(columns.data), count, count), F32)
    biases = np.full((len(columns.data), count, count), -np.inf, F32)
    for bias, bounds, seen in zip(biases, row_starts.data, columns.data, strict=True):
        for row, (start, stop) in enumerate(pairwise(bounds)):
            own = seen[start:stop]
            b.check.that(((own >= 0) & (own < count)).all(), "a layout's column is out of range")
            bias[row, own] = 0
    return biases
