import copy
import os
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise.llvm.code import counts
from tests.api.small_models import ROWS, WEIGHTS, running_sum, scaled, scaling
from tests.formats.onnx.models import from_text
from tests.processes import python

X = ROWS[0]


@pytest.fixture(params=["planned here", "from the cache"])
def load(request, tmp_path, monkeypatch):
    """Whatever holds for a model must not depend on where its plan came from."""

    def loaded(model, **settings):
        if request.param == "planned here":
            return lw.load(model, cache=False, **settings)
        lw.load(model, **settings)
        return lw.load(model, **settings)

    return loaded


@pytest.mark.parametrize("given", [str, lambda path: path, lambda path: path.read_bytes()])
def test_the_format_is_told_from_the_content(load, tmp_path, given):
    path = tmp_path / "modèle.tflite"
    path.write_bytes(scaling())
    model = load(given(path))
    assert model.format == "onnx"
    described = [(x.name, x.shape, x.dtype, x.quant) for x in model.inputs + model.outputs]
    assert described == [(name, ("n", 4), np.float32, None) for name in "xy"]
    assert_array_equal(model(ROWS), scaled(ROWS))


def test_a_buffer_may_change_after_loading(load):
    data = bytearray(scaling())
    model = load(memoryview(data))
    data[:] = bytes(len(data))
    assert_array_equal(model.run({"x": ROWS}, ["scaled"])["scaled"], ROWS * WEIGHTS)


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        ("missing.onnx", lw.ModelError, "missing.onnx: it can't be read"),
        (".", lw.ModelError, "it can't be read"),
        (os.devnull, lw.ModelError, "it is a device"),
        (b"", lw.ModelError, "but it is empty"),
        (b"version https://git-lfs.github.com", lw.ModelError, "git lfs pull"),
        (3, lw.ArgumentError, "a path or bytes, but got int"),
    ],
)
def test_what_is_no_model_is_refused(model, error, message):
    with pytest.raises(error, match=message):
        lw.load(model)


def test_a_refusal_comes_every_time_and_names_all_that_is_missing():
    unknown = from_text("g (float[2] x) => (float[2] y) {t = own.A(x)  y = own.B(t)}")
    slow = from_text("g (float[2, 2] x) => (float y) {y = Det(x)}")
    with pytest.warns(RuntimeWarning, match="onnx.reference"):
        assert lw.load(slow)(np.float32([[2, 0], [0, 3]])) == 6
    for _ in range(2):
        with pytest.raises(lw.UnsupportedError, match=r"own\.A, own\.B"):
            lw.load(unknown)
        with pytest.raises(lw.UnsupportedError, match="Det"):
            lw.load(slow, fallback=False)


def test_the_errors_are_also_pythons_own():
    kinds = {
        lw.ArgumentError: ValueError,
        lw.ModelError: ValueError,
        lw.UnsupportedError: NotImplementedError,
        lw.OutOfMemoryError: MemoryError,
    }
    assert all(issubclass(x, lw.Error) and issubclass(x, usual) for x, usual in kinds.items())


def test_any_tensors_come_in_the_order_asked_for(load):
    model = load(scaling())
    assert list(model.run({"x": ROWS})) == ["y"]
    results = model.run({"x": ROWS}, outputs=["y", "scaled"])
    assert list(results) == ["y", "scaled"]
    assert_array_equal(results["scaled"], ROWS * WEIGHTS)
    assert_array_equal(model(ROWS), scaled(ROWS))


