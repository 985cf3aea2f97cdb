"""Tiny weights are skipped only for inputs on which they can't show."""

import numpy as np
import pytest

from lanewise.cpu.families import CPU
from lanewise.graph.interpreter import interpret
from lanewise.ops.activations import relu
from lanewise.ops.control import If
from lanewise.ops.convolution import Conv
from lanewise.ops.windows import Window
from lanewise.passes.pipeline import optimise
from tests.support import compiled, graph_of, noise

POINT = Conv((Window(1),))
X = noise(1, 3, 8)


def network(bias):
    """Most filters are tiny, and the second output reads those alone."""
    first, second = noise(64, 1, 8).copy(), abs(noise(2, 1, 64))
    first[16:] *= 1e-30
    second[1, :, :16] = 0

    def build(b, x):
        return b.apply(POINT, b.apply(relu, b.apply(POINT, x, first, np.full(64, bias))), second)

    return graph_of(build, X)


def test_moderate_inputs_take_fewer_channels():
    (choice,) = (x.op for x in optimise(network(np.float32(1)), CPU).nodes if isinstance(x.op, If))
    assert [arm.optimised.nodes[0].output.shape[-1] for arm in choice.bodies] == [16, 64]


@pytest.mark.parametrize("bias", np.float32([1, 0]))
def test_every_input_gets_the_files_result(bias):
    graph = network(bias)
    executable = compiled(graph)
    for scale in np.float32([1, 1e4, 1e30, np.inf, np.nan]):
        with np.errstate(invalid="ignore"):
            (expected,) = interpret(graph, [X * scale])
        np.testing.assert_allclose(executable.run([X * scale])[0], expected, 1e-5)
