"""Transformers, recurrent networks and one-dimensional convolutions, on padded batches."""

import numpy as np

from tests.generated.onnx.drafting import BOOL, I32, I64, UnsuitableError
from tests.generated.onnx.layers import NORMS, activated, linear, rounded, rounded_weights


def write(g):
    batch, length, width = g.size(1, 2, 3), g.size(4, 9, 33, 70), g.pick(8, 16, 32)

    def padding(shape):
        """Some rows are wholly hidden."""
        return np.arange(shape[1]) < g.rng.integers(shape[1] + 1, size=(shape[0], 1))

    mask = g.input(batch, length, dtype=I64, values=padding)
    x = g.one_of(STEMS, batch, length, width)
    for _ in range(g.pick(1, 1, 2)):
        x = g.one_of(BLOCKS, x, mask)
    return [g.one_of(HEADS, x, mask)]


def features(g, *shape):
    return g.input(*shape, features=shape[-1])


def embedded(g, batch, length, width):
    ids = g.input(batch, length, dtype=I64, values=lambda shape: g.rng.integers(50, size=shape))
    places = g("Slice", g.weights(80, width), starts=[0], ends=g.shape(g.dim(ids, 1)), axes=[0])
    return (g("Gather", g.weights(50, width), ids) + places).having(width)


STEMS = (features, features, features, embedded)


def _positions(g, x):
    return g("Range", np.int64(0), g.dim(x, 1), np.int64(1))


def padding_mask(g, x, mask):
    return g("Unsqueeze", mask, axes=[1, 2]).cast(BOOL)


def causal_mask(g, x, mask):
    if g.has("Trilu") and g.chance():
        ones = g("Expand", np.array(True), g.shape(g.dim(x, 1), g.dim(x, 1)))
        return g("Trilu", ones, upper=0) if g.chance() else ~g("Trilu", ones, k=np.int64(1))
    at = _positions(g, x)
    return ~(g("Unsqueeze", at, axes=[1]) < at)


def both_masks(g, x, mask):
    return g("And", padding_mask(g, x, mask), causal_mask(g, x, mask))


MASKS = (padding_mask, padding_mask, causal_mask, both_masks)


def _masked(g, scores, seen):
    lowest = float(np.finfo(g.dtype).min)
    # A float16 sum with the lowest number overflows or not, as the runtime happens to round it.
    finite = (-1e4,) if g.dtype == np.float16 else (-1e4, -1e9, lowest)
    form = g.between(0, 3)
    if form == 0:
        return scores + (1.0 - seen.cast(g.dtype)) * g.pick(*finite)
    fill = g.pick(*finite, -np.inf)
    g.is_finite &= fill > -np.inf  # A row that is wholly hidden is then NaN.
    if form == 1:
        return scores + g("Where", seen, 0.0, fill)
    return g("Where", seen, scores, fill) if form == 2 else g("Where", ~seen, fill, scores)


def attention(g, x, mask):
    heads = g.pick(1, 2, 4)
    depth = x.features // heads

    def split(order):
        shape = [0, 0, heads, depth] if g.chance() else g.shape(g.dim(x, 0), -1, heads, depth)
        y = linear(g, x, x.features) if g.chance(0.4) else x
        return g("Transpose", g("Reshape", y, shape), perm=order)

    queries, keys, values = split([0, 2, 1, 3]), split([0, 2, 3, 1]), split([0, 2, 1, 3])
    if not g.is_finite:  # The runtime spreads a hidden value's NaN by its weight of zero.
        values = g("Where", g("Abs", values) < np.inf, values, 0.0)
    if g.chance():
        scores = queries @ keys / depth**0.5
    else:
        scores = (queries * depth**-0.25) @ (keys * depth**-0.25)
    if g.chance(0.85):
        scores = _masked(g, scores, g.one_of(MASKS, x, mask))
    weights = g("Softmax", scores, axis=3)
    if g.chance(0.25):  # PyTorch's softmax that is safe from rows with nothing to see.
        weights = g("Where", g("IsNaN", weights), 0.0, weights)
    return g("Reshape", g("Transpose", weights @ values, perm=[0, 2, 1, 3]), g("Shape", x))


