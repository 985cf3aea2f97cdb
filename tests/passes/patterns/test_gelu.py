import numpy as np
import pytest

from lanewise.passes.patterns.activations import find_gelu
from tests.passes.spelling import normal, operators_after

SLOPE = (2 / np.pi) ** 0.5


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        (lambda x: x * ((x / 2**0.5).erf() + 1) * 0.5, "gelu"),
        (lambda x: (x * 0.5) * ((x * 0.5**0.5).erf() + 1), "gelu"),
        (lambda x: x * ((x / 2**0.5).erf() * 0.5 + 0.5), "gelu"),
        (lambda x: x * 0.5 * (((x + x.square() * x * 0.044715) * SLOPE).tanh() + 1), "gelu_tanh"),
        (lambda x: x * 0.5 * ((x * SLOPE * (x * 0.044715 * x + 1)).tanh() + 1), "gelu_tanh"),
    ],
)
def test_spellings(spelling, name):
    assert operators_after(find_gelu, lambda x: spelling(x * 3), *normal(9)) == ["multiply", name]


@pytest.mark.parametrize(
    "spelling",
    [
        lambda x, y: x * ((x / 1.41).erf() + 1) * 0.5,
        lambda x, y: y * ((x / 2**0.5).erf() + 1) * 0.5,
        lambda x, y: x * ((x / 2**0.5).erf() + 1) * np.full((1, 1), 0.5, np.float32),
    ],
)
def test_near_misses_stay(spelling):
    assert "erf" in operators_after(find_gelu, spelling, *normal(9, 9))
