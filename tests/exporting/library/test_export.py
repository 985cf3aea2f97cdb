"""`lw.export`: what it writes, what it refuses, and that the results are those of `lw.load`."""

import shutil
import sys

import numpy as np
import pytest

import lanewise as lw
from lanewise.exporting.library import folder as installing
from lanewise.exporting.library import sources, toolchain
from lanewise.exporting.library.platforms import PLATFORMS
from tests.exporting.library.support import (
    EXAMPLES,
    HERE,
    TABLE,
    VALGRIND,
    assert_same_bits,
    build_runner,
    loader,
    needs_cc,
    onnx_model,
    output_of,
    run_program,
)
from tests.processes import on_linux
from tests.support import TARGETS, noise

pytestmark = needs_cc


def export_table(folder, **options):
    return lw.export(TABLE, folder, **{"target": TARGETS[-1], **options})


def test_one_library_holds_every_target(zoo, tmp_path):
    path, inputs = zoo("mnist.onnx"), zoo.inputs("mnist.onnx")
    lw.export(path, tmp_path)
    model = loader(tmp_path)["Model"]
    assert model().target == TARGETS[0]
    for target in TARGETS:
        expected = lw.load(path, target=target).run(inputs).values()
        assert_same_bits(model(target=target).run(inputs).values(), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "precision"),
    [("micro_speech_int8.tflite", None), ("micro_mnist_lstm_f32.tflite", "16-bit")],
)
def test_c_gives_the_bits_of_load(zoo, tmp_path, file, precision):
    path, inputs = zoo(file), list(zoo.inputs(file).values())
    lw.export(path, tmp_path, precision=precision)
    build_runner(tmp_path)
    commands = [["./run"], *[[*VALGRIND, "./run"]] * bool(shutil.which("valgrind"))]
    for command in commands:
        types = [x.dtype for x in lw.load(path).outputs]
        got, target = run_program(tmp_path, inputs, types, command=command, threads=2, runs=2)
        model = lw.load(path, target=target, precision=precision)
        assert_same_bits(got, [model(*inputs) for _ in range(2)][1:])


@pytest.mark.slow
@pytest.mark.skipif("avx512" not in TARGETS or not shutil.which("valgrind"), reason="no such CPU")
def test_a_cpu_that_lacks_the_instructions(tmp_path):
    """valgrind's has no AVX-512."""
    export_table(tmp_path, target="avx512")
    build_runner(tmp_path)
    _, said = run_program(tmp_path, [], [], command=[*VALGRIND, "./run"])
    assert said == "status 4: this CPU lacks avx512f, which target avx512 needs"


@pytest.mark.slow
def test_the_example_in_c(zoo, tmp_path):
    lw.export(zoo("mobilenet_v1_025_128_u8.tflite"), tmp_path, target=TARGETS[-1])
    flags = ["-Wall", "-Werror", "-I.", "libmodel.a", "-pthread", "-o", "classify"]
    output_of("cc", EXAMPLES / "classify.c", *flags, cwd=tmp_path)
    files = ["model.weights", zoo("imagenet_labels.txt"), zoo("cat.bmp")]
    assert "cat" in output_of("./classify", *files, cwd=tmp_path)


def test_a_fixed_shape_and_a_python_without_lanewise(tmp_path):
    export_table(tmp_path, shapes={"at": (2,)})
    command = [sys.executable, HERE / "run.py"]
    (rows,), _ = run_program(tmp_path, [np.array([1, 0])], ["float32"], command=command)
    assert rows.tolist() == [[4, 6], [0, 2]]
    names = loader(tmp_path)
    assert names["Model"]().outputs[0].shape == (2, 2)
    with pytest.raises(names["Error"], match=r"shape \(1\), but the model takes \(2\)"):
        names["Model"]().run({"at": [0]})


def test_shapes_that_the_graph_for_all_sizes_does_not_take(tmp_path):
    model = onnx_model("g (float[a] x, float[b] y) => (float[c] z) {z = Add(x, y)}")
    inputs = {"x": noise(3), "y": noise(1)}
    lw.export(model, tmp_path / "open", target=TARGETS[-1])
    with pytest.raises(ValueError, match=r"don't go together .* \(3\) \(1\)"):
        loader(tmp_path / "open")["Model"]().run(inputs)
    lw.export(model, tmp_path, target=TARGETS[-1], shapes={"x": [3], "y": [1]})
    assert_same_bits(loader(tmp_path)["Model"]().run(inputs).values(), [sum(inputs.values())])
    with pytest.raises(lw.Error, match="broadcast"):
        lw.export(model, tmp_path, shapes={"x": [3], "y": [2]})


