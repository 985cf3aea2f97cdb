"""The steps that graphs are grown from. Each takes a `Grower` and a tensor, and gives a tensor."""

import math
from functools import wraps

import numpy as np

from lanewise.graph import constant
from lanewise.graph.tensor import BOOL, F16, F32, I8, I32, U8
from lanewise.ops import activations, elementary, shapes
from lanewise.ops.arithmetic import (
    Where,
    add,
    clip,
    divide,
    greater,
    maximum,
    multiply,
    negative,
    subtract,
)  # fmt: skip
from lanewise.ops.casts import cast
from lanewise.ops.convolution import Conv, ConvTranspose
from lanewise.ops.indexing import Gather
from lanewise.ops.matmul import MatMul
from lanewise.ops.movement import Pad
from lanewise.ops.normalization import Norm, Normalize
from lanewise.ops.pooling import AveragePool, MaxPool
from lanewise.ops.reduction import CumulativeSum, reduce
from lanewise.ops.resize import Resize
from lanewise.ops.resize_positions import Sampling
from lanewise.ops.softmax import Softmax
from lanewise.ops.subgraphs import Trip, branch, repeat
from lanewise.ops.windows import Window
from tests.random_graphs.growing import need

#: Less than a vector, whole vectors, and vectors with a tail.
CHANNELS = (3, 8, 16, 16, 21)


def activation(g, x):
    simple = (activations.relu, activations.relu6, activations.hard_swish, negative)
    return g.b.apply(g.usual(*simple, activations.relu, activations.sigmoid, activations.tanh), x)


def scale_or_shift(g, x):
    """By a number, or by a constant along one axis."""
    axis = g.one_of(g.axis(x), 1 % x.rank if g.channels_first else x.rank - 1)
    along = () if g.chance(0.3) else (g.number(x.shape[axis]), *[1] * (x.rank - 1 - axis))
    values = g.numbers.uniform(0.5, 1.5, along) * g.numbers.choice([-1, 1], along) if along else 1.5
    op = g.usual(add, subtract, multiply, divide, activations.leaky_relu)
    operands = [x, constant(values, g.dtype)]
    return g.b.apply(op, *operands[:: -1 if op in (add, subtract) and g.chance(0.3) else 1])


def join(g, x):
    """With another branch, which may be broadcast."""

    def broadcasts(shape):
        pairs = zip(shape[::-1], x.shape[::-1], strict=False)
        return all(a == b or 1 in (a, b) for a, b in pairs)

    return g.b.apply(g.usual(add, add, subtract, multiply, maximum), x, g.like(x, broadcasts))


def select(g, x):
    y = g.like(x)
    return g.b.apply(Where(), g.b.apply(greater, x, 0.25), y, g.one_of(x, 0.5))


def spelled_activation(g, x):
    """As exporters write them, and now and then with a constant that makes it something else."""
    do, off = g.b.apply, g.one_of(1, 1, 1, 1.25)
    match g.usual("gelu", "hard_swish", "silu", "mish"):
        case "gelu":
            gate = do(add, do(elementary.erf, do(divide, x, math.sqrt(2) * off)), 1)
            return do(multiply, do(multiply, x, gate), 0.5)
        case "hard_swish":
            return do(divide, do(multiply, x, do(clip, do(add, x, 3 * off), 0, 6)), 6)
        case "silu":
            return do(multiply, x, do(activations.sigmoid, x))
    return do(multiply, x, do(activations.tanh, do(activations.softplus, x)))


def narrowed(g, x):
    need(g.dtype == F32)
    if g.chance(0.3):
        return cast(g.b, cast(g.b, x, F16), F32)
    return g.through(x, g.usual(I8, U8))


def transpose(g, x):
    return shapes.transpose(g.b, x, g.random.sample(range(x.rank), x.rank))


