"""Weights of a few bits stay packed, however a file spells them."""

import ml_dtypes
import numpy as np
import pytest

from tests.formats.onnx.agreeing import agrees
from tests.formats.onnx.models import (
    Fed,
    check_with_peer,
    floats,
    from_text,
    integers,
    one_node,
)
from tests.support import rng

U = np.uint8


def kernels(model, feeds):
    return {step.kernel for step in model.profile(feeds, repeats=1)}


def weight_bytes(model):
    return model._engine.general().whole.linked.program.constants.nbytes


@pytest.mark.parametrize("level", [0, 4])
def test_the_accuracy_level_says_whether_the_input_is_rounded(level):
    operands = floats(3, 64), integers(U, 40, 2, 16), floats(80)
    data, feeds = one_node(
        "com.microsoft.MatMulNBits", *operands, K=64, N=40, block_size=32, accuracy_level=level
    )
    model = check_with_peer(data, feeds, tolerance=1e-2 if level else 1e-5)
    assert ("round_runs" in kernels(model, feeds)) == (level == 4)


def test_weights_in_the_order_of_gptq_stay_packed():
    groups = rng.permutation(np.arange(56, dtype=np.int32) // 16)
    operands = floats(3, 56), integers(U, 6, 4, 8), floats(24), floats(6, 4, low=0, high=15), groups
    data, feeds = one_node("com.microsoft.MatMulNBits", *operands, K=56, N=6, block_size=16)
    assert "low_bit_few_rows" in kernels(check_with_peer(data, feeds), feeds)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float8_e4m3fn])
@pytest.mark.parametrize("scale_type", ["f4", "f2"])
def test_rows_of_a_table_of_any_type(dtype, scale_type):
    table = integers(U, 5, 32, high=7).astype(dtype)
    operands = table, Fed(np.int32([4, -5, 9])), floats(5, 2).astype(scale_type)
    check_with_peer(*one_node("com.microsoft.GatherBlockQuantized", *operands, block_size=16))


@pytest.mark.parametrize(
    ("dtype", "low", "high", "bits"),
    [(ml_dtypes.int4, -8, 7, 4), (ml_dtypes.uint4, 0, 15, 4), ("i1", -4, 3, 3), ("u1", 3, 120, 7)],
)
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("block", [0, 32])
def test_weights_behind_dequantize_linear(dtype, low, high, bits, is_transposed, block):
    q, scales = integers("i1", 64, 32, low=low, high=high), floats(*[2] * (block > 0), 32)
    zeros = integers("i1", *scales.shape, low=0, high=3 * (low >= 0))
    q, scales, zeros = (x.T if is_transposed else x for x in (q, scales, zeros))
    text = f"""g (float[n, 64] x) => (float[n, 32] y) {{
        w = DequantizeLinear<axis={int(bool(block) == is_transposed)}, block_size={block}>(q, s, z)
        y = Gemm<transB={int(is_transposed)}>(x, w, bias) }}"""
    data = from_text(text, 21, q=q.astype(dtype), s=scales, z=zeros.astype(dtype), bias=floats(32))
    feeds = {"x": floats(1, 64) / 64}, {"x": floats(5, 64) / 64}
    assert weight_bytes(agrees(data, *feeds)) <= 64 * 32 * bits // 8 + 8 * scales.size + 4 * 32


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_weights_of_16_bits_stay_narrow(dtype):
    text = "g (float[n, 512] x) => (float[n, 512] y) { w = Cast<to=1>(h) y = MatMul(x, w) }"
    data = from_text(text, h=(floats(512, 512) / 64).astype(dtype))
    assert weight_bytes(agrees(data, {"x": floats(1, 512)}, {"x": floats(7, 512)})) == 2 * 512**2