def attention_operator(g, x, mask):
    if not g.is_finite:
        raise UnsuitableError("the runtime spreads a hidden key's NaN")
    # The runtime gives rows that have nothing to see the mean of the values, or zeros, by turns.
    seen = g("Or", g.one_of(MASKS, x, mask), g("Equal", _positions(g, x), 0))
    seen = g("Expand", seen, g.shape(g.dim(x, 0), 1, g.dim(x, 1), g.dim(x, 1)))
    bias = g.pick(None, seen, g("Where", seen, 0.0, -np.inf))
    heads = {"q_num_heads": 4, "kv_num_heads": g.pick(4, 2, 1)}
    shared = linear(g, x, x.features * heads["kv_num_heads"] // 4)
    return g("Attention", x, shared, shared, bias, is_causal=g.pick(0, 1), **heads)


def feed_forward(g, x, mask):
    hidden = activated(g, linear(g, x, 24))
    return x + linear(g, hidden * linear(g, x, 24) if g.chance(0.3) else hidden, x.features)


def normalised(g, x, mask):
    return g.one_of(NORMS, x)


def rotated(g, x, mask):
    half = x.features // 2
    rates = (100.0 ** -np.linspace(0, 1, half)).astype(np.float32)
    angles = g("Unsqueeze", _positions(g, x), axes=[1]).cast(np.float32) * rates
    angles = g("Concat", angles, angles, axis=-1)
    low = g("Slice", x, starts=[0], ends=[half], axes=[2])
    high = g("Slice", x, starts=[half], ends=[2**63 - 1], axes=[2])
    turned = g("Concat", g("Neg", high), low, axis=2)
    return x * g("Cos", angles).cast(x.dtype) + turned * g("Sin", angles).cast(x.dtype)


def causal_conv(g, x, mask):
    n, size, dilation = x.features, g.pick(3, 4, 7), g.pick(1, 1, 2)
    filters = g.weights(n, n, size, fan_in=n * size)
    sliding = {"pads": [(size - 1) * dilation, 0], "dilations": [dilation]}
    y = g("Conv", g("Transpose", x, perm=[0, 2, 1]), filters, g.weights(n), **sliding)
    return g("Transpose", y, perm=[0, 2, 1])


def recurrent(g, x, mask):
    operator, gates = g.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
    direction = g.pick("forward", "reverse", "bidirectional")
    ways = 1 + (direction == "bidirectional")
    units = x.features // ways
    y = g(
        operator,
        g("Transpose", x, perm=[1, 0, 2]),
        g.weights(ways, gates * units, x.features, fan_in=x.features),
        g.weights(ways, gates * units, units, fan_in=4 * units),
        g.weights(ways, 2 * gates * units),
        g("ReduceSum", mask.cast(I32), axes=[1], keepdims=0) if g.chance() else None,
        hidden_size=units,
        direction=direction,
        linear_before_reset=g.pick(0, 1) if operator == "GRU" else None,
    )
    return g("Reshape", g("Transpose", y, perm=[2, 0, 1, 3]), g("Shape", x))


def quantised(g, x, mask):
    n, integers = x.features, g.pick(np.uint8, np.int8)
    weights = rounded_weights(g, n, n, fan_in=n, axis=1)
    y = (rounded(g, x, integers) if g.chance(0.7) else x) @ weights
    return rounded(g, y, integers) if g.chance(0.7) else y


def dynamically_quantised(g, x, mask):
    n = x.features
    steps, scale, zero = g("DynamicQuantizeLinear", x, dtype=[np.uint8, np.float32, np.uint8])
    # Weights of 7 bits, or the runtime's sums of pairs saturate on an x86 CPU without VNNI.
    weights = g.rng.integers(-63, 64, (n, n), np.int8)
    sums = g("MatMulInteger", steps, weights, zero, np.int8(0), dtype=I32)
    return sums.cast(np.float32) * (scale * 0.01) + g.weights(n)


BLOCKS = (
    *(attention, attention, attention, attention, feed_forward, normalised, normalised, rotated),
    *(
        attention_operator,
        attention_operator,
        causal_conv,
        recurrent,
        quantised,
        dynamically_quantised,
    ),
)


def every_token(g, x, mask):
    return x


def one_token(g, x, mask):
    return g("Gather", x, np.int64(g.pick(0, -1)), axis=1)


def mean_of_tokens(g, x, mask):
    weights = g("Expand", g("Unsqueeze", mask, axes=[2]), g("Shape", x)).cast(x.dtype)
    total, count = (g("ReduceSum", y, axes=[1], keepdims=0) for y in (x * weights, weights))
    return total / g("Clip", count, min=1e-4)


def log_likelihoods(g, x, mask):
    return g("LogSoftmax", x, axis=2)


HEADS = (*[every_token] * 4, one_token, mean_of_tokens, log_likelihoods)
