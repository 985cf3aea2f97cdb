"""Every scheme of minimal filtering against the direct sum."""

import math

import numpy as np
import pytest

from lanewise.cpu.product import choice
from lanewise.cpu.product.winograd import lowering
from lanewise.graph.dims import symbol
from lanewise.ops.activations import relu
from lanewise.ops.convolution import Conv
from lanewise.ops.integer_products import IntegerConv
from lanewise.ops.windows import Window
from tests.quantized import VARIANTS, random_bytes
from tests.support import (
    TARGETS,
    check,
    compiled,
    examples,
    graph_of,
    kernels_of,
    noise,
    run_guarded,
)


def prefer(monkeypatch, choose):
    """Has `choose` pick from the list of schemes, whatever they cost."""
    monkeypatch.setattr(lowering, "best_scheme", lambda schemes: choose(list(schemes)))
    monkeypatch.setattr(choice, "choose", lambda *arguments: choice.candidates(*arguments)[-1])


def is_winograd(build, *arrays, **settings):
    return bool({"winograd", "transform_inputs"} & set(kernels_of(build, *arrays, **settings)))


def random_layer(monkeypatch, seed, target_number):
    """Windows, the shapes of the input and the filters, and the former with some sizes open."""
    rng = np.random.default_rng([seed, target_number])
    number = rng.integers(1000)
    prefer(monkeypatch, lambda schemes: schemes[number % len(schemes)])
    sizes = [(3, 3), (7,), (1, 3), (5, 3), (11,), (9, 2)][seed % 6]
    windows = tuple(Window(n, 1, *rng.integers([1, 0, 0], [3, n, n]).tolist()) for n in sizes)
    depth, channels = rng.choice([12, 17, 32], 2).tolist()
    pixels = (2, *(window.extent + int(rng.integers(30)) for window in windows))
    loose = [symbol(f"n{axis}") if rng.random() < 0.3 else n for axis, n in enumerate(pixels)]
    return windows, (*pixels, depth), (channels, *sizes, depth), (*loose, depth)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", range(examples(6)))
def test_any_scheme(monkeypatch, target, seed):
    windows, shape, filters, loose = random_layer(monkeypatch, seed, TARGETS.index(target))

    def build(b, x):
        return b.apply(relu, b.apply(Conv(windows), x, noise(*filters), noise(filters[0])))

    assert is_winograd(build, noise(*shape), target=target, shapes=[loose])
    check(build, noise(*shape), target=target, shapes=[loose], threads=2, tolerance=5e-5)


