"""Lowers attention: in blocks of queries, or for one query by matrix-vector products."""

import math
from dataclasses import dataclass, replace

import numpy as np

from lanewise.cpu.attention.kernel import KEY_BLOCK, Heads, Masking, Workspace, attend
from lanewise.cpu.elementwise.maps import as_float32, copy
from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.cpu.product.gemv.lowering import run_gemv
from lanewise.cpu.rowwise.lowering import run_rows
from lanewise.cpu.rowwise.softmax import safe_softmax_rows, softmax_rows
from lanewise.graph import Dim, View
from lanewise.graph.backend import Tensors, on_floats
from lanewise.graph.dims import ceil_div, larger, product, round_up, smaller, typical
from lanewise.graph.tensor import BOOL, F32
from lanewise.lang import Target, Vec, is_nan, select
from lanewise.lang.dots import FLOAT32, FLOAT32_SKIPPING_ZEROS
from lanewise.ops.attention import Attention, Zeros


def _has_kernel(op: Attention, inputs: Tensors, outputs: Tensors) -> bool:
    return all(x.size != 0 for x in inputs) and on_floats(op, inputs[:3], outputs)


@CPU.lowers(Attention, when=_has_kernel, takes_epilogue=True)
def lower_attention(
    op: Attention, plan: Plan, q: View, k: View, v: View, *masks: View, out: Output[View]
) -> None:
    *outer, queries, _ = out.shape
    k, v = as_float32(plan, k), as_float32(plan, v)
    q, k, v = (x.broadcast_to((*outer, *x.shape[-2:])) for x in (q, k, v))
    masks = tuple(mask.broadcast_to((*outer, queries, k.shape[-2])) for mask in masks)
    hiding = tuple(-math.inf for mask in masks if mask.dtype == BOOL)
    past, masking = op.past if op.causal else None, Masking(op.cap, op.fills or hiding)
    skips_zeros = (op.causal or bool(hiding)) and not op.fills
    heads = Heads(q, k, v, masks, out, past, masking, op.zeros, skips_zeros)
    scale = View.of(np.array(op.scale, F32))
    for is_single in plan.by_size(larger(queries, 2 - queries), 1):  # No query counts as two.
        (_run_single_query if is_single else _run_blocks)(plan, heads, scale)


def attention_tile(target: Target) -> tuple[int, int]:
    """How many keys, and how many vectors of queries, have their scores in registers at once."""
    if target.registers >= 32:
        return 8, 3
    return 4, (3 if target.has_fma else 2)


def _run_blocks(plan: Plan, heads: Heads[View], scale: View) -> None:
    (*outer, queries, width), (keys, depth) = heads.y.shape, heads.k.shape[-2:]
    height, vectors = attention_tile(plan.target)
    lanes = plan.target.lanes
    block = vectors * lanes
    if typical(queries) > 2 * block:
        k, v = (_in_one_run(plan, x) for x in (heads.k, heads.v))
        heads = replace(heads, k=k, v=v)

    def room(rows: Dim) -> View:
        return View.fresh((round_up(rows, lanes), block), F32, per_thread=True)

    masks = [mask for mask in heads.masks if mask.strides[-2] != 0]
    space = Workspace(
        room(depth), room(KEY_BLOCK), room(width), tuple(room(KEY_BLOCK) for _ in masks[1:])
    )
    plan.run(
        attend(heads=heads, scale=scale, space=space, height=height),
        items=product(outer) * ceil_div(queries, block),
        cycles=product(outer) * queries * keys * (depth + width) // (2 * lanes),
    )


def _in_one_run(plan: Plan, x: View) -> View:
    """Each head's rows together. Among other heads' they would crowd into few cache sets."""
    *outer, rows, size = x.shape
    if x.strides[-2:] == (size, 1):
        return x
    distinct = (1 if stride == 0 else n for n, stride in zip(outer, x.strides, strict=False))
    together = View.fresh((*distinct, rows, size), x.dtype)
    copy(plan, replace(x, shape=together.shape), together)
    return together.broadcast_to(x.shape)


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
    """One query, as in each step of a decoder, has one row of scores and would fill one lane."""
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
