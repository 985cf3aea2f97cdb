"""8-bit products give the exact sums, with every kind of dot product that this CPU has."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from lanewise.base.errors import ArgumentError
from lanewise.graph import Builder, Tensor
from lanewise.graph.dims import symbol
from lanewise.llvm.code import counts
from lanewise.ops.integer_products import IntegerConv, IntegerConvTranspose, IntegerMatMul
from lanewise.ops.shapes import transpose
from lanewise.ops.windows import Window
from tests.quantized import VARIANTS, random_bytes
from tests.support import check, compiled, examples, graph_of, run_guarded

each_target = pytest.mark.parametrize("target", VARIANTS)


def generators(target, count):
    return [np.random.default_rng([VARIANTS.index(target), n]) for n in range(examples(count))]


def random_weights(rng, shape, zero_shape):
    """Any bytes, or like trained ones: near their zero point, with outliers and dead inputs."""
    dtype = rng.choice(["int8", "uint8"])
    zero = random_bytes(rng, zero_shape if rng.random() < 0.3 else (), dtype)
    zero = np.zeros_like(zero) if dtype == "int8" and rng.random() < 0.7 else zero
    weights = random_bytes(rng, shape, dtype)
    if rng.random() < 0.5:
        spread = rng.integers(-40, 41, shape) * (rng.random(shape[1:]) < 0.7)
        near = np.clip(spread + zero, np.iinfo(dtype).min, np.iinfo(dtype).max)
        weights = np.where(rng.random(shape) < 0.002, weights, near).astype(dtype)
    return weights, zero


def random_window(rng, length):
    size, stride, dilation = (
        int(rng.choice(x)) for x in ([1, 2, 3, 3, 5], [1, 1, 2, 3], [1, 1, 2])
    )
    if rng.random() < 0.5:
        return Window.same(length, size, stride, dilation)
    before, after = (int(x) for x in rng.integers(-1, 4, 2))
    return Window(
        size, stride, dilation, before, max(after, (size - 1) * dilation + 1 - length - before)
    )


def check_product(rng, op, x, weights, their_zero, zero_shape, target):
    """With a zero point that is constant or not, and sizes that are open or not."""
    zero = random_bytes(rng, zero_shape if rng.random() < 0.3 else (), x.dtype)
    is_open = rng.random(x.ndim - 1) < 0.25
    shape = [symbol(f"n{axis}") if is_open[axis] else n for axis, n in enumerate(x.shape[:-1])]
    shapes = [
        (*shape, x.shape[-1]),
        [d if n > 1 else 1 for d, n in zip(shape, zero.shape, strict=False)],
    ]
    shapes[1] += [1] * (zero.ndim - len(shapes[1]))
    settings = {"target": target, "threads": int(rng.integers(1, 3))}
    if zero.ndim or rng.random() < 0.3:
        check(
            lambda b, x, z: b.apply(op, x, weights, z, their_zero),
            x,
            zero,
            shapes=shapes,
            **settings,
        )
    else:
        check(
            lambda b, x: b.apply(op, x, weights, zero, their_zero), x, shapes=shapes[:1], **settings
        )


def check_convolution(rng, target, inputs, outputs, groups, kind=IntegerConv):
    space = [int(rng.choice([1, 2, 5, 7, 8, 16, 19])) for _ in range(rng.choice([1, 2, 2, 2]))]
    space[-1] = int(rng.choice([space[-1], space[-1], 160, 333]))
    windows = tuple(random_window(rng, length) for length in space)
    if kind is IntegerConvTranspose:
        windows = tuple(replace(w, before=w.before % w.size, after=0) for w in windows)
    batch, ones = int(rng.integers(1, 3)), [1] * (len(space) + 1)
    x = random_bytes(rng, (batch, *space, inputs * groups), rng.choice(["int8", "uint8"]))
    shape = (outputs * groups, *(window.size for window in windows), inputs)
    filters, their_zero = random_weights(rng, shape, (shape[0], *ones))
    check_product(rng, kind(windows, groups), x, filters, their_zero, (batch, *ones), target)


@each_target
def test_convolution(target):
    for rng in generators(target, 5):
        inputs, outputs = rng.choice([1, 3, 4, 8, 17, 64]), rng.choice([1, 8, 16, 24, 48, 70])
        check_convolution(rng, target, int(inputs), int(outputs), int(rng.choice([1, 1, 1, 2])))


@pytest.mark.parametrize("target", ["simulated-avx512", "simulated-neon"])
@pytest.mark.parametrize(("taps", "width", "outputs"), [(2, 1, 3), (3, 29, 4), (7, 13, 1)])
def test_neighbouring_pixels_share_their_inputs(target, taps, width, outputs):
    rng, windows = np.random.default_rng(taps), (Window(2), Window.same(width, taps, 1, 1))
    x, shape = random_bytes(rng, (2, 3, width, 8), "u1"), (outputs, 2, taps, 8)
    check_product(rng, IntegerConv(windows), x, *random_weights(rng, shape, ()), (), target)


@each_target
def test_depthwise_convolution(target):
    for rng in generators(target, 5):
        channels = int(rng.choice([2, 3, 8, 16, 24, 32, 64, 83, 144]))
        check_convolution(rng, target, 1, int(rng.choice([1, 1, 1, 2])), channels)


@each_target
def test_matmul(target):
    for rng in generators(target, 4):
        rows = [int(rng.choice([1, 2, 7, 27, 130])), *rng.integers(1, 4, rng.integers(2)).tolist()]
        depth, columns = int(rng.choice([1, 6, 64, 257, 640])), int(rng.choice([1, 4, 33, 130]))
        a = random_bytes(rng, (*rows[::-1], depth), rng.choice(["int8", "uint8"]))
        weights, their_zero = random_weights(rng, (depth, columns), (columns,))
        check_product(rng, IntegerMatMul(), a, weights, their_zero, (*a.shape[:-1], 1), target)


@each_target
def test_transposed_convolution(target):
    for rng in generators(target, 1):
        inputs, outputs = (int(rng.choice([1, 6, 16])) for _ in range(2))
        check_convolution(
            rng, target, inputs, outputs, int(rng.choice([1, 3])), IntegerConvTranspose
        )


@each_target
def test_matmul_of_two_variables(target):
    for rng in generators(target, 2):
        rows, depth, columns = (int(rng.choice([1, 5, 37])) for _ in range(3))
        shapes = (2, 1, rows, depth), (3, depth, columns), (rows, 1), (3, 1, columns)
        arrays = map(
            partial(random_bytes, rng), shapes, rng.choice(["int8", "uint8"], 2).tolist() * 2
        )
        check(lambda b, *operands: b.apply(IntegerMatMul(), *operands), *arrays, target=target)


@each_target
def test_sums_do_not_saturate(target):
    weights, zeros = np.full((2, 1), 127, np.int8), (np.uint8(0), np.int8(0))
    a = np.full((1, 2), 255, np.uint8)
    (y,) = check(lambda b, a: b.apply(IntegerMatMul(), a, weights, *zeros), a, target=target)
    assert y.tolist() == [[64770]]


@pytest.mark.parametrize("target", [*VARIANTS, "simulated-avx512", "simulated-neon"])
@pytest.mark.parametrize("depth", [1, 4])
def test_a_sum_of_one_step_whose_weights_need_several(target, depth):
    weights, zeros = np.full((depth, 1), 255, np.uint8), (np.uint8(0), np.uint8(2))
    a = np.full((1, depth), 255, np.uint8)
    (y,) = check(lambda b, a: b.apply(IntegerMatMul(), a, weights, *zeros), a, target=target)
    assert y.tolist() == [[depth * 255 * 253]]


@pytest.mark.parametrize("groups", [1, 8])
def test_strided_input_and_output(groups):
    rng = np.random.default_rng(groups)
    x, filters = (
        random_bytes(rng, (2, 8, 5, 6), "u1"),
        random_bytes(rng, (8, 3, 3, 8 // groups), "i1"),
    )
    conv = IntegerConv((Window(3, before=1, after=1),) * 2, groups)

    def build(b, x):
        y = b.apply(conv, transpose(b, x, (0, 2, 3, 1)), filters, np.uint8(3), np.int8(0))
        return transpose(b, y, (0, 3, 1, 2))

    check(build, x)


@pytest.mark.parametrize("target", [*VARIANTS, "simulated-avx512"])
def test_few_depthwise_channels_keep_an_open_height(target):
    rng, conv = np.random.default_rng(0), IntegerConv((Window(3, before=1, after=1),) * 2, 8)
    x, filters = random_bytes(rng, (2, 3, 16, 8), "u1"), random_bytes(rng, (8, 3, 3, 1), "i1")
    operands, shapes = (filters, np.uint8(3), np.int8(0)), [(2, symbol("height"), 16, 8)]
    check(lambda b, x: b.apply(conv, x, *operands), x, target=target, shapes=shapes)


@pytest.mark.parametrize("groups", [1, 16])
def test_new_sizes_compile_nothing(groups):
    rng = np.random.default_rng(groups)
    filters = random_bytes(rng, (16, 3, 3, 16 // groups), "i1")
    conv, zeros = (
        IntegerConv((Window(3, before=1, after=1),) * 2, groups),
        (np.uint8(7), np.int8(0)),
    )
    shape = (*map(symbol, "nhw"), 16)
    graph = graph_of(lambda b, x: b.apply(conv, x, filters, *zeros), np.uint8(0), shapes=[shape])
    executable, before = compiled(graph), counts.compiled + counts.read
    for size in [(1, 1, 1), (2, 3, 300), (1, 40, 9), (0, 4, 4)]:
        x = random_bytes(rng, (*size, 16), "u1")
        (y,) = run_guarded(executable, x)
        np.testing.assert_array_equal(y, conv.reference(x, filters, *zeros))
    assert counts.compiled + counts.read == before


@pytest.mark.parametrize(
    ("a", "a_zero", "message"),
    [
        (Tensor((2, 3), np.dtype("i2")), np.int16(0), "int8 or uint8"),
        (Tensor((2, 3), np.dtype("u1")), np.int8(0), "one type"),
        (Tensor((2, 3), np.dtype("u1")), np.zeros(3, "u1"), "must broadcast"),
        (Tensor((2, 4), np.dtype("u1")), np.uint8(0), "inner sizes"),
    ],
)
def test_wrong_operands_are_refused(a, a_zero, message):
    with pytest.raises(ArgumentError, match=message):
        Builder().apply(IntegerMatMul(), a, np.ones((3, 2), "i1"), a_zero, np.int8(0))
