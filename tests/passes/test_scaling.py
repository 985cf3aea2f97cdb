import numpy as np
import pytest

from lanewise.graph.interpreter import interpret
from lanewise.ops.arithmetic import add, clip, divide, multiply, subtract
from lanewise.ops.convolution import Conv, ConvTranspose
from lanewise.ops.matmul import MatMul
from lanewise.ops.windows import Window
from lanewise.passes.patterns.activations import find_hard_swish
from lanewise.passes.scaling import absorb_scales
from tests.support import assert_close, graph_of, rng


def floats(*shape):
    return rng.uniform(0.5, 2, shape).astype(np.float32)


X = floats(2, 5, 6) - 1
LAYERS = {
    "conv": (Conv((Window(3),), groups=2), floats(4, 3, 3)),
    "conv_transpose": (ConvTranspose((Window(2, 2),)), floats(4, 2, 6), floats(4)),
    "matmul": (MatMul(), floats(6, 4)),
}


def steps_after(run, build):
    before = graph_of(build, X)
    after = run(before)
    for got, expected in zip(interpret(after, [X]), interpret(before, [X]), strict=True):
        assert_close(got, expected)
    return [node.op.name for node in after.nodes]


def layer(b, x, name):
    op, *parameters = LAYERS[name]
    return b.apply(op, x, *parameters)


@pytest.mark.parametrize("name", LAYERS)
def test_steps_after_a_layer_fold_into_it(name):
    def build(b, x):
        y = b.apply(subtract, b.apply(multiply, floats(4), layer(b, x, name)), floats(1, 1, 4))
        return b.apply(add, b.apply(divide, y, 3), 1)

    assert steps_after(absorb_scales, build) == [name]


@pytest.mark.parametrize("padding", [0, 1])
def test_a_scale_before_a_convolution_folds_and_a_shift_stays(padding):
    def build(b, x):
        y = b.apply(divide, b.apply(add, b.apply(multiply, x, floats(6)), floats(6)), floats(6))
        return b.apply(Conv((Window(3, before=padding),), groups=2), y, floats(4, 3, 3))

    assert steps_after(absorb_scales, build) == ["multiply", "add", "conv"]


@pytest.mark.parametrize(
    "step",
    [
        lambda b, y: (y, b.apply(multiply, y, 2)),
        lambda b, y: b.apply(multiply, y, floats(5, 1)),
        lambda b, y: b.apply(multiply, y, np.inf),
        lambda b, y: b.apply(subtract, 1, y),
        lambda b, y: b.apply(divide, y, 0),
        lambda b, y: b.apply(multiply, y, 0),
        lambda b, y: b.apply(add, y, floats(1, 1, 1, 4)),
    ],
)
def test_what_would_change_a_result_stays(step):
    assert len(steps_after(absorb_scales, lambda b, x: step(b, layer(b, x, "matmul")))) == 2


@pytest.mark.parametrize(("shift", "count"), [(3, 1), (2, 4)])
def test_hard_swish_is_found_only_with_its_own_numbers(shift, count):
    def build(b, x):
        gate = b.apply(clip, b.apply(add, x, shift), 0, 6)
        return b.apply(divide, b.apply(multiply, gate, x), 6)

    assert len(steps_after(find_hard_swish, build)) == count
