import numpy as np
import pytest

import lanewise as lw
from lanewise import arena
from lanewise.arena.checking import _findings
from lanewise.arena.measuring import Case, measure
from lanewise.lang import select
from lanewise.ops import elementwise
from lanewise.tracing.traced import record
from tests.api.catalogue import FILTERS, IMAGE, X
from tests.support import TARGETS

TARGET = TARGETS[0]


@pytest.fixture
def register(monkeypatch):
    """Registers a function for one test."""

    def add(body, reference):
        monkeypatch.setitem(elementwise.FUNCTIONS, body.__name__, None)
        return elementwise.elementwise(reference)(body)

    return add


def cube(x):
    return x * x * x


def cube_with_a_flaw(x):
    return select((x > 1.3) & (x < 1.31), x * x * x * 1.01, x * x * x)


def ramp_that_loses_nan(x):
    return select(x > 0, x, 0)


def test_registering_a_function_gives_it_cases(register):
    register(cube, lambda x: x**3)
    assert "cube" in arena.operator_names()
    findings = list(arena.check_operators(["cube"]))
    expected = [(target, dtype) for target in TARGETS for dtype in ("float32", "float16")]
    assert [(x.target, x.dtype) for x in findings] == expected
    assert all(x.passed and x.cases == 17 and 0 < x.ulp.error < 2 for x in findings)


def test_a_wrong_kernel_is_caught_with_its_input(register):
    register(cube_with_a_flaw, lambda x: x**3)
    for finding in arena.check_operators("cube_with_a_flaw", TARGET):
        assert not finding.passed
        assert 1.3 < finding.failure.input < 1.31
        assert finding.relative.error == pytest.approx(0.01, rel=0.1)
        assert "FAILED" in str(finding)


def test_a_lost_nan_is_caught(register):
    register(ramp_that_loses_nan, lambda x: np.maximum(x, 0))
    finding, _ = arena.check_operators("ramp_that_loses_nan", TARGET)
    assert np.isnan(finding.failure.input)


@pytest.mark.parametrize("last", [np.float32(np.nan), np.uint8(0x55), np.True_])
def test_an_unwritten_element_is_caught(last):
    def all_but_the_last(x, out=None):
        if out is not None:
            out[:-1] = x[:-1]
        return x

    case = Case("", all_but_the_last, (np.full(4, last),), arena.Tolerance(), lambda x: x)
    (finding,) = _findings("copy", [case], [TARGET])
    assert finding.failure.position == (3,)


def test_errors_are_measured_in_last_places():
    truth = np.array([1.0, 1000.0, 1e-45, 1e39])
    got = np.float32([1 + 3 * 2**-23, 1000 + 2**-14, 0, np.inf])
    finding = measure(arena.Finding("", "", ""), "", got, truth, arena.Tolerance(relative=1e-6))
    assert (finding.ulp.error, finding.ulp.position) == (3, (0,))
    assert (finding.absolute.error, finding.absolute.position) == (2**-14, (1,))
    assert finding.passed


@pytest.mark.parametrize("name", ["exp", "relu_clipped", "prelu", "gemv", "split_v", "resize"])
def test_operators_pass(name):
    findings = list(arena.check_operators([name], [TARGET]))
    assert findings
    assert [str(x) for x in findings if not x.passed] == []


def test_an_unknown_name_is_refused_at_once():
    with pytest.raises(lw.ArgumentError, match="did you mean 'sigmoid'"):
        arena.check_operators(["sigmiod"])
    with pytest.raises(lw.ArgumentError, match="target 'mmx'"):
        arena.check_operators(["exp"], ["mmx"])


def test_a_users_function_is_held_to_float64():
    assert all(x.passed for x in arena.check(lambda x: x * lw.sigmoid(x), X))
    (cancelling,) = arena.check(lambda x: (x + 1e4) - 1e4, X, targets=[TARGET])
    assert cancelling.failure.input in X
    (mistaken,) = arena.check(lw.tanh, X, reference=np.sin, targets=[TARGET])
    assert not mistaken.passed


def test_the_first_step_that_strays_is_named(register):
    def network(x, function):
        x = lw.max_pool2d(lw.conv2d(x, FILTERS), 2) / 1000 + 1.305
        return lw.softmax(record(lambda b, y: b.apply(function, y), x))

    for body, strays in ((cube, []), (cube_with_a_flaw, ["cube_with_a_flaw"])):
        model = lw.trace(network, IMAGE, register(body, lambda x: x**3))
        *steps, output = arena.check_model(model, {"x": IMAGE})
        assert (steps[0].name, steps[-1].name, output.name) == (
            "conv",
            "softmax",
            "output 'output'",
        )
        assert [x.name.split("+")[-1] for x in steps if not x.passed] == strays
