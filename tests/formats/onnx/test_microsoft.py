"""The com.microsoft operators, against ONNX Runtime, which defines them."""

import numpy as np
import pytest

import lanewise as lw
from tests.formats.onnx.models import Fed, check_with_peer, floats, integers, one_node

F, U, I32 = np.float32, np.uint8, np.int32
TOKENS, WIDE = floats(2, 5, 8), floats(2, 3, 40)
BYTES, IMAGE = integers(U, 2, 5, 8), integers(U, 2, 3, 4, 4)
#: Small enough that ONNX Runtime's sums don't saturate on any CPU.
WEIGHTS = integers(np.int8, 8, 24, low=-60, high=60)
IN, OUT = (F(0.02), U(120)), (F(0.03), U(90))
KEPT = I32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
TURNS = (floats(16, 8), floats(16, 8))


def form(operator, *operands, tolerance=1e-5, **attributes):
    return pytest.param(operator, operands, attributes, tolerance, id=operator)


def attention(*operands, **attributes):
    return form(
        "Attention", TOKENS, floats(8, 24), floats(24), *operands, num_heads=2, **attributes
    )


def grouped(queries, past, last_keys, total, *tables, packed=False, **attributes):
    batch = len(last_keys)
    q, k, v = (floats(batch, queries, heads * 16) for heads in (4, 2, 2))
    qkv = (np.concatenate([q, k, v], 2), None, None) if packed else (q, Fed(k), Fed(v))
    cache = [Fed(floats(batch, 2, past, 16)) for _ in "kv"]
    return form(
        "GroupQueryAttention", *qkv, *cache, Fed(I32(last_keys)), Fed(I32(total)), *tables,
        num_heads=4, kv_num_heads=2, outputs=("y", "k", "v"), **attributes,
    )  # fmt: skip


def n_bits(bits, *others):
    packed = integers(U, 6, 3, 2 * bits)
    return form(
        "MatMulNBits", WIDE, packed, floats(18), *others, K=40, N=6, bits=bits, block_size=16
    )


def gathered(bits, *zeros):
    operands = (
        integers(U, 5, 6 * bits),
        Fed(np.int64([[4, 0, 5], [-2, 1, -6]])),
        floats(5, 3),
        *zeros,
    )
    return form("GatherBlockQuantized", *operands, bits=bits, block_size=16)


