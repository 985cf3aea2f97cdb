import numpy as np
import pytest

from lanewise.graph import Quant
from tests.formats.tflite.models import ORDINARY, OneOperator, check, given, like, litert, ours

ANY_SIGN = """ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1
ROUND SIGN SIN SQUARE TANH""".split()  # noqa: SIM905
COMPARISONS = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]


@pytest.mark.parametrize("kind", [*ANY_SIGN, "LOG", "SQRT", "RSQRT"])
def test_function_of_floats(draw, kind):
    x = draw.operand((3, 11), low=-7 if kind in ANY_SIGN else 0.1, high=7)
    check(kind, [x], ["float32"])


@pytest.mark.parametrize(
    ("kind", "dtype", "options"),
    [
        ("ABS", "int8", {}),
        ("ABS", "int16", {}),
        ("ELU", "int8", {}),
        ("EXP", "int8", {}),
        ("GELU", "int8", {"approximate": True}),
        ("GELU", "uint8", {}),
        ("GELU", "float32", {"approximate": True}),
        ("GELU", "float32", {}),
        ("HARD_SWISH", "int8", {}),
        ("HARD_SWISH", "uint8", {}),
        ("LEAKY_RELU", "float32", {"alpha": 1.5}),
        ("LEAKY_RELU", "int8", {"alpha": 0.2}),
        ("LEAKY_RELU", "int16", {"alpha": 0.2}),
        ("RELU", "int8", {}),
        ("RELU6", "uint8", {}),
        ("RELU_N1_TO_1", "int8", {}),
    ],
)
def test_function_with_options_or_of_quantised_values(draw, kind, dtype, options):
    check(kind, [draw.operand((3, 11), dtype)], [(dtype, draw.quant(dtype))], steps=1, **options)


@pytest.mark.parametrize(
    ("kind", "dtype", "quant"),
    [
        ("LOGISTIC", "int8", Quant(1 / 256, -128)),
        ("LOGISTIC", "uint8", Quant(1 / 256, 0)),
        ("TANH", "int8", Quant(1 / 128, 0)),
        ("TANH", "uint8", Quant(1 / 128, 128)),
    ],
)
def test_function_with_a_fixed_output_range(draw, kind, dtype, quant):
    check(kind, [draw.operand((3, 11), dtype, low=-6, high=6)], [(dtype, quant)], steps=1)


@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL"])
@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int16", "int32", "int64"])
def test_arithmetic(draw, kind, dtype):
    a, b = draw.operand((2, 1, 9), dtype), draw.operand((3, 9), dtype)
    options = {"fused_activation_function": draw.size(0, 3)}
    if kind != "MUL":
        options["pot_scale_int16"] = False
    output = (dtype, draw.quant(dtype, 4))
    check(kind, [a, b], [output], steps=a.quant is not None, **options)


@pytest.mark.parametrize(
    "kind", ["DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"]
)
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_function_of_two(draw, kind, dtype):
    a, b = draw.operand((3, 9), dtype), draw.operand((9,), dtype, low=0.1, high=1)
    b.value[::2] *= -1
    check(kind, [a, b], [dtype])


def test_quantised_functions_of_two(draw):
    a, b = draw.operand((3, 9), "int8"), draw.operand((9,), "int8", role="constant")
    for kind in ("SQUARED_DIFFERENCE", "PRELU"):
        check(kind, [a, b], [("int8", draw.quant("int8", 8))], steps=1)
    check("MAXIMUM", [a, given(b.value, a.quant)], [like(a)])


@pytest.mark.parametrize("kind", ["POW", "ATAN2", "PRELU", "ADD_N"])
def test_other_functions_of_floats(draw, kind):
    a = draw.operand((3, 9), low=0.1 if kind == "POW" else -2)
    check(kind, [a, draw.operand((3, 9))], ["float32"], kernels=ORDINARY)


