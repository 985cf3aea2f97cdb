"""Running an exported library: from C or Node, and through its own Python file."""

import runpy
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import lanewise as lw
from lanewise.bench.agreement import oracle
from tests.exporting.library.run import read_arrays, write_arrays

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[2] / "examples"
ZIG = (sys.executable, "-m", "ziglang")
VALGRIND = ("valgrind", "-q", "--error-exitcode=9", "--leak-check=full", "--show-leak-kinds=all")
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
needs_zig = pytest.mark.skipif(not find_spec("ziglang"), reason="ziglang is not installed")


def onnx_model(graph):
    header = '<ir_version: 8, opset_import: ["": 18]>'
    return onnx.parser.parse_model(header + graph).SerializeToString()


#: Rows of a table, doubled.
TABLE = onnx_model("""g (int64[n] at) => (float[n, 2] rows)
    <float[3, 2] table = {0, 1, 2, 3, 4, 5}, float[2, 2] twice = {2, 0, 0, 2}>
    {picked = Gather(table, at) rows = MatMul(picked, twice)}
""")


def loader(folder, name="model"):
    """The names in the library's Python file."""
    return runpy.run_path(str(folder / f"{name}.py"))


def output_of(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_runner(folder, compiler=("cc",), library="libmodel.a", program="run"):
    """Compiles run.c beside a library."""
    output_of(*compiler, HERE / "run.c", "-I.", library, "-pthread", "-o", program, cwd=folder)


def run_program(folder, inputs, types, *, command=("./run",), threads=1, runs=1, target="best"):
    """The results, which have these types, and the target. Or else None, and the status."""
    write_arrays(folder / "inputs", inputs)
    said = output_of(*command, "model.weights", str(threads), str(runs), target, cwd=folder)
    return None if said.startswith("status") else read_arrays(folder / "outputs", types), said


def check_models(zoo, folder, platform, runs, build=lambda folder: None):
    """Holds a float, an 8-bit and a stateful model to their formats' own runtimes. The first two
    have an open batch. `runs` has a command and a wish for each target that is to come of them."""
    for file in ("tiny_resnet8_f32.tflite", "tiny_kws_int8.tflite", "micro_mnist_lstm_f32.tflite"):
        path, inputs = zoo(file), zoo.inputs(file)
        lw.export(path, folder, platform=platform)
        build(folder)
        (judge, (x,)) = oracle(path, inputs), inputs.values()
        batch, types = 1 if "lstm" in file else 3, [y.dtype for y in judge.paths[0]]
        for expected, (command, wish) in runs.items():
            options = {"command": command, "threads": 2, "target": wish}
            got, target = run_program(folder, [np.concatenate([x] * batch)], types, **options)
            # Only a model with narrow integers has a plan for each generation.
            assert target.startswith(expected if "int8" in file else expected.split("-")[0]), file
            for row in np.split(got[0], batch):
                assert judge.objection([row]) is None, (file, target)


def assert_same_bits(got, expected):
    described = [[(x.dtype, x.shape, x.tobytes()) for x in each] for each in (got, expected)]
    assert described[0] == described[1], "the results differ"


def with_awkward_names():
    """`TABLE`, and the name that its input and its first node now have. The output's ends in 2."""
    name = '*/\n#error "\\??/\r\x1b[2J\x9b`${x}`\'\'\'"""</script>@name@ model_run %s é\0z'
    model = onnx.load_from_string(TABLE)
    first, last = model.graph.node
    model.graph.input[0].name = first.input[1] = first.name = name
    model.graph.output[0].name = last.output[0] = name + "2"
    return model.SerializeToString(), name
