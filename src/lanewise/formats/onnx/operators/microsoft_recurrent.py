"""ONNX Runtime's operators for hybrid decoders, whose layers keep a state of fixed size."""

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.formats.onnx.operators.attention import join_heads, split_heads, usual_scale
from lanewise.formats.onnx.signatures import NoTranslationError, choice, translates
from lanewise.graph import Builder, Shape, Tensor, constant
from lanewise.graph.dims import product
from lanewise.graph.tensor import F32
from lanewise.ops.activations import sigmoid, silu, softplus
from lanewise.ops.arithmetic import add, multiply
from lanewise.ops.casts import cast
from lanewise.ops.convolution import Conv
from lanewise.ops.elementary import exp
from lanewise.ops.linear_attention import LinearAttention
from lanewise.ops.movement import Slice
from lanewise.ops.normalization import rms_norm
from lanewise.ops.shapes import broadcast_to, concat, expand_dims, reshape, transpose
from lanewise.ops.windows import Window

_SILU = {"silu": silu, "swish": silu}
#: Whether each rule has a decay, and whether it has a delta.
_RULES = {
    "linear": (False, False),
    "gated": (True, False),
    "delta": (False, True),
    "gated_delta": (True, True),
}


def _zeros(b: Builder, shape: Shape, like: Tensor) -> Tensor:
    return broadcast_to(b, constant(0, like.dtype), shape)


@translates("com.microsoft.CausalConvWithState")
def _causal_conv(
    b: Builder,
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    past: Tensor | None,
    *,
    activation: str = "none",
    channels_last: bool = False,
    dilation: int = 1,
    ndim: int = 1,
    state_window: int = 0,
) -> list[Tensor]:
    if ndim != 1 or state_window:
        raise NoTranslationError("state_window" if state_window else f"ndim={ndim}")
    fits = filters.rank == 3 and x.rank >= 3 and dilation > 0 and filters.size != 0
    b.check.that(fits, f"the input {x.shape} and the filters {filters.shape} do not fit")
    window, function = (
        Window(int(filters.shape[2]), 1, dilation),
        choice("activation", activation, {"none": None, **_SILU}),
    )

    def inside(y: Tensor) -> Tensor:
        flat = (*y.shape[:2], product(y.shape[2:]))
        return reshape(b, y, flat) if channels_last else transpose(b, y, (0, 2, 1))

    def outside(y: Tensor) -> Tensor:
        return reshape(b, y, (*y.shape[:2], *x.shape[2:])) if channels_last else inside(y)

    new, kept = inside(x), (window.size - 1) * dilation
    batch, length, channels = new.shape
    history = inside(past) if past else _zeros(b, (batch, kept, channels), x)
    b.check.equal(history.shape[1], kept, "the length of the state and the filters' reach")
    whole, weights = concat(b, [history, new], 1), transpose(b, filters, (0, 2, 1))
    y = b.apply(Conv((window,), int(filters.shape[0])), whole, weights, *filter(None, [bias]))
    y = b.apply(function, y) if function else y
    return [outside(y), outside(b.apply(Slice(1, length, kept), whole))]


@translates("com.microsoft.LinearAttention")
def _linear_attention(
    b: Builder,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    state: Tensor | None,
    decay: Tensor | None,
    beta: Tensor | None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    chunk_size: int = 64,
    scale: float = 0.0,
    state_window: int = 0,
    update_rule: str = "gated_delta",
) -> list[Tensor]:
    """There is a state for each head of the values. Queries and keys may have fewer heads."""
    if state_window:
        raise NoTranslationError("state_window")
    decays, has_delta = choice("update_rule", update_rule, _RULES)
    if (decays and decay is None) or (has_delta and beta is None):
        raise ArgumentError(f"the rule {update_rule!r} lacks its decay or its beta")
    q, v = split_heads(b, q, q_num_heads), split_heads(b, v, kv_num_heads)
    (batch, _, length, depth), most = q.shape, max(q_num_heads, kv_num_heads)

    def repeated(x: Tensor, heads: int) -> Tensor:
        own = int(x.shape[1])
        b.check.that(heads % own == 0, f"{heads} heads can't share {own}")
        wide = broadcast_to(b, expand_dims(b, x, [2]), (batch, own, heads // own, *x.shape[2:]))
        return reshape(b, wide, (batch, heads, *x.shape[2:]))

    k = repeated(split_heads(b, k, int(k.shape[-1]) // max(int(depth), 1)), kv_num_heads)
    grouped = reshape(
        b, repeated(q, most), (batch, kv_num_heads, most // kv_num_heads, length, depth)
    )
    state = state or _zeros(b, (batch, kv_num_heads, depth, v.shape[3]), v)
    factors = [constant(np.ones((), v.dtype))]
    if decays and decay:
        factors = [b.apply(exp, split_heads(b, decay, kv_num_heads))]
    if has_delta and beta:
        factors.append(split_heads(b, beta, int(beta.shape[-1])))
    op = LinearAttention(scale or usual_scale(q))
    y, after = b.apply_all(op, grouped, k, v, cast(b, state, v.dtype), *factors)
    y = reshape(b, y, (batch, most, *v.shape[2:]))
    return [join_heads(b, y), cast(b, after, state.dtype)]


@translates("com.microsoft.LinearAttentionGate")
def _gates(
    b: Builder, decay: Tensor, shift: Tensor, scale: Tensor, beta: Tensor | None
) -> list[Tensor | None]:
    rate = b.apply(softplus, b.apply(add, cast(b, decay, F32), shift))
    return [cast(b, b.apply(multiply, rate, scale), decay.dtype), beta and b.apply(sigmoid, beta)]


@translates("com.microsoft.GatedRMSNorm")
def _gated_rms_norm(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    gate: Tensor,
    *,
    activation: str = "silu",
    epsilon: float = 1e-5,
) -> Tensor:
    function = choice("activation", activation, {"sigmoid": sigmoid, **_SILU})
    b.check.that(x.rank > 0 and scale.size != 0, "the input and the scale must have an axis")
    by_head = (*x.shape[:-1], x.shape[-1] // scale.size, scale.size)
    y = rms_norm(b, reshape(b, x, by_head), scale, epsilon=epsilon)
    return reshape(b, b.apply(multiply, y, b.apply(function, reshape(b, gate, by_head))), x.shape)


@translates("com.microsoft.GatedAdd")
def _gated_add(b: Builder, x: Tensor, y: Tensor, gate: Tensor) -> Tensor:
    return b.apply(add, x, b.apply(multiply, y, gate))
