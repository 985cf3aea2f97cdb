"""Inputs, outputs and attributes that models seldom use, against ONNX Runtime."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.bench import peers
from tests.formats.onnx.models import Fed, check_with_peer, floats, integers, one_node
from tests.support import assert_close

F, U, I8, I32 = np.float32, np.uint8, np.int8, np.int32
IMAGE, TOKENS = floats(2, 3, 4, 5), floats(2, 3, 4)
STATISTICS = ("y", "mean", "factor")
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def form(operator, *operands, **attributes):
    return pytest.param(*one_node(operator, *operands, **attributes), id=operator)


def recurrent(kind, lengths, direction="forward"):
    ways, rows = 1 + (direction == "bidirectional"), 5 * GATES[kind]
    states = [Fed(floats(ways, 3, 5)) for _ in range(1 + (kind == "LSTM"))]
    return form(
        kind, floats(4, 3, 2), floats(ways, rows, 2), floats(ways, rows, 5), None,
        Fed(I32(lengths)), *states, hidden_size=5, direction=direction,
        outputs=("y", "h", "c")[: 1 + len(states)],
    )  # fmt: skip


def grouped_bits(groups, zeros=None):
    return form(
        "com.microsoft.MatMulNBits", floats(2, 40), integers(U, 6, 3, 8), floats(18), zeros,
        I32(groups), floats(6), K=40, N=6, block_size=16,
    )  # fmt: skip


def quantized_gemm(bias):
    weights = integers(I8, 4, 5, low=-60, high=60), floats(5) + 2, np.zeros(5, I8)
    return form("com.microsoft.QGemm", integers(U, 3, 4), F(0.1), U(3), *weights, I32(bias))


FORMS = [
    *(recurrent(kind, [0, 4, 2], way) for kind in GATES for way in ("forward", "bidirectional")),
    recurrent("GRU", [0, 0, 0], "reverse"),
    form("SimplifiedLayerNormalization", IMAGE, floats(4, 5), axis=2, outputs=("y", "factor")),
    form("SimplifiedLayerNormalization", IMAGE * 1e6, np.ones(5, np.float16)),
    form("SimplifiedLayerNormalization", np.float16(IMAGE * 1e3), floats(5)),
    form("LayerNormalization", IMAGE * 1e6, np.ones(5, np.float16), version=13, outputs=STATISTICS),
    form("LayerNormalization", np.float64(IMAGE), np.ones(5), outputs=("y", "", "factor")),
    form("com.microsoft.SkipLayerNormalization", TOKENS, Fed(floats(3, 4)), floats(4), None,
         floats(4), outputs=(*STATISTICS, "sum")),
    form("com.microsoft.SkipSimplifiedLayerNormalization", TOKENS, Fed(-TOKENS / 2), floats(4),
         outputs=STATISTICS),
    form("BatchNormalization", IMAGE, *floats(4, 3, low=1, high=2), version=9, momentum=0.7,
         outputs=("y", "mean", "variance", "saved_mean", "saved_variance")),
    form("MeanVarianceNormalization", IMAGE, version=8, across_channels=1),
    form("MeanVarianceNormalization", IMAGE, version=8, normalize_variance=0),
    form("MeanVarianceNormalization", TOKENS),
    form("com.microsoft.FusedGemm", floats(3, 4), floats(4, 5), activation="ThresholdedRelu",
         activation_alpha=0.2),
    grouped_bits(np.arange(48) // 16),
    grouped_bits(np.arange(40) % 3),
    grouped_bits(np.arange(48) % 3, floats(6, 3, low=0, high=15)),
    quantized_gemm([77]),
    quantized_gemm([[5], [-900], [40]]),
]  # fmt: skip


@pytest.mark.parametrize(("data", "feeds"), FORMS)
def test_a_form_agrees_with_onnx_runtime(data, feeds):
    check_with_peer(data, feeds, target="reference")


def test_batch_norm_keeps_the_digits_beside_a_large_mean():
    x, ones = IMAGE + F(1e6), np.ones(3, F)
    data, _ = one_node("BatchNormalization", x, 0.3 * ones, 0 * ones, 1e6 * ones, ones, epsilon=0.0)
    assert_close(lw.load(data)(x), (x - F(1e6)) * F(0.3))


def test_packed_zero_points_follow_the_groups():
    """ONNX Runtime misreads them beside g_idx, so it is given the same ones as floats."""
    zeros, groups = integers(U, 6, 4, high=15), I32(np.arange(64) % 4)
    operands = floats(2, 64), integers(U, 6, 4, 8), floats(24)
    (packed, feeds), (plain, _) = (
        one_node("com.microsoft.MatMulNBits", *operands, z, groups, K=64, N=6, block_size=16)
        for z in (zeros[:, ::2] | zeros[:, 1::2] << 4, F(zeros))
    )
    assert_close(lw.load(packed).run(feeds)["y"], *peers.results("onnxruntime", plain, feeds))


def test_a_group_of_weights_must_exist():
    data, _ = grouped_bits(np.arange(40) % 4).values
    with pytest.raises(lw.ModelError, match=r"MatMulNBits.*3"):
        lw.load(data)
