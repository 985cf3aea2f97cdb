"""Quantised graphs run on integers, in few steps, and within one step of their definition."""

import numpy as np
import pytest

from lanewise.cpu.families import CPU
from lanewise.cpu.schedule.tables import plan
from lanewise.graph import Quant, constant
from lanewise.graph.interpreter import interpret
from lanewise.graph.tensor import I8, I16, I32, U8
from lanewise.lang.host import find_target
from lanewise.ops import activations, arithmetic, elementary, shapes
from lanewise.ops.casts import dequantize, quantize
from lanewise.ops.convolution import Conv, ConvTranspose
from lanewise.ops.dynamic_quantization import quantize_dynamically, through_bytes
from lanewise.ops.matmul import MatMul
from lanewise.ops.movement import Pad
from lanewise.ops.pooling import AveragePool, MaxPool
from lanewise.ops.windows import Window
from lanewise.passes.pipeline import optimise
from tests.quantized import VARIANTS, random_bytes
from tests.support import assert_close, check, compiled, examples, graph_of, run_guarded

SAME = (Window(3, before=1, after=1),) * 2


def quant_for(rng, dtype, scale):
    return Quant(
        float(np.float32(scale * rng.uniform(0.7, 1.4))), int(random_bytes(rng, (), dtype) // 2)
    )


def weights(b, rng, shape, axis=0, dtype=I8):
    """Per-channel int8, or per-tensor uint8 with a zero point."""
    scale = 0.01 / np.sqrt(np.prod(shape) / shape[axis])
    if dtype == U8:
        quant = quant_for(rng, U8, scale)
    else:
        quant = Quant(tuple(scale * rng.uniform(0.5, 2, shape[axis])), (0,) * shape[axis], axis)
    return dequantize(b, constant(random_bytes(rng, shape, dtype)), quant)


def bias(b, rng, channels):
    return dequantize(b, constant(rng.integers(-9999, 9999, channels), I32), Quant(1e-4))


def kernels_of(build, *arrays, target=None, steps_off=1):
    """Holds the graph to its definition, and names its kernels."""
    graph = graph_of(build, *arrays)
    executable = compiled(graph, target)
    for got, exact in zip(run_guarded(executable, *arrays), interpret(graph, arrays), strict=True):
        assert (got.shape, got.dtype) == (exact.shape, exact.dtype)
        errors = abs(got.astype(int) - exact)
        assert errors.max() <= steps_off
        assert errors.mean() < 0.01, "only a result that is all but halfway may round otherwise"
        assert len(np.unique(exact)) > 2, "the case is saturated, and shows nothing"
    return [step.kernel for step in executable.steps()]


FULL_LAYERS = (
    ["convolve_integers"],
    ["winograd"],
    ["transform_inputs", "convolve", "transform_products"],
)
DEPTHWISE_LAYERS = (["convolve_channels"], ["convolve_pairs"])


@pytest.mark.parametrize("target", VARIANTS)
@pytest.mark.parametrize("groups", [1, 0], ids=["convolution", "depthwise"])
def test_a_layer_takes_in_its_padding_activation_and_residual(target, groups):
    for seed in range(examples(2)):
        rng = np.random.default_rng([seed, groups, VARIANTS.index(target)])
        dtype, channels = (I8, U8)[seed % 2], int(rng.choice([8, 24, 32, 80]))
        x = random_bytes(rng, (1, 5, 8, channels), dtype)

        def build(b, x, rng=rng, dtype=dtype, channels=channels):
            given, inner, result = (quant_for(rng, dtype, scale) for scale in (0.05, 0.05, 0.1))
            padded = b.apply(Pad(((0, 0), (1, 1), (1, 1), (0, 0))), x, given.zero_point)
            filters = weights(b, rng, (channels, 3, 3, channels if groups else 1), dtype=dtype)
            conv = Conv((Window(3),) * 2, groups or channels)
            y = b.apply(conv, dequantize(b, padded, given), filters, bias(b, rng, channels))
            y = b.apply(activations.relu6, y) if rng.random() < 0.5 else y
            y = dequantize(b, quantize(b, y, inner, dtype), inner)
            y = b.apply(arithmetic.add, y, dequantize(b, x, given))
            return quantize(b, b.apply(activations.relu, y), result, dtype)

        assert kernels_of(build, x, target=target) in (FULL_LAYERS if groups else DEPTHWISE_LAYERS)


def test_layers_that_differ_only_in_their_numbers_share_their_code():
    rng = np.random.default_rng(0)

    def build(b, x):
        quant = Quant(0.05, 3)
        for _ in range(4):
            y = b.apply(MatMul(), dequantize(b, x, quant), weights(b, rng, (32, 32), 1, I8))
            quant = quant_for(rng, U8, 0.05)
            x = quantize(b, y, quant, U8)
        return x

    graph = optimise(graph_of(build, np.zeros((9, 32), U8)), CPU)
    program = plan(graph, find_target())
    assert (len(program.infos), len(program.kernels)) == (4, 1)


def test_channels_first_pairs_with_movement_between_them():
    """As ONNX's static quantiser writes a model."""
    rng = np.random.default_rng(1)
    inner, result = Quant(0.06, -9), Quant(0.11, 5)

    def build(b, x):
        def pair(y, quant):
            return dequantize(b, quantize(b, y, quant, I8), quant)

        def layer(op, y, *others):
            y = b.apply(op, shapes.transpose(b, y, (0, 2, 3, 1)), *others)
            return shapes.transpose(b, y, (0, 3, 1, 2))

        filters = shapes.transpose(b, weights(b, rng, (8, 4, 3, 3)), (0, 2, 3, 1))
        y = pair(layer(Conv(SAME), dequantize(b, x, Quant(0.05, 7)), filters), inner)
        y = pair(layer(MaxPool((Window(2, 2),) * 2), y), inner)
        y = pair(shapes.concat(b, [y, y], 1), inner)
        columns = shapes.transpose(b, weights(b, rng, (10, 16 * 9)), (1, 0))
        return quantize(b, b.apply(MatMul(), shapes.reshape(b, y, (2, -1)), columns), result, I8)

    graph = optimise(graph_of(build, x := random_bytes(rng, (2, 4, 6, 6), I8)), CPU)
    assert all(node.output.dtype.kind != "f" for node in graph.nodes if node.output.rank > 1)
    assert kernels_of(build, x).count("convolve_integers") == 2


def test_transposed_convolution_and_global_pool():
    rng = np.random.default_rng(2)

    def build(b, x):
        x = dequantize(b, x, Quant(0.05, 130))
        up = b.apply(ConvTranspose((Window(2, 2),) * 2), x, weights(b, rng, (8, 2, 2, 16)))
        pooled = b.apply(AveragePool((Window(4), Window(3, 3))), x)
        return quantize(b, up, Quant(0.05, 120), U8), quantize(b, pooled, Quant(0.0317, 120), U8)

    kernels = kernels_of(build, random_bytes(rng, (1, 4, 5, 16), U8))
    assert sorted(kernels) == ["convolve_integers"] * 4 + ["reduce_columns"]


@pytest.mark.parametrize("function", [activations.sigmoid, activations.hard_swish, elementary.log])
def test_a_function_of_one_byte_is_an_exact_table(function):
    def build(b, x):
        x, gate = dequantize(b, x, Quant(0.04, -20)), Quant(0.03, -90)
        y = dequantize(b, quantize(b, b.apply(function, x), gate, I8), gate)
        return quantize(b, b.apply(arithmetic.multiply, x, y), Quant(0.09, -70), I8)

    assert kernels_of(build, np.arange(256).astype(I8), steps_off=0) == ["look_up_bytes"]


@pytest.mark.parametrize("dtype", [I8, I16])
@pytest.mark.parametrize("op", [arithmetic.add, arithmetic.subtract, arithmetic.multiply])
def test_arithmetic_with_broadcasting(op, dtype):
    rng, steps = np.random.default_rng(3), 2 ** (8 * dtype.itemsize)

    def build(b, x, y):
        x, y = (dequantize(b, q, quant_for(rng, dtype, 4 / steps)) for q in (x, y))
        y = b.apply(arithmetic.clip, b.apply(op, x, y), -1, 2.5)
        return quantize(b, y, quant_for(rng, dtype, 8 / steps), dtype)

    x, y = random_bytes(rng, (9, 40), dtype), random_bytes(rng, 40, dtype)
    assert len(kernels_of(build, x, y)) == 2, "one step scales the row, and one does the rest"


@pytest.mark.parametrize("zero_point", [0, 100])
@pytest.mark.parametrize("ratio", [1e-30, 1e5, 1e8, 1e30])
def test_extreme_scales_saturate_the_right_way(ratio, zero_point):
    def build(b, x):
        return quantize(b, dequantize(b, x, Quant(ratio, zero_point)), Quant(1.0, 7), I8)

    check(build, np.arange(256).astype(U8))


def test_sums_that_could_leave_int32_stay_in_float():
    def build(b, x):
        columns = dequantize(b, constant(np.full((70_000, 1), 127, I8)), Quant(1.0))
        return b.apply(MatMul(), dequantize(b, x, Quant(1.0)), columns)

    (y,) = check(build, np.full((1, 70_000), 255, U8), tolerance=1e-3)
    assert y.item() > 2**31


def test_a_signed_tensor_that_is_also_a_result_keeps_its_type():
    def build(b, x):
        q = quantize(b, x, Quant(0.1, -5), I8)
        padded = b.apply(Pad(((1, 2),)), quantize(b, x, Quant(0.2, 9), I8))
        return (
            q,
            dequantize(b, shapes.concat(b, [q, q], 0), Quant(0.1, -5)),
            dequantize(b, padded, Quant(0.2, 9)),
        )

    check(build, np.linspace(-20, 20, 37, dtype="f4"))


@pytest.mark.parametrize("target", VARIANTS)
def test_floats_are_quantised_by_the_formats_rule(target):
    x = np.array([2.5, 2.6, 5.5, -129, 200, np.nan, np.inf, -np.inf, 3e38] * 9, "f4")
    (y,) = check(lambda b, x: quantize(b, x, Quant(1.0), I8), x, target=target)
    assert y[:9].tolist() == [2, 3, 6, -128, 127, 0, 127, -128, 127]


@pytest.mark.parametrize("target", VARIANTS)
def test_dynamic_quantisation(target):
    def build(b, x):
        return quantize_dynamically(b, x, axes=1)

    x = np.zeros((4, 70), "f4")
    x[0, -3:], x[1, :2], x[2] = [-1, 0.5, 1.55], [np.nan, 510], -25.5
    values, scales, zeros = check(build, x, target=target)
    np.testing.assert_allclose(scales.ravel(), [0.01, 2, 0.1, 1], rtol=1e-6)
    assert zeros.ravel().tolist() == [100, 0, 255, 0]
    assert values[0, -4:].tolist() == [100, 0, 150, 255]


@pytest.mark.parametrize("is_image", [False, True])
def test_dynamic_range_layers_run_on_integers(is_image):
    rng = np.random.default_rng(4)

    def build(b, x):
        if is_image:
            return b.apply(Conv(SAME), through_bytes(b, x, 3), weights(b, rng, (8, 3, 3, 6)))
        return b.apply(MatMul(), through_bytes(b, x, 1), weights(b, rng, (6, 20), 1))

    x = (rng.normal(size=(2, 4, 5, 6)) + rng.normal(size=(2, 1, 5, 1))).astype("f4")
    graph = graph_of(build, x)
    executable = compiled(graph)
    assert_close(run_guarded(executable, x)[0], interpret(graph, [x])[0])
    assert executable.steps()[-1].kernel == "convolve_integers"
