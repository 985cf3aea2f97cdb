"""The precision setting, tuning, and recipes."""

import json
import pickle

import numpy as np
import pytest

import lanewise as lw
from lanewise.api.tuning.errors import error_of, squared_distance
from lanewise.api.tuning.search import after, cheapest_first
from lanewise.api.tuning.survey import Way
from lanewise.base.precision import Allowance
from lanewise.compat import onnxruntime
from lanewise.lang.dots import byte_dot
from lanewise.lang.host import find_target
from tests.formats.onnx.models import from_text
from tests.support import noise

pytestmark = pytest.mark.skipif(not byte_dot(find_target()), reason="nothing is quicker here")

WIDTH = 256
#: Two channels of the input are far larger than the others, and their weights a little smaller.
SIZES = np.where(np.arange(WIDTH) % 128 == 5, 40, 1).astype("f4")
NETWORK = from_text(
    f"""net (float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{
        ["first"] a = MatMul(x, u)
        b = Relu(a)
        ["second"] y = MatMul(b, v)
    }}""",
    u=noise(WIDTH, WIDTH) / SIZES[:, None] ** 0.25,
    v=noise(WIDTH, WIDTH).T,
)
SAMPLES = [{"x": noise(rows, WIDTH) * SIZES} for rows in range(20, 32)]
X = SAMPLES[-1]


@pytest.fixture(scope="module")
def plain():
    return lw.load(NETWORK)


@pytest.fixture(scope="module")
def tuned(plain):
    return lw.tune(plain, SAMPLES[:6], tolerance=0.011)


def test_narrower_arithmetic_has_more_error(plain):
    models = [lw.load(NETWORK, precision=x) for x in ("16-bit", "8-bit")]
    wide, narrow = (error_of(x.run(X), plain.run(X)) for x in models)
    assert wide < 4e-3 < narrow < 6e-2  # A step of 8 bits is a third of an ordinary input here.
    assert [x.precision for x in (plain, *models)] == ["float32", "16-bit", "8-bit"]


def test_every_way_of_asking_gives_the_same_bits(plain, monkeypatch):
    expected = lw.load(NETWORK, precision="8-bit")
    with lw.configure(precision="8-bit"):
        configured = lw.load(NETWORK)
    monkeypatch.setenv("LANEWISE_PRECISION", "8-bit")
    for model in (configured, lw.load(NETWORK), pickle.loads(pickle.dumps(expected))):
        np.testing.assert_array_equal(model(X["x"]), expected(X["x"]))
    (y,) = onnxruntime.InferenceSession(NETWORK).run(None, X)
    np.testing.assert_array_equal(y, expected(X["x"]))
    for model in (lw.load(NETWORK, precision="float32"), pickle.loads(pickle.dumps(plain))):
        np.testing.assert_array_equal(model(X["x"]), plain(X["x"]))


def test_a_tuned_model_keeps_its_tolerance_on_other_inputs(plain, tuned):
    errors = [error_of(tuned.run(x), plain.run(x)) for x in SAMPLES]
    assert max(errors[:6]) == tuned.recipe.error <= 0.011
    assert 0.004 < max(errors) < 0.012
    assert "int8" in str(tuned.recipe)
    assert tuned.precision == "tuned"


def test_tuning_moves_outliers_into_the_weights(plain):
    smoothed = lw.tune(plain, SAMPLES[:2], tolerance=1)
    assert {5, 133} == set(dict(dict(smoothed.recipe.layers)["MatMul 'first'"].outliers))
    errors = [
        error_of(x.run(X), plain.run(X)) for x in (smoothed, lw.load(NETWORK, precision="8-bit"))
    ]
    assert errors[0] < 0.8 * errors[1]


def test_a_recipe_is_stored_and_serves_other_cpus(plain, tuned, tmp_path):
    tuned.recipe.save(path := tmp_path / "recipe.json")
    assert json.loads(path.read_text())["version"] == 1
    for model in (lw.load(NETWORK, precision=path), pickle.loads(pickle.dumps(tuned))):
        assert model.recipe == tuned.recipe
        np.testing.assert_array_equal(model(X["x"]), tuned(X["x"]))
    for target in ("simulated-avx2-avxvnni", "simulated-neon-bf16"):
        other = lw.load(NETWORK, precision=str(path), target=target)
        assert error_of(other.run(X), plain.run(X)) < 0.012
    with pytest.raises(lw.ArgumentError, match="for another model"):
        lw.load(from_text("net (float[2] x) => (float[2] y) { y = Relu(x) }"), precision=path)


