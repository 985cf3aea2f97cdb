import pytest

from lanewise.passes.patterns.norms import find_norms
from tests.passes.spelling import normal, operators_after

SCALE, SHIFT = normal(6, 6)


def torch_layer_norm(x, axis=-1):
    centred = x - x.mean(-1)
    return centred / (centred.square().mean(axis) + 1e-3).sqrt()


def keras_layer_norm(x):
    mean = x.mean(-1)
    factor = (x.squared_difference(mean).mean(-1) + 1e-3).rsqrt() * SCALE
    return x * factor + (mean * factor * -1 + SHIFT)


@pytest.mark.parametrize(
    ("spelling", "names"),
    [
        (torch_layer_norm, ["layer_norm"]),
        (lambda x: torch_layer_norm(x + x * x), ["multiply", "add", "layer_norm"]),
        (keras_layer_norm, ["layer_norm", "multiply", "add"]),
        (lambda x: x * ((x * x).mean(0) + 1e-6).sqrt().reciprocal(), ["rms_norm"]),
        (lambda x: torch_layer_norm(x, axis=0), ["reduce_mean", "subtract", "rms_norm"]),
    ],
)
def test_spellings(spelling, names):
    assert operators_after(find_norms, spelling, *normal((6, 6))) == names


@pytest.mark.parametrize(
    "spelling",
    [
        lambda x, y: x / (x.square().mean(-1).sqrt() + 1e-3),
        lambda x, y: y / (x.square().mean(-1) + 1e-3).sqrt(),
        lambda x, y: x / (x.square().mean(-1) * 1.2 + 1e-3).sqrt(),
        lambda x, y: x * (x.square().mean(-1) + 1e-3).sqrt(),
    ],
)
def test_near_misses_stay(spelling):
    assert "sqrt" in operators_after(find_norms, spelling, *normal((6, 6), (6, 6)))
