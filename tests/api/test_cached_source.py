import os
import pickle
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lanewise as lw
from lanewise.api import cached_source, originals
from lanewise.api.engine import Engine
from lanewise.compat.litert import Interpreter
from lanewise.compat.onnxruntime import InferenceSession
from lanewise.formats.custom import USER_OPERATORS
from lanewise.llvm import build
from lanewise.runtime import machine, plans
from tests.api.small_models import ROWS, WEIGHTS, running_sum, scaled, scaling
from tests.formats.onnx.models import from_text
from tests.formats.tflite.models import OneOperator, given, ints
from tests.processes import python

X = ROWS[0]

#: What each model shows, with its text, its inputs and its result.
KINDS = {
    "a size that the data decides": (
        "g (float[4] x) => (int64[1, n] y) {t = Relu(x)  y = NonZero(t)}",
        [X],
        [[0, 2]],
    ),
    "an elementwise step on NumPy": (
        "g (double[4] x) => (double[4] y) {y = Tanh(x)}",
        [X.astype(float)],
        np.tanh(X.astype(float)),
    ),
    "a branch between shapes": (
        """g (float[4] x) => (float[n] y) {
            top = ReduceMax<keepdims = 0>(x)  low = ReduceMin<keepdims = 0>(x)
            differ = Greater(top, low)
            y = If(differ) <then_branch = a () => (float[n] p) {p = Concat<axis = 0>(x, x)},
                            else_branch = b () => (float[n] q) {q = Neg(x)}>}""",
        [X],
        np.tile(X, 2),
    ),
    "an input that steers": (
        "g (float[2, 4] x, int64[1] axes) => (float[n] y) {y = ReduceSum<keepdims = 0>(x, axes)}",
        [ROWS, np.int64([1])],
        ROWS.sum(1),
    ),
    "a size that must be known": (
        "g (float[a, b] x) => (float[n] y) {y = Squeeze(x)}",
        [ROWS[:1]],
        X,
    ),
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE", str(tmp_path / "cache"))
    yield tmp_path / "cache"
    USER_OPERATORS.clear()


@pytest.fixture
def work(monkeypatch):
    """Notes each time that a file is parsed or a plan is built."""
    done = []

    def note(owner, name, word):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *x, **y: done.append(word) or real(*x, **y))

    note(cached_source, "read_model", "parse")
    note(Engine, "_build", "plan")
    return done


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model.onnx").write_bytes(scaling())
    return tmp_path / "model.onnx"


def flip_bits(folder, pattern="*"):
    for entry in folder.glob(f"models/{pattern}"):
        contents = bytearray(entry.read_bytes())
        contents[-100] ^= 1
        with entry.open("r+b") as file:
            file.write(contents)


@pytest.mark.parametrize("kind", KINDS)
def test_a_second_load_neither_parses_nor_plans(work, kind):
    text, inputs, expected = KINDS[kind]
    for _ in range(2):
        work.clear()
        assert_allclose(lw.load(from_text(text))(*inputs), expected, rtol=1e-12)
    assert work == []


def test_a_plan_serves_any_threads_and_starts_from_a_fresh_state(work):
    lw.load(running_sum(), threads=1)(X)
    model = lw.load(running_sum(), threads=2)
    assert_array_equal([model(X), model(X)], [X, 2 * X])
    assert (work, model._engine.general().whole.linked.machine.threads) == (["parse", "plan"], 2)


def test_what_needs_the_graph_parses_once(work):
    lw.load(scaling())
    work.clear()
    model = lw.load(scaling())
    model.profile({"x": ROWS}, repeats=1)
    pickle.loads(pickle.dumps(model))
    session = InferenceSession(scaling())
    assert work == []
    assert_array_equal(model.run({"x": ROWS}, ["scaled"])["scaled"], ROWS * WEIGHTS)
    assert model.source.metadata.graph_name == "g"
    assert work == ["plan", "parse"]
    assert session.get_modelmeta().graph_name == "g"


