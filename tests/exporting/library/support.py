"""Running an exported library: from C, and through its own Python file."""

import runpy
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

HERE = Path(__file__).parent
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


def run_from_c(folder, inputs, types, *, command=("./run",), threads=1, runs=1, target="best"):
    """The results, which have these types, and the target. Or else None, and the status."""
    write_arrays(folder / "inputs", inputs)
    said = output_of(*command, "model.weights", str(threads), str(runs), target, cwd=folder)
    return None if said.startswith("status") else read_arrays(folder / "outputs", types), said


def write_arrays(path, arrays):
    shapes = np.array([n for x in arrays for n in (x.ndim, *x.shape)], np.int64)
    path.write_bytes(b"".join(x.tobytes() for x in (shapes, *arrays)))


def read_arrays(path, types):
    with path.open("rb") as file:
        shapes = [np.fromfile(file, "i8", np.fromfile(file, "i8", 1)[0]) for _ in types]
        pairs = zip(shapes, types, strict=True)
        return [np.fromfile(file, dtype, shape.prod()).reshape(shape) for shape, dtype in pairs]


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
