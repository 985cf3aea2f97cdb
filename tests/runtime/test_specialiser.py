"""Behind every front door, Python runs only to compile."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import lanewise as lw
from lanewise.base.recent import Recent
from lanewise.compat.onnxruntime import InferenceSession
from lanewise.ops.arithmetic import negative
from lanewise.runtime.cpython.calls import Form
from lanewise.runtime.specialiser import Specialiser
from tests.formats.onnx.models import parsed
from tests.support import compiled, graph_of, noise

MODEL = "g (float[n, m] x) => (float[n, m] y) { r = Relu(x)  s = Softmax(r)  y = Add(s, x) }"
ARRAYS = [noise(rows, columns) for rows in range(2, 9) for columns in (2, 3, 17, 40, 700)]


def model_file():
    return parsed(MODEL).SerializeToString()


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def whole_model(x):
    return softmax(np.maximum(x, 0)) + x


def with_chosen_output():
    model = lw.load(model_file())
    return lambda x: model.run({"x": x}, ["r"])["r"]


def through_the_drop_in():
    session = InferenceSession(model_file())
    return lambda x: session.run(None, {"x": x})[0]


DOORS = {
    "an activation": (lambda: lambda x: lw.leaky_relu(x, 2), lambda x: np.where(x > 0, x, 2 * x)),
    "a number and out": (lambda: lambda x: lw.add(x, 0.5, out=np.empty_like(x)), lambda x: x + 0.5),
    "softmax": (lambda: lw.softmax, softmax),
    "jit": (lambda: lw.jit(lambda x: lw.softmax(x * 2)), lambda x: softmax(x * 2)),
    "a model": (lambda: lw.load(model_file()), whole_model),
    "a chosen output": (with_chosen_output, lambda x: np.maximum(x, 0)),
    "the drop-in": (through_the_drop_in, whole_model),
}


@contextmanager
def python_calls():
    """The names of the functions of Python that the block calls."""
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        yield names
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("door", DOORS)
def test_a_new_shape_takes_no_more_python_than_a_repeated_one(door):
    make, reference = DOORS[door]
    function = make()
    function(noise(99, 5)), function(noise(9, 900))
    with python_calls() as repeating:
        function(noise(9, 900).copy())
    for x in ARRAYS:
        with python_calls() as changing:
            result = function(x)
        assert set(changing) <= set(repeating) - {"_find", "bound", "provide"}
        np.testing.assert_allclose(result, reference(x), atol=1e-5)


def test_threads_with_different_shapes_each_have_a_workspace():
    model = lw.load(model_file())
    arrays = [noise(rows, 3000 - rows) for rows in range(1, 60, 3)] * 5
    with ThreadPoolExecutor(4) as callers:
        for x, result in zip(arrays, callers.map(model, arrays), strict=True):
            np.testing.assert_allclose(result, whole_model(x), atol=1e-5)


def test_the_executable_that_ran_longest_ago_goes():
    specialiser, arrays = Specialiser(3), [np.ones(n, np.float32) for n in range(1, 5)]

    def add(x):
        graph = graph_of(lambda b, x: b.apply(negative, x), x)
        specialiser.admit(specialiser.get(x.shape, lambda: compiled(graph)), Form())

    def runs(x):
        return specialiser.attempt((x,), None) is not None

    for x in arrays[:3]:
        add(x)
    assert runs(arrays[0])
    add(arrays[3])
    assert list(map(runs, arrays)) == [True, False, True, True]


def test_a_memo_drops_what_was_asked_for_longest_ago():
    memo = Recent(2)
    made = [memo.get(key, lambda time=time: time) for time, key in enumerate("abacab")]
    assert made == [0, 1, 0, 3, 0, 5]


def test_an_extra_argument_is_not_taken_for_anything_else():
    model, x = lw.load(model_file()), ARRAYS[0]
    model(x), model.run({"x": x}, ["r"])
    for extra in (None, x.copy(), ("r",), (("r",),)):
        with pytest.raises(lw.ArgumentError, match="takes 1 inputs"):
            model(x, extra)


def test_a_jit_function_returns_its_results_as_it_does_for_those_sizes():
    function = lw.jit(lambda x: (x + 1, x) if len(x) > 2 else {"a": x + 1, "b": x})
    for _ in range(2):
        assert [type(function(noise(n))) for n in (3, 2, 4)] == [tuple, dict, tuple]


def test_a_list_does_not_decide_the_type_of_a_number_beside_an_array():
    bools = np.array([True])
    for _ in range(2):
        assert (lw.add([True], 0.5).dtype, lw.add(bools, 0.5).dtype) == (np.float64, np.float32)


def test_a_loaded_model_looks_for_no_executable_in_its_first_run():
    model, x = lw.load(model_file()), noise(3, 5)
    with python_calls() as names:
        y = model(x)
    assert "_find" not in names
    np.testing.assert_allclose(y, whole_model(x), atol=1e-6)
