import random

import numpy as np
import pytest

from lanewise.graph import Builder, Tensor
from lanewise.graph.dims import symbol
from lanewise.graph.interpreter import interpret
from lanewise.graph.tensor import F32
from lanewise.ops import shapes
from lanewise.ops.activations import relu, sigmoid
from lanewise.ops.arithmetic import add, multiply
from lanewise.ops.casts import Dequantize
from lanewise.ops.convolution import Conv
from lanewise.ops.matmul import MatMul
from lanewise.ops.movement import Pad
from lanewise.ops.normalization import Normalize
from lanewise.ops.reduction import reduce
from lanewise.ops.softmax import softmax
from lanewise.ops.windows import Window
from lanewise.passes.layout import settle_layout
from tests.support import assert_close, examples, graph_of, rng


def floats(*shape):
    return rng.uniform(-1, 1, shape).astype(F32)


def conv(b, x, outputs, size=1):
    """Channels-first, as the ONNX reader writes it."""
    windows = (Window(size),) * (x.rank - 2)
    filters = floats(outputs, *[size] * len(windows), x.shape[1])
    return shapes.move_axis(
        b, b.apply(Conv(windows), shapes.move_axis(b, x, 1, -1), filters), -1, 1
    )


def settled(build, *arrays, shapes=None):
    """The names of the steps after the pass, which must not have changed the results."""
    before = graph_of(build, *arrays, shapes=shapes)
    after = settle_layout(before)
    for got, expected in zip(interpret(after, arrays), interpret(before, arrays), strict=True):
        assert_close(got, expected)
    return [node.op.name for node in after.nodes]


def test_a_channels_first_network_is_transposed_only_at_its_edges():
    def build(b, x):
        x = b.apply(relu, b.apply(add, conv(b, x, 4), floats(4, 1, 1)))
        gate = b.apply(sigmoid, conv(b, reduce(b, "mean", x, (2, 3), keep=True), 4))
        x = shapes.concat(b, [b.apply(multiply, x, gate), shapes.slice_axis(b, x, 1, 1, 3)], 1)
        x = b.apply(Pad(((0, 0), (0, 0), (1, 1), (2, 0)), "edge"), x)
        return softmax(b, conv(b, x, 5, 3), axis=1)

    names = settled(build, floats(2, 3, 5, 6), shapes=[(symbol("n"), 3, symbol("h"), symbol("w"))])
    assert [at for at, name in enumerate(names) if name == "transpose"] == [0, len(names) - 1]


def test_padding_and_dequantisation_end_up_next_to_their_convolution():
    def padded(b, x):
        return conv(b, b.apply(Pad(((0, 0), (0, 0), (1, 1), (1, 1))), b.apply(relu, x)), 4, 3)

    def quantized(b, q):
        return conv(b, b.apply(Dequantize(), q, floats(3, 1, 1), np.int8(1)), 4)

    assert settled(padded, floats(1, 3, 4, 5))[:4] == ["transpose", "relu", "pad", "conv"]
    q = rng.integers(-9, 9, (1, 3, 4, 5), np.int8)
    assert settled(quantized, q)[:3] == ["transpose", "dequantize", "conv"]


def test_heads_are_split_and_joined_with_one_move_each():
    def build(b, x):
        heads = shapes.reshape(b, conv(b, x, 6), (1, 2, 3, 5))
        mixed = b.apply(MatMul(), shapes.move_axis(b, heads, 3, 2), floats(3, 3))
        return conv(b, shapes.reshape(b, shapes.move_axis(b, mixed, 3, 2), (1, 6, 5)), 4)

    between = settled(build, floats(1, 4, 5))[2:-2]
    assert between == ["reshape", "transpose", "matmul", "transpose", "reshape"]


def test_an_activation_moves_before_a_reshape():
    def build(b, x):
        return b.apply(relu, shapes.reshape(b, b.apply(MatMul(), x, floats(4, 6)), (3, 2, 3)))

    assert settled(build, floats(3, 4)) == ["matmul", "relu", "reshape"]


def test_a_cache_is_extended_as_it_lies():
    def build(b, past, x):
        new = shapes.transpose(b, b.apply(MatMul(), x, floats(4, 4)), (1, 0, 2))
        return shapes.concat(b, [past, new], 1)

    assert settled(build, floats(2, 5, 4), floats(3, 2, 4)) == ["matmul", "transpose", "concat"]


def random_step(b, tensors, choices):
    x = choices.choice(tensors[-2:])
    axis, order = choices.randrange(x.rank), choices.sample(range(x.rank), x.rank)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    match choices.randrange(13):
        case 0 | 1 | 2:
            return shapes.transpose(b, x, order)
        case 3 if after:
            return shapes.reshape(b, x, (*before, x.shape[axis] * after[0], *after[1:]))
        case 4 if x.rank < 6:
            part = choices.choice([n for n in (1, 2, 3) if x.shape[axis] % n == 0])
            return shapes.reshape(b, x, (*before, part, x.shape[axis] // part, *after))
        case 5:
            return shapes.reshape(b, x, [x.shape[at] for at in order])
        case 6:
            sizes = [n if isinstance(n, int) and choices.random() < 0.5 else 1 for n in x.shape]
            return b.apply(multiply, floats(*sizes[axis:]), x)
        case 7:
            return b.apply(add, x, choices.choice([y for y in tensors if y.shape == x.shape]))
        case 8:
            return shapes.concat(
                b, [x, choices.choice([y for y in tensors if y.shape == x.shape])], axis
            )
        case 9:
            padded = b.apply(Pad(tuple((int(at == axis), 0) for at in range(x.rank))), x, 0.5)
            return shapes.slice_axis(b, padded, axis, None, None, -1)
        case 10:
            return b.apply(add, reduce(b, "max", x, order[:2], keep=True), x)
        case 11 if isinstance(x.shape[-1], int) and x.rank > 1:
            return b.apply(MatMul(), x, floats(x.shape[-1], 2))
    return b.apply(Normalize((axis,), 0.1), softmax(b, x, axis=order[0]))


@pytest.mark.parametrize("first", [3, symbol("n")])
def test_random_graphs_keep_their_results(first):
    for seed in range(examples(150)):
        choices, b, tensors = random.Random(seed), Builder(), [Tensor((first, 4, 1, 6), F32)]
        for _ in range(8):
            tensors.append(random_step(b, tensors, choices))
        before, given = b.finish(tensors[:1], tensors[-2:]), [floats(3, 4, 1, 6)]
        after = settle_layout(before)
        assert [y.shape for y in after.outputs] == [y.shape for y in before.outputs], seed
        for got, expected in zip(interpret(after, given), interpret(before, given), strict=True):
            assert_close(got, expected)