def test_results_belong_to_the_caller_and_a_new_size_compiles_nothing(load):
    model = load(scaling())
    first = model(ROWS)
    before = counts.compiled + counts.read
    for x in (-ROWS, ROWS[:0], np.tile(ROWS, (9, 1)), ROWS[::-1], ROWS.astype(">f4")):
        assert_array_equal(model(x), scaled(x))
    assert_array_equal(first, scaled(ROWS))
    assert counts.compiled + counts.read == before


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda model: model(X), "add a batch axis with x[None]"),
        (lambda model: model(ROWS.astype(float)), "is float64, but the model takes float32"),
        (lambda model: model(ROWS, ROWS), "takes 1 inputs, ['x'], but got 2"),
        (lambda model: model.run(ROWS), "run takes a dict with the keys ['x']"),
        (lambda model: model.run({}), "input 'x' is missing"),
        (lambda model: model.run({"xx": ROWS}), "did you mean 'x'?"),
        (lambda model: model.run({"x": ROWS}, ["scale"]), "did you mean 'scaled'?"),
        (lambda model: model.run({"x": ROWS}, []), "must be a list of tensor names"),
        (lambda model: model.profile({"x": ROWS}, repeats=0), "repeats is 0"),
        (lambda model: model.profile({"x": ROWS}, []), "must be a list of tensor names"),
    ],
)
def test_a_model_still_works_after_a_wrong_call(load, use, message):
    model = load(scaling())
    model(ROWS)
    with pytest.raises(lw.ArgumentError, match=re.escape(message)):
        use(model)
    assert_array_equal(model(ROWS), scaled(ROWS))


def test_state_lasts_until_reset_and_a_clone_has_its_own(load):
    model = load(running_sum())
    assert_array_equal([model(X), model.run({"x": X})["sum"]], [X, 2 * X])
    clone = model.clone()
    model.profile({"x": X}, repeats=1)
    assert_array_equal([clone(X), model(X), clone(X)], [X, 3 * X, 2 * X])
    assert_array_equal(model.run({"x": X}, ["before"])["before"], 3 * X)
    assert_array_equal(model(X), 5 * X)
    model.reset()
    assert_array_equal([model(X), clone(X)], [X, 3 * X])


def test_runs_with_state_take_turns(load):
    model, one = load(running_sum()), np.ones(4, np.float32)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: model(one)[0], range(200))) == list(range(1, 201))


@pytest.mark.parametrize("duplicate", [lambda x: pickle.loads(pickle.dumps(x)), copy.deepcopy])
def test_a_pickle_keeps_the_settings_and_the_state(load, duplicate):
    model = load(running_sum(), threads=3)
    model(X)
    other = duplicate(model)
    assert (other.threads, other.target) == (3, model.target)
    assert_array_equal([other(X), other(X), model(X)], [2 * X, 3 * X, 2 * X])


def test_a_pickle_holds_the_file_and_no_plan(load):
    restore, (stored,) = load(scaling()).__reduce__()
    assert stored["file"] == scaling()
    assert len(pickle.dumps(stored)) < len(scaling()) + 500
    foreign = stored["settings"] | {"target": "of another CPU"}
    assert_array_equal(restore(stored | {"settings": foreign})(ROWS), scaled(ROWS))
    with pytest.raises(lw.ModelError, match="the pickle has format 99"):
        restore(stored | {"version": 99})


def test_a_setting_comes_from_load_or_else_configure_or_else_the_environment(monkeypatch):
    monkeypatch.setenv("LANEWISE_THREADS", "5")
    monkeypatch.setenv("LANEWISE_TARGET", "Reference")
    with lw.configure(threads=3):
        inside = lw.load(scaling())
        assert lw.load(scaling(), threads=2).threads == 2
    assert (inside.threads, inside.target, lw.load(scaling()).threads) == (3, "reference", 5)
    assert_array_equal(inside(ROWS), scaled(ROWS))


@pytest.mark.parametrize("setting", [{"threads": 0}, {"power_mode": "eco"}, {"target": "z80"}])
def test_a_wrong_setting_is_named(setting):
    ((name, value),) = setting.items()
    for use in (lw.configure, lambda **given: lw.load(scaling(), **given)):
        with pytest.raises(lw.ArgumentError, match=f"{name}.*{value}"):
            use(**setting)


def test_the_package_imports_nothing_until_it_is_used():
    program = """
import sys, lanewise
assert not {"numpy", "llvmlite", "lanewise.api"} & set(sys.modules)
from lanewise import lang
assert "lanewise.ops" not in sys.modules
lanewise.relu, lanewise.load
heavy = {"onnx", "lanewise.cpu", "lanewise.api.language", "lanewise.exporting"}
assert not heavy & set(sys.modules)
"""
    python(program)
    assert all(getattr(lw, name).__name__ == name for name in dir(lw) if name != "silu")
    assert {"load", "relu", "ModelError"} <= set(lw.__all__)
    assert not any(hasattr(lw, name) for name in ("nothing", "MemoryLimitError", "a.b", "_private"))
