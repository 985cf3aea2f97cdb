"""Motifs that compute, as Keras and litert-torch spell them. Each takes a tensor, and gives one."""

import math

import numpy as np

from lanewise.formats.tflite.builtins import SAME, VALID
from tests.generated.tflite.files import OPEN
from tests.generated.tflite.motifs import motif, need, sizes_of, vector

_FUNCTIONS = """
    ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LOGISTIC NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1
    ROUND SIGN SIN SQUARE TANH
"""


def _fused(net):
    return {"fused_activation_function": net.pick(0, 0, 1, 1, 2, 3)}


def _channels(x):
    need(x.shape[-1] > 0)
    return x.shape[-1]


def _weights(net, x, *shape, terms):
    weights = net.normal(*shape, deviation=terms**-0.5)
    # A zero weight may be skipped, and with it a NaN.
    if net.chance(0.25) and not x.ever(lambda run: ~np.isfinite(run)):
        weights[net.rng.random(shape[: net.pick(1, len(shape))]) < net.pick(0.3, 0.9)] = 0
    return weights


def _window(net, x, height, width, stride=1, dilation=1):
    """VALID only where the window fits: LiteRT's kernels and XNNPACK give different sizes."""
    fits = x.least(1) > (height - 1) * dilation and x.least(2) > (width - 1) * dilation
    padding = VALID if fits and net.chance(0.3) else SAME
    return {"padding": padding, "stride_h": stride, "stride_w": net.pick(stride, stride, stride, 1)}


def convolve(net, x, outputs, size, groups=1, **options):
    per_group = _channels(x) // groups
    filters = _weights(net, x, outputs, size, size, per_group, terms=size * size * per_group)
    options = {"padding": SAME, "stride_h": 1, "stride_w": 1} | options
    return net("CONV_2D", x, filters, net.normal(outputs), **options)


@motif(ranks=[4], weight=8)
def convolution(net, x):
    size, stride = net.pick(1, 1, 2, 3, 3, 3, 5), net.pick(1, 1, 1, 2, 3)
    dilation = net.pick(1, 1, 1, 2) if stride == 1 else 1
    if net.chance(0.2):
        x = net("PAD", x, [[0, 0], *net.rng.integers(0, 3, (2, 2)).tolist(), [0, 0]])
    groups = 2 if _channels(x) % 2 == 0 and net.scheme == "float" and net.chance(0.15) else 1
    options = _window(net, x, size, size, stride, dilation) | _fused(net)
    options |= {"dilation_h_factor": dilation, "dilation_w_factor": dilation}
    y = convolve(net, x, groups * net.pick(1, 3, 8, 17, 32), size, groups, **options)
    return batch_norm(net, y) if net.chance(0.25) else y


@motif(ranks=[4], weight=4)
def depthwise(net, x):
    size, stride, multiplier = net.pick(2, 3, 3, 5), net.pick(1, 1, 2), net.pick(1, 1, 1, 2)
    dilation, outputs = net.pick(1, 1, 2) if stride == 1 else 1, _channels(x) * multiplier
    options = _window(net, x, size, size, stride, dilation) | _fused(net)
    options |= {"dilation_h_factor": dilation, "dilation_w_factor": dilation}
    filters, bias = net.normal(1, size, size, outputs, deviation=1 / size), net.normal(outputs)
    return net("DEPTHWISE_CONV_2D", x, filters, bias, depth_multiplier=multiplier, **options)


def wide_convolution(net, x):
    """One that repays Winograd's transform."""
    return convolve(net, x, net.pick(32, 48, 64), 3, **_window(net, x, 3, 3), **_fused(net))


@motif(ranks=[4], weight=2)
def inverted_residual(net, x):
    expanded = convolve(net, x, net.pick(24, 48), 1, fused_activation_function=3)
    y = convolve(net, depthwise(net, expanded), _channels(x), 1)
    same = all(a.shape == b.shape for a, b in zip(x.runs, y.runs, strict=True))
    return net("ADD", x, y) if same else y


@motif(ranks=[4])
def squeeze_and_excite(net, x):
    mean = net("MEAN", x, [1, 2], keep_dims=True)
    return net("MUL", x, net("LOGISTIC", convolve(net, mean, _channels(x), 1)))


@motif(ranks=[4])
def partial_convolution(net, x):
    """Where a window has seen any pixel of a mask."""
    channels = _channels(x)
    mask = net("CAST", net("GREATER", x, 2.5), types=["float32"])
    ones, options = np.ones((channels, 3, 3, channels), "f4"), {"stride_h": 1, "stride_w": 1}
    counts = net("CONV_2D", mask, ones, np.zeros(channels, "f4"), **options)
    return net("SELECT_V2", net("GREATER", counts, 0.0), x, -1.0)