def test_the_interpreter_plans_once(work):
    data = OneOperator("NEG", [given(X)], ["float32"], {}).to_bytes()
    for _ in range(2):
        interpreter = Interpreter(model_content=data)
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], X)
        interpreter.invoke()
        assert_array_equal(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]), -X)
    assert work == ["parse", "plan"]


@pytest.mark.parametrize("seed", [0, 7])
def test_random_numbers_repeat_only_with_a_seed(work, seed):
    stated = f", seed = {seed}.0" if seed else ""
    text = f"g () => (float[4] y) {{y = RandomUniform<shape = [4]{stated}>()}}"
    tflite = OneOperator("RANDOM_UNIFORM", [ints([4])], ["float32"], {"seed": seed})
    for data in (from_text(text), tflite.to_bytes()):
        draws = {lw.load(data)().tobytes() for _ in range(3)}
        assert len(draws) == (1 if seed else 3)
    assert work.count("plan") == 2


def test_a_type_that_numpy_lacks_is_the_same_on_each_load():
    data = from_text("g (bfloat16[4] x) => (float[4] y) {y = Cast<to = 1>(x)}")
    for _ in range(2):
        model = lw.load(data)
        assert_array_equal(model(X.astype(model.inputs[0].dtype)), X)


def test_a_file_replaced_under_the_same_name_size_and_time_is_another_model(path):
    old, status = lw.load(path), path.stat()
    path.write_bytes(scaling(-WEIGHTS))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_array_equal(lw.load(path)(ROWS), scaled(ROWS, -WEIGHTS))
    assert_array_equal(old(ROWS), scaled(ROWS))


def test_external_data_is_part_of_the_model(path, work):
    beside = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(onnx.load_from_string(scaling()), path, **beside)
    lw.load(path)
    old = lw.load(path)
    assert work == ["parse", "plan"]
    path.with_name("weights").write_bytes((-WEIGHTS).tobytes())
    assert_array_equal(lw.load(path)(ROWS), scaled(ROWS, -WEIGHTS))
    path.with_name("weights").unlink()
    with pytest.raises(lw.ModelError, match="tensor 'w' lies in the file 'weights'"):
        lw.load(path)
    with pytest.raises(lw.ModelError, match="load the model by its path"):
        lw.load(path.read_bytes())
    assert_array_equal(pickle.loads(pickle.dumps(old))(ROWS), scaled(ROWS))


def test_a_large_file_is_let_go_and_still_outlasts_any_one_loss(path, cache, monkeypatch):
    def inner(model):
        return model.run({"x": ROWS}, ["scaled"])["scaled"]

    monkeypatch.setattr(originals, "_MOST_HELD_BYTES", 0)
    monkeypatch.setattr(plans, "_MOST_WRITES", 1)
    models = [lw.load(path) for _ in range(2)]
    assert all(model._source._file._data is None for model in models)
    path.write_bytes(scaling(-WEIGHTS))
    shutil.rmtree(cache)
    assert_array_equal([inner(model) for model in models], [ROWS * WEIGHTS] * 2)

    shutil.rmtree(cache)
    first, second = lw.load(path), lw.load(path)
    flip_bits(cache, "file_*")
    assert_array_equal(inner(first), ROWS * -WEIGHTS)
    path.write_bytes(scaling())
    with pytest.raises(lw.ModelError, match="has changed since it was loaded"):
        pickle.dumps(second)


