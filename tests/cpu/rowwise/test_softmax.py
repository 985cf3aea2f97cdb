import numpy as np
import pytest

from lanewise.graph.dims import symbol
from lanewise.ops.arithmetic import multiply
from lanewise.ops.shapes import slice_axis
from lanewise.ops.softmax import QuantizedSoftmax, softmax
from tests.support import TARGETS, check, compiled, graph_of, run_guarded

INF, NAN = np.inf, np.nan
#: One length for each way of laying rows over lanes, and for each kind of tail.
LENGTHS = [1, 2, 3, 21, 100, 1000]


def exact(x, axis=-1):
    weights = np.exp(x.astype(float) - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def uniform(shape, low=-5, high=5, dtype=np.float32):
    return np.random.default_rng(0).uniform(low, high, shape).astype(dtype)


def open_softmax(dtype, target):
    shapes = [(symbol("batch"), symbol("channels"))]
    return compiled(graph_of(softmax, np.zeros((1, 1), dtype), shapes=shapes), target)


def grid():
    return [(batch, channels) for batch in (1, 3, 9) for channels in [*range(1, 101), 1000, 32003]]


@pytest.mark.parametrize("target", TARGETS)
def test_float32_grid(target):
    executable = open_softmax(np.float32, target)
    for shape in grid():
        x = uniform(shape, 90, 100)
        np.testing.assert_allclose(run_guarded(executable, x)[0], exact(x), rtol=1e-5)


@pytest.mark.parametrize("target", TARGETS)
def test_float16_grid(target):
    executable = open_softmax(np.float16, target)
    for shape in grid():
        x = uniform(shape, 15, 20, np.float16)
        error = np.abs(run_guarded(executable, x)[0] - exact(x))
        assert (error <= np.maximum(1e-4, 0.005 * exact(x))).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("target", TARGETS)
def test_quantised_grid(target, dtype):
    graph = graph_of(
        lambda b, q, scale: b.apply(QuantizedSoftmax(1), q, scale),
        np.zeros((1, 1), dtype),
        np.float32(1),
        shapes=[(symbol("batch"), symbol("channels")), ()],
    )
    executable, low = compiled(graph, target), np.iinfo(dtype).min
    scales = np.array([0.176080093, 1e-4, 0.02, 3, 1e38], np.float32)
    for number, shape in enumerate(grid()):
        q = np.random.default_rng(number).integers(low, low + 256, shape, dtype)
        scale = scales[number % len(scales)]
        (got,) = run_guarded(executable, q, np.asarray(scale))
        expected = np.minimum(exact(q * float(scale)) * 256, 255) + low
        assert np.abs(got - expected).max() <= 0.6


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("target", TARGETS)
def test_fixed_lengths(target, length):
    x = uniform((19, length), 90, 100)
    (got,) = check(softmax, x, target=target)
    np.testing.assert_allclose(got, exact(x), rtol=1e-5)


@pytest.mark.parametrize("target", TARGETS)
def test_an_open_count_of_short_rows(target):
    graph = graph_of(softmax, uniform((1, 2)), shapes=[(symbol("rows"), 2)])
    executable = compiled(graph, target)
    for rows in (0, 1, 7, 9, 16, 1100):
        x = uniform((rows, 2))
        np.testing.assert_allclose(run_guarded(executable, x)[0], exact(x), rtol=1e-5)


@pytest.mark.parametrize(("axis", "dtype"), [(0, np.float32), (1, np.float32), (1, np.float16)])
@pytest.mark.parametrize("target", TARGETS)
def test_other_axes(target, axis, dtype):
    check(lambda b, x: softmax(b, x, axis), uniform((3, 10, 19), dtype=dtype), target=target)


@pytest.mark.parametrize("length", [2, 150])
def test_an_epilogue_reads_its_own_operands(length):
    x, y = uniform((19, length)), uniform((19, length))[::-1].copy()
    check(lambda b, x, y: b.apply(multiply, softmax(b, x), y), x, y)


def test_rows_whose_elements_are_apart():
    check(lambda b, x: softmax(b, slice_axis(b, x, 1, None, None, -2)), uniform((3, 41)))


@pytest.mark.parametrize("shape", [(19, 2), (3, 200)])
def test_log_softmax_keeps_small_terms_beside_a_large_peak(shape):
    x = uniform(shape) + np.float32(1e6)
    (got,) = check(lambda b, x: softmax(b, x, log=True), x)
    np.testing.assert_allclose(got, np.log(exact(x)), atol=2e-6)


def test_log_softmax_of_a_near_certainty_is_not_zero():
    x = np.array([[0, -18, -18], [5, 5, -INF], [0, NAN, 0], [-INF] * 3], np.float32)
    (got,) = check(lambda b, x: softmax(b, x, log=True), x)
    np.testing.assert_allclose(got[:, 0], [-2 * np.exp(-18), -np.log(2), NAN, NAN], rtol=1e-5)


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("target", TARGETS)
def test_special_values(target, is_open):
    cases = [
        ([-INF, 0, 0], [0, 0.5, 0.5]),
        ([-INF, -INF, -INF], [NAN] * 3),
        ([3e38, -3e38, 3e38], [0.5, 0, 0.5]),
        ([0, INF, 1], [NAN] * 3),
        *((np.roll([NAN, 0, 1], shift), [NAN] * 3) for shift in range(3)),
    ]
    x, expected = np.array(cases, np.float32).transpose(1, 0, 2)
    executable = (
        open_softmax(x.dtype, target) if is_open else compiled(graph_of(softmax, x), target)
    )
    np.testing.assert_array_equal(run_guarded(executable, x)[0], expected)


@pytest.mark.parametrize("target", TARGETS)
def test_the_largest_float16(target):
    x = np.array([[65504, 65504, 0]], np.float16)
    assert run_guarded(open_softmax(np.float16, target), x)[0].tolist() == [[0.5, 0.5, 0]]


def test_a_very_long_row_loses_no_digits():
    x = np.full((1, 3_000_000), -0.1, np.float32)
    x[0, 0] = 0
    np.testing.assert_allclose(open_softmax(np.float32, None).run([x])[0], exact(x), rtol=2e-6)


def test_threads_change_no_bit():
    x = uniform((4001, 100))
    one, three = (compiled(graph_of(softmax, x), threads=n).run([x])[0] for n in (1, 3))
    np.testing.assert_array_equal(one, three)