FORMS = [
    form("Gelu", TOKENS),
    form("BiasGelu", TOKENS, floats(8)),
    form("FastGelu", TOKENS, floats(8)),
    form("QuickGelu", TOKENS),
    form("FusedConv", floats(1, 3, 5, 5), floats(4, 3, 3, 3), floats(4), Fed(floats(1, 4, 3, 3)),
         activation="Clip", activation_params=[-0.5, 0.75]),
    form("FusedGemm", floats(3, 4), floats(5, 4), floats(5), transB=1, activation="LeakyRelu",
         activation_alpha=0.25),
    form("FusedMatMul", TOKENS, Fed(floats(2, 3, 8)), transB=1, alpha=0.5),
    form("FusedMatMul", TOKENS, Fed(floats(5, 2, 3)), transA=1, transBatchA=1),
    form("SkipLayerNormalization", TOKENS, Fed(floats(2, 5, 8)), floats(8), floats(8), floats(8),
         outputs=("y", "", "", "sum")),
    form("SkipSimplifiedLayerNormalization", TOKENS, Fed(floats(1, 5, 8)), floats(8), epsilon=1e-5),
    form("EmbedLayerNormalization", integers(I32, 2, 5, low=0, high=9), Fed(KEPT), floats(10, 8),
         floats(7, 8), floats(2, 8), floats(8), floats(8), Fed(KEPT), outputs=("y", "lengths")),
    form("QEmbedLayerNormalization", integers(I32, 2, 5, low=0, high=9), Fed(KEPT),
         *(integers(U, *shape) for shape in ((10, 8), (7, 8), (2, 8), (8,), (8,))), Fed(KEPT),
         *F([0.01, 0.02, 0.03, 0.04, 0.05]), *U([128, 120, 9, 0, 200]), outputs=("y", "lengths")),
    attention(),
    attention(Fed(I32([5, 2]))),
    attention(Fed(I32([5, 4, 0, 2])), scale=0.25),
    attention(Fed(KEPT), None, Fed(floats(1, 2, 5, 5))),
    attention(Fed(integers(I32, 2, 5, 5, low=0, high=1) | np.eye(5, dtype=I32))),
    attention(None, Fed(floats(2, 2, 2, 3, 4)), unidirectional=1, outputs=("y", "present")),
    attention(qkv_hidden_sizes=[6, 6, 12]),
    form("QAttention", BYTES, WEIGHTS, floats(24), F(0.01), F(0.02), Fed(KEPT), U(128), np.int8(0),
         num_heads=2),
    form("MultiHeadAttention", TOKENS, Fed(floats(2, 5, 8)), Fed(floats(2, 5, 6)), floats(22),
         Fed(KEPT), num_heads=2),
    form("MultiHeadAttention", TOKENS, Fed(TOKENS * 2), Fed(-TOKENS), None, None, None,
         Fed(floats(2, 2, 3, 4)), Fed(floats(2, 2, 3, 4)), num_heads=2, unidirectional=1,
         outputs=("y", "k", "v")),
    grouped(5, 0, [4, 4], 5),
    grouped(1, 6, [6, 6], 7, *TURNS, do_rotary=1, packed=True),
    grouped(3, 4, [6], 7, *TURNS, do_rotary=1, rotary_interleaved=1, local_window_size=3),
    grouped(1, 6, [6], 7, softcap=0.5),
    form("RotaryEmbedding", floats(2, 3, 32), Fed(np.int64([[0, 4, 5], [1, 2, 3]])), *TURNS),
    form("RotaryEmbedding", floats(2, 2, 3, 20), Fed(np.int64([4])), *TURNS, interleaved=1,
         num_heads=2, rotary_embedding_dim=16),
    form("MatMulIntegerToFloat", BYTES, WEIGHTS, F(0.1), floats(24), U(7), np.zeros(24, np.int8),
         floats(24)),
    form("DynamicQuantizeMatMul", TOKENS, WEIGHTS, F(0.01), np.int8(3), floats(24)),
    # ONNX Runtime rounds the state to 8 bits, and we don't.
    form("DynamicQuantizeLSTM", TOKENS, WEIGHTS[None], WEIGHTS[None, :6], floats(1, 48), None, None,
         None, None, floats(1, 24, low=0, high=0.01), np.zeros((1, 24), np.int8), F([0.01]),
         np.int8([0]), hidden_size=6, outputs=("y", "h", "c"), tolerance=2e-2),
    n_bits(4),
    n_bits(4, integers(U, 6, 2), None, floats(6)),
    n_bits(4, floats(6, 3, low=0, high=15)),
    n_bits(8, integers(U, 6, 3)),
    form("MatMulNBits", WIDE, U([[[]] * 3] * 6), F([]), None, None, floats(6), K=40, N=6,
         block_size=16),
    gathered(4),
    gathered(4, integers(U, 5, 2)),
    gathered(8, integers(U, 5, 3)),
    form("QGemm", BYTES[0], *IN, WEIGHTS.T, floats(24, low=0, high=0.01), np.zeros(24, np.int8),
         integers(I32, 24, low=-999, high=999), *OUT, transB=1),
    form("QGemm", BYTES[0], *IN, WEIGHTS, F(0.01), np.int8(0), alpha=0.5),
    form("QLinearAdd", BYTES, *IN, integers(U, 8), F(0.01), U(3), *OUT),
    form("QLinearMul", BYTES, *IN, Fed(BYTES[:1]), F(0.01), U(3), *OUT),
    form("QLinearSigmoid", BYTES, *IN, F(1 / 256), U(0)),
    form("QLinearLeakyRelu", BYTES, *IN, *OUT, alpha=0.25),
    form("QLinearSoftmax", BYTES, *IN, F(1 / 256), U(0), axis=-1, opset=13),
    form("QLinearGlobalAveragePool", IMAGE, *IN, *OUT),
    form("QLinearAveragePool", IMAGE, *IN, *OUT, kernel_shape=[2, 2], channels_last=1),
    form("QLinearConcat", OUT[0], OUT[1], Fed(BYTES), *IN, Fed(BYTES), *OUT, axis=1),
    form("QLinearWhere", BYTES > 99, Fed(BYTES), *IN, Fed(~BYTES), *OUT, *OUT),
]  # fmt: skip


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, 0), (U, 128)])
def test_a_quantised_lstm_runs_on_integers(dtype, zero):
    weights = [integers(dtype, 2, n, 256, low=zero - 60, high=zero + 60) for n in (8, 64)]
    steps = floats(2, 256, low=0.001, high=0.004), np.full((2, 256), zero, dtype)
    operands = (TOKENS, *weights, floats(2, 512), None, None, None, None, *steps, *steps)
    data, feeds = one_node(
        "com.microsoft.DynamicQuantizeLSTM", *operands, hidden_size=64, direction="bidirectional"
    )
    check_with_peer(data, feeds, tolerance=5e-3)
    steps = lw.load(data).profile(feeds, repeats=1)
    assert [step.kernel for step in steps].count("convolve_integers") == 2


@pytest.mark.parametrize(("operator", "operands", "attributes", "tolerance"), FORMS)
def test_an_operator_agrees_with_onnx_runtime(operator, operands, attributes, tolerance):
    data, feeds = one_node(f"com.microsoft.{operator}", *operands, **attributes)
    check_with_peer(data, feeds, tolerance=tolerance, steps=1, target="reference")
