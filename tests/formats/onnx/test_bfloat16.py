"""Models in bfloat16 run on kernels. `ml_dtypes` says how they round."""

import pickle

import numpy as np
import pytest
from ml_dtypes import bfloat16

import lanewise as lw
from tests.formats.onnx.models import from_text
from tests.formats.onnx.test_stand_ins import narrow_types
from tests.support import TARGETS, assert_close, noise

pytestmark = narrow_types

BLOCK = """g ({t}[N, 6, 16] x, bool[6] seen) => ({t}[N, 6, 16] y) {{
    normal = LayerNormalization(x, scale)
    keys = Transpose<perm = [0, 2, 1]>(normal)
    products = MatMul(normal, keys)
    scores = Where(seen, products, lowest)
    weights = Softmax(scores)
    mixed = MatMul(weights, normal)
    wide = MatMul(mixed, matrix)
    bent = Gelu(wide)
    y = Add(bent, x)
}}"""


def test_a_transformer_block_keeps_float32_inside():
    constants = {"scale": noise(16) / 2, "matrix": noise(16, 16), "lowest": np.float32(-1e30)}
    narrow = {name: np.asarray(x).astype(bfloat16) for name, x in constants.items()}
    wide = {name: x.astype("f4") for name, x in narrow.items()}
    x, seen = noise(2, 6, 16).astype(bfloat16), np.arange(6) != 2
    truth = lw.load(from_text(BLOCK.format(t="float"), 21, **wide), target="reference")
    model = lw.load(from_text(BLOCK.format(t="bfloat16"), 21, **narrow), fallback=False)
    assert {step.runs_on for step in model.steps()} == {"kernel"}
    assert any("attention" in step.name for step in model.steps())
    for each in (model, pickle.loads(pickle.dumps(model))):
        y = each(np.asfortranarray(x), seen)
        assert y.dtype == bfloat16
        assert_close(y.astype("f4"), truth(x.astype("f4"), seen), 2.0**-8)


def test_a_convolution_in_the_opset_that_pytorch_writes():
    text = "g (bfloat16[1, 2, 3] x) => (bfloat16[1, 1, 2] y) { y = Conv(x, w) }"
    model = lw.load(from_text(text, 20, w=np.ones((1, 2, 2), bfloat16)), fallback=False)
    assert model(np.arange(6).reshape(1, 2, 3).astype(bfloat16)).tolist() == [[[8, 12]]]


@pytest.mark.parametrize("target", TARGETS)
def test_casts_round_as_ml_dtypes_does(target):
    text = """g (float[N] x) => (bfloat16[N] y, float[N] z)
              { y = Cast <to = 16> (x) z = Cast <to = 1> (y) }"""
    upper = np.arange(1 << 16, dtype="u4")[:, None] << 16
    x = (upper | np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])).view("f4").ravel()[3:]
    model = lw.load(from_text(text), target=target)
    with np.errstate(invalid="ignore"):
        for y in model(x):
            np.testing.assert_array_equal(y.astype("f4"), x.astype(bfloat16).astype("f4"))
    assert {step.runs_on for step in model.steps()} == {"kernel"}
