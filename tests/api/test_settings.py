"""`configure` in threads and tasks, and the limits that a model keeps."""

import asyncio
import contextlib
import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from lanewise.base import scopes
from lanewise.compat.litert import Interpreter
from lanewise.compat.onnxruntime import InferenceSession
from tests.api.small_models import ROWS, scaled, scaling
from tests.cli.models import echo
from tests.formats.onnx.models import from_text
from tests.support import TARGETS

X = np.linspace(-3, 3, 999, dtype=np.float32)
TIGHT = {"tensor_bytes": 4096}
MANY_ROWS = np.ones((1000, 4), np.float32)


@pytest.fixture(autouse=True)
def _own_defaults(monkeypatch):
    monkeypatch.delenv("LANEWISE_THREADS", raising=False)
    before = scopes.current().defaults
    yield
    scopes.current().defaults.is_replaced[0] = True
    scopes._defaults = scopes.Defaults(before.layers)


@pytest.fixture
def elsewhere():
    """Calls a function on a thread that is older than any block."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        yield lambda function, *args: pool.submit(function, *args).result()


def threads():
    return lw.load(scaling()).threads


def test_a_block_holds_for_its_own_thread(elsewhere):
    usual = threads()
    with lw.configure(threads=77):
        assert (threads(), elsewhere(threads)) == (77, usual)
    assert threads() == usual


def test_a_block_is_unseen_even_before_it_is_entered():
    usual, seen = threads(), []
    other = threading.Thread(target=lambda: seen.append(scopes.current().values().get("threads")))
    block = lw.configure(threads=77)
    block._layer.time += 60  # However slow this machine is.
    other.start()
    other.join(0.01)
    with block:
        other.join()
    assert (seen, threads()) == ([None], usual)


def test_tasks_have_their_own_blocks():
    async def work(count):
        with lw.configure(threads=count):
            await asyncio.sleep(0)
            return threads(), await asyncio.to_thread(threads)

    async def both():
        return await asyncio.gather(work(5), work(6))

    assert asyncio.run(both()) == [(5, 5), (6, 6)]


def test_blocks_may_end_out_of_turn():
    usual, first, second = threads(), contextlib.ExitStack(), contextlib.ExitStack()
    first.enter_context(lw.configure(threads=5, target="reference"))
    second.enter_context(lw.configure(threads=6))
    first.close()
    assert (threads(), lw.load(scaling()).target) == (6, TARGETS[0])
    second.close()
    assert threads() == usual


@pytest.mark.parametrize("kept", [[], None], ids=["kept as a prompt does", "dropped"])
def test_a_plain_call_sets_the_defaults_of_all_threads(elsewhere, kept):
    lw.configure(threads=5) if kept is None else kept.append(lw.configure(threads=5))
    assert (elsewhere(threads), threads()) == (5, 5)


def test_a_plain_call_outlasts_a_block_and_shows_through_it(elsewhere):
    with lw.configure(threads=5):
        elsewhere(lambda: lw.configure(threads=6, target="reference") and None)
        assert (threads(), lw.load(scaling()).target) == (5, "reference")
    assert threads() == 6


def test_plain_calls_do_not_pile_up():
    for count in range(1, 100):
        lw.configure(threads=count)
    assert (threads(), len(scopes.current().defaults.layers)) == (99, 2)


@pytest.mark.parametrize("function", [lw.tanh, lw.sin, lw.jit(lambda x: lw.tanh(x))])
def test_a_remembered_call_serves_only_its_own_settings(function, elsewhere):
    def twice():
        return {function(X).tobytes(), function(X).tobytes()}

    compiled = twice()
    with lw.configure(target="reference"):
        exact = twice()
        assert [elsewhere(twice), twice(), elsewhere(twice)] == [compiled, exact, compiled]
    assert twice() == compiled != exact
    elsewhere(lambda: lw.configure(target="reference") and None)
    assert twice() == exact


def test_an_operator_follows_the_limits_on_a_shape_that_it_has_seen():
    lw.add(MANY_ROWS, 1)
    with lw.configure(limits=TIGHT), pytest.raises(lw.LimitError, match="tensor_bytes"):
        lw.add(MANY_ROWS, 1)


USES = {
    "call": lambda model: model(MANY_ROWS),
    "inner tensor": lambda model: model.run({"x": MANY_ROWS}, ["scaled"]),
    "profile": lambda model: model.profile({"x": MANY_ROWS}),
    "prepare": lambda model: lw.prepare(model, MANY_ROWS),
    "clone": lambda model: model.clone()(MANY_ROWS),
    "copy": lambda model: copy.deepcopy(model)(MANY_ROWS),
    "pickle": lambda model: pickle.loads(pickle.dumps(model))(MANY_ROWS),
}


@pytest.mark.parametrize("target", [TARGETS[0], "reference"])
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_model_keeps_its_limits(use, target, elsewhere):
    with lw.configure(limits=TIGHT):
        model = lw.load(scaling(), target=target)
    with pytest.raises(lw.OutOfMemoryError, match="limit tensor_bytes = 4,096"):
        elsewhere(use, model)
    np.testing.assert_array_equal(model(ROWS), scaled(ROWS))


def test_later_limits_leave_a_model_alone():
    model = lw.load(scaling())
    with lw.configure(limits=TIGHT):
        np.testing.assert_array_equal(model(MANY_ROWS), scaled(MANY_ROWS))


@pytest.mark.parametrize("target", [TARGETS[0], "reference"])
def test_a_session_keeps_its_limit_on_loops(target):
    text = """g (int64 n, float[1] x) => (float[1] y) {
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[1] s) => (bool d, float[1] t) {
            d = Identity(c)  t = Neg(s)
        }>
    }"""
    with lw.configure(target=target, limits={"loop_trips": 10}):
        session = InferenceSession(from_text(text))
    assert session.run(None, {"n": np.array(3), "x": X[:1]}) == [-X[:1]]
    with pytest.raises(lw.LimitError, match="loop_trips = 10 "):
        session.run(None, {"n": np.array(11), "x": X[:1]})


def test_an_interpreter_keeps_its_limits(elsewhere):
    with lw.configure(limits=TIGHT):
        interpreter = Interpreter(model_content=echo((1, 4)))
    interpreter.allocate_tensors()
    interpreter.resize_tensor_input(0, MANY_ROWS.shape)
    with pytest.raises(lw.Error, match="limit tensor_bytes = 4,096"):
        elsewhere(interpreter.allocate_tensors)
