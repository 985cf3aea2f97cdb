"""The loops that PyTorch writes for embedding bags, against ONNX Runtime's running them."""

import numpy as np
import pytest

import lanewise as lw
from tests.formats.onnx.agreeing import agrees
from tests.formats.onnx.models import floats, from_text, integers

I64 = np.int64
CONSTANTS = {
    "table": floats(50, 20), "first": I64([0]), "second": I64([1]),
    "flat": I64([-1]), "far": I64([2**63 - 1]), "zero": I64(0), "one": I64(1), "two": I64(2),
    "yes": np.True_,
}  # fmt: skip
HEAD = "g (int64[N] ids, int64[B] offsets, float[N] weights) => (float[B, 20] y)"
SCRIPTED = """{
    length = Shape(ids) starts = Concat<axis = 0>(offsets, length)
    stops = Slice(starts, second, far, first) count = Size(offsets)
    y = Loop(count, yes) <body = bag (int64 trip, bool on) => (bool again, float[20] row) {
        p = Gather(starts, trip) q = Gather(stops, trip)
        a = Unsqueeze(p, first) z = Unsqueeze(q, first)
        own = Slice(ids, a, z, first) rows = Gather(table, own)
        w = Slice(weights, a, z, first) column = Unsqueeze(w, second) terms = Mul(rows, column)
        row = %s<keepdims = 0>(%s, first) again = Cast<to = 9>(yes) }> }"""
EXPORTED = """{
    rows = Gather(table, ids) column = Unsqueeze(weights, second) terms = Mul(rows, column)
    length = Shape(ids) starts = Concat<axis = 0>(offsets, length) count = Size(offsets)
    none = SequenceEmpty() any = Less(zero, count)
    trips, all = Loop("", any, zero, none)
        <body = bag (int64 i, bool on, int64 trip, seq(float[1, 20]) some)
        => (bool again, int64 next, seq(float[1, 20]) more) {
        at = Reshape(trip, flat) at1 = Add(at, one) at2 = Add(at, two)
        a = Slice(starts, at, at1) z = Slice(starts, at1, at2) is_blank = Equal(a, z)
        row = If(is_blank) <then_branch = t () => (float[1, 20] zeros)
            { zeros = Constant<value = float[1, 20] {%s}>() },
            else_branch = e () => (float[1, 20] total)
            { own = Slice(terms, a, z) total = ReduceSum(own, first) }>
        more = SequenceInsert(some, row) next = Add(trip, one) again = Less(next, count) }>
    y = ConcatFromSequence<axis = 0>(all) }"""


def feeds():
    for count, offsets in [(12, [0, 3, 3, 7]), (5, [1]), (9, [4, 2, -3, 99, 9])]:
        ids = integers(I64, count, low=-50, high=49)
        yield {"ids": ids, "offsets": I64(offsets), "weights": floats(count)}


def kernels_in(model):
    return {step.kernel or step.name for step in model.steps()}


@pytest.mark.parametrize(
    "body",
    [
        SCRIPTED % ("ReduceSum", "terms"),
        SCRIPTED % ("ReduceMean", "rows"),
        SCRIPTED % ("ReduceMax", "rows"),
        EXPORTED % ", ".join("0" * 20),
    ],
)
def test_a_loop_over_bags_is_one_kernel(body):
    data = from_text(HEAD + body, **CONSTANTS)
    agrees(data, *feeds(), target="reference")
    model = agrees(data, *feeds())
    assert "bags" in kernels_in(model)
    with pytest.raises(lw.ArgumentError, match="out of range"):
        model(I64([50]), I64([0]), floats(1))


@pytest.mark.parametrize("body", [SCRIPTED % ("ReduceL1", "terms"), EXPORTED % ", ".join("1" * 20)])
def test_a_loop_that_only_looks_like_one_stays_a_loop(body):
    assert "bags" not in kernels_in(agrees(from_text(HEAD + body, **CONSTANTS), *feeds()))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("mode", "dynamo", "has_last"),
    [("sum", False, True), ("mean", True, False), ("max", True, True)],
)
def test_what_pytorch_exports(mode, dynamo, has_last, tmp_path):
    torch, path = pytest.importorskip("torch"), tmp_path / "bags.onnx"
    given = {"ids": integers(I64, 12, low=0, high=49), "offsets": I64([0, 3, 3, 7, 12])}
    module = torch.nn.EmbeddingBag(50, 8, mode=mode, include_last_offset=has_last).eval()
    example = tuple(map(torch.from_numpy, given.values()))
    options = {"dynamo": dynamo, "external_data": False, "verbose": False}
    torch.onnx.export(module, example, path, input_names=list(given), **options)
    short = {**given, "offsets": I64([0, 3, 3, 7, 10])}
    assert "bags" in kernels_in(agrees(path.read_bytes(), given, short))
