"""Each family of kernels on awkward shapes and layouts, against the NumPy definitions."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.gpu.kernels.products import Tile, choose
from lanewise.gpu.lowering import Plan
from tests.gpu.support import check, on
from tests.support import noise

INF, NAN = np.inf, np.nan


@pytest.fixture(
    params=[pytest.param(1, marks=pytest.mark.slow), 1 << 16], ids=["large work", "small work"]
)
def either_size(request, device, monkeypatch):
    """Small arrays take the tiles and loops of large ones if few threads fill the device."""
    monkeypatch.setattr(Plan, "busy_threads", request.param)


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_maps_with_tails_and_broadcasts(either_size, dtype):
    x = noise(3, 5, 1031, dtype=dtype)
    check(lambda x: x * 2, x)
    check(lambda x, a, b: x * a + b, x, x[0, 0], x[:, :, :1].copy(), tolerance=2e-3)


@pytest.mark.parametrize("dtype", ["f4", "f2", "u1", "i8", "c16"])
def test_movement_of_any_type(device, dtype):
    x = (noise(5, 6, 7) * 9 + 50).astype(dtype)
    check(lambda x: lw.concat([x[:, ::-2, 1:], x[:, :1, :6]], 1).transpose(2, 0, 1), x, tolerance=0)
    check(lambda x: lw.split_v(x, [2, 0, -1], axis=2, copy=True), x, tolerance=0)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
def test_pads_around_a_result_that_is_made_in_place(device, mode):
    check(lambda x: lw.pad(lw.relu(x), [(0, 0), (2, 1), (1, 3)], mode), noise(2, 4, 5))


def test_a_step_may_read_the_buffer_that_it_writes(device):
    check(lambda x: lw.concat([y := x + 1, y * y], 0), noise(3, 8))


def test_results_that_need_no_step(device):
    check(lambda x, empty: (x, x, lw.relu(empty), x.sum() * 2), noise(3), noise(0, 3))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((3, 1), 1), ((70, 21), 1), ((2, 40001), 1), ((3, 21, 35), 1), ((1100, 6), 0)],
)
def test_softmax(either_size, shape, axis):
    check(lambda x: lw.softmax(x, axis), noise(*shape) * 3 + 95)


def test_softmax_of_special_values(device):
    rows = [[-INF, 0, 0], [-INF] * 3, [1, NAN, 2], [1, -NAN, 2], [INF, 0, 0], [3e38, -3e38, 3e38]]
    x = np.float32([*rows, [-3e38] * 3, [0, -20, -200]])
    check(lw.softmax, x)
    got, expected = (on(target, lw.log_softmax, x)[0] for target in ("gpu", "reference"))
    np.testing.assert_allclose(got, expected, rtol=1e-5)
    check(lw.softmax, np.float16([65504, 65504, 0]))


@pytest.mark.parametrize("length", [77, pytest.param(40000, marks=pytest.mark.slow)])
def test_norms_far_from_zero(device, length):
    x, scale = noise(3, length) + 30, noise(length)
    check(lambda x, scale: (lw.layer_norm(x, scale, scale), lw.rms_norm(x)), x, scale)


@pytest.mark.parametrize("axis", [-1, (1, 2), (0, 3), None])
def test_reductions(either_size, axis):
    check(lambda x: (lw.mean(x, axis) + 1, lw.min(x, axis)), noise(2, 13, 21, 19))


def test_few_long_reductions_are_split(device):
    x, vector = noise(3, 9001), noise(9001)
    x[2, -1] = NAN
    check(lambda x: (x.max(1), lw.mean(x[:2]) + 1), x)
    check(lambda *xs: lw.gemv(*xs, trans=True, relu=True), x.T.copy(), vector, noise(3))
    with lw.configure(target="gpu"):
        assert len(lw.trace(lw.sum, x).steps()) > 1


def test_reductions_of_special_values_and_of_nothing(device):
    x = np.float32([[1, NAN, 2], [1, -NAN, 2], [-INF, -INF, -INF], [1e-40, 2e-40, -INF]])
    check(lambda x: (x.max(1), x.min(1), x.sum(1)), x, tolerance=0)
    check(lambda x, y: (x.sum(0), lw.mean(x, 0), lw.prod(y, 1)), noise(0, 5), noise(2, 7))


@pytest.mark.parametrize("trans", [False, True])
@pytest.mark.parametrize(("m", "k"), [(1, 1), (21, 59), (396, 1024)])
def test_gemv(either_size, m, k, trans):
    a = noise(k, m) if trans else noise(m, k)
    check(lambda *xs: lw.gemv(*xs, trans=trans, relu=True), a, noise(k), noise(m))


@pytest.mark.parametrize(
    ("a", "b"),
    [((37, 29), (29, 24)), ((3, 1, 5, 7), (2, 7, 9)), ((2, 9, 6), (6, 1)), ((4, 0), (0, 5))],
)
def test_matmul(either_size, a, b):
    check(lw.matmul, noise(*a), noise(*b))


def test_a_products_tail_reads_no_neighbours_infinity(device):
    a, b = noise(4, 5), noise(5, 6)
    a[1, 0], b[0, 1] = INF, NAN
    check(lw.matmul, a, b)
    check(lambda a: lw.matmul(a, b), a)


@pytest.mark.parametrize(
    ("filters", "options"),
    [
        ((8, 3, 3, 6), {"stride": 2, "padding": "same"}),
        ((9, 2, 3, 2), {"groups": 3, "dilation": 2, "padding": 1}),
        ((12, 1, 2, 1), {"groups": 6}),
        ((6, 7, 5, 1), {"groups": 6, "padding": 3, "stride": (1, 2)}),
    ],
)
def test_convolutions(either_size, filters, options):
    x, w, bias = noise(2, 7, 9, 6), noise(*filters), noise(filters[0])
    check(lambda x: lw.relu(lw.conv2d(x, w, bias, **options)), x)


def test_filters_that_are_inputs_and_float16(device):
    x, w = noise(1, 5, 6, 3, dtype="f2"), noise(5, 3, 3, 3, dtype="f2")
    check(lambda x, w: (lw.conv2d(x, w), lw.depthwise_conv2d(x, w[0])), x, w, tolerance=2e-3)


def test_a_residual_with_fewer_channels(device):
    w, widths = noise(11, 1, 1, 5), [(0, 0)] * 3 + [(0, 6)]
    check(lambda x: lw.conv2d(x, w) + lw.pad(x, widths), noise(1, 4, 4, 5))


@pytest.mark.parametrize(
    "options", [{"stride": 2, "padding": "same"}, {"stride": 3, "dilation": 2}]
)
def test_transposed_convolution(device, options):
    w = noise(5, 3, 2, 6)
    check(lambda x: lw.conv2d_transpose(x, w, **options), noise(2, 4, 5, 6))


@pytest.mark.parametrize(
    "options",
    [{"size": 2, "ceil_mode": True}, {"size": 3, "padding": 1}, {"size": 999, "padding": "same"}],
)
def test_pools(device, options):
    x = noise(1, 5, 7, 6)
    x[0, 2, 2, :2] = NAN, -INF

    def pools(x):
        means = (lw.avg_pool2d(x, count_padding=counts, **options) for counts in (False, True))
        return lw.max_pool2d(x, **options), *means

    check(pools, x)


@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_resize(device, mode):
    check(lambda x: lw.resize(x, (11, 3), mode), noise(2, 5, 7, 6))


def test_tiles_shrink_and_then_teams_grow_as_the_work_does():
    chosen = [choose(1, rows, 16, 64, busy_threads=1024) for rows in (4096, 256, 64, 16, 1)]
    assert chosen == [Tile(8, 2), Tile(4, 1), Tile(1, 1), Tile(1, 1, 4), Tile(1, 1, 32)]


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
@pytest.mark.parametrize(
    ("indices", "axis"), [([2, 0, -1], 2), ([[4, 1], [1, -5]], 1), ([1, 1], 0)]
)
def test_gathers_by_constant_indices(dtype, indices, axis):
    x = np.arange(2 * 5 * 7).reshape(2, 5, 7).astype(dtype)
    (y,) = check(lambda x: lw.gather(x, indices, axis), x)
    np.testing.assert_array_equal(y, x.take(indices, axis))