def reshape(g, x):
    axis = g.axis(x)
    before, (size, *after) = x.shape[:axis], x.shape[axis:]
    if after and g.chance(0.5):
        return shapes.reshape(g.b, x, (*before, size * after[0], *after[1:]))
    need(x.rank < 5)
    factor = g.one_of(*(n for n in (1, 2, 3, 4) if size % n == 0))
    return shapes.reshape(g.b, x, (*before, *g.random.sample([factor, size // factor], 2), *after))


def part(g, x):
    span = g.usual((1, None, 1), (0, -1, 1), (0, None, 2), (None, None, -1), (0, 1, 1), (1, 3, 1))
    return shapes.slice_axis(g.b, x, g.axis(x), *span)


def concatenate(g, x):
    axis = g.one_of(g.axis(x), x.rank - 1)

    def fits(shape):
        pairs = enumerate(zip(shape, x.shape, strict=False))
        return len(shape) == x.rank and all(a == b or at == axis for at, (a, b) in pairs)

    parts = [x, *(g.like(x, fits) for _ in range(g.one_of(1, 1, 2)))]
    return shapes.concat(g.b, g.random.sample(parts, len(parts)), axis)


def pad(g, x):
    axes = {g.axis(x), g.axis(x)}
    widths = tuple(g.usual((1, 1), (0, 2)) if at in axes else (0, 0) for at in range(x.rank))
    mode = g.usual("constant", "constant", "constant", "reflect", "symmetric", "edge", "wrap")
    value = [0.5] if mode == "constant" and g.chance(0.3) else []
    return g.b.apply(Pad(widths, mode), x, *value)


def broadcast(g, x):
    need(x.rank < 5)
    axis = g.random.randrange(x.rank + 1)
    wider = (*x.shape[:axis], 3, *x.shape[axis:])
    return shapes.broadcast_to(g.b, shapes.expand_dims(g.b, x, [axis]), wider)


def gather(g, x):
    axis, shape = g.axis(x), g.one_of((), (3,))
    need(g.least(x.shape[axis]) > 0)
    indices = g.input(shape, I32) if g.chance(0.5) else constant(g.array(shape, I32))
    return g.b.apply(Gather(axis, wraps=True), x, indices)


def reduction(g, x):
    axes = {g.axis(x) for _ in range(g.one_of(1, 1, 2))}
    need(all(g.least(x.shape[axis]) > 0 for axis in axes))
    return reduce(g.b, g.usual("mean", "mean", "sum", "max", "min"), x, axes, keep=g.chance(0.7))


def running_sum(g, x):
    return g.b.apply(CumulativeSum(g.axis(x), reverse=g.chance(0.5)), x)


def softmax(g, x):
    return g.b.apply(Softmax(g.one_of(g.axis(x), x.rank - 1), log=g.chance(0.2)), x)


def norm(g, x):
    axes, kind = (g.one_of(g.axis(x), x.rank - 1),), g.usual(Norm.STANDARD, Norm.RMS)
    need(g.least(x.shape[axes[0]]) > 2)
    if g.chance(0.5):
        return g.b.apply(Normalize(axes, 1e-2, kind), x)
    if kind is Norm.STANDARD:
        x = g.b.apply(subtract, x, reduce(g.b, "mean", x, axes, keep=True))
    variance = reduce(g.b, "mean", g.b.apply(elementary.square, x), axes, keep=True)
    return g.b.apply(divide, x, g.b.apply(elementary.sqrt, g.b.apply(add, variance, 1e-2)))


def _bias(g, channels):
    return [g.constant(channels)] if g.usual("bias", "bias", "bias", None) else []


def dense(g, x):
    need(x.rank >= 2)
    depth, channels = g.number(x.shape[-1]), g.usual(*CHANNELS)
    need(depth > 0)
    weights = g.weights(depth, channels, axis=1)
    if g.chance(0.3):
        weights = shapes.transpose(g.b, g.weights(channels, depth, axis=0), (1, 0))
    return g.b.apply(MatMul(), x, weights, *_bias(g, channels))


def similarities(g, x):
    need(x.rank >= 2)
    keys = shapes.move_axis(g.b, g.like(x), -1, -2)
    return g.b.apply(multiply, g.b.apply(MatMul(), x, keys), 0.25)


def attention(g, x):
    scores = similarities(g, x)
    if g.chance(0.4):
        scores = g.b.apply(add, scores, g.input(scores.shape[-g.one_of(1, 2) :]))
    return g.b.apply(MatMul(), g.b.apply(Softmax(x.rank - 1), scores), g.like(x))


def on_images(step):
    """The step sees channels last."""

    @wraps(step)
    def transposed(g, x):
        need(x.rank in (3, 4))
        if not g.channels_first:
            return step(g, x)
        return shapes.move_axis(g.b, step(g, shapes.move_axis(g.b, x, 1, -1)), -1, 1)

    return transposed


def _windows(g, x):
    size, stride, dilation = g.usual(*[(3, 1, 1)] * 4, (3, 2, 1), (2, 2, 1), (5, 1, 1), (3, 1, 2))
    match g.usual("same", "even", "even", "none"):
        case "same":
            return tuple(Window.same(n, size, stride, dilation) for n in x.shape[1:-1])
        case "even":
            padding = (size - 1) * dilation // 2
            return (Window(size, stride, dilation, padding, padding),) * (x.rank - 2)
    return (Window(size, stride, dilation),) * (x.rank - 2)


def _convolve(g, x, kind, windows, channels, groups=1):
    depth = g.number(x.shape[-1])
    need(0 < depth <= 64 and depth % groups == 0)
    filters = g.weights(channels, *(window.size for window in windows), depth // groups, axis=0)
    return g.b.apply(kind(windows, groups), x, filters, *_bias(g, channels))


@on_images
def pointwise(g, x):
    return _convolve(g, x, Conv, (Window(1),) * (x.rank - 2), g.usual(*CHANNELS))


@on_images
def convolution(g, x):
    if g.chance(0.2):
        x = g.b.apply(Pad(((0, 0), *[(0, 1)] * (x.rank - 2), (0, 0))), x)
    channels, groups = (16, 2) if g.chance(0.1) else (g.usual(*CHANNELS), 1)
    return _convolve(g, x, Conv, _windows(g, x), channels, groups)


@on_images
def depthwise(g, x):
    depth = g.number(x.shape[-1])
    need(depth > 0)
    return _convolve(g, x, Conv, _windows(g, x), depth * g.usual(1, 1, 1, 1, 2), depth)


@on_images
def transposed_convolution(g, x):
    window = g.usual(Window(2, 2), Window(2, 2), Window(3, 2, before=0, after=1))
    return _convolve(g, x, ConvTranspose, (window,) * (x.rank - 2), g.usual(3, 8))


@on_images
def pool(g, x):
    windows = _windows(g, x)
    need(windows[0].dilation == 1)  # Or a window might hold nothing but padding.
    return g.b.apply(g.usual(MaxPool, AveragePool)(windows), x)


@on_images
def resize(g, x):
    samplings = tuple(Sampling(count=2 * n, step=2, offset=-1, divisor=4) for n in x.shape[1:-1])
    return g.b.apply(Resize(samplings, g.usual("nearest", "linear")), x)


@on_images
def widened_shortcut(g, x):
    """A residual whose shortcut is padded with channels of zeros."""
    depth = g.number(x.shape[-1])
    channels = g.usual(*CHANNELS)
    need(depth < channels)
    y = _convolve(g, x, Conv, (Window(1),) * (x.rank - 2), channels)
    widths = (*[(0, 0)] * (x.rank - 1), (0, channels - depth))
    return g.b.apply(add, y, g.b.apply(Pad(widths), x))


@on_images
def squeeze_and_excite(g, x):
    mean = reduce(g.b, "mean", x, range(1, x.rank - 1), keep=True)
    return g.b.apply(multiply, x, g.b.apply(activations.sigmoid, mean))


def _keeping_shape(g, b, x):
    """A body, built with `b`, that needs memory of its own and reads the outer graph's."""
    other = g.like(x)
    outer, g.b = g.b, b
    try:
        y = shapes.slice_axis(b, activation(g, x), g.axis(x), None, None, -1)
        return b.apply(g.usual(add, maximum), y, other)
    finally:
        g.b = outer


def either(g, x):
    arms = (lambda b: [_keeping_shape(g, b, x)], lambda b: [x])
    (y,) = branch(g.b, g.input((), BOOL), *g.random.sample(arms, 2))
    return y


def loop(g, x):
    """Two values that change places on each trip, and perhaps a stack of one of them."""
    stacks = x.rank < 4 and g.chance(0.4)

    def trip(b, index, carried):
        y = _keeping_shape(g, b, carried[0])
        return Trip([carried[1], y], stacked=[y] * stacks)

    return repeat(g.b, trip, [x, g.like(x)], limit=constant(np.int64(3)))[-1]


ELEMENTWISE = {activation: 6, scale_or_shift: 4, join: 6, select: 1, spelled_activation: 1}
MOVEMENT = {transpose: 3, reshape: 3, part: 3, concatenate: 4, pad: 2, broadcast: 1, gather: 1}
ROWS = {reduction: 4, softmax: 2, norm: 3, running_sum: 1}
PRODUCTS = {dense: 6, similarities: 1, attention: 2}
LAYERS = {
    pointwise: 8, depthwise: 6, convolution: 5, pool: 4, transposed_convolution: 1, resize: 1,
    widened_shortcut: 1, squeeze_and_excite: 1,
}  # fmt: skip
OTHERS = {either: 1, loop: 1, narrowed: 2}
