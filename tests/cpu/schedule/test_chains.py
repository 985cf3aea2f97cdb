"""Layers that go through an image row by row give what they give one after the other."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lanewise.cpu.schedule.chains import Chain
from lanewise.graph.dims import symbol
from lanewise.graph.interpreter import interpret
from lanewise.llvm.code import counts
from lanewise.ops.activations import relu6
from lanewise.ops.arithmetic import add
from lanewise.ops.convolution import Conv
from lanewise.ops.pooling import MaxPool
from lanewise.ops.windows import Window
from tests.support import TARGETS, assert_close, check, compiled, graph_of, kernels_of, noise


@pytest.fixture
def _always_chained(monkeypatch):
    monkeypatch.setattr(Chain, "gain", lambda self, target: len(self.nodes) ** 2)


def bottleneck(size, stride, dilation=1):
    def build(b, x):
        windows = tuple(Window.same(n, size, stride, dilation) for n in x.shape[1:3])
        points = (Window(1),) * 2
        y = b.apply(relu6, b.apply(Conv(points), x, noise(24, 1, 1, 8), noise(24)))
        y = b.apply(relu6, b.apply(Conv(windows, 24), y, noise(24, size, size, 1)))
        y = b.apply(Conv(points), y, noise(8, 1, 1, 24))
        return b.apply(add, y, x if stride == 1 else b.apply(MaxPool(windows), x))

    return build


@pytest.mark.usefixtures("_always_chained")
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("window", "height"), [((3, 1), 1), ((3, 2), 41), ((5, 1, 2), 70)])
def test_a_chain_is_right_and_the_same_on_any_threads(target, window, height):
    x, build = noise(2, height, 29, 8), bottleneck(*window)
    assert "chain" in kernels_of(build, x, target=target)
    alone, shared = (check(build, x, target=target, threads=n)[0] for n in (1, 3))
    np.testing.assert_array_equal(alone, shared)


def test_only_a_large_image_is_chained():
    assert "chain" not in kernels_of(bottleneck(3, 1), noise(1, 8, 8, 8))
    assert kernels_of(bottleneck(3, 1), noise(1, 256, 256, 8)) == ["chain"]


@pytest.mark.parametrize("target", TARGETS)
def test_open_sides_are_compiled_once_and_run_from_eight_threads(target):
    def build(b, x):
        stem = Conv((Window(3, 2, before=1, after=1),) * 2)
        y = bottleneck(3, 1)(b, b.apply(stem, x, noise(8, 3, 3, 3)))
        wide = b.apply(Conv((Window(1),) * 2), y, noise(16, 1, 1, 8))
        return b.apply(Conv((Window(3, before=1, after=1),) * 2), wide, noise(16, 3, 3, 16))

    pictures = [noise(1, *sides, 3) for sides in ((5, 3), (64, 47), (131, 200))]
    graph = graph_of(build, pictures[0], shapes=[(1, symbol("height"), symbol("width"), 3)])
    executable = compiled(graph, target, threads=2)
    executable.run(pictures[:1])
    before = counts.compiled + counts.read
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(lambda x: executable.run([x])[0], pictures * 16))
    assert counts.compiled + counts.read == before
    for at, x in enumerate(pictures):
        assert_close(results[at], interpret(graph, [x])[0], 1e-4)
        assert all(np.array_equal(y, results[at]) for y in results[at :: len(pictures)])
