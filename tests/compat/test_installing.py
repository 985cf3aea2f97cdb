"""`install()` changes a process for good, so each test has one of its own."""

import subprocess
import sys

import pytest

#: Hides the real packages, and their records.
WITHOUT = """
import sys
from importlib.machinery import PathFinder
REAL = ("onnxruntime", "ai_edge_litert", "tflite_runtime")
find, records = PathFinder.find_spec, PathFinder.find_distributions
PathFinder.find_spec = lambda name, *rest: None if name in REAL else find(name, *rest)
PathFinder.find_distributions = lambda *context: (
    x for x in records(*context) if x.name.replace("-", "_") not in REAL
)
"""
INSTALL = """
import lanewise.compat
lanewise.compat.install()
"""


def run(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_it_imports_nothing_heavy_until_a_program_asks():
    run(INSTALL + "import sys; assert not {'numpy', 'importlib.metadata'} & sys.modules.keys()")


def test_programs_need_no_real_package():
    script = """
from importlib import metadata, util
assert util.find_spec("onnxruntime") and not util.find_spec("onnxruntime.quantization")
import onnxruntime, ai_edge_litert, tflite_runtime.interpreter as tflite
from onnxruntime.capi import _pybind_state, build_and_package_info
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.tensor_buffer import TensorBuffer
lanewise.compat.install()

assert InferenceSession is onnxruntime.InferenceSession and Interpreter is tflite.Interpreter
assert onnxruntime.capi._pybind_state.get_device() == "CPU"
assert not hasattr(_pybind_state, "quantize_matmul_4bits")
assert metadata.version("onnxruntime") == onnxruntime.__version__
assert metadata.version("ai-edge-litert") == ai_edge_litert.__version__
assert [x.name for x in metadata.distributions()].count("onnxruntime") == 1
assert not list(metadata.distributions(name="onnxruntime", path=["."]))
assert not list(metadata.distributions(name="onnxruntime-gpu"))
try:
    InferenceSession("missing.onnx")
except NoSuchFile:
    pass
"""
    run(WITHOUT + INSTALL + script)


@pytest.mark.slow
@pytest.mark.parametrize("before", ["", "import onnxruntime.quantization"])
def test_the_real_packages_tools_work(before, tmp_path):
    script = f"""
from importlib import metadata
import numpy as np, onnx, onnxruntime.quantization
from ai_edge_litert import schema_py_generated, compiled_model
from onnxruntime.capi._pybind_state import quantize_matmul_4bits
from onnxruntime.transformers.io_binding_helper import TypeHelper
from tests.formats.onnx.models import floats, parsed
import lanewise.compat.litert, lanewise.compat.onnxruntime

assert onnxruntime is lanewise.compat.onnxruntime and compiled_model is lanewise.compat.litert
assert [x.name for x in metadata.distributions()].count("onnxruntime") == 1

x, w, path = floats(4, 8), floats(8, 8), {str(tmp_path / "small.onnx")!r}
class Samples:
    left = [None, {{"x": x}}]
    get_next = left.pop
model = parsed("g (float[4, 8] x) => (float[4, 8] y) {{ y = MatMul(x, w) }}", w=w)
del model.opset_import[1]
onnxruntime.quantization.quantize_static(model, path, Samples())
session = onnxruntime.InferenceSession(path)
assert 0 < abs(session.run(None, {{"x": x}})[0] - x @ w).max() < 0.05
assert TypeHelper.get_input_type(session, "x") == "tensor(float)"
"""
    run(before + INSTALL + script)