@motif(ranks=[4], weight=2)
def transposed_convolution(net, x):
    size, stride, outputs = net.pick(1, 2, 3, 4), net.pick(1, 2, 2, 3), net.pick(1, 4, 9)
    padding, (batch, *sides, _) = net.pick(SAME, VALID), sizes_of(net, x)
    more = max(size - stride, 0) * (padding == VALID)
    sides = [
        n * stride + more if isinstance(n, int) else net("ADD", net("MUL", n, stride), more)
        for n in sides
    ]
    filters = _weights(net, x, outputs, size, size, _channels(x), terms=size * _channels(x))
    options = {"padding": padding, "stride_h": stride, "stride_w": stride} | _fused(net)
    shape = vector(net, [batch, *sides, outputs])
    return net("TRANSPOSE_CONV", shape, filters, x, net.normal(outputs), **options)


@motif(ranks=[4], weight=4)
def pool(net, x):
    height, width = net.pick(1, 2, 2, 3, 3, 7), net.pick(2, 2, 3, 3, 5)
    options = _window(net, x, height, width, net.pick(1, 2, 2, 3)) | _fused(net)
    kind = net.pick(*["MAX_POOL_2D", "AVERAGE_POOL_2D"] * 3, "L2_POOL_2D")
    return net(kind, x, filter_height=height, filter_width=width, **options)