def test_an_input_that_holds_sizes_is_named_as_the_one_to_fix(tmp_path):
    model = onnx_model("g (float[6] x, int64[2] s) => (float[a, b] y) {y = Reshape(x, s)}")
    with pytest.raises(lw.UnsupportedError, match=r"fix the value of 's'$"):
        lw.export(model, tmp_path)


@on_linux
def test_a_process_never_runs_an_earlier_exports_code(tmp_path):
    lw.export(lw.trace(lw.exp, noise(2)), tmp_path, target=TARGETS[-1])
    loader(tmp_path)["Model"]()
    lw.export(lw.trace(lw.tanh, noise(2)), tmp_path, target=TARGETS[-1])
    with pytest.raises(ValueError, match=r"another export.*restart Python"):
        loader(tmp_path)["Model"]()


@pytest.mark.parametrize("name", ["MODEL_V2", "model_v2", "Model"])
def test_the_header_declares_the_librarys_functions(name):
    header = sources.template("model.h", name, summary="", inputs=1, outputs=1)
    assert all(f"{function}(" in header for function in sources.functions(name).values())


def test_steps_on_numpy_are_named(tmp_path):
    model = onnx_model("g (float[2, 2] x) => (float y) {d = Det(x) y = Relu(d)}")
    with pytest.raises(lw.UnsupportedError, match=r"run on NumPy: Det[^,]*$"):
        lw.export(model, tmp_path / "new")
    with pytest.raises(lw.UnsupportedError, match="input 'x' is a string"):
        lw.export(onnx_model("g (string[1] x) => (string[1] y) {y = Identity(x)}"), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"name": "../up"}, "must do for one in C"),
        ({"platform": "linux"}, "no platform"),
        ({"platform": "linux-arm64", "target": "avx2"}, "no target 'avx2': it has neon"),
        ({"platform": "linux-x86_64", "target": "avx2-other"}, "no optional feature"),
        ({"target": []}, "empty"),
        ({"target": 5}, "must be a name"),
        ({"target": "gpu"}, "no target 'gpu'"),
        ({"shapes": {"other": [1]}}, "keys among"),
        ({"shapes": {"at": [-1]}}, "must list sizes"),
        ({"shapes": {"at": [1, 1]}}, "the model takes"),
        ({"values": {"at": [0.5]}}, "float64"),
    ],
)
def test_wrong_arguments(tmp_path, options, words):
    with pytest.raises(lw.ArgumentError, match=words):
        export_table(tmp_path, **options)


def test_a_missing_linker_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(toolchain, "find_spec", lambda _: None)
    with pytest.raises(lw.UnsupportedError, match=r"lanewise\[export\]"):
        lw.export(TABLE, tmp_path, platform="windows-x86_64")


def test_only_its_own_files_are_replaced_and_only_whole(tmp_path, monkeypatch):
    def contents():
        return {x.name: x.read_bytes() for x in tmp_path.iterdir()}

    (tmp_path / "notes.txt").write_text("mine")
    export_table(tmp_path, shapes={"at": [1]})
    (tmp_path / "model.weights").write_text("damaged")
    export_table(tmp_path)
    before, copies = contents(), iter([shutil.copyfileobj] * 2)
    assert before["notes.txt"] == b"mine"

    def fill_the_disk(source, stream):
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(installing.shutil, "copyfileobj", lambda *x: next(copies, fill_the_disk)(*x))
        with pytest.raises(lw.ArgumentError, match="No space left"):
            export_table(tmp_path, shapes={"at": [1]})
    assert contents() == before

    (tmp_path / "model.py").write_text("mine too")
    with pytest.raises(lw.ArgumentError, match=r"model\.py is there already"):
        export_table(tmp_path)
    assert contents() == before | {"model.py": b"mine too"}


def test_generations_of_a_target():
    linux, mac = PLATFORMS["linux-arm64"], PLATFORMS["macos-arm64"]
    assert [(x.name, x.features) for x in linux.generations("neon", "float32")] == [
        ("neon", ("neon", "dotprod")),
        ("neon-dotprod", ("neon",)),
    ]
    assert len(linux.generations("neon", "16-bit")) == 3
    assert [x.features for x in mac.generations("neon", "16-bit")] == [("neon", "dotprod")]
