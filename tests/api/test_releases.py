"""Pickles and models that earlier releases stored still open, whole."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lanewise as lw
from tests.api.small_models import ROWS, scaled

STORED = Path(__file__).parents[1] / "releases" / "0.1.0"


def unpickled(name):
    return pickle.loads((STORED / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize(
    "load", [lambda: unpickled("traced"), lambda: lw.load(STORED / "traced.tflite")]
)
def test_a_traced_model_has_its_names_and_weights(load):
    with np.load(STORED / "traced.npz") as arrays:
        assert_allclose(load().run({"x": arrays["x"]})["output"], arrays["y"], rtol=1e-4)


def test_a_pickle_has_its_external_data_and_settings():
    model = unpickled("onnx")
    assert (model.format, model.threads, model.inputs[0].shape) == ("onnx", 3, ("n", 4))
    assert_array_equal(model(ROWS), scaled(ROWS))


def test_a_pickle_has_its_state():
    assert_array_equal(unpickled("stateful")(ROWS[1]), ROWS.sum(axis=0))


def test_a_pickle_without_limits_takes_those_in_force():
    with lw.configure(limits={"tensor_bytes": 4096}):
        model = unpickled("onnx")
    with pytest.raises(lw.OutOfMemoryError, match="tensor_bytes = 4,096"):
        model(np.ones((1000, 4), np.float32))
