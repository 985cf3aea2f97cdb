"""Strings and narrow numbers in the operators that have no definition for them."""

import itertools

import numpy as np
import onnx
import pytest

import lanewise as lw
from tests.formats.onnx.models import Fed, check_with_peer, floats, from_text, one_node
from tests.formats.onnx.node_cases import PLACES, cases_of_every_type, operators_of, verdict
from tests.support import assert_close

F, I64 = np.float32, np.int64
WORDS = np.array([["b", "", "é"], ["a", "b", "B"]], object)
HOSTILE = F([0, 0.3, -1.7, 2.5, 3.5, -7.6, 100, 1e-3, 470, -1e5, 1e-8])

narrow_types = pytest.mark.skipif(
    onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16) == F, reason="needs onnx 1.19"
)


@pytest.mark.parametrize(
    ("operator", "operands", "attributes"),
    [
        ("Concat", (Fed(WORDS[:1, ::-1] + "z"), WORDS), {"axis": 0}),
        ("Equal", (np.array(["b"], object),), {}),
        ("Expand", (I64([2, 1, 1]),), {}),
        ("Gather", (Fed(I64([2, -3])),), {"axis": 1}),
        ("Reshape", (I64([-1, 1]),), {}),
        ("Slice", (I64([1]), I64([3]), I64([1])), {}),
        ("Split", (), {"outputs": ("y", "z"), "num_outputs": 2}),
        ("Transpose", (), {}),
        ("Unique", (), {"outputs": ("y", "first", "inverse", "counts")}),
    ],
)
def test_strings_are_moved_and_compared(operator, operands, attributes):
    check_with_peer(*one_node(operator, WORDS, *operands, **attributes), target="reference")


def test_strings_keep_their_open_sizes():
    text = """g (string[N, 3] x, string[N, 3] other) => (string[N, 3] y)
              { same = Equal(x, other) joined = StringConcat(x, other)
                y = Where(same, x, joined) }"""
    feeds = ({"x": WORDS[:n], "other": WORDS[::-1][:n, ::-1]} for n in (2, 1, 0))
    check_with_peer(from_text(text, opset=20), *feeds)


def test_strings_do_not_reach_arithmetic():
    with pytest.raises(lw.UnsupportedError, match="Add with the type object"):
        lw.load(one_node("Add", WORDS, WORDS)[0])


def test_float32_stands_in_for_float16_on_the_reference():
    data, feeds = one_node("Det", np.float16(floats(2, 3, 3)))
    check_with_peer(data, feeds, fallback=True, tolerance=1e-3)


@narrow_types
def test_bfloat16_is_summed_in_float32_and_rounded_once():
    text = """g (float[N] x) => (float[1] y)
              { narrow = Cast <to = 16> (x) total = ReduceSum(narrow) y = Cast <to = 1> (total) }"""
    assert lw.load(from_text(text), fallback=False)(np.ones(1001, F)) == 1000


@narrow_types
@pytest.mark.parametrize(("to", "saturate"), [(16, 1), *itertools.product(range(17, 21), (0, 1))])
def test_a_cast_to_a_narrow_float_rounds(to, saturate):
    text = f"""g (float[N] x) => (float[N] y)
               {{ narrow = Cast <to = {to}, saturate = {saturate}> (x)
                  y = Cast <to = 1> (narrow) }}"""
    check_with_peer(from_text(text, opset=21), {"x": HOSTILE}, tolerance=0, target="reference")


@narrow_types
@pytest.mark.parametrize(("to", "zero"), [(17, 0), (19, 0), (21, 3), (22, -2)])
def test_narrow_activations_are_quantised(to, zero):
    text = """g (float[N] x) => (float[N] y)
              { q = QuantizeLinear(x, scale, zero) y = DequantizeLinear(q, scale, zero) }"""
    model = onnx.load_from_string(from_text(text, opset=21, scale=F(0.5)))
    model.graph.initializer.append(onnx.helper.make_tensor("zero", to, (), [zero]))
    check_with_peer(model.SerializeToString(), {"x": HOSTILE}, tolerance=0, target="reference")


@narrow_types
@pytest.mark.slow
def test_the_node_cases_of_conversions_pass_in_every_type():
    converting = {"BitCast", "Cast", "CastLike", "QuantizeLinear", "DequantizeLinear"}
    cases = [case for case in cases_of_every_type() if operators_of(case) <= converting]
    verdicts = {case.name: verdict(case, target="reference", fallback=False) for case in cases}
    assert len(cases) > 100
    assert {name: found for name, found in verdicts.items() if found[0] not in PLACES} == {}


def test_an_integer_product_takes_factors():
    x, weights, addend = np.int32([[1, -2], [3, 4]]), np.int32([[5, 0], [-1, 2]]), np.int32([1, 7])
    data, _ = one_node("Gemm", x, weights, addend, alpha=0.5, beta=2.0)
    assert_close(lw.load(data)(x), np.int32(0.5 * (x @ weights) + 2 * addend))