@pytest.mark.parametrize("kind", COMPARISONS)
def test_comparison(draw, kind):
    for dtype in ("float32", "int64"):
        a = draw.operand((3, 9), dtype)
        check(kind, [a, given(a.value[1])], ["bool"])
    a = draw.operand((3, 9), "int8")
    check(kind, [a, given(a.value[1], a.quant)], ["bool"])


def test_logic_and_bits(draw):
    a, b = draw.operand((3, 9), "bool"), draw.operand((9,), "bool")
    check("LOGICAL_AND", [a, b], ["bool"])
    check("LOGICAL_OR", [a, b], ["bool"])
    check("LOGICAL_NOT", [a], ["bool"])
    a, b = draw.operand((3, 9), "int32", high=1e6), draw.operand((9,), "int32", low=-1, high=4)
    check("BITWISE_XOR", [a, b], ["int32"], kernels=ORDINARY)
    check("RIGHT_SHIFT", [a, b], ["int32"], kernels=ORDINARY)


@pytest.mark.parametrize(
    ("kind", "shape"), [("SELECT", (4, 4)), ("SELECT", (4,)), ("SELECT_V2", (4,))]
)
def test_select(draw, kind, shape):
    check(
        kind, [draw.operand(shape, "bool"), draw.operand((4, 4)), draw.operand((4, 4))], ["float32"]
    )


@pytest.mark.parametrize(
    "types",
    ["float32 int32", "int64 float32", "uint8 float32", "float32 bool", "bool int32", "int32 uint8",
     "float32 float16", "float32 complex64"],
)  # fmt: skip
def test_cast(draw, types):
    source, target = types.split()
    check("CAST", [given((draw.floats(3, 9, low=0, high=9) // 0.7 * 0.7).astype(source))], [target])


@pytest.mark.parametrize(
    "types",
    ["float32 int8", "float32 uint8", "float32 int16", "uint8 int8", "int8 int16", "int16 int8"],
)
def test_quantize(draw, types):
    source, target = types.split()
    check("QUANTIZE", [draw.operand((3, 9), source)], [(target, draw.quant(target, 1.5))], steps=1)


def test_dequantize(draw):
    for dtype in ("int8", "uint8", "int16"):
        check("DEQUANTIZE", [draw.operand((3, 9), dtype)], ["float32"])
    check("DEQUANTIZE", [given(draw.floats(9).astype(np.float16))], ["float32"])
    by_channel = draw.weights((3, 9, 2), "int8", axis=1)
    check("DEQUANTIZE", [given(by_channel.value, by_channel.quant)], ["float32"])


def test_fake_quant(draw):
    check("FAKE_QUANT", [draw.operand((3, 9))], ["float32"], min=-0.9, max=1.4, num_bits=5)


@pytest.mark.parametrize("source", ["float16", "float32", "float64"])
@pytest.mark.parametrize("target", ["uint8", "int8", "int16", "uint32", "int32", "int64"])
def test_a_cast_of_floats_saturates(source, target):
    edges = [sign * 2.0**bits for bits in (7, 8, 15, 31, 32, 63) for sign in (1, -1)]
    with np.errstate(over="ignore"):
        x = np.array([np.nan, np.inf, -np.inf, -1.5, -0.5, 300.7, *edges], source)
        x = np.concatenate([x, np.nextafter(x, 0)])
    model = OneOperator("CAST", [given(x)], [target]).to_bytes()
    assert ours(model, [x])[0].tolist() == litert(model, [x])[0].tolist()


def test_a_cast_of_complex_numbers_takes_the_real_part():
    for target in ("bool", "uint8"):
        check("CAST", [given(np.complex64([1j, 300 + 1j, -2]))], [target])


def test_fake_quant_rounds_ties_up():
    x = given(np.arange(-4, 4, dtype=np.float32) + 0.5)
    check("FAKE_QUANT", [x], ["float32"], min=-128.0, max=127.0, num_bits=8)
