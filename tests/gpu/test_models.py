"""Whole models on the GPU, against their format's own runtime, and the arena's cases."""

import pickle

import numpy as np
import pytest

import lanewise as lw
from lanewise import arena
from lanewise.bench.agreement import oracle
from lanewise.bench.operator_cases import CORE_ACTIVATIONS
from lanewise.bench.zoo import models
from lanewise.gpu.device import Device
from tests.support import assert_close, examples, noise

pytestmark = pytest.mark.usefixtures("device")
QUICK = "tiny_resnet8_f32.tflite"
#: These have every family of kernels. The software driver takes a minute to compile the rest.
SLOW = ["mp_selfie_segmentation.tflite", "ultraface_rfb320.onnx"]
if examples(1) > 1:
    SLOW += [file for file in models("float") if file not in (QUICK, *SLOW)]


@pytest.mark.parametrize(
    "file", [QUICK, *(pytest.param(file, marks=pytest.mark.slow) for file in SLOW)]
)
def test_float_models_are_right(zoo, file):
    path, inputs = zoo(file), zoo.inputs(file)
    outputs = lw.load(path, target="gpu").run(inputs)
    assert oracle(path, inputs).objection(list(outputs.values())) is None


@pytest.mark.slow
@pytest.mark.parametrize("name", [*CORE_ACTIVATIONS, "softmax", "gemv", "split_v"])
def test_the_arenas_grids(name):
    findings = list(arena.check_operators([name], ["gpu"]))
    assert "float32" in [x.dtype for x in findings]
    assert [str(x) for x in findings if not x.passed] == []


def test_a_run_is_one_submission_and_only_its_input_goes_up(zoo, monkeypatch):
    model, (x,) = lw.load(zoo(QUICK), target="gpu"), zoo.inputs(QUICK).values()
    first, calls = model(x), []
    for name in ("submit", "upload"):
        method = getattr(Device, name)
        monkeypatch.setattr(Device, name, lambda *a, f=method: calls.append(f.__name__) or f(*a))
    assert not np.array_equal(model(x[:, ::-1]), first)
    assert calls == ["upload", "submit"]
    np.testing.assert_array_equal(np.asarray(model(lw.to_device(x))), first)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(x), first)


def test_a_model_with_open_sizes_runs_on_each():
    import onnx.parser

    text = """<ir_version: 8, opset_import: ["": 17]> g (float[n, 4] q) => (float[n, 4] y) {
        k = Transpose(q)  s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, q) }"""
    file = onnx.parser.parse_model(text).SerializeToString()
    model, reference = (lw.load(file, target=target) for target in ("gpu", "reference"))
    for rows in (3, 0, 6):
        assert_close(model(noise(rows, 4)), reference(noise(rows, 4)))


def test_shapes_that_depend_on_data_are_refused():
    import onnx.parser

    text = """<ir_version: 8, opset_import: ["": 17]> g (float[4] x) => (int64[1, n] y) {
        y = NonZero(x) }"""
    with pytest.raises(lw.UnsupportedError, match="target 'gpu' has no kernel"):
        lw.load(onnx.parser.parse_model(text).SerializeToString(), target="gpu")(noise(4))
