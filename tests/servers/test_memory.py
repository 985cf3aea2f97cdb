"""Running out of memory is an error of ours, after which everything still works."""

import resource
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from tests.processes import forks, in_a_fork, on_linux

pytestmark = [on_linux, forks]

SIDE = 1 << 13
COLUMN, ROW = np.ones((SIDE, 1), np.float32), np.ones((1, SIDE), np.float32)
#: Half of what their product takes.
SPARE_BYTES = 2 * SIDE * SIDE


def outcome_when_short(work):
    """The name of what `work` raises in a process that has just `SPARE_BYTES` to spare."""

    def child():
        pages = int(Path("/proc/self/statm").read_text().split()[0])
        limit = pages * resource.getpagesize() + SPARE_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        try:
            work()
        except Exception as error:
            return type(error), lw.add(ROW, ROW).sum()
        return None

    lw.add(ROW, ROW)
    return in_a_fork(child)


def assert_out_of_memory(work):
    assert outcome_when_short(work) == (lw.OutOfMemoryError, 2 * SIDE)


def unwritten():
    """A large array, which takes no memory as long as nothing touches it."""
    return np.empty((SIDE, SIDE), np.float32)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a * b,
        lambda a, b: lw.softmax(a * b).sum(),
        lambda a, b: a.astype(float) @ b.astype(float),
    ],
    ids=["the result", "the arena", "a step on NumPy"],
)
def test_a_model(function):
    model = lw.trace(function, COLUMN, ROW)
    assert_out_of_memory(lambda: model(COLUMN, ROW))


def test_a_repeated_run():
    """It goes straight into native code."""
    model, function = lw.trace(lw.multiply, COLUMN, ROW), lw.jit(lambda a, b: a * b)
    for call in (model, function, lw.multiply):
        call(COLUMN, ROW)
        assert_out_of_memory(lambda call=call: call(COLUMN, ROW))


def test_an_input_that_has_to_be_copied():
    x = unwritten()
    model = lw.trace(lambda x: x.sum(), x)
    assert_out_of_memory(lambda: model(x.T))


@pytest.mark.parametrize(
    "operator",
    [
        lw.relu,
        lw.softmax,
        lambda x: lw.relu(x[::-1]),
        lambda x: lw.split_v(x, [1, -1], copy=True),
    ],
)
def test_an_operator(operator):
    operator(ROW.T)
    x = unwritten()
    assert_out_of_memory(lambda: operator(x))


def test_a_load(tmp_path):
    with (tmp_path / "large.tflite").open("wb") as file:
        file.truncate(3 << 29)  # Free-threaded Python has 1 GiB of addresses in reserve.
    load = lw.load
    assert_out_of_memory(lambda: load(tmp_path / "large.tflite"))
