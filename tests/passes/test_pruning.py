"""Dead channels are removed, and the results stay."""

import numpy as np
import pytest

from lanewise.graph.interpreter import interpret
from lanewise.ops.activations import leaky_relu, relu6, sigmoid
from lanewise.ops.arithmetic import add, multiply
from lanewise.ops.convolution import Conv
from lanewise.ops.matmul import MatMul
from lanewise.ops.movement import Reshape
from lanewise.ops.reduction import Reduce
from lanewise.ops.windows import Window
from lanewise.passes.pruning import prune_channels
from tests.support import assert_close, graph_of, noise

POINT = Conv((Window(1), Window(1)))
PADDED = (Window(3, before=1, after=1),) * 2
X = noise(1, 5, 6, 8)


def dead(array, channels, axis=0, value=0.0):
    array = array.copy()
    np.moveaxis(array, axis, 0)[channels] = value
    return array


def widths_after_pruning(build):
    graph = graph_of(build, X)
    pruned = prune_channels(graph)
    for got, expected in zip(interpret(pruned, [X]), interpret(graph, [X]), strict=True):
        assert_close(got, expected)
    return [node.output.shape[-1] for node in pruned.nodes if isinstance(node.op, Conv | MatMul)]


def expanded(b, x, channels=slice(20, None), value=0.0):
    return b.apply(POINT, x, dead(noise(64, 1, 1, 8), channels, value=value), noise(64))


def test_a_constant_channel_moves_into_the_next_bias():
    def build(b, x):
        y = b.apply(leaky_relu, expanded(b, x), noise(1, 64))
        return b.apply(POINT, b.apply(multiply, y, b.apply(sigmoid, y)), noise(5, 1, 1, 64))

    assert widths_after_pruning(build) == [32, 5]


def test_a_channel_that_nothing_reads_goes_from_every_layer_before():
    def build(b, x):
        y = b.apply(Conv(PADDED, 64), expanded(b, x, []), noise(64, 3, 3, 1))
        return b.apply(POINT, y, dead(noise(5, 1, 1, 64), slice(0, 50), axis=-1))

    assert widths_after_pruning(build) == [16, 16, 5]


def test_under_padding_only_a_channel_of_zeros_is_constant():
    def build(b, x):
        return b.apply(Conv(PADDED), b.apply(relu6, expanded(b, x)), noise(5, 3, 3, 64))

    positive = np.count_nonzero(noise(64)[20:] > 0)
    assert 32 < 20 + positive <= 48
    assert widths_after_pruning(build) == [48, 5]


def test_pruning_passes_a_mean_to_several_heads():
    def build(b, x):
        y = b.apply(Reshape((1, 64)), b.apply(Reduce("mean", (1, 2)), expanded(b, x)))
        return [b.apply(MatMul(), y, noise(64, count)) for count in (3, 7)]

    assert widths_after_pruning(build) == [32, 3, 7]


@pytest.mark.parametrize(
    "other_use",
    [
        lambda b, y: y,
        lambda b, y: b.apply(Reduce("mean", (3,)), y),
        lambda b, y: b.apply(POINT, b.apply(add, y, noise(6, 64)), noise(2, 1, 1, 64)),
    ],
)
def test_channels_that_are_seen_elsewhere_stay(other_use):
    def build(b, x):
        y = expanded(b, x)
        return b.apply(POINT, y, noise(5, 1, 1, 64)), other_use(b, y)

    assert widths_after_pruning(build)[0] == 64


def test_small_weights_are_not_dead_ones():
    def build(b, x):
        large = dead(noise(5, 1, 1, 64), slice(20, None), axis=-1, value=1e30)
        return b.apply(POINT, expanded(b, x, value=1e-30), large)

    assert widths_after_pruning(build) == [64, 5]
