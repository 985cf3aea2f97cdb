"""What `lanewise compile` leaves in the cache is all that an interpreter needs."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.api.engine import Engine
from lanewise.cli.commands import precompile
from lanewise.compat.litert import Interpreter
from lanewise.formats.tflite.assembler import Assembler
from tests.compat.test_litert import accumulator, noise, sharing
from tests.formats.tflite.models import Draw, OneOperator, const, given, state


def recurrent():
    draw = Draw("recurrent")
    weights = (const(draw.floats(*shape)) for shape in ((4, 2), (4, 4), (4,)))
    operands = [given(draw.floats(1, 2)), *weights, state((1, 4))]
    return OneOperator("RNN", operands, ["float32"]).to_bytes()


def planned_for_each_shape():
    """Which axes are squeezed away depends on the open size."""
    model = Assembler()
    main = model.subgraph()
    x, y = main.tensor((2, -1), "float32"), main.tensor((2,), "float32")
    main.operator("SQUEEZE", [x], [y])
    main.connect([x], [y])
    return model.to_bytes()


MODELS = {
    "no state": lambda: OneOperator("NEG", [given(np.ones(3, "f"))], ["float32"]).to_bytes(),
    "a variable tensor": recurrent,
    "signatures with one variable": accumulator,
    "a signature that can't run": lambda: sharing(a=(7, False), b=(50, True)),
    "a plan for each shape": planned_for_each_shape,
}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE", str(tmp_path / "cache"))
    return lambda: sorted((tmp_path / "cache").glob("*/*"))


def results(make, path):
    interpreter = make(str(path))
    interpreter.allocate_tensors()
    for _ in range(2):
        for x in interpreter.get_input_details():
            interpreter.set_tensor(x["index"], noise(x))
        interpreter.invoke()
        yield interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    for key in sorted(interpreter.get_signature_list().keys() - {"save"}) * 2:
        runner = interpreter.get_signature_runner(key)
        yield from runner(**{k: noise(x) for k, x in runner.get_input_details().items()}).values()


@pytest.mark.parametrize("kind", MODELS)
def test_after_compile_nothing_is_planned_or_stored(kind, cache, tmp_path, monkeypatch):
    theirs = pytest.importorskip("ai_edge_litert.interpreter")
    path = tmp_path / "model.tflite"
    path.write_bytes(MODELS[kind]())
    precompile.command([path])
    entries = cache()
    monkeypatch.setattr(Engine, "_build", lambda *_: pytest.fail("it planned"))
    runs = (results(each, path) for each in (Interpreter, theirs.Interpreter))
    for found, expected in zip(*runs, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert cache() == entries


def test_load_shares_the_interpreter_s_plan(cache):
    Interpreter(model_content=recurrent()).allocate_tensors()
    plans = [entry for entry in cache() if entry.name.startswith("plan")]
    lw.load(recurrent())
    assert [entry for entry in cache() if entry.name.startswith("plan")] == plans
    assert len(plans) == 1
