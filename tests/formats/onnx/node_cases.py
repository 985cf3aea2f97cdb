"""ONNX's own node cases on plain numeric tensors, and the verdict on each."""

import warnings
from functools import cache

import numpy as np
import onnx

import lanewise as lw
from lanewise.bench import peers, zoo
from lanewise.compat import onnx_backend

_PLAIN = {getattr(onnx.TensorProto, name) for name in ("BOOL", "FLOAT16", "FLOAT", "DOUBLE")} | {
    getattr(onnx.TensorProto, f"{sign}INT{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)
}
#: The expected values of these are float32 sums of large terms that should cancel.
_ABSOLUTE_TOLERANCES = {"DFT": 1e-3, "STFT": 1e-3}
#: Its expected values count what a window sticks out past the padding, as no other case's do.
_HELD_TO_ONNX_RUNTIME = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
}
#: From the fastest. A case counts under the slowest of its steps.
PLACES = ("kernel", "numpy", "onnx.reference")

ZOO_MODELS = (*zoo.models("onnx"), "whisper_tiny_decoder.onnx")


@cache
def cases_of_every_type():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return [case for case in collect_testcases(None) if "_expanded" not in case.name]


@cache
def all_cases():
    def is_plain(case):
        ends = [*case.model.graph.input, *case.model.graph.output]
        return all(x.type.tensor_type.elem_type in _PLAIN for x in ends)

    return [case for case in cases_of_every_type() if is_plain(case)]


def operators_of(case):
    return {node.op_type for node in case.model.graph.node}


def operators_in(paths):
    """Those that these models use, in subgraphs too."""

    def within(graph):
        inner = (a.g for node in graph.node for a in node.attribute if a.HasField("g"))
        return {node.op_type for node in graph.node}.union(*map(within, inner))

    return set().union(*(within(onnx.load(path).graph) for path in paths))


def run_case(case, **settings):
    """Where the case ran. Raises `AssertionError` if it is wrong, and `lw.Error` if refused."""
    prepared = onnx_backend.prepare(case.model, **settings)
    for given, expected in case.data_sets:
        given, expected = [*map(as_array, given)], [*map(as_array, expected)]
        if case.name in _HELD_TO_ONNX_RUNTIME:
            expected = peers.results("onnxruntime", case.model.SerializeToString(), given)
        results = prepared.run(given)
        assert [(y.shape, y.dtype) for y in results] == [(y.shape, y.dtype) for y in expected]
        if "Bernoulli" in operators_of(case):
            _check_draws(prepared, given[0])
            continue
        atol = max(case.atol, *(_ABSOLUTE_TOLERANCES.get(x, 0) for x in operators_of(case)))
        for result, wanted in zip(results, expected, strict=True):
            if result.dtype == object:
                np.testing.assert_array_equal(result, wanted)
            else:
                np.testing.assert_allclose(*map(_widened, (result, wanted)), case.rtol, atol)
    feeds = {x.name: value for x, value in zip(prepared.model.inputs, given, strict=True)}
    steps = prepared.model.profile(feeds, repeats=1)
    return max((step.runs_on for step in steps), key=PLACES.index, default=PLACES[0])


def verdict(case, **settings):
    """One of `PLACES`, or "refused" or "wrong" with the reason."""
    try:
        return run_case(case, **settings), ""
    except lw.Error as error:
        return "refused", str(error)
    except AssertionError as error:
        return "wrong", str(error)


def as_array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def _widened(array):
    return array if array.dtype.isbuiltin == 1 else array.astype(np.float32)


def _check_draws(prepared, chances, runs=1000):
    """The expected values came from another generator, so the frequencies are checked instead."""
    draws = np.array([prepared.run([chances])[0] for _ in range(runs)], float)
    assert set(np.unique(draws)) <= {0, 1}
    np.testing.assert_allclose(draws.mean(0), chances, atol=6 * 0.5 / runs**0.5)
