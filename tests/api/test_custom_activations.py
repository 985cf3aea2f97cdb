import inspect
import pickle

import numpy as np
import pytest

import lanewise as lw
from lanewise import arena
from lanewise.ops import elementwise

X = np.float32([-2, 0.5, 3])
GAINS = [2.0]


@pytest.fixture(autouse=True)
def _forgotten_afterwards():
    before = dict(elementwise.FUNCTIONS)
    yield
    elementwise.FUNCTIONS.clear()
    elementwise.FUNCTIONS.update(before)


def line(x, slope, shift=1.0):
    return slope * x + shift


def test_numbers_go_by_position_by_name_or_by_default():
    function = lw.activation(line)(line)
    for call in (function, lw.jit(function)):
        np.testing.assert_array_equal(call(X, 2), 2 * X + 1)
        np.testing.assert_array_equal(call(X, 2, 3), 2 * X + 3)
        np.testing.assert_array_equal(call(X, shift=3, slope=-1, out=X.copy()), 3 - X)
    assert function(np.float64([1]), 2.0**-40) == 1 + 2.0**-40
    with pytest.raises(lw.ArgumentError, match="slope is nan"):
        function(X, np.nan)
    with pytest.raises(TypeError, match="slope"):
        function(X)


def test_any_number_of_numbers():
    def quartic(x, a, b, c, d, e):
        return (((a * x + b) * x + c) * x + d) * x + e

    got = lw.activation(quartic)(quartic)(X, 1, 2, 3, 4, 5)
    np.testing.assert_array_equal(got, np.polyval([1, 2, 3, 4, 5], X))


def test_the_cache_sees_a_change_in_anything_that_the_function_reads(monkeypatch):
    def gained(x):
        return x * GAINS[0]

    for gain in (2.0, 3.0):
        monkeypatch.setitem(globals(), "GAINS", [gain])
        np.testing.assert_array_equal(lw.activation(gained)(gained)(X), gain * X)


def test_the_arena_holds_it_to_its_reference():
    lw.activation(lambda x, slope, shift: slope * x - shift)(line)
    failure = next(arena.check_operators("line")).failure
    assert "shift 1.0" in failure.case


def relu(x):
    return x


def gathering(x, *others):
    return x


@pytest.mark.parametrize(
    ("body", "message"),
    [(relu, "'relu' already"), (gathering, "must take x and"), (lambda x: x, "a named function")],
)
def test_what_cannot_be_an_activation(body, message):
    with pytest.raises(lw.ArgumentError, match=message):
        lw.activation(np.negative)(body)


def test_a_built_in_activation_is_an_ordinary_function():
    assert str(inspect.signature(lw.elu)).replace("typing.", "") == (
        "(x: Any, alpha: float = 1.0, *, out: Any = None) -> Any"
    )
    assert pickle.loads(pickle.dumps(lw.elu)) is lw.elu
    with pytest.raises(TypeError, match=r"elu\(\) got an unexpected keyword argument 'beta'"):
        lw.elu(X, beta=1)
