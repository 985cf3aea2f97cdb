import numpy as np
import pytest

import lanewise as lw
from lanewise.passes.patterns.activations import find_mish
from tests.passes.spelling import normal, operators_after


@pytest.mark.parametrize(
    "spelling",
    [
        lambda x: x * x.softplus().tanh(),
        lambda x: (x.exp() + 1).log().tanh() * x,
        lambda x: x * x.exp().log1p().tanh(),
    ],
)
def test_spellings(spelling):
    assert operators_after(find_mish, lambda x: spelling(x * 3), *normal(9)) == ["multiply", "mish"]


@pytest.mark.parametrize(
    "spelling",
    [
        lambda x, y: x * y.softplus().tanh(),
        lambda x, y: x * (y.exp() + 1).log().tanh(),
        lambda x, y: x * (x.exp() + 1.01).log().tanh(),
        lambda x, y: x * (x.exp() + 1).log1p().tanh(),
        lambda x, y: x * (x.exp() + np.ones((1, 1), np.float32)).log().tanh(),
    ],
)
def test_near_misses_stay(spelling):
    assert "tanh" in operators_after(find_mish, spelling, *normal(9, 9))


def test_a_traced_function_gets_it():
    model = lw.trace(lambda x: x * lw.tanh(lw.log(1 + lw.exp(x))), np.zeros(9, np.float32))
    assert [step.name for step in model.steps()] == ["mish"]