def test_where_nothing_can_be_narrowed_it_says_so(plain):
    relu = lw.trace(lw.relu, X["x"])
    for model, sample in ((plain, X), (relu, {relu.inputs[0].name: X["x"]})):
        same = lw.tune(model, [sample], tolerance=1e-7)
        assert "no layer can be narrowed" in str(same.recipe)
        assert same.precision == "float32"
        assert error_of(same.run(sample), model.run(sample)) == 0


def test_zeros_show_no_error_and_so_narrow_nothing(plain):
    zeros = {"x": X["x"] * 0}
    assert lw.tune(plain, [zeros] * 2, tolerance=1e-3).precision == "float32"
    late = lw.tune(plain, [*[zeros] * 3, *SAMPLES[:3]], tolerance=0.011)
    assert late.precision == "tuned"
    assert error_of(late.run(X), plain.run(X)) < 0.012


def test_a_nan_does_not_hide_the_errors_beside_it():
    assert squared_distance(np.float32([np.nan, 3, np.inf]), np.float32([np.nan, 1, np.inf])) == 4


def test_layers_in_branches_are_tuned():
    text = f"""net (float[8, {WIDTH}] x) => (float[8, {WIDTH}] y) {{
        total = ReduceSum<keepdims=0>(x)
        zero = Constant<value=float {{0}}>()
        is_positive = Greater(total, zero)
        y = If(is_positive) <
            then_branch = yes () => (float[8, {WIDTH}] a) {{ a = MatMul(x, u) }},
            else_branch = no () => (float[8, {WIDTH}] b) {{ b = MatMul(x, u) }}>
    }}"""
    x = abs(noise(8, WIDTH))
    fast = lw.tune(from_text(text, u=noise(WIDTH, WIDTH)), [{"x": x}, {"x": -x}, {"x": x}], 0.1)
    assert [x.arithmetic[-4:] for _, x in fast.recipe.layers] == ["int8"] * 2


def test_the_cheapest_error_is_spent_first():
    half, byte = Allowance("int16"), Allowance("int8")
    moves = cheapest_first(
        {
            "touchy": [Way(Allowance(), 8, 0), Way(half, 4, 1), Way(byte, 2, 100)],
            "sturdy": [Way(Allowance(), 8, 0), Way(half, 4, 5), Way(byte, 2, 6)],
        }
    )
    assert after(moves[:2]) == {"touchy": half, "sturdy": byte}
    assert after(moves) == {"touchy": byte, "sturdy": byte}


@pytest.mark.parametrize(
    ("samples", "tolerance", "message"),
    [
        ([], 0.01, "no samples"),
        (X, 0.01, "a list of dicts"),
        ([X["x"]], 0.01, "a list of dicts"),
        ([X, {"z": 1}], 0.01, "sample 1: there is no input 'z'"),
        ([{"x": X["x"] * np.nan}], 0.01, "only NaN"),
        *(([X], bad, "a positive number") for bad in (0, -1, np.nan, np.inf, "0.1", True)),
    ],
)
def test_bad_arguments(plain, samples, tolerance, message):
    with pytest.raises(lw.ArgumentError, match=message):
        lw.tune(plain, samples, tolerance)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "upgrade"),
        ({"layers": 3}, "not a recipe"),
        ({"layers": {"a": {"arithmetic": "int4"}}}, "'int4'"),
        ({"layers": {"a": {"arithmetic": "int8", "outliers": [[0, 99]]}}}, "shift from 0"),
        (None, "can't be read as a recipe"),
    ],
)
def test_bad_recipes(tuned, tmp_path, change, message):
    path = tmp_path / "recipe.json"
    path.write_text(json.dumps(tuned.recipe.as_json() | change) if change else "{")
    with pytest.raises(lw.ArgumentError, match=message):
        lw.load(NETWORK, precision=path)


@pytest.mark.parametrize("precision", ["fp16", 16, "", "a\0b"])
def test_bad_words(precision):
    with pytest.raises(lw.ArgumentError, match="'16-bit', '8-bit' or a recipe's path"):
        lw.configure(precision=precision)