@pytest.fixture
def large(tmp_path, monkeypatch):
    """Writes a model of 9 MB that multiplies by `factor`, with its weights inside or beside it."""

    def write(factor, *, beside=False):
        model = onnx.load_from_string(
            from_text("g (float[1, 1536] x) => (float[1, 1536] y) {t = MatMul(x, w)  y = Neg(t)}")
        )
        weights = np.full((1536, 1536), -factor / 1536, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
        (tmp_path / "weights").unlink(missing_ok=True)
        onnx.save(model, tmp_path / "large.onnx", save_as_external_data=beside, location="weights")
        time.sleep(0.06)  # Until then its times could hide a second write.
        return tmp_path / "large.onnx"

    monkeypatch.setenv("LANEWISE_CACHE_MB", "32")
    return write


def factor_of(model):
    return round(model(np.ones((1, 1536), np.float32))[0, 0])


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("beside", [False, True])
def test_a_warm_load_maps_the_weights_and_reads_none(large, cache, beside):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    path = large(2, beside=beside)
    cold, before = lw.load(path), bytes_read()
    warm = lw.load(path)
    assert bytes_read() - before < 1 << 20
    assert Path("/proc/self/maps").read_text().count(f"{cache}/models/plan_") == 2
    assert factor_of(cold) == factor_of(warm) == 2
    assert sum(x.stat().st_size for x in cache.glob("models/*")) < 10 << 20

    changed = path.with_name("weights") if beside else path
    status = changed.stat()
    old, new = (np.float32(-factor / 1536).tobytes() for factor in (2, 5))
    changed.write_bytes(changed.read_bytes().replace(old, new))
    os.utime(changed, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (factor_of(lw.load(path)), factor_of(warm)) == (5, 2)
    with pytest.raises(lw.ModelError, match="has changed since it was loaded"):
        pickle.dumps(warm)


def test_a_file_without_a_copy_outlasts_being_deleted(large):
    model = lw.load(path := large(2))
    path.unlink()
    assert factor_of(pickle.loads(pickle.dumps(model))) == 2


def test_a_model_too_large_for_the_cache_evicts_nothing(large, work, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_MB", "8")
    lw.load(scaling())
    assert factor_of(lw.load(large(2))) == 2
    work.clear()
    lw.load(scaling())
    assert work == []


def test_damage_harms_neither_a_loaded_model_nor_the_next(cache, work):
    lw.load(scaling())
    loaded = lw.load(scaling())
    flip_bits(cache)
    for model in (loaded, lw.load(scaling()), lw.load(scaling())):
        assert_array_equal(model(ROWS), scaled(ROWS))
    assert work == ["parse", "plan"] * 2


@pytest.mark.parametrize("fault", ["others can write", "it is a file", "there is no room"])
def test_a_model_runs_without_a_cache(cache, monkeypatch, fault):
    if fault == "others can write":
        cache.mkdir()
        cache.chmod(0o777)
    elif fault == "it is a file":
        cache.touch()
    else:
        monkeypatch.setenv("LANEWISE_CACHE_MB", "0")
    assert_array_equal(lw.load(scaling())(ROWS), scaled(ROWS))
    assert not list(cache.glob("*/*"))


def test_without_cache_no_weights_reach_the_disk(cache):
    pickle.loads(pickle.dumps(lw.load(scaling(), cache=False)))
    assert not list(cache.glob("models/*"))


def test_a_model_that_is_planned_for_each_size_writes_only_some_plans(cache, monkeypatch):
    monkeypatch.setattr(plans, "_MOST_WRITES", 2)
    model = lw.load(from_text(KINDS["a size that must be known"][0]))
    for rows in (ROWS[:1], ROWS, ROWS[:, :1]):
        assert_array_equal(model(rows), rows.squeeze())
    assert len(list(cache.glob("models/plan_*"))) == 2


def test_a_users_operator_is_never_cached():
    data = OneOperator("Mine", [given(X)], ["float32"], {}, b"").to_bytes()
    for factor in (2.0, 3.0):
        lw.custom_op("Mine")(lambda x, factor=factor: x * factor)
        assert_array_equal(lw.load(data)(X), X * factor)
    USER_OPERATORS.clear()
    with pytest.raises(lw.UnsupportedError, match="Mine"):
        lw.load(data)


def test_all_that_decides_a_plan_is_in_its_key(work, monkeypatch):
    def plans_made(**settings):
        work.clear()
        lw.load(scaling(), **settings)
        return work.count("plan")

    assert [plans_made(), plans_made(threads=3), plans_made(fallback=False)] == [1, 0, 1]
    with lw.configure(limits={"rank": 1}), pytest.raises(lw.ModelError, match="rank"):
        plans_made()
    with monkeypatch.context() as changed:
        changed.setattr(machine, "verified", lambda wanted: replace(wanted, l2_bytes=12345))
        assert plans_made() == 1
    monkeypatch.setattr(plans, "build_of", lambda packages: "another version")
    assert plans_made() == 1


def test_the_build_is_told_by_the_source_and_the_compiler(tmp_path, monkeypatch):
    def digest():
        monkeypatch.setattr(build, "_source_of", source_of)
        return build.build_of.__wrapped__(("passes",))

    source_of, nested = build._source_of.__wrapped__, tmp_path / "passes/inner/rule.py"
    monkeypatch.setattr(build, "__file__", str(tmp_path / "llvm/build.py"))
    digests = [digest()]  # As in a frozen program, there is no source.
    nested.parent.mkdir(parents=True)
    for text in ("old", "new"):
        nested.write_text(text)
        digests.append(digest())
    monkeypatch.setattr(build, "llvm_version", lambda: "99")
    assert len({*digests, digest(), digest()}) == 4


FIRST_RESULT = """
import os, sys, numpy as np, lanewise as lw
from lanewise.llvm import build, code
if sys.argv[2:]:  # Another user may not be able to read this Python's files, so they come first.
    lw.load, build.build_of(build.PLANNED)
    if os.geteuid() == 0:
        os.setuid(65534)
rows = np.ones((100_000, 4), "float32")
model = lw.load(sys.argv[1], threads=2)
assert model(rows)[-1].tolist() == [2, 3, 4, 5]
heavy = {"onnx", "flatbuffers", "lanewise.ops", "lanewise.passes", "lanewise.formats.onnx.reader"}
print(code.counts.compiled, *heavy & set(sys.modules))
"""


def test_after_compile_another_user_starts_from_the_read_only_cache(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:
        image = Path(folder)
        model = image / "model.onnx"
        model.write_bytes(scaling())
        monkeypatch.setenv("LANEWISE_CACHE", str(image / "cache"))
        command = "from lanewise.cli.app import main; main()"
        assert "compiled" in python(command, "compile", model, "--threads", "1").stdout
        files = sorted(image.rglob("*"))
        image.chmod(0o755)
        for each in files:
            each.chmod(each.stat().st_mode & ~0o222)
        assert python(FIRST_RESULT, model, "as another user").stdout == "0\n"
        assert sorted(image.rglob("*")) == files


@pytest.mark.slow
def test_many_processes_fill_one_cache(path, cache):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: python(FIRST_RESULT, path), range(4)))
    assert python(FIRST_RESULT, path).stdout == "0\n"
    assert {entry.suffix for entry in cache.glob("*/*")} == {".lanewise"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "file",
    ["silero_vad.onnx", "mww_okay_nabu_int8.tflite", "minilm_l6.onnx", "tiny_vww_f32.tflite"],
)
def test_a_second_process_gives_the_same_bits_and_compiles_nothing(zoo, tmp_path, file):
    program = """
import hashlib, sys, numpy as np, lanewise as lw
from lanewise.llvm.code import counts
model, inputs = lw.load(sys.argv[1]), dict(np.load(sys.argv[2]))
results = [x.tobytes() for _ in range(2) for x in model.run(inputs).values()]
is_light = not {"onnx", "lanewise.passes"} & set(sys.modules)
print(hashlib.sha256(b"".join(results)).hexdigest(), counts.compiled > 0, is_light)
"""
    np.savez(tmp_path / "inputs.npz", **zoo.inputs(file))
    cold, warm = (python(program, zoo(file), tmp_path / "inputs.npz").stdout for _ in range(2))
    assert (cold.split()[1], warm.split()) == ("True", [cold.split()[0], "False", "True"])
