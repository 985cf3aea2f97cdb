"""Lowers attention: in blocks of queries, or for a few of them along the keys."""

import math
from dataclasses import dataclass, replace

import numpy as np

from lanewise.base.trees import replace_leaves
from lanewise.cpu.attention.decoding import Splits, attend_splits, merge_splits
from lanewise.cpu.attention.heads import Heads, Masking
from lanewise.cpu.attention.kernel import KEY_BLOCK, Workspace, attend
from lanewise.cpu.attention.rounding import round_values, scores_dot
from lanewise.cpu.costs import PIPES, Cpu
from lanewise.cpu.elementwise.maps import copy
from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.cpu.product.gemv.lowering import run_gemv
from lanewise.cpu.rounding import run_rounding
from lanewise.cpu.rowwise.lowering import run_rows
from lanewise.cpu.rowwise.softmax import safe_softmax_rows, softmax_rows
from lanewise.graph import Dim, Node, View
from lanewise.graph.backend import Tensors, on_floats
from lanewise.graph.dims import ceil_div, larger, product, round_up, smaller, typical
from lanewise.graph.tensor import BOOL, F32, F64, I32
from lanewise.lang import Target, Vec, is_nan, select
from lanewise.lang.dots import BFLOAT16, FLOAT32, FLOAT32_SKIPPING_ZEROS, Dot, narrow_dots
from lanewise.ops.attention import Attention, Zeros
from lanewise.ops.key_value_cache import CachedAttention
from lanewise.ops.rounded import Rounding
from lanewise.passes.narrowing import Option

#: One query's keys are split until there are about this many items, but no further than this.
_ITEMS, _MOST_SPLITS = 12, 8
#: A deeper key would have too little of int16's length for each of its numbers.
_DEEPEST = 512
_PAST_THE_CACHE = "the positions don't fit the cache"


def _has_kernel(op: Attention, inputs: Tensors, outputs: Tensors) -> bool:
    return all(x.size != 0 for x in inputs) and on_floats(op, inputs[:3], outputs)


@CPU.lowers(Attention, when=_has_kernel, takes_epilogue=True)
def lower_attention(
    op: Attention, plan: Plan, q: View, k: View, v: View, *masks: View, out: Output[View]
) -> None:
    *outer, queries, _ = out.shape
    q, k, v = (x.broadcast_to((*outer, *x.shape[-2:])) for x in (q, k, v))
    masks = tuple(mask.broadcast_to((*outer, queries, k.shape[-2])) for mask in masks)
    hiding = tuple(-math.inf for mask in masks if mask.dtype == BOOL)
    past, masking = op.past if op.causal else None, Masking(op.cap, op.fills or hiding)
    skips_zeros = (op.causal or bool(hiding)) and not op.fills
    heads = Heads(q, k, v, masks, out, past, masking, op.zeros, skips_zeros, dot=op.dot)
    _run(plan, heads, op.scale)


def _has_cached_kernel(op: CachedAttention, inputs: Tensors, outputs: Tensors) -> bool:
    return all(x.size != 0 and x.dtype != F64 for x in inputs)


