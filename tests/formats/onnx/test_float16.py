"""A float16 model keeps float32 between its steps, and rounds only where the file says so."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.cpu.families import CPU
from lanewise.formats.onnx.reader import read_onnx
from lanewise.graph import Tensor
from lanewise.passes.pipeline import optimise
from tests.formats.onnx.models import floats, from_text
from tests.support import assert_close

H = np.float16
X = H([[300, 400, 0, 0.1]])
WIDE = X.astype(float)


def result(body, x=X, gives="float16", **constants):
    text = f"g (float16{list(x.shape)} x) => ({gives}[?, ?] y) {{ {body} }}"
    (y,) = lw.load(from_text(text, **constants), fallback=False).run({"x": x}).values()
    return y


@pytest.mark.parametrize(
    "length",
    [
        "s = Mul(x, x) t = ReduceSum(s) n = Sqrt(t)",
        "t = ReduceSumSquare(x) n = Sqrt(t)",
        "f = Transpose(x) t = MatMul(x, f) n = Sqrt(t)",
        "s = Mul(x, x) f = Transpose(s) c = Concat<axis=0>(f, z) t = ReduceSum(c) n = Sqrt(t)",
        "s = Mul(k, k) t = ReduceSum(s) n = Sqrt(t)",
    ],
)
def test_a_step_may_pass_the_range_of_float16(length):
    y = result(f"{length} y = Div(x, n)", k=X, z=H([[0]]))
    assert_close(y, H(WIDE / np.linalg.norm(WIDE)))


def test_a_step_keeps_its_digits():
    assert_close(result("s = Add(x, k) y = Sub(s, k)", k=H(2048)), X, 1e-6)
    assert_close(result("s = Mul(x, x) y = Cast<to=1>(s)", gives="float"), np.float32(WIDE**2))


@pytest.mark.parametrize(
    "rounding", ["r = Cast<to=10>(s)", "f = Cast<to=1>(s) r = Cast<to=10>(f)", "r = CastLike(s, x)"]
)
@pytest.mark.parametrize("operand", ["x", "c"])
def test_an_explicit_cast_rounds(rounding, operand):
    y = result(f"s = Add({operand}, k) {rounding} y = Sub(r, k)", k=H(2048), c=X)
    assert y.tolist() == [[300, 400, 0, 0]]


def test_the_steps_of_a_branch_keep_float32_too():
    arm = "g () => (float16[1, 4] {0}) {{ s{0} = Mul(x, x) {0} = Sqrt(s{0}) }}"
    arms = f"then_branch = {arm.format('a')}, else_branch = {arm.format('b')}"
    assert_close(result(f"m = ReduceMax(x) c = Cast<to=9>(m) y = If<{arms}>(c)"), X)


def test_weights_and_tables_stay_narrow():
    table, weights = H(floats(50, 40)), H(floats(30, 40))
    text = """g (int64[n] at) => (float16[n, 30] y) {
        x = Gather(table, at) r = Relu(x) y = Gemm<transB=1>(r, weights) }"""
    data, at = from_text(text, table=table, weights=weights), np.int64([3, 49, 0, 7, 7])
    graph = optimise(read_onnx(data).graph([Tensor(at.shape, at.dtype)]), CPU)
    constants = [x for node in graph.nodes for x in node.inputs if x.data is not None]
    assert [x.dtype for x in constants if x.size > 100] == [H, H]
    expected = np.maximum(table[at], 0).astype(float) @ weights.T
    assert_close(lw.load(data).run({"at": at})["y"], H(expected))


def test_operands_of_two_types_are_still_refused():
    with pytest.raises(lw.ModelError, match="one type"):
        result("s = Mul(x, x) y = Add(s, k)", k=np.float32(1))


def test_a_step_on_numpy_keeps_float32_too():
    y = result("s = Mul(x, x) t, at = TopK(s, k) y = Sqrt(t)", k=np.int64([2]))
    assert y.tolist() == [[400, 300]]


@pytest.mark.parametrize("rows", [1, 1 << 13], ids=["on numpy", "compiled"])
def test_float32_passes_between_the_sections_of_a_stepwise_run(rows):
    text = """g (float16[n, 3] x, bool[3] keep) => (float16[] y) {
        a = Mul(x, x) b = Add(a, a) found = NonZero(keep) at = Squeeze(found)
        p = Gather<axis=1>(a, at) q = Gather<axis=1>(b, at) d = Sub(q, p) y = Sqrt(d) }"""
    model, x = lw.load(from_text(text)), np.tile(H([300, 400, 500]), (rows, 1))
    for keep in np.array([[0, 1, 0], [1, 0, 1], [0, 0, 1]], bool):
        assert np.array_equal(model(x, keep), x[:, np.flatnonzero(keep).squeeze()])
