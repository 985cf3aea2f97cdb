"""LiteRT must run what is written, with our results."""

import pickle

import numpy as np
import pytest

import lanewise as lw
from lanewise.bench import peers
from lanewise.graph.nodes import as_sequence
from tests.api.catalogue import CALLS, IMAGE, ROW, WEIGHTS, X, floats
from tests.support import assert_close

QUANT = lw.Quant(0.176, 121)
BYTES = np.arange(240, dtype=np.uint8).reshape(3, 80)
ACTIVATIONS = """relu relu6 relu_clipped leaky_relu sigmoid tanh swish silu exp floor gelu
    hard_swish hard_sigmoid elu selu softplus softsign mish
    softmax log_softmax layer_norm rms_norm"""

MODELS = {name: (ours, arrays) for name, (ours, _, arrays) in CALLS.items()} | {
    **{name: (lambda x, name=name: getattr(lw, name)(x), [X * 8]) for name in ACTIVATIONS.split()},
    "log": (lambda x: lw.log(x) + lw.rsqrt(x), [abs(X)]),
    "elu scaled": (lambda x: lw.elu(x, 0.3) + lw.gelu(x, approximate=True), [X]),
    "prelu": (lambda x: lw.prelu(x, floats(7)), [IMAGE]),
    "softmax of columns": (lambda x: lw.softmax(x, 1), [IMAGE]),
    "softmax of columns of bytes": (lambda q: lw.softmax(q, 0, quant=QUANT), [BYTES]),
    "attention": (lambda x: lw.attention(x, x * 2, x, causal=True), [IMAGE]),
    "gemv": (lambda x: lw.gemv(WEIGHTS, x, floats(4), trans=True, relu=True), [ROW]),
    "gemv of two inputs": (lambda a, x, bias: lw.gemv(a, x, bias), [X, ROW, floats(3)]),
    "split_v": (lambda x: lw.split_v(x, [1, 0, -1], axis=1), [X]),
    "bytes that wrap around": (lambda x: (x * 999).astype(np.uint8), [X]),
    "NaN in argmax": (lambda x: (x.argmax(1), x.argmin(0)), [np.where(X > 0.5, np.nan, X)]),
    "outputs that nothing makes": (lambda x: (x, ROW, y := x + 1, y), [X]),
}


def stored(function, *arrays):
    return lw.trace(function, *arrays).source.stored()[0]


@pytest.fixture(autouse=True)
def without_compiling():
    with lw.configure(target="reference"):
        yield


@pytest.mark.parametrize("name", MODELS)
def test_litert_and_the_reader_agree_with_the_traced_model(name):
    function, arrays = MODELS[name]
    arrays = [np.ascontiguousarray(x) for x in arrays]
    expected, data = as_sequence(function(*arrays)), stored(function, *arrays)
    runs = [peers.results(peer, data, arrays) for peer in ("litert", "litert-builtin")]
    for results in (*runs, as_sequence(lw.load(data)(*arrays))):
        for got, wanted in zip(results, expected, strict=True):
            assert_close(got, wanted)


@pytest.mark.parametrize(
    ("function", "x", "builtin"),
    [
        (lambda x: lw.leaky_relu(x, 0.1), X, "LEAKY_RELU"),
        (lambda x: lw.prelu(x, ROW), X, "PRELU"),
        (lw.softmax, X.astype(np.float16), "SOFTMAX"),
        (lambda q: lw.softmax(q, quant=QUANT), BYTES, "SOFTMAX"),
        (lambda q: lw.softmax(q, quant=QUANT), BYTES.view(np.int8), "SOFTMAX"),
        (lambda x: x @ WEIGHTS, X, "FULLY_CONNECTED"),
        (lambda x: lw.split_v(x, [2, 2, 1], axis=1), X, "SPLIT_V"),
    ],
)
def test_an_operator_of_the_format_is_written_as_itself(function, x, builtin):
    data = stored(function, x)
    file = lw.load(data).source.file
    assert [file.kind(op) for op in file.model.subgraphs[0].operators] == [builtin]
    step = 1 if x.itemsize == 1 else 1e-3
    for got, wanted in zip(
        peers.results("litert", data, [x]), as_sequence(function(x)), strict=True
    ):
        np.testing.assert_allclose(got.astype(float), wanted, atol=step)


def test_names_survive_saving_and_pickling(tmp_path):
    model = lw.trace(lambda x, *, shift: {"up": x + shift, "x": x - shift}, X, shift=ROW)
    assert [info.name for info in model.inputs + model.outputs] == ["x", "shift", "up", "x_"]
    model.save(tmp_path / "model.tflite")
    for other in (lw.load(tmp_path / "model.tflite"), pickle.loads(pickle.dumps(model))):
        assert (other.inputs, other.outputs) == (model.inputs, model.outputs)
        assert_close(other.run({"x": X, "shift": ROW}, ["up"])["up"], X + ROW)


def test_a_loaded_file_saves_its_own_bytes(tmp_path):
    data = stored(lw.relu, X) + b"a trailer"
    lw.load(data).save(tmp_path / "copy.tflite")
    assert (tmp_path / "copy.tflite").read_bytes() == data


def test_an_onnx_model_is_converted(zoo, tmp_path):
    model, inputs = lw.load(zoo("mnist.onnx")), zoo.inputs("mnist.onnx")
    model.save(tmp_path / "mnist.tflite")
    (got,) = peers.results("litert", tmp_path / "mnist.tflite", inputs)
    assert_close(got, *model.run(inputs).values())


def test_all_that_cannot_be_written_is_named_and_the_file_kept(tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(b"before")
    model = lw.trace(lambda x: (lw.erf(x), x.astype(np.int32) << 1), X)
    with pytest.raises(lw.UnsupportedError, match="erf of float32; left_shift of int32"):
        model.save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"before"


@pytest.mark.parametrize("name", ["missing/model.tflite", "", "model.onnx", "\0"])
def test_a_bad_path_is_an_error(tmp_path, name):
    with pytest.raises(lw.ArgumentError):
        lw.trace(lw.relu, X).save(f"{tmp_path}/{name}")
    assert not list(tmp_path.iterdir())
