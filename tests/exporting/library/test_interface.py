"""The C interface, the Python file, and what they do with bad input."""

import os
import shutil
import sys
import threading

import numpy as np
import pytest

import lanewise as lw
from lanewise.exporting.library.platforms import PLATFORMS
from lanewise.exporting.library.sources import TEMPLATES
from lanewise.lang.families import FAMILIES
from tests.exporting.library.support import (
    HERE,
    TABLE,
    VALGRIND,
    assert_same_bits,
    loader,
    needs_cc,
    onnx_model,
    output_of,
    with_awkward_names,
)
from tests.formats.tflite.models import OneOperator, const, given, state
from tests.processes import in_a_fork
from tests.support import TARGETS, noise

pytestmark = needs_cc
#: One that valgrind can run.
MODEST = TARGETS[-1]


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    """A folder with the libraries `table` and `add`."""
    folder, one = tmp_path_factory.mktemp("two"), np.ones((1, 1), np.float32)
    operands = [given(one), const(one), const(one), const(0 * one[0]), state((1, 1))]
    lw.export(
        OneOperator("RNN", operands, ["float32"]).to_bytes(), folder, name="add", target=MODEST
    )
    lw.export(TABLE, folder, name="table", target=MODEST)
    return folder


def test_two_models_in_one_program(two):
    """With every member of both archives, which must have no symbol in common."""
    flags = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-I.", "-pthread"]
    archives = ["libtable.a", "libadd.a"]
    if sys.platform == "linux":
        archives = ["-Wl,--whole-archive", *archives, "-Wl,--no-whole-archive"]
        flags += ["-DCOUNTS_ALLOCATIONS", "-Wl,--wrap=calloc"]
    output_of("cc", *flags, HERE / "interface.c", *archives, "-o", "interface", cwd=two)
    output_of(*(VALGRIND if shutil.which("valgrind") else ()), "./interface", cwd=two)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads ELF")
def test_it_needs_only_the_c_library_and_shows_only_its_interface(two):
    lines = output_of("objdump", "-p", two / "libtable.so").splitlines()
    needed = {line.split()[1] for line in lines if "NEEDED" in line}
    assert needed <= {"libc.so.6", "libpthread.so.0"}
    symbols = output_of("nm", "-D", "--defined-only", "--format=posix", two / "libtable.so")
    assert {line[:6] for line in symbols.splitlines()} == {"table_"}


def test_the_python_file(two):
    names = loader(two, "table")
    model = names["Model"]()
    assert (model.inputs[0][:3], model.target) == (("at", (None,), np.int64), MODEST)
    for at in ([2, 0], np.array([1, 9, 1], ">i8")[::2], np.zeros(0, np.int64)):
        expected = 2 * np.arange(6, dtype=np.float32).reshape(3, 2)[at]
        assert_same_bits([model.run({"at": at})["rows"]], [expected])
    for inputs, words in [
        ({"at": [3]}, "Gather"),
        ({"at": [[0]]}, "has 2 axes"),
        ({"at": [0.5]}, "float64"),
        ({"at": np.zeros(1, np.int32)}, "int32"),
        ({"other": [0]}, "takes a dict of"),
    ]:
        with pytest.raises(names["Error"], match=words):
            model.run(inputs)
    with pytest.raises(names["Error"], match="no target 'other'"):
        names["Model"](target="other")


def test_states_and_threads_in_python(two):
    model = loader(two, "add")["Model"]()
    one = {model.inputs[0].name: [[1]]}
    callers = [threading.Thread(target=lambda: [model.run(one) for _ in range(50)]) for _ in "ab"]
    for step in (threading.Thread.start, threading.Thread.join):
        [*map(step, callers)]
    assert [*model.run(one).values()] == [101]
    model.reset()
    assert [*model.run(one).values()] == [1]


def test_any_damage_to_the_weights_is_told(two, tmp_path):
    names, whole = loader(two, "table"), (two / "table.weights").read_bytes()
    flipped = [
        whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :]
        for at in range(0, len(whole), 7)
    ]
    foreign = (two / "add.weights").read_bytes()
    for data in [b"", whole[:10], whole[:-1], whole + b"\0", foreign, *flipped]:
        (tmp_path / "weights").write_bytes(data)
        with pytest.raises(names["Error"], match="weights can't be used") as caught:
            names["Model"](weights=tmp_path / "weights")
        assert caught.value.status == names["BAD_WEIGHTS"]
    for path, words in [(tmp_path / "none", "No such file"), (tmp_path, "not a file")]:
        with pytest.raises(names["Error"], match=words):
            names["Model"](weights=path)


def test_names_stay_text(tmp_path):
    model, name = with_awkward_names()
    lw.export(model, tmp_path, target=MODEST)
    output_of("cc", "-std=c99", "-Wall", "-Werror", "-fsyntax-only", tmp_path / "model.h")
    assert (tmp_path / "model.h").read_text().replace("\n", "").isprintable()
    names = loader(tmp_path)
    assert names["Model"]().run({name: [1]})[name + "2"].tolist() == [[4, 6]]
    with pytest.raises(names["Error"], match="#error") as caught:
        names["Model"]().run({name: [7]})
    assert str(caught.value).isprintable()


def test_threads_give_the_same_bits_and_end_with_their_model(tmp_path):
    weights, x = noise(256, 256), noise(200, 256)
    traced = lw.trace(lambda x: lw.relu(x @ weights), x)
    lw.export(traced, tmp_path, target=TARGETS[0])
    psutil = pytest.importorskip("psutil")
    before = psutil.Process().num_threads()
    models = [loader(tmp_path)["Model"](threads=3)]
    assert psutil.Process().num_threads() == before + 2
    results = [models[0].run({"x": x})["output"] for _ in range(20)]
    if hasattr(os, "fork"):
        in_a_fork(lambda: models.pop().run({"x": x}))
    models.clear()
    assert_same_bits(results, [traced(x)] * 20)


def test_a_loop_and_a_value_that_was_fixed(tmp_path):
    model = onnx_model("""g (float[2] x, int64 trips, float step) => (float[2] y) {
        y = Loop(trips, , x) <body = b (int64 i, bool go, float[2] a) => (bool on, float[2] c) {
            on = Identity(go) c = Add(a, step)
        }>
    }""")
    with lw.configure(limits={"loop_trips": 100}):
        lw.export(model, tmp_path, target=MODEST, values={"step": 0.5})
    names, inputs = loader(tmp_path), {"x": [1, 2], "trips": 4, "step": 0.5}
    assert names["Model"]().run(inputs)["y"].tolist() == [3, 4]
    for change, words in [({"trips": 101}, "has not ended"), ({"step": 1}, "another value")]:
        with pytest.raises(names["Error"], match=words):
            names["Model"]().run(inputs | change)


def test_every_feature_can_be_asked_for():
    asked = (TEMPLATES / "cpu.h").read_text()
    for platform in (x for x in PLATFORMS.values() if x.features is None):
        for family in map(FAMILIES.get, platform.families(None)):
            assert all(f'{{"{x}",' in asked for x in (*family.required, *family.optional))
