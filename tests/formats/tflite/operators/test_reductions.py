import numpy as np
import pytest

from lanewise.graph import Quant
from tests.formats.tflite.models import ORDINARY, check, given, ints, like


@pytest.mark.parametrize("kind", ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"])
@pytest.mark.parametrize("dtype", ["float32", "int32", "int8"])
def test_reduction(draw, kind, dtype):
    x, axes = draw.operand((2, 3, 2, 5), dtype), [[1, 2], [-1], [0, 0, 2]][draw.size(0, 2)]
    output = (dtype, draw.quant(dtype, 4)) if kind in ("MEAN", "SUM") else like(x)
    check(kind, [x, ints(axes)], [output], steps=dtype == "int8", keep_dims=draw.flag())


def test_other_reductions(draw):
    for dtype in ("float32", "int32"):
        check("REDUCE_PROD", [draw.operand((2, 3, 5), dtype), ints([1])], [dtype])
    for kind in ("REDUCE_ANY", "REDUCE_ALL"):
        check(kind, [draw.operand((9, 2), "bool"), ints([1])], ["bool"])
    for kind, dtype, index, code in (
        ("ARG_MAX", "int8", "int32", 2),
        ("ARG_MAX", "float32", "int32", 2),
        ("ARG_MIN", "float32", "int64", 4),
    ):
        check(kind, [draw.operand((3, 40, 2), dtype), ints(-2)], [index], output_type=code)
    for flags in ({}, {"exclusive": True}, {"reverse": True}):
        check("CUMSUM", [draw.operand((3, 4, 2)), ints(1)], ["float32"], kernels=ORDINARY, **flags)


@pytest.mark.parametrize(
    ("kind", "dtype", "quant", "options"),
    [
        ("SOFTMAX", "float32", None, {"beta": 0.7}),
        ("SOFTMAX", "int8", Quant(1 / 256, -128), {"beta": 1}),
        ("SOFTMAX", "uint8", Quant(1 / 256, 0), {"beta": 2}),
        ("LOG_SOFTMAX", "float32", None, {}),
        ("LOG_SOFTMAX", "int8", Quant(1 / 16, 127), {}),
        ("L2_NORMALIZATION", "float32", None, {}),
        ("L2_NORMALIZATION", "int8", Quant(1 / 128, 0), {}),
    ],
)
def test_normalisation(draw, kind, dtype, quant, options):
    check(kind, [draw.operand((2, 1, 3, 11), dtype)], [(dtype, quant)], steps=1, **options)


def test_local_response_normalization(draw):
    options = {"radius": 2, "bias": 2, "alpha": 0.3, "beta": 0.7}
    x = draw.operand((2, 1, 3, 11))
    # LiteRT's reference kernel leaves out the last channel of each window.
    check("LOCAL_RESPONSE_NORMALIZATION", [x], ["float32"], kernels=ORDINARY, **options)


@pytest.mark.parametrize("kind", ["ARG_MAX", "ARG_MIN"])
@pytest.mark.parametrize(("shape", "axis"), [((40, 3), 1), ((9, 37), 1), ((4, 50), 0)])
def test_nan_ranks_last(draw, kind, shape, axis):
    x = draw.rng.choice(np.float32([np.nan, np.nan, np.nan, -np.inf, np.inf, 1]), shape)
    x[0] = x[:, 0] = np.nan
    check(kind, [given(x), ints(axis)], ["int64"], output_type=4)


def test_a_scalar_is_its_own_reduction():
    check("MEAN", [given(np.float32(3)), ints([0])], ["float32"])


def test_softmax_scales_only_the_differences():
    x = given(np.float32([[1e6, 1e6 + 1], [3e38, 3e38]]))
    check("SOFTMAX", [x], ["float32"], beta=1.7)