def hostile_inputs(rng, shape):
    """Inputs whose neighbouring pixels differ widely, or lie at the ends of float32's range."""
    x = rng.normal(size=shape)
    pixels = (*shape[:-1], 1)
    for value in (np.nan, np.inf, -np.inf, 3e38, 1e9, 1e4, 500, 100):
        yield np.where(rng.random(shape) < 0.01 / shape[-1], value, x)
    for share in (0.03, 0.5, 0.97):
        yield x * (rng.random(pixels) < share)
        yield x * (rng.random(shape) < share)
    for decades in (1, 2, 8):
        yield x * 10 ** rng.uniform(0, decades, pixels)
        yield x * 10 ** (decades * (np.arange(shape[-2]) // 5 % 2))[:, None]
    for scale in (0, 1e-25, 1e25):
        yield x * scale * 10 ** rng.uniform(-6, 0, pixels)
    yield np.eye(shape[-1])[rng.integers(shape[-1], size=shape[:-1])]
    yield np.where(np.arange(shape[-1]) == 3, 1e6, x * 10 ** rng.uniform(-4, 0, pixels))


def assert_each_output_has_its_own_error(conv, weights, inputs, **settings):
    """Against a float64 sum, and beside the magnitudes of the output's own terms."""
    inputs = [x.astype(np.float32) for x in inputs]
    target = settings.pop("target", None)
    graph = graph_of(lambda b, x: b.apply(conv, x, weights), inputs[0], **settings)
    executable = compiled(graph, target, threads=2)
    for number, x in enumerate(inputs):
        (got,) = run_guarded(executable, x)
        with np.errstate(all="ignore"):
            expected, terms = conv.reference(x, weights), conv.reference(abs(x), abs(weights))
            is_safe = terms < 1e38
            assert (abs(got - expected) <= 1e-4 * terms)[is_safe].all(), number
        assert not np.isfinite(got[~np.isfinite(terms)]).any(), number


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", range(examples(6)))
def test_an_output_depends_on_its_own_window_alone(monkeypatch, target, seed):
    windows, shape, filters, loose = random_layer(monkeypatch, seed, 10 + TARGETS.index(target))
    conv, weights = Conv(windows), noise(*filters) / 16
    assert is_winograd(lambda b, x: b.apply(conv, x, weights), noise(*shape), target=target)
    inputs = hostile_inputs(np.random.default_rng(seed), shape)
    assert_each_output_has_its_own_error(conv, weights, inputs, target=target, shapes=[loose])


_CHANNELS = np.arange(32)
_MASKS = {
    "diagonal": np.eye(32)[:, None, None],
    "blocks": (_CHANNELS[:, None] // 16 == _CHANNELS // 16)[:, None, None],
    "causal": (np.arange(9) < 4).reshape(3, 3, 1),
    "shifts": (np.arange(9)[:, None] == _CHANNELS % 9).reshape(3, 3, 32),
    "pruned": noise(32, 3, 3, 32) > 0.5,
    "an unread channel": _CHANNELS != 3,
    "a faint channel": np.where(_CHANNELS == 3, 1e-6, 1),
    "one filter skips a channel": ~((_CHANNELS == 3) & (_CHANNELS[:, None] == 7))[:, None, None],
    "a dead filter": (_CHANNELS != 5)[:, None, None, None],
    "zeros": 0,
}


@pytest.mark.parametrize("mask", _MASKS.values(), ids=_MASKS)
def test_inputs_under_zero_weights_add_no_error(mask):
    weights = (noise(32, 3, 3, 32) * mask / 16).astype(np.float32)
    inputs = hostile_inputs(np.random.default_rng(0), (1, 28, 28, 32))
    finite = (x for x in inputs if np.isfinite(x).all())
    assert_each_output_has_its_own_error(Conv((Window(3, 1, 1, 1, 1),) * 2), weights, finite)


@pytest.mark.parametrize("unit", [1, 1 / 16, 1001])
def test_sums_of_whole_numbers_are_exact(unit):
    rng = np.random.default_rng(0)
    weights = noise(32, 3, 3, 32)
    weights[7] = rng.choice([-2, -1, 1, 3], (3, 3, 32)) * unit
    x = rng.integers(1, 4, (1, 28, 28, 32)).astype(np.float32)
    conv = Conv((Window(3),) * 2)
    (got,) = check(lambda b, x: b.apply(conv, x, weights), x)
    np.testing.assert_array_equal(got[..., 7], conv.reference(x, weights)[..., 7])


def test_windows_that_lie_wholly_in_the_padding_give_zeros():
    conv, x = Conv((Window(3, before=3, after=5),) * 2), noise(1, 28, 28, 32)
    assert_each_output_has_its_own_error(conv, noise(32, 3, 3, 32), [x])


@pytest.mark.parametrize("target", [*VARIANTS, "simulated-neon"])
@pytest.mark.parametrize("seed", range(examples(4)))
def test_any_scheme_of_integers(monkeypatch, target, seed):
    rng = np.random.default_rng([seed, len(target)])
    windows, shape, filters, loose = random_layer(monkeypatch, seed, len(target))
    x, weights = (
        random_bytes(rng, shape, rng.choice(["i1", "u1"])),
        random_bytes(rng, filters, "i1"),
    )
    ones = [1] * (x.ndim - 1)
    zeros = random_bytes(rng, (len(x), *ones), x.dtype)
    settings = {"target": target, "shapes": [loose, (loose[0], *ones)]}

    def build(b, x, own):
        zero = own if seed % 2 else zeros.flat[0]
        return b.apply(IntegerConv(windows), x, weights, zero, np.int8(0))

    assert is_winograd(build, x, zeros, **settings)
    check(build, x, zeros, threads=2, **settings)


@pytest.mark.parametrize(
    ("depth", "weight", "points"),
    [(114, 127, 36), (116, 127, 24), (12, 227, 36), (12, 228, 24), (1900, 127, 0)],
)
def test_integers_are_exact_up_to_the_limits_of_each_scheme(monkeypatch, depth, weight, points):
    """With the weights that give the largest spectra and sums, on the inputs that do."""
    chosen = []

    def largest(schemes):
        def size(scheme):
            return math.prod(axis.filter.size for axis in scheme.axes)

        chosen.append(max(map(size, schemes), default=0))
        return max(schemes, key=size, default=None)

    prefer(monkeypatch, largest)
    signs = np.array([1, -1, -1, 1, 1, 1])
    patterns = [np.ones((6, 6)), np.outer(signs, signs) > 0, np.indices((6, 6)).sum(0) % 2]
    x = np.repeat(255 * np.array(patterns, np.uint8)[..., None], depth, -1)
    weights = np.full((12, 3, 3, depth), weight, np.uint8)
    conv = IntegerConv((Window(3),) * 2)
    for zero in (0, 255):
        check(lambda b, x, z=zero: b.apply(conv, x, weights, np.uint8(z), np.uint8(0)), x)
    assert set(chosen) == {points}


@pytest.mark.parametrize(("side", "expected"), [(56, True), (1, False)])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_it_is_chosen_where_it_saves_more_than_its_transforms_cost(side, expected, dtype):
    windows, rng = (Window(3, before=1, after=1),) * 2, np.random.default_rng(0)

    def build(b, x):
        if dtype == "float32":
            return b.apply(Conv(windows), x, noise(64, 3, 3, 64))
        weights = random_bytes(rng, (64, 3, 3, 64), "i1")
        return b.apply(IntegerConv(windows), x, weights, np.uint8(0), np.int8(0))

    x = np.zeros((1, side, side, 64), dtype)
    assert is_winograd(build, x, target=TARGETS[-1]) == expected