@CPU.lowers(CachedAttention, when=_has_cached_kernel, takes_epilogue=True)
def lower_cached(
    op: CachedAttention,
    plan: Plan,
    q: View,
    k: View,
    v: View,
    starts: View,
    *more: View,
    out: Output[View],
) -> None:
    (batch, count, queries, _), groups = q.shape, k.shape[1]
    outer, (ends, sinks, bias) = (batch, groups, count // groups), op.optional(more)
    keys = smaller(k.shape[2], bias.shape[3]) if bias else k.shape[2]

    def by_group(x: View) -> View:
        return x.move_axis(1, -1).split_last(*outer[1:]).move_axis(-2, 1).move_axis(-1, 2)

    def shared(x: View) -> View:
        return (
            plan.dense(x, rows_only=True)
            .slice(2, 0, keys)
            .insert_axis(2)
            .broadcast_to((*outer, keys, x.shape[3]))
        )

    def by_batch(x: View) -> View:
        return x.insert_axis(1).insert_axis(1).broadcast_to(outer)

    masks = [bias.slice(3, 0, keys).broadcast_to((batch, count, queries, keys))] if bias else []
    heads = Heads(
        by_group(q), shared(k), shared(v), tuple(map(by_group, masks)), out.each(by_group),
        0 if op.causal else None, Masking(op.cap, ()), Zeros.IF_HIDDEN, skips_zeros=True,
        window=op.window, starts=by_batch(starts), ends=ends and by_batch(ends),
        sinks=sinks and sinks.split_last(*outer[1:]).broadcast_to(outer),
    )  # fmt: skip
    _run(plan, heads, op.scale)


def _run(plan: Plan, heads: Heads[View], scale: float) -> None:
    queries, factor = heads.q.shape[-2], View.of(np.array(scale, F32))
    if heads.k.has_dense_rows and heads.v.has_dense_rows:
        # A block's lanes run across its queries, so a few would leave most of them idle.
        for are_few in plan.by_size(queries, plan.target.lanes // 4):
            (_run_splits if are_few else _run_blocks)(plan, heads, factor)
    else:
        for is_single in plan.by_size(larger(queries, 2 - queries), 1):  # None counts as two.
            (_run_single_query if is_single else _run_blocks)(plan, heads, factor)


def _run_splits(plan: Plan, heads: Heads[View], scale: View) -> None:
    heads = replace(heads, q=plan.dense(heads.q, rows_only=True))
    shares = heads.q.rank > 2 and heads.k.strides[-3] == heads.v.strides[-3] == 0
    if not shares and not heads.starts:
        heads = replace_leaves(heads, View, lambda x: x.insert_axis(x.rank - 2))
    (*outer, group, queries, width), (keys, depth) = heads.y.shape, heads.k.shape[-2:]
    count = min(ceil_div(_ITEMS, max(typical(product(outer)), 1)), _MOST_SPLITS)
    count = min(count, ceil_div(keys, KEY_BLOCK)) if isinstance(keys, int) else count
    shape = (*outer, group, queries, count)
    splits = Splits(*(View.fresh(x, F32) for x in (shape, shape, (*shape, width))))
    # Where positions alone hide keys, those are not read at all.
    heads = replace(heads, skips_zeros=heads.skips_zeros and bool(heads.masks))
    seen = smaller(keys, heads.window) if heads.window else keys
    reading = seen * (depth + width) * heads.k.dtype.itemsize // int(plan.target.costs.far_rate)
    plan.run(
        attend_splits(heads=heads, scale=scale, splits=splits),
        items=product(outer) * queries * count,
        cycles=product(outer)
        * queries
        * (reading + group * seen * (depth + width) // plan.target.lanes),
        fails=_PAST_THE_CACHE if heads.starts else "",
    )
    cycles = 2 * splits.sums.size // plan.target.lanes
    plan.run(merge_splits(heads=heads, splits=splits), items=product(shape[:-1]), cycles=cycles)


def attention_tile(target: Target, dot: Dot = FLOAT32) -> tuple[int, int]:
    """How many keys, and how many vectors of queries, have their scores in registers at once."""
    if target.registers >= 32:
        return 8, 3
    return 4, (3 if dot.is_fused(target) else 2)


def _run_blocks(plan: Plan, heads: Heads[View], scale: View) -> None:
    (*outer, queries, width), keys, depth = heads.y.shape, heads.k.shape[-2], heads.q.shape[-1]
    height, vectors = attention_tile(plan.target, heads.dot)
    lanes = plan.target.lanes
    block = vectors * lanes
    widened: tuple[View, ...] = ()
    if {heads.k.dtype, heads.v.dtype} != {F32}:
        widened = tuple(View.fresh((KEY_BLOCK, n), F32, per_thread=True) for n in (depth, width))
    elif heads.dot != FLOAT32:
        heads = _with_rounded(plan, heads)
    elif typical(queries) > 2 * block:
        k, v = (_in_one_run(plan, x) for x in (heads.k, heads.v))
        heads = replace(heads, k=k, v=v)

    def room(rows: Dim) -> View:
        return View.fresh((round_up(rows, lanes), block), F32, per_thread=True)

    records = (x.shape[at] for x, at in ((heads.rounded_k, -1), (heads.rounded_v, -2)) if x)
    rounded = tuple(View.fresh((rows, block), I32, per_thread=True) for rows in records)

    masks = [mask for mask in heads.masks if mask.strides[-2] != 0]
    rooms = tuple(room(KEY_BLOCK) for _ in masks[1:])
    space = Workspace(room(depth), room(KEY_BLOCK), room(width), rooms, widened, rounded)
    plan.run(
        attend(heads=heads, scale=scale, space=space, height=height),
        items=product(outer) * ceil_div(queries, block),
        cycles=product(outer) * queries * keys * (depth + width) // (2 * lanes),
        fails=_PAST_THE_CACHE if heads.starts else "",
    )


def _in_one_run(plan: Plan, x: View) -> View:
    """Each head's rows together. Among other heads' they would crowd into few cache sets."""
    if x.strides[-2:] == (x.shape[-1], 1):
        return x
    together = View.fresh(_distinct(x).shape, x.dtype)
    copy(plan, _distinct(x), together)
    return together.broadcast_to(x.shape)


def _distinct(x: View) -> View:
    """With just one of the heads that share their keys or values."""
    heads = (1 if stride == 0 else n for n, stride in zip(x.shape[:-2], x.strides, strict=False))
    return replace(x, shape=(*heads, *x.shape[-2:]))


def _with_rounded(plan: Plan, heads: Heads[View]) -> Heads[View]:
    (*outer, keys, depth), k, v = heads.k.shape, _distinct(heads.k), _distinct(heads.v)
    by_key = Rounding.of(scores_dot(heads.dot, plan.target), int(depth), int(depth))
    by_column = Rounding(heads.dot, KEY_BLOCK)
    rounded_k = View.fresh((*k.shape[:-1], by_key.record), I32)
    run_rounding(plan, k, rounded_k, by_key)
    heads = replace(heads, rounded_k=rounded_k.broadcast_to((*outer, keys, by_key.record)))
    if not _rounds_values(heads.dot, may_hide=bool(heads.masks) or heads.past is not None):
        return replace(heads, v=_in_one_run(plan, heads.v))
    each = (ceil_div(keys, KEY_BLOCK), by_column.record, v.shape[-1])
    rounded_v = View.fresh((*v.shape[:-2], *each), I32)
    launch = round_values(v=plan.dense(v, rows_only=True), y=rounded_v, rounding=by_column)
    plan.run(launch, items=product(rounded_v.shape[:-2]), cycles=3 * v.size // plan.target.lanes)
    return replace(heads, rounded_v=rounded_v.broadcast_to((*outer, *each)))


def _rounds_values(dot: Dot, *, may_hide: bool) -> bool:
    """A hidden value must have no effect, and so can't share a scale with others."""
    return dot == BFLOAT16 or not may_hide


def attention_options(node: Node, target: Cpu) -> list[Option]:
    """Float32, and each 16-bit arithmetic that the target has."""
    op, (_, k, v, *masks), costs = node.op, node.inputs, target.costs
    assert isinstance(op, Attention)
    *outer, queries, width = map(typical, node.output.shape)
    keys, depth = typical(k.shape[-2]), int(node.inputs[0].shape[-1])
    if queries < target.lanes or not 0 < depth <= _DEEPEST or k.shape[-1] != depth:
        return []
    scores = math.prod(outer) * ceil_div(queries, target.lanes) * keys
    options = [Option(None, scores * (costs.softmax + (depth + width) / PIPES))]
    for dot in (x for x in narrow_dots(target) if x.depth == 2):
        rounding, each = Rounding.of(dot, depth, depth), costs.dot(dot, target) / dot.depth
        values = each if _rounds_values(dot, may_hide=bool(masks) or op.causal) else 1 / PIPES
        a_score = (
            costs.softmax
            + depth * each
            + width * values
            + costs.rounding(rounding, target.lanes, target)
        )
        rows = typical(k.size + v.size) / depth
        options.append(
            Option(rounding, scores * a_score + rows * costs.rounding(rounding, depth, target))
        )
    return options


@dataclass(frozen=True)
class _Score:
    """The epilogue that scales a product, and masks it."""

    masking: Masking

    def vector(self, *operands: Vec) -> Vec:
        dot, scale, *masks = operands
        return self.masking(dot * scale, *masks)


@dataclass(frozen=True)
class _NanAsZero:
    def vector(self, *operands: Vec) -> Vec:
        return select(is_nan(operands[0]), 0, operands[0])


def _run_single_query(plan: Plan, heads: Heads[View], scale: View) -> None:
    """For keys or values that lie transposed: a matrix-vector product with each."""
    keys = heads.k.shape[-2]
    seen = keys if heads.past is None else smaller(keys, heads.past + 1)
    q, out = heads.q.slice(-2, 0, 1), heads.y.each(lambda view: view.slice(-2, 0, 1))
    k, v = (x.slice(-2, 0, seen).insert_axis(x.rank - 2) for x in (heads.k, heads.v))
    scores = View.fresh((*q.shape[:-1], seen), F32)
    masks = (mask.slice(-2, 0, 1).slice(-1, 0, seen) for mask in heads.masks)
    operands = (scale.broadcast_to(scores.shape), *masks)
    run_gemv(plan, k, q, None, Output(scores, _Score(heads.masking), operands))
    softmax = safe_softmax_rows if heads.zeros is Zeros.IF_HIDDEN else softmax_rows
    guard = _NanAsZero() if heads.zeros is Zeros.IF_NAN else None
    run_rows(plan, softmax, scores, [scores.rank - 1], Output(scores, guard), replaces=True)
    dot = FLOAT32_SKIPPING_ZEROS if heads.skips_zeros else FLOAT32
    run_gemv(plan, v.move_axis(-1, -2), scores, None, out, dot)
