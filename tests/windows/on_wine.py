"""What `make test-windows` runs beside the operators' tests. The peers run under Wine too."""

import sys

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import lanewise as lw
from lanewise import arena
from lanewise.bench.agreement import oracle
from tests.llvm.test_other_systems import LINKED_HERE
from tests.processes import python

#: Neither they nor their inputs come in a wheel, for this Python has no pip to fetch one.
MODELS = ("mobilenet_v1_025_224_f32.tflite", "mobilenet_v2_int8.tflite", "dtln_1.onnx")


def test_this_is_windows_and_avx512_gets_linked():
    assert (sys.platform, LINKED_HERE) == ("win32", ["x86_64-pc-windows-msvc"])


@pytest.mark.parametrize("file", MODELS)
def test_model(zoo, file):
    path, inputs = zoo(file), zoo.inputs(file)
    models = [lw.load(path, threads=threads) for threads in (2, 1)]
    steps = models[0].steps({name: x.shape for name, x in inputs.items()})
    assert {step.runs_on for step in steps} == {"kernel"}
    threaded, alone = (list(model.run(inputs).values()) for model in models)
    assert oracle(path, inputs).objection(threaded) is None
    for ours, expected in zip(threaded, alone, strict=True):
        np.testing.assert_array_equal(ours, expected)


def test_a_model_keeps_its_state(zoo):
    path = zoo("micro_mnist_lstm_f32.tflite")
    model, peer = lw.load(path), Interpreter(model_content=path.read_bytes())
    peer.allocate_tensors()
    x = np.random.default_rng(0).random((1, 28, 28), np.float32)
    results = [model(x) for _ in range(3)]
    for y in results:
        peer.set_tensor(peer.get_input_details()[0]["index"], x)
        peer.invoke()
        expected = peer.get_tensor(peer.get_output_details()[0]["index"])
        np.testing.assert_allclose(y, expected, atol=1e-5)
    assert not np.array_equal(results[0], results[1])


def test_a_second_process_finds_all_in_the_cache(zoo, tmp_path):
    program = """
        import sys, lanewise
        from lanewise.llvm.code import counts
        lanewise.load(sys.argv[1], threads=1)
        print(counts.compiled > 0)
    """
    runs = [python(program, zoo("mnist.onnx"), LANEWISE_CACHE=str(tmp_path)) for _ in range(2)]
    assert [run.stdout for run in runs] == ["True\n", "False\n"]


@pytest.mark.parametrize("operator", arena.operator_names())
def test_arena(operator):
    assert [str(x) for x in arena.check_operators([operator]) if not x.passed] == []