@motif(ranks=[4], weight=4)
def resize(net, x):
    kind = net.pick("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
    option, doubles = net.pick("align_corners", "half_pixel_centers", None), net.chance(0.3)
    if kind == "RESIZE_BILINEAR" and x.quant:
        # Its integer kernel has ten bits for the ratio, and drifts by several steps along a row.
        doubles, option = True, net.pick("half_pixel_centers", None)
    if doubles:
        sides = [n * 2 if isinstance(n, int) else net("MUL", n, 2) for n in sizes_of(net, x)[1:3]]
    else:
        # Positions that fall on a pixel are the ones that rounding can move to another.
        sides = [net.size(1, 12), max(x.runs[0].shape[2] // 2, 1) * net.size(1, 100)]
        sides[1] = net.pick(sides[1], sides[1], net.size(1, 40))
    # LiteRT blends a neighbour of weight 0 or not, as its float32 positions happen to round.
    need(kind != "RESIZE_BILINEAR" or not x.ever(lambda run: ~(abs(run) < 100) & (x.quant is None)))
    return net(kind, x, vector(net, sides), **({option: True} if option else {}))


def project(net, x, outputs, **options):
    weights = _weights(net, x, outputs, _channels(x), terms=_channels(x))
    bias = net.normal(outputs) if net.chance(0.8) else None
    return net("FULLY_CONNECTED", x, weights, bias, **options)


@motif(ranks=[1, 2, 3, 4], weight=5)
def dense(net, x):
    keeps = not net.is_old and x.rank > 1 and net.chance(0.8)
    return project(net, x, net.pick(1, 2, 7, 16, 40), keep_num_dims=keeps, **_fused(net))


@motif(weight=2)
def batch_norm(net, x):
    scaled = net("MUL", x, net.normal(_channels(x), mean=1))
    return net("ADD", scaled, net.normal(_channels(x)), **_fused(net))


def centring(net, x):
    """Takes the offset from raw data."""
    offset = float(np.rint(np.median([*x.runs[0].ravel()[:9], 0])))
    return net("MUL", net("SUB", x, offset), net.pick(1.0, 0.5, 1 / 3))


@motif(weight=3)
def layer_norm(net, x):
    axes = net.pick([-1], [-1], [1, 2] if x.rank == 4 else [x.rank - 1])
    epsilon, gain = net.pick(1e-3, 1e-5, 1e-12), net.normal(_channels(x), mean=1)
    mean = net("MEAN", x, axes, keep_dims=True)
    variance = net("MEAN", net("SQUARED_DIFFERENCE", x, mean), axes, keep_dims=True)
    factor = net("RSQRT", net("ADD", variance, epsilon))
    if net.chance():
        return net("MUL", net("MUL", net("SUB", x, mean), factor), gain)
    factor = net("MUL", factor, gain)
    shift = net("SUB", net.normal(_channels(x)), net("MUL", mean, factor))
    return net("ADD", net("MUL", x, factor), shift)


@motif()
def other_norm(net, x):
    if net.chance(0.3):
        return net("L2_NORMALIZATION", x)
    square = net("MUL", x, x) if net.chance() else net("POW", x, 2.0)
    mean = net("ADD", net("MEAN", square, [-1], keep_dims=True), 1e-6)
    return net("MUL", x, net("RSQRT", mean)) if net.chance() else net("DIV", x, net("SQRT", mean))


@motif(weight=2)
def softmax(net, x):
    if net.chance(0.3):
        return net("LOG_SOFTMAX", x)
    return net("SOFTMAX", x, beta=net.pick(1.0, 1.0, 0.3, 2.0))


@motif(ranks=[3], weight=6)
def attention(net, x):
    (batch, tokens, _), heads, depth = sizes_of(net, x), net.pick(1, 2, 3), net.pick(4, 8, 16)

    def by_head():
        y = project(net, x, heads * depth, keep_num_dims=True)
        split = net("RESHAPE", y, vector(net, [batch, tokens, heads, depth]))
        return net("TRANSPOSE", split, [0, 2, 1, 3])

    q, k = by_head(), by_head()
    scores = net("MUL", net("BATCH_MATMUL", q, k, adj_y=True), depth**-0.5)
    if not x.quant and net.chance(0.7):
        sizes = [(run.shape[0], 1, net.pick(1, run.shape[1]), run.shape[1]) for run in x.runs]
        sizes = [(*size[:2], size[3] if sizes[0][2] > 1 else 1, size[3]) for size in sizes]
        seen = net.given(net.rng.random(size) < 0.6 for size in sizes)
        if net.chance():
            scores = net("SELECT_V2", seen, scores, net.pick(-1e9, -1e4, -math.inf))
        else:
            hidden = net("SUB", 1.0, net("CAST", seen, types=["float32"]))
            scores = net("ADD", scores, net("MUL", hidden, net.pick(-1e9, -1e4)))
    mixed = net("BATCH_MATMUL", net("SOFTMAX", scores, beta=1.0), net.pick(k, by_head()))
    joined = net("TRANSPOSE", mixed, [0, 2, 1, 3])
    return net("RESHAPE", joined, vector(net, [batch, tokens, heads * depth]))


@motif(ranks=[2, 3, 4], weight=2)
def matrix_product(net, x):
    if net.chance():
        return net("BATCH_MATMUL", x, x, **{net.pick("adj_x", "adj_y"): True})
    return net("BATCH_MATMUL", x, _weights(net, x, _channels(x), 5, terms=_channels(x)))


@motif(ranks=[3])
def lstm(net, x):
    need(
        not x.quant
        and x.shape[0] > 0
        and x.least(1) > 0
        and not x.ever(lambda run: ~(abs(run) < 100))
    )
    units, depth = net.pick(3, 8, 20), _channels(x)
    weights = [net.normal(units, n, deviation=n**-0.5) for n in (depth, units) for _ in range(4)]
    biases = [net.normal(units) for _ in range(4)]
    states = [net.constant(np.zeros((x.shape[0], units), "f4"), origin="variable") for _ in "hc"]
    operands = [x, *weights, *[None] * 3, *biases, None, None, *states, *[None] * 4]
    options = {"fused_activation_function": 4, "cell_clip": net.pick(0.0, 10.0, 0.5)}
    return net("UNIDIRECTIONAL_SEQUENCE_LSTM", *operands, **options)


@motif(weight=5)
def activation(net, x):
    match net.pick("builtin", "builtin", "leaky", "prelu", "swish", "hard", "gelu", "root", "clip"):
        case "builtin":
            return net(net.pick(*_FUNCTIONS.split()), x)
        case "leaky":
            return net("LEAKY_RELU", x, alpha=net.pick(0.01, 0.2, 0.2, 1.5))
        case "prelu":
            return net("PRELU", x, net.normal(_channels(x), deviation=0.5))
        case "swish":
            return net("MUL", x, net("LOGISTIC", x))
        case "hard":
            return net("MUL", net("MUL", x, net("ADD", x, 3.0, fused_activation_function=3)), 1 / 6)
        case "gelu":
            inner = net("ADD", x, net("MUL", net("POW", x, 3.0), 0.044715))
            gate = net("ADD", net("TANH", net("MUL", inner, math.sqrt(2 / math.pi))), 1.0)
            return net("MUL", net("MUL", x, 0.5), gate)
        case "root":
            return net(net.pick("SQRT", "RSQRT", "LOG"), net.pick(x, net("ABS", x)))
    return net("MAXIMUM", net("MINIMUM", x, net.pick(6.0, 0.5)), net.pick(0.0, -1.0))


@motif(weight=4)
def arithmetic(net, x):
    alike = [y for y in net.earlier if y.shape == x.shape and y.dtype == x.dtype]
    if alike and net.chance():
        other = net.pick(*alike)
    else:
        sizes = [1 if n == OPEN or net.chance() else n for n in x.shape[net.size(0, x.rank) :]]
        other = net.normal(*sizes)
    kind = net.pick("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")
    options = _fused(net) if len(kind) == 3 else {}
    return net(kind, *net.pick((x, other), (other, x)), **options)


@motif(weight=3)
def reduction(net, x):
    axes = net.rng.integers(-x.rank, x.rank, net.size(1, 2)).tolist()
    if net.chance(0.15):
        return net("CUMSUM", x, axes[0], exclusive=net.chance(), reverse=net.chance())
    kind = net.pick("MEAN", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
    return net(kind, x, axes, keep_dims=x.rank <= len(axes) or net.chance())


@motif()
def masking(net, x):
    chosen = net(net.pick("GREATER", "LESS_EQUAL", "EQUAL", "NOT_EQUAL"), x, net.pick(0.0, 0.5))
    if net.chance():
        return net("SELECT_V2", chosen, x, net.pick(0.0, -7.0))
    return net("MUL", x, net("CAST", chosen, types=["float32"]))


@motif(weight=2)
def through_integers(net, x):
    """As a picture becomes pixels."""
    need(not x.quant)
    scaled = net("MUL", x, net.pick(128.0, 2.0**15, 2.0**31))
    whole = net("CAST", scaled, types=[net.pick("uint8", "int8", "int16", "int32", "int64")])
    return net("CAST", whole, types=["float32"])


@motif()
def positions(net, x):
    """Adds a ramp along the last axis, or leaves for a range whose count hangs on its rounding."""
    if net.chance():
        step = net.pick(0.1, 0.2, 0.3, 0.7)
        start = net.pick(0.0, 1.0)
        stop = net.given([np.float32(start + step * net.size(1, 12))] * net.runs)
        ramp = net("RANGE", start, stop, step)
        return net("MUL", net("EXPAND_DIMS", net("MEAN", x, [*range(x.rank)]), 0), ramp)
    ramp = net("CAST", net("RANGE", 0, sizes_of(net, x)[-1], 1), types=["float32"])
    return net("ADD", x, net("SIN", ramp))


@motif()
def index_arithmetic(net, x):
    """Integers of either sign are divided, and then pick a row."""
    need(not x.quant and x.is_exact and not x.ever(lambda run: ~(abs(run) < 1e4)))
    whole = net("CAST", net("MUL", x, 16.0), types=["int32"])
    whole = net(net.pick("DIV", "FLOOR_DIV", "MUL", "SUB"), whole, net.pick(3, -5))
    index = net("FLOOR_MOD", whole, 7)
    if x.rank < 4 and net.chance():
        return net("ONE_HOT", index, 6, 1.0, 0.0, types=["float32"], axis=net.size(-1, x.rank))
    return net("GATHER", net.normal(7), index)


@motif(weight=0.5)
def fake_quantisation(net, x):
    need(not x.ever(np.isnan))
    options = {"min": net.pick(-3.0, 0.0), "max": net.pick(2.5, 6.0), "num_bits": net.pick(4, 8)}
    return net("FAKE_QUANT", x, **options)


@motif(ranks=[2])
def embedding(net, x):
    need(not x.quant)
    ids = net.given(net.rng.integers(0, 11, len(run), np.int32) for run in x.runs)
    table = net.constant(net.normal(11, _channels(x)))
    if net.scheme in ("float16", "dynamic"):
        table = net.stored_weights("EMBEDDING_LOOKUP", table, ids)
    return net("ADD", x, net("EMBEDDING_LOOKUP", ids, table, types=["float32"]))


def ranking(net, x):
    """Indices, with which a model ends."""
    need(x.is_exact)  # No slack says which of two near values comes first.
    if net.chance():
        return net("TOPK_V2", x, net.size(0, min(x.least(-1), 5)), types=["float32", "int32"])
    dtype, axis = net.pick("int32", "int64"), net.size(-x.rank, x.rank - 1)
    # In a row of 4 to 7, a NaN makes LiteRT's vector code miss numbers beside it.
    need(not x.ever(lambda run: 4 <= run.shape[axis] <= 7 and np.isnan(run)))
    code = {"int32": 2, "int64": 4}[dtype]
    return [net(net.pick("ARG_MAX", "ARG_MIN"), x, axis, types=[dtype], output_type=code)]
