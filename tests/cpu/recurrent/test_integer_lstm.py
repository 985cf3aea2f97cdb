from dataclasses import replace

import numpy as np
import pytest

import lanewise as lw
from lanewise.graph import Builder, Quant, Tensor
from lanewise.ops.fixed_point import sigmoid_table, tanh_table
from lanewise.ops.integer_lstm import Scales, integer_lstm
from tests.support import TARGETS, check

UNITS = 19
SCALES = Scales(
    Quant(0.02, -7),
    [0.002, 0.02, 0.003, 0.004],
    [0.004] * 4,
    Quant(1 / 120, 3),
    Quant(1 / 128, -2),
    2**-11,
)


def test_the_tables_are_near_the_true_functions():
    x = np.arange(-32768, 32768)
    assert abs(sigmoid_table() - 32768 / (1 + np.exp(-x / 4096))).max() < 16
    for bits in range(7):
        assert abs(tanh_table(bits) - 32768 * np.tanh(x * 2.0 ** (bits - 15))).max() < 16


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("options", [{}, {"coupled": True, "cell_clip": 1.5}])
def test_the_kernel_matches_the_definition_exactly(target, options):
    rng = np.random.default_rng(0)

    def integers(dtype, *shape):
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)

    weights = integers("i1", 4 * UNITS, 5), integers("i1", 4 * UNITS, UNITS)
    bias = integers("i2", 4 * UNITS).astype("i4")

    def build(b, x, *states):
        return integer_lstm(b, x, *weights, bias, states, SCALES, **options)

    arrays = integers("i1", 9, 2, 5), integers("i1", 2, UNITS), integers("i2", 2, UNITS)
    check(build, *arrays, target=target)


def test_sums_that_float32_cannot_hold_are_declined():
    weights = np.full((4, 600), 127, "i1"), np.ones((4, 1), "i1"), np.zeros(4, "i4")
    assert (
        integer_lstm(Builder(), Tensor((1, 1, 600), np.dtype("i1")), *weights, (), SCALES) is None
    )


@pytest.mark.parametrize(
    ("change", "clip"),
    [({"cell": 0.0}, 0), ({"cell": 1.0}, 0), ({"weights": [1e38] * 4}, 0), ({}, np.nan)],
)
def test_scales_out_of_range_are_declined(change, clip):
    weights = np.ones((4, 1), "i1"), np.ones((4, 1), "i1"), np.zeros(4, "i4")
    x, scales = Tensor((1, 1, 1), np.dtype("i1")), replace(SCALES, **change)
    assert integer_lstm(Builder(), x, *weights, (), scales, cell_clip=clip) is None


def test_a_real_layer_is_litert_s_to_the_bit_over_many_runs(zoo):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    path, sequence = zoo("micro_mnist_lstm_int8.tflite"), 23
    theirs = litert.Interpreter(
        str(path),
        experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    theirs.allocate_tensors()
    name = next(x["name"] for x in theirs.get_tensor_details() if x["index"] == sequence)
    model = lw.load(path)
    for x in np.random.default_rng(0).integers(-128, 128, (100, 1, 28, 28), "i1"):
        theirs.set_tensor(0, x)
        theirs.invoke()
        ours = model.run({model.inputs[0].name: x}, [name])[name]
        np.testing.assert_array_equal(ours, theirs.get_tensor(sequence))
