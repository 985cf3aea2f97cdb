"""Layers of any geometry among views and other steps, with a narrow arithmetic forced on them."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from lanewise.api.backends import compile
from lanewise.cpu.precision import options
from lanewise.graph.dims import symbol
from lanewise.graph.interpreter import interpret
from lanewise.lang.dots import narrow_dots
from lanewise.lang.host import find_target
from lanewise.ops import shapes
from lanewise.ops.activations import relu
from lanewise.ops.arithmetic import add
from lanewise.ops.convolution import Conv, ConvTranspose
from lanewise.ops.matmul import MatMul
from lanewise.ops.movement import Slice
from lanewise.ops.softmax import Softmax
from lanewise.ops.windows import Window
from lanewise.passes.narrowing import narrow
from lanewise.runtime.machine import Machine
from tests.support import TARGETS, assert_close, examples, graph_of, noise, run_guarded

TOLERANCES = {"int16": 1e-3, "bfloat16": 2e-2, "int8": 6e-2, "paired-int8": 8e-2}


def layer(b, x, rng):
    depth, outputs = x.shape[-1], int(rng.choice([32, 34, 64, 70]))
    kind = rng.choice([MatMul, Conv, Conv, ConvTranspose])
    if kind is MatMul:
        batch = [x.shape[1]] * (x.rank == 4 and type(x.shape[1]) is int and rng.random() < 0.5)
        return b.apply(MatMul(), x, noise(*batch, depth, outputs) / depth**0.5)
    groups, windows = 2 if depth % 64 == 0 and rng.random() < 0.5 else 1, []
    for _ in x.shape[1:-1]:
        size, stride, dilation = map(int, rng.integers(1, (4, 3, 3)))
        reach = (size - 1) * dilation * (kind is Conv)
        windows.append(Window(size, stride, dilation, reach // 2, reach - reach // 2))
    filters = noise(outputs, *(x.size for x in windows), depth // groups) / depth**0.5
    return b.apply(kind(tuple(windows), groups), x, filters, noise(outputs))


def between(b, x, rng):
    depth = x.shape[-1]
    return rng.choice(
        [
            lambda: b.apply(relu, x),
            lambda: b.apply(Softmax(x.rank - 1), x),
            lambda: b.apply(Slice(x.rank - 1, 1, depth - 2), x),
            lambda: shapes.concat(b, [x, b.apply(relu, x)], -1),
            lambda: shapes.move_axis(b, b.apply(relu, x), 0, -2),
            lambda: b.apply(add, x, b.apply(MatMul(), x, noise(depth, depth) / depth)),
        ]
    )()


@pytest.mark.parametrize("seed", range(examples(6)))
def test_random_layers(seed):
    rng = np.random.default_rng(seed)
    target = find_target(TARGETS[seed % len(TARGETS)])
    if not (dots := narrow_dots(target)):
        pytest.skip("nothing is quicker here")
    dot = rng.choice(dots)
    x = noise(
        *map(int, rng.integers(1, [3, 6, 40][: rng.integers(2, 4)])), int(rng.choice([33, 64, 300]))
    )
    shape = [symbol(f"n{at}") if rng.random() < 0.3 else n for at, n in enumerate(x.shape[:-1])]

    def build(b, x):
        first = layer(b, between(b, x, rng), rng)
        return [layer(b, between(b, first, rng), rng), *[first] * (rng.random() < 0.3)]

    def forced(node):
        offered = options(node, target)
        return offered[:1] + [replace(x, cycles=0) for x in offered if x.arithmetic == dot.name]

    graph = graph_of(build, x, shapes=[(*shape, x.shape[-1])])
    machine = Machine(target, 2, instrument=partial(narrow, precision="8-bit", options=forced))
    executable = compile(graph, machine)
    for given in (x, x[:0]) if type(shape[0]) is not int and seed % 2 else (x,):
        for got, expected in zip(
            run_guarded(executable, given), interpret(graph, [given]), strict=True
        ):
            assert_close(got, expected, TOLERANCES[dot.name])
