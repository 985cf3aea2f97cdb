"""Convolutions, products, pools and resizing against their references, over random shapes."""

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from lanewise.graph.dims import symbol
from lanewise.lang.host import find_target
from lanewise.ops.activations import leaky_relu
from lanewise.ops.arithmetic import add
from lanewise.ops.convolution import Conv, ConvTranspose
from lanewise.ops.matmul import MatMul
from lanewise.ops.pooling import AveragePool, MaxPool
from lanewise.ops.resize import Resize
from lanewise.ops.resize_positions import Sampling
from lanewise.ops.windows import Window
from tests.support import TARGETS, check, compiled, examples, graph_of, kernels_of, noise

channel_counts = st.sampled_from([1, 2, 3, 5, 8, 12, 16, 17, 24, 40, 70])
seeded = settings(
    max_examples=examples(8),
    derandomize=True,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


@st.composite
def geometries(draw, *, most_padding=3):
    """Windows, and the batch and spatial sizes of an input that they fit."""
    windows, sizes = [], [draw(st.integers(1, 2))]
    rank = draw(st.sampled_from([2, 2, 2, 1, 3]))
    for axis in range(rank):
        size = draw(st.sampled_from([3, 1, 2, 5, 9] if axis == rank - 1 else [3, 1, 2]))
        is_far = axis == rank - 1 and draw(st.integers(0, 3)) == 3
        window = Window(size, draw(st.integers(1, 3)), draw(st.integers(1, 30 if is_far else 2)))
        widest = 60 if is_far else most_padding
        pads = st.integers(0, min(most_padding, size - 1) if most_padding < 3 else widest)
        windows.append(Window(size, window.stride, window.dilation, draw(pads), draw(pads)))
        sizes.append(window.extent + draw(st.integers(0, 40 if axis == rank - 1 else 4)))
    return tuple(windows), tuple(sizes)


def maybe_open(draw, x, axes):
    is_open = draw(st.booleans())
    return [symbol(f"n{axis}") if is_open and axis in axes else n for axis, n in enumerate(x.shape)]


def with_epilogue(b, y):
    channels = y.shape[-1]
    return b.apply(leaky_relu, b.apply(add, y, noise(channels)), noise(1, channels))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", [Conv, ConvTranspose])
@seeded
@given(data=st.data(), geometry=geometries(), inputs=channel_counts, outputs=channel_counts)
def test_convolution(kind, target, data, geometry, inputs, outputs):
    windows, sizes = geometry
    if kind is ConvTranspose:
        windows = tuple(
            Window(w.size, w.stride, w.dilation, w.before // 3, -w.after) for w in windows
        )
    groups = data.draw(st.sampled_from([1, 1, 1, 2, 3]))
    x = noise(*sizes, inputs * groups)
    filters = noise(outputs * groups, *(window.size for window in windows), inputs)
    given_late = [filters] if data.draw(st.integers(0, 3)) == 3 else []

    def build(b, x, filters=filters):
        return with_epilogue(b, b.apply(kind(windows, groups), x, filters, noise(outputs * groups)))

    shapes = [maybe_open(data.draw, x, range(x.ndim - 1)), *(w.shape for w in given_late)]
    check(build, x, *given_late, target=target, shapes=shapes)


@pytest.mark.parametrize("target", TARGETS)
@seeded
@given(data=st.data(), geometry=geometries(), channels=channel_counts)
def test_depthwise_convolution(target, data, geometry, channels):
    windows, sizes = geometry
    x = noise(*sizes, channels)
    multiplier = data.draw(st.sampled_from([1, 1, 1, 3]))
    filters = noise(channels * multiplier, *(window.size for window in windows), 1)
    shapes = [maybe_open(data.draw, x, range(x.ndim - 1))]

    def build(b, x):
        return with_epilogue(b, b.apply(Conv(windows, channels), x, filters))

    check(build, x, target=target, shapes=shapes)


@pytest.mark.parametrize("target", TARGETS)
@seeded
@given(
    data=st.data(), rows=st.integers(1, 40), depth=st.integers(1, 70), columns=st.integers(1, 150)
)
def test_matmul(target, data, rows, depth, columns):
    batches = [((), ()), ((3,), ()), ((2, 3), (3,)), ((2, 1), (1, 2)), ((), (2,))]
    left, right = data.draw(st.sampled_from(batches))
    dtype = data.draw(st.sampled_from([np.float32, np.float32, np.float16]))
    a, w = noise(*left, rows, depth, dtype=dtype), noise(*right, depth, columns, dtype=dtype)
    if data.draw(st.booleans()):
        bias = noise(columns, dtype=dtype)
        shapes = [maybe_open(data.draw, a, [a.ndim - 2])]
        check(lambda b, a: b.apply(MatMul(), a, w, bias), a, target=target, shapes=shapes)
    else:
        m, k, n = map(symbol, "mkn") if data.draw(st.booleans()) else (rows, depth, columns)
        shapes = [(*left, m, k), (*right, k, n)]
        check(lambda b, a, w: b.apply(MatMul(), a, w), a, w, target=target, shapes=shapes)


@pytest.mark.parametrize("target", TARGETS)
@seeded
@given(data=st.data(), geometry=geometries(most_padding=1), channels=channel_counts)
def test_pooling(target, data, geometry, channels):
    windows, sizes = geometry
    pads = tuple((window.before, window.after) for window in windows)
    op, dtype = data.draw(
        st.sampled_from(
            [
                (MaxPool(windows), np.float32),
                (AveragePool(windows), np.float32),
                (AveragePool(windows, pads), np.float16),
                (MaxPool(windows), np.int8),
            ]
        )
    )
    x = (noise(*sizes, channels) * 30).astype(dtype)
    shapes = [maybe_open(data.draw, x, range(x.ndim))]
    check(lambda b, x: b.apply(op, x), x, target=target, shapes=shapes)


@pytest.mark.parametrize("target", TARGETS)
@seeded
@given(data=st.data(), sizes=st.tuples(*[st.integers(1, 12)] * 4), channels=channel_counts)
def test_resize(target, data, sizes, channels):
    x = noise(2, *sizes[:2], channels)
    rules = [Sampling.half_pixel, Sampling.from_origin, Sampling.align_corners]
    rule, mode = (
        data.draw(st.sampled_from(rules)),
        data.draw(st.sampled_from(["linear", "nearest"])),
    )

    def build(b, x):
        return b.apply(Resize(tuple(map(rule, x.shape[1:3], sizes[2:])), mode), x)

    check(build, x, target=target, shapes=[maybe_open(data.draw, x, range(3))])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("pixels", "depth", "channels", "is_open"),
    [(49, 300, 70, False), (28, 101, 40, False), (75, 200, 96, True)],
)
def test_sparse_weights(target, pixels, depth, channels, is_open):
    x, weights = noise(2, pixels, depth), noise(depth, channels)
    weights[abs(weights) < 1.6] = weights[:, 3] = 0
    shapes = [(2, symbol("n") if is_open else pixels, depth)]

    def build(b, x):
        return with_epilogue(b, b.apply(MatMul(), x, weights, noise(channels)))

    assert kernels_of(build, x, target=target, shapes=shapes) == ["sparse_product"]
    check(build, x, target=target, shapes=shapes, threads=3)


@pytest.mark.parametrize(
    ("op", "shape", "weights"),
    [
        (MatMul(), (2, 5), (5, 6)),
        (Conv((Window(3),)), (1, 9, 3), (6, 3, 3)),
        (Conv((Window(3),), 2), (1, 9, 10), (6, 3, 5)),
        (Conv((Window(3),), 5), (1, 9, 5), (10, 3, 1)),
        (ConvTranspose((Window(3, 2),)), (1, 9, 5), (3, 3, 5)),
    ],
)
def test_open_depth_against_constant_weights(op, shape, weights):
    shapes = [(*shape[:-1], symbol("depth"))]
    check(lambda b, x: b.apply(op, x, noise(*weights)), noise(*shape), shapes=shapes)


def row(*values):
    return np.array(values, np.float32).reshape(1, -1, 1)


@pytest.mark.parametrize("target", TARGETS)
def test_known_values(target):
    def result(op, x, *constants):
        return check(lambda b, x: b.apply(op, x, *constants), x, target=target)[0].ravel().tolist()

    ramp = row(1, 2, 3, 4, 5)
    assert result(Conv((Window.same(5, 3, dilation=2),)), ramp, row(1, 1, 1)) == [4, 6, 9, 6, 8]
    assert result(AveragePool((Window(2, 2, after=1),), ((0, 0),)), ramp) == [1.5, 3.5, 5]
    assert np.isnan(result(MaxPool((Window(4),)), row(1, np.nan, 2, 3))).all()
    assert result(ConvTranspose((Window(3, 2),)), row(1, 10), row(1, 2, 3)) == [1, 2, 13, 20, 30]
    doubled = Resize((Sampling.half_pixel(2, 4),), "linear")
    assert result(doubled, row(0, 4)) == [0, 1, 3, 4]


def test_a_very_wide_window_is_not_unrolled_at_the_edges():
    pool = MaxPool((Window.same(9, 2**23),))
    check(lambda b, x: b.apply(pool, x), noise(1, 9, 3))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("window", [Window(3, 1, 37, 37, 37), Window(35, 1, 1, 17, 17)])
def test_few_channels_behind_wide_padding(target, window):
    """Such strips start at odd pixels, and so can't be stored two or more pixels at a time."""
    filters = noise(2, window.size, 16)
    check(lambda b, x: b.apply(Conv((window,)), x, filters), noise(1, 256, 16), target=target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("width", [21, symbol("width")])
def test_few_channels_with_strips_wholly_in_the_padding(target, width):
    conv, filters = Conv((Window(2, before=40, after=41),)), noise(16, 2, 2)
    shapes = [(1, width, 2)]
    check(lambda b, x: b.apply(conv, x, filters), noise(1, 21, 2), target=target, shapes=shapes)


@pytest.mark.parametrize(("last", "item_bytes"), [(0.5, 2), (0.1, 4), (1e5, 4)])
def test_one_row_keeps_weights_in_float16_only_if_that_loses_nothing(last, item_bytes):
    weights = noise(256, 256).astype(np.float16).astype(np.float32)
    weights[-1, -1] = last

    def build(b, x):
        return b.apply(MatMul(), x, weights)

    check(build, noise(1, 256))
    (step,) = compiled(graph_of(build, noise(1, 256))).steps()
    assert step.bytes // weights.size == (item_bytes if find_target().converts_float16 else 4)
