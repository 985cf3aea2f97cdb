"""Scaled dot-product attention."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from lanewise.cpu.product.gemv.lowering import run_gemv
from lanewise.graph import Checks, Dim, NDArray, Tensor, View
from lanewise.graph.dims import ceil_div, larger, product, round_up, smaller, typical
from lanewise.graph.tensor import BOOL, F32, F64
from lanewise.kernels.attention import KEY_BLOCK, Heads, Masking, Workspace, Zeros, attend
from lanewise.kernels.output import Output
from lanewise.kernels.softmax import safe_softmax_rows, softmax_rows
from lanewise.lang import Target, Vec, is_nan, select
from lanewise.lang.dots import FLOAT32, FLOAT32_SKIPPING_ZEROS
from lanewise.ops.lowering import Native, Plan
from lanewise.ops.mapping import as_float32, copy
from lanewise.ops.rows import run_rows
from lanewise.ops.softmax import Softmax


@dataclass(frozen=True)
class Attention(Native):
    """`(q, k, v, *masks)`: softmax(scale · q kᵀ, masked) v.

    q is (…, queries, depth), k is (…, keys, depth) and v is (…, keys, width). The leading axes
    broadcast, so heads may share keys. Masks broadcast to (…, queries, keys), and apply in turn.
    A float one is added. A bool one hides keys where it is false, and a hidden key has no effect,
    whatever it and its value hold.
    """

    scale: float
    #: Whether query i sees only the keys up to i + `past`.
    causal: bool = False
    past: Dim = 0
    #: Unless it is 0, a score s becomes cap · tanh(s / cap) before it is masked.
    cap: float = 0.0
    #: If these are given, each bool mask just puts its number in the place of scores.
    fills: tuple[float, ...] = ()
    zeros: Zeros = Zeros.NEVER

    takes_epilogue: ClassVar[bool] = True

    def infer(self, check: Checks, q: Tensor, k: Tensor, v: Tensor, *masks: Tensor) -> Tensor:
        shapes = f"{q.shape}, {k.shape} and {v.shape}"
        check.that(min(q.rank, k.rank, v.rank) >= 2, f"shapes {shapes} are not all matrices")
        check.that(math.isfinite(self.scale), f"the scale must be finite, not {self.scale}")
        check.equal(q.shape[-1], k.shape[-1], f"the depths of queries and keys in {shapes}")
        keys = check.equal(k.shape[-2], v.shape[-2], f"the counts of keys and values in {shapes}")
        check.at_least(self.past, 0, "the count of past keys")
        heads = check.broadcast(q.shape[:-2], k.shape[:-2], v.shape[:-2])
        scores = (*heads, q.shape[-2], keys)
        for mask in masks:
            masked = check.broadcast(scores, mask.shape)
            check.same_shape(masked, scores, "the masked scores and the scores")
        added = (mask for mask in masks if mask.dtype != BOOL)
        return Tensor((*scores[:-1], v.shape[-1]), check.same_type(q, k, v, *added, kinds="f"))

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        (*_, keys, depth), (*queries, width) = inputs[1].shape, outputs[0].shape
        return 2 * product(queries) * keys * (depth + width)

    def reference(self, q: NDArray, k: NDArray, v: NDArray, *masks: NDArray) -> NDArray:
        scores = self.scale * (q.astype(F64) @ k.astype(F64).swapaxes(-1, -2))
        if self.cap:
            scores = np.tanh(scores / self.cap) * self.cap
        if self.causal:
            masks += (np.tri(q.shape[-2], k.shape[-2], int(self.past), dtype=bool),)
        fills, v = iter(self.fills), v.astype(F64)
        for mask in masks:
            is_added = mask.dtype != BOOL
            scores = scores + mask if is_added else np.where(mask, scores, next(fills, -np.inf))
        weights = Softmax(scores.ndim - 1).reference(scores)
        if self.fills or all(mask.dtype != BOOL for mask in masks) or np.isfinite(v).all():
            y = weights @ v
        else:
            y = np.sum(weights[..., None] * v[..., None, :, :], -2, where=weights[..., None] != 0)
        if self.zeros is Zeros.NEVER:
            return np.asarray(y)
        is_void = np.isnan(weights) if self.zeros is Zeros.IF_NAN else np.isneginf(scores)
        return np.where(is_void.all(-1, keepdims=True), 0, y)

    def has_kernel(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        return all(x.size != 0 for x in inputs) and super().has_kernel(inputs[:3], outputs)

    def lower(self, plan: Plan, q: View, k: View, v: View, *masks: View, out: Output[View]) -> None:
        *outer, queries, _ = out.shape
        k, v = as_float32(plan, k), as_float32(plan, v)
        q, k, v = (x.broadcast_to((*outer, *x.shape[-2:])) for x in (q, k, v))
        masks = tuple(mask.broadcast_to((*outer, queries, k.shape[-2])) for mask in masks)
        hiding = tuple(-math.inf for mask in masks if mask.dtype == BOOL)
        past, masking = self.past if self.causal else None, Masking(self.cap, self.fills or hiding)
        skips_zeros = (self.causal or bool(hiding)) and not self.fills
        heads = Heads(q, k, v, masks, out, past, masking, self.zeros, skips_zeros)
        scale = View.of(np.array(self.scale, F32))
        # 1 if there is one query, and otherwise 0. If that is open, both ways become steps.
        alone = smaller(queries, larger(2 - queries, 0))
        for times, lower in ((alone, _run_single_query), (1 - alone, _run_blocks)):
            if times != 0:
                with plan.only_if(times):
                    lower(plan, heads, scale)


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
    run_gemv(
        plan,
        v.move_axis(-1, -2),
        scores,
        None,
        out,
        FLOAT32_SKIPPING_ZEROS if heads.skips_zeros else FLOAT32,
    )
