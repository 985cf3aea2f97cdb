"""The activations' values, against definitions that share nothing with the product."""

import itertools

import numpy as np
import pytest

import lanewise as lw
from tests.support import TARGETS, guarded, poisoned

CASES = [
    (lw.relu, (), lambda x: np.maximum(x, 0)),
    (lw.relu6, (), lambda x: np.clip(x, 0, 6)),
    *((lw.relu_clipped, (c,), lambda x, c: np.clip(x, 0, c)) for c in (0.5, 6, np.inf)),
    *((lw.leaky_relu, (a,), lambda x, a: np.where(x > 0, x, a * x)) for a in (0.01, 0.1)),
    (lw.sigmoid, (), lambda x: 1 / (1 + np.exp(-x))),
    (lw.tanh, (), np.tanh),
    (lw.log, (), np.log),
    (lw.exp, (), np.exp),
    (lw.floor, (), np.floor),
    *((lw.swish, (b,), lambda x, b: x / (1 + np.exp(-b * x))) for b in (0.01, 0.1)),
    (lw.rsqrt, (), lambda x: 1 / np.sqrt(x)),
]
each_case = pytest.mark.parametrize(
    ("function", "parameters", "definition"), CASES, ids=[case[0].__name__ for case in CASES]
)
SHAPES = list(itertools.product((1, 3), (3, 6), (9, 18), (9, 18)))
TOLERANCES = {"f2": 1e-2, "f4": 2e-5, "f8": 1e-14}


@pytest.fixture(params=TARGETS)
def _target(request):
    with lw.configure(target=request.param):
        yield


def grid(shape, dtype, *, positive=False):
    i = np.arange(np.prod(shape, dtype=int))
    signs = np.where((i % 3 == 0) & (not positive), -1, 1)
    return (signs * (i % 128) * 0.013 + 0.001).astype(dtype).reshape(shape)


@pytest.mark.usefixtures("_target")
@pytest.mark.parametrize("dtype", ["f4", "f2"])
@each_case
def test_grid(function, parameters, definition, dtype):
    for shape, at_start in zip(SHAPES, itertools.cycle((False, True))):
        x = grid(shape, dtype, positive=function in (lw.log, lw.rsqrt))
        out = guarded(poisoned(shape, dtype), at_start=at_start)
        assert function(guarded(x, at_start=at_start), *parameters, out=out) is out
        assert np.abs(out - definition(x.astype(float), *parameters)).max() <= TOLERANCES[dtype]


@pytest.mark.usefixtures("_target")
@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize("mode", ["all", "channel", "element", "element without N"])
def test_prelu_grid(mode, dtype):
    for shape in SHAPES:
        spread = {"all": (1,), "channel": (shape[1], 1, 1), "element": shape}.get(mode, shape[1:])
        x, alpha = grid(shape, dtype), grid(spread, dtype)
        given = alpha.ravel() if mode == "channel" else alpha
        got = lw.prelu(
            guarded(x), guarded(given), mode.split()[0], out=guarded(poisoned(shape, dtype))
        )
        assert np.abs(got - np.where(x > 0, x, x * alpha.astype(float))).max() <= TOLERANCES[dtype]


@pytest.mark.usefixtures("_target")
@each_case
def test_special_values_at_every_position(function, parameters, definition):
    specials = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, -1, 1e-40, -1e-40, 200, -200])
    for position in range(83):
        x = np.full((specials.size, 83), 0.75, np.float32)
        x[:, position] = specials
        with np.errstate(all="ignore"):
            expected = definition(x.astype(float), *parameters).astype(np.float32)
        got = np.stack([function(row, *parameters) for row in x])
        np.testing.assert_allclose(got, expected, rtol=2e-6, atol=1e-44)


@pytest.mark.usefixtures("_target")
@pytest.mark.parametrize(
    ("function", "x", "parameters", "expected"),
    [
        (lw.exp, [np.nan, 0, -np.inf], (), [np.nan, 1, 0]),
        (lw.log, [1.4e-45, 1], (), [-103.27893, 0]),
        (lw.floor, [-1e-40], (), [-1]),
        (lw.sigmoid, [-18], (), [1.522998e-8]),
        (lw.leaky_relu, [-1, 3], (2,), [-2, 3]),
        (lw.leaky_relu, [-1, 3], (-0.5,), [0.5, 3]),
        (lw.leaky_relu, [-1, 3], (-1,), [1, 3]),
        (lw.prelu, [np.inf, -np.inf, -2.5], (0.25, "all"), [np.inf, -np.inf, -0.625]),
    ],
)
def test_inputs_that_break_other_runtimes(function, x, parameters, expected):
    np.testing.assert_allclose(function(np.float32(x), *parameters), expected, rtol=1e-6)
    assert (np.float32([1e-40]) * 2)[0] == 2 * float(np.float32(1e-40)) > 0


@each_case
def test_float64_is_computed_in_float64(function, parameters, definition):
    x = grid((50,), "f8", positive=True)
    np.testing.assert_allclose(function(x, *parameters), definition(x, *parameters), 1e-14)


@pytest.mark.parametrize("step", [1, -1])
def test_float16_is_rounded_once(step):
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)[::step]
    with np.errstate(all="ignore"):
        expected = np.where(x > 0, x, x.astype("f4") * np.float32(0.01)).astype("f2")
    np.testing.assert_array_equal(lw.leaky_relu(x, 0.01), expected)
    np.testing.assert_array_equal(lw.prelu(x, 0.01, "all"), expected)
