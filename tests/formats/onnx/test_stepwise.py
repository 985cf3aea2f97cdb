"""Sizes, ranks and sequences that depend on data, against ONNX Runtime."""

import itertools
import pickle

import numpy as np
import pytest

import lanewise as lw
from lanewise.arena import check_model
from lanewise.runtime.executable import Executable
from tests.formats.onnx.agreeing import agrees
from tests.formats.onnx.models import floats, from_text

NUMBERS = {"zero": [0], "one": [1], "two": [2], "last": [-1], "nought": 0, "yes": True}
COUNTS = (2, 0, 1, 3)


def first(count, of=4):
    return np.arange(of) < count


def detector(rest, outputs="float[] y", **constants):
    """`k` holds the rows of `x` that `keep` picks, and `n` is their count."""
    text = f"""g (float[4, 3] x, bool[4] keep) => ({outputs}) {{
        k = Compress<axis=0>(x, keep) n = Shape<end=1>(k) {rest} }}"""
    return from_text(text, **NUMBERS, **constants)


def detections(counts=COUNTS):
    return [{"x": floats(4, 3), "keep": first(count)} for count in counts]


def arms(then, otherwise, kind="float[]"):
    return (
        f"<then_branch = t () => ({kind} p) {{ {then} }},"
        f" else_branch = e () => ({kind} q) {{ {otherwise} }}>"
    )


NOTHING = "p = Constant<value = float[0] {}>()"
AFTER_DETECTION = {
    "squeeze": "y = Squeeze(k)",
    "rank after a squeeze": "s = Squeeze(k) d = Shape(s) y = Cast<to=1>(d)",
    "arms of two ranks": f"c = Equal(n, zero) y = If(c) {arms(NOTHING, 'q = Neg(k)')}",
    "squeeze as a branch": "c = Equal(n, one) r = If(c) "
    + arms("p = Squeeze(k, zero)", "q = Identity(k)")
    + " y = Softmax(r)",
    "an arm that reads no count": "c = Greater(n, one) y = If(c) "
    + arms("p = Neg(x)", "q = ReduceSum<keepdims=0>(x)"),
    "an arm that needs two rows": "c = Greater(n, one) y = If(c) "
    + arms("p = Gather(k, one)", "q = Identity(k)"),
    "arms that give sequences": "c = Greater(n, one) s = If(c) "
    + arms("p = SequenceConstruct(k, x)", "q = SequenceConstruct(x)", "seq(float[])")
    + " y = ConcatFromSequence<axis=0>(s)",
    "a sequence of the rows": "s = SplitToSequence(k) t = SequenceInsert(s, x)"
    " y = ConcatFromSequence<axis=0>(t)",
    "a mapped sequence": "s = SplitToSequence(k) t = SequenceInsert(s, x)"
    " u = SequenceMap(t) <body = b (float[] r) => (float[] o) { o = Neg(r) }>"
    " y = ConcatFromSequence<axis=0>(u)",
    "a position from the end": "i = Sub(n, two) y = Slice(x, i, two)",
    "a slice of what was made before its end": "t = Neg(x) u = Abs(t) m = Cast<to=7>(keep)"
    " e = ReduceSum(m) y = Slice(u, zero, e)",
    "a count that copies a size if it is 0": "s = Concat<axis=0>(last, n) y = Reshape(k, s)",
    "a count that pads or cuts": "w = Sub(n, two) p = Concat<axis=0>(w, w, w, zero) y = Pad(x, p)",
    "a count that is an axis": "a = Min(n, two) y = Unsqueeze(x, a)",
    "a count that repeats": "r = Concat<axis=0>(n, two) y = Tile(k, r)",
    "a loop over the rows": "t = Squeeze(n) y = Loop(t, yes) <body ="
    " b (int64 i, bool c) => (bool d, float[3] r) { d = Identity(c) r = Gather(k, i) }>",
    "a loop that raises a rank": "t = Squeeze(n) y = Loop(t, yes, x) <body = b (int64 i, bool c,"
    " float[] v) => (bool d, float[] w) { d = Identity(c) w = Unsqueeze(v, zero) }>",
    "a loop that grows from nothing": "t = Squeeze(n) e = Constant<value = float[0, 0] {}>()"
    " y = Loop(t, yes, e) <body = b (int64 i, bool c, float[] v) => (bool d, float[] w)"
    " { d = Identity(c) w = Concat<axis=0>(v, k) }>",
    "a loop that indexes a sequence": "t = Squeeze(n) s = SplitToSequence(x) y = Loop(t, yes) <body"
    " = b (int64 i, bool c) => (bool d, float[1, 3] r) { d = Identity(c) r = SequenceAt(s, i) }>",
}


@pytest.mark.parametrize("rest", AFTER_DETECTION.values(), ids=AFTER_DETECTION)
def test_any_number_of_detections(rest):
    agrees(detector(rest), *detections())


@pytest.mark.parametrize(
    "use",
    [
        "y = Sub(k, m)",
        "y = Sub(m, k)",
        "d = Add(k, m) s = Shape(d) y = Cast<to=1>(s)",
        "s = Shape(m) y = Expand(k, s)",
        "y = If(flag) " + arms("p = Mul(k, m)", "q = Neg(k)"),
    ],
)
def test_two_counts_broadcast(use):
    text = f"""g (float[4, 3] x, bool[4] a, bool[4] b) => (float[] y) {{ flag = Gather(a, nought)
        k = Compress<axis=0>(x, a) m = Compress<axis=0>(x, b) {use} }}"""
    pairs = [(2, 2), (1, 3), (3, 1), (0, 1), (1, 0), (0, 0)]
    feeds = [{"x": floats(4, 3), "a": first(a), "b": first(b)} for a, b in pairs]
    model = agrees(from_text(text, nought=0), *feeds)
    with pytest.raises(lw.ArgumentError, match="broadcast"):
        model(floats(4, 3), first(2), first(3))
    assert model(floats(4, 3), first(1), first(1)).size in (2, 3)


def test_the_reference_target_checks_its_guesses_too():
    rest = "y = If(yes) " + arms("p = Squeeze(k)", "q = Neg(k)")
    agrees(detector(rest), *detections(), target="reference")


@pytest.mark.parametrize("trips", [0, 3, 1030])
def test_a_loop_fills_a_sequence_until_its_data_ends_it(trips):
    text = """g (float[2] x, float most) => (float[N] y, float[T] all) {
        e = SequenceConstruct(x) go = Less(start, most)
        s, last, all = Loop("", go, e, start) <body = b (int64 i, bool c, seq(float[]) v, float t)
            => (bool d, seq(float[]) w, float u, float o) {
            u = Add(t, step) o = Neg(u) d = Less(u, most) r = Mul(x, u) w = SequenceInsert(v, r) }>
        y = ConcatFromSequence<axis=0>(s) }"""
    data = from_text(text, start=np.float32(0), step=np.float32(1))
    agrees(data, {"x": floats(2), "most": np.array(trips, np.float32)})


def test_a_loop_that_carries_a_sequence_is_held_to_the_limit_on_trips():
    text = """g (float[2] x, bool go) => (float[N] y) { e = SequenceConstruct(x)
        s = Loop("", go, e) <body = b (int64 i, bool c, seq(float[]) v) => (bool d, seq(float[]) w)
            { d = Identity(c) w = Identity(v) }>
        y = ConcatFromSequence<axis=0>(s) }"""
    with lw.configure(limits={"loop_trips": 20}), pytest.raises(lw.ModelError, match="loop_trips"):
        lw.load(from_text(text))(floats(2), True)


@pytest.fixture
def plans(monkeypatch):
    """The graphs that have been planned."""
    graphs, plan = [], Executable.__init__
    monkeypatch.setattr(Executable, "__init__", lambda *x: graphs.append(x[1]) or plan(*x))
    return graphs


def test_layers_on_both_sides_of_a_break_are_compiled_and_new_counts_plan_nothing(plans):
    text = """g (float[12, 128] x, bool[12] keep) => (float[] y) {
        h = MatMul(x, w) k = Compress<axis=0>(h, keep) n = Shape<end=1>(k) c = Equal(n, one)
        r = If(c) ARMS  v = Transpose(w) y = MatMul(r, v) }"""
    text = text.replace("ARMS", arms("p = Squeeze(k, zero)", "q = Identity(k)"))
    data = from_text(text, w=floats(128, 128) / 8, zero=[0], one=[1])
    feeds = [{"x": floats(12, 128), "keep": first(count, 12)} for count in range(12)]
    model = agrees(data, *feeds[:4], cache=False)
    products = [node for graph in plans for node in graph.nodes if node.op.name == "matmul"]
    assert {node.inputs[0].shape == (12, 128) for node in products} == {True, False}
    assert all(node.inputs[1].data is not None for node in products)
    plans.clear()
    assert [len(model.run(inputs)["y"]) for inputs in feeds[4:]] == [*range(4, 12)]
    assert not plans


def test_float16_does_not_overflow_between_the_steps_after_a_break():
    text = """g (float16[4] x, bool[4] keep) => (float16[] y) {
        k = Compress(x, keep) s = Squeeze(k) t = Mul(s, s) y = Sqrt(t) }"""
    agrees(from_text(text), *({"x": np.full(4, 300, np.float16), "keep": first(n)} for n in (2, 1)))


@pytest.mark.parametrize(("weights", "steps"), [("w", 0), ("x", 1)])
def test_float16_operands_of_a_product_reach_a_later_stage(weights, steps):
    text = f"""g (float16[4, 4] x, bool[4] keep) => (float16[N, 4] y) {{
        k = Compress<axis=0>(x, keep) y = MatMul(k, {weights}) }}"""
    whole = np.arange(16, dtype=np.float16).reshape(4, 4)
    model = agrees(from_text(text, w=whole), {"x": whole, "keep": first(3)})
    assert [step.name for step in model.steps()].count("widened") == steps


def test_a_model_without_a_graph_is_pickled_profiled_and_asked_for_inner_tensors():
    model = lw.load(detector(AFTER_DETECTION["arms of two ranks"]))
    (inputs,) = detections([2])
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model))(*inputs.values()), -inputs["x"][:2]
    )
    assert [step.name for step in model.profile(inputs, repeats=1)] == ["stepwise"]
    assert model.run(inputs, ["y", "n"])["n"].tolist() == [2]


@pytest.mark.parametrize("rest", ["arms of two ranks", "rank after a squeeze"])
def test_the_outputs_of_a_run_step_by_step_are_checked(rest):
    findings = [*check_model(lw.load(detector(AFTER_DETECTION[rest])), *detections([1]))]
    assert findings[-1].name == "output 'y'"
    assert all(finding.passed for finding in findings)


SIZED = {
    "Reshape(x, s)": ([2, 3, 4], [0, -1, 2], [24, 1, 1], [1, 1, -1]),
    "Expand(x, s)": ([1, 1, 1], [2, 2, 12], [0, 1, 1], [3, 1, 1]),
    "Tile(x, s)": ([1, 2, 1], [2, 1, 3], [0, 1, 1]),
    "ConstantOfShape(s)": ([1, 2, 3], [4, 0, 2]),
    "Slice(x, origin, s)": ([1, 1, 5], [9, -1, 10**9], [1, 2, -20]),
    'Resize<mode="linear">(x, "", "", s)': ([1, 2, 5], [1, 2, 31], [1, 2, 1]),
    'Resize<nearest_mode="floor">(x, "", "", s)': ([1, 2, 5], [1, 2, 41], [1, 2, 12]),
    'Resize(x, "", scales)': ([10, 10, 7], [10, 10, 25], [10, 10, 11]),
    "Pad(x, pads)": ([0, 1, 2], [1, 0, 0], [0, 0, -3]),
    "Range(start, end, start)": ([1, 1, 5], [2, 1, 9], [3, 1, 0]),
    "If(is_one) " + arms("p = Neg(x)", "q = Tile(x, s)"): ([1, 1, 1], [1, 2, 3], [2, 1, 2]),
    "TopK(x, k)": ([1, 1, 3], [1, 1, 12], [1, 1, 1]),
}


@pytest.mark.parametrize(("call", "sizes"), SIZED.items(), ids=SIZED)
def test_a_size_that_is_an_input_plans_nothing_again(call, sizes, plans):
    text = f"""g (float[1, 2, 12] x, int64[3] s) => (float[] y) {{
        f = Cast<to=1>(s) scales = Div(f, ten) pads = Concat<axis=0>(s, s) k = Gather(s, two)
        whole = Gather(s, nought) is_one = Equal(k, whole)
        start = Gather(f, nought) end = Gather(f, second) y{", i" * ("TopK" in call)} = {call} }}"""
    data = from_text(text, origin=[0, 0, 0], ten=np.float32(10), two=[2], nought=0, second=2)
    agrees(data, *({"x": floats(1, 2, 12), "s": np.array(s)} for s in sizes), cache=False)
    assert len(plans) == (3 if "branch" in call else 1)  # Each arm has a plan of its own.


@pytest.mark.parametrize("end", [9999, 10**6, 10**9, 2**31 - 1, 2**63 - 1])
def test_a_slice_to_a_far_end_is_clamped_by_one_graph(end, plans):
    text = """g (float[N, T] x) => (float[A, B] y, float[C, D] z) {
        y = Slice(x, starts, ends) z = Slice(x, ends, before, axes, back) }"""
    ends = {"starts": [-end, 1], "ends": [end, end], "before": [-end, 0]}
    data = from_text(text, **ends, axes=[0, 1], back=[-1, -2])
    agrees(data, *({"x": floats(*shape)} for shape in [(1, 2), (3, 7), (2, 300)]), cache=False)
    assert len(plans) == 1


@pytest.mark.parametrize("source", ["x", "k"])
@pytest.mark.parametrize("step", [1, -1, -2])
def test_slices_of_short_axes(source, step):
    pairs = list(itertools.product([-(2**63), -300, -3, 0, 2, 300, 2**31 - 1], repeat=2))
    calls = " ".join(f"y{i} = Slice({source}, a{i}, b{i}, zero, step)" for i in range(len(pairs)))
    outputs = ", ".join(f"float[] y{i}" for i in range(len(pairs)))
    text = f"g (float[N] x, bool[N] keep) => ({outputs}) {{ k = Compress(x, keep) {calls} }}"
    ends = {f"{c}{i}": [n] for i, pair in enumerate(pairs) for c, n in zip("ab", pair, strict=True)}
    feeds = [{"x": floats(n), "keep": first(n, n)} for n in (1, 2, 3, 5, 299, 301)]
    agrees(from_text(text, **ends, zero=[0], step=[step]), *feeds, target="reference")


def test_a_wrong_guess_at_a_size_does_not_stop_a_model_from_loading():
    text = """g (float[N, 1, 3] x) => (float[3] y) { s = Squeeze(x) y = Transpose<perm=[0]>(s) }"""
    agrees(from_text(text), {"x": floats(1, 1, 3)})


@pytest.mark.parametrize("order", ["x, e", "e, x"])
def test_an_empty_operand_of_a_concatenation_may_have_any_shape(order):
    text = f"g (float[N, 4] x, float[A, B] e) => (float[] y) {{ y = Concat<axis=0>({order}) }}"
    agrees(
        from_text(text), *({"x": floats(2, 4), "e": floats(*n)} for n in [(0, 0), (0, 7), (1, 4)])
    )


def test_a_reshape_of_nothing_finds_its_last_size():
    text = "g (float[0, 3, 4] x, int64[2] s) => (float[] y) { y = Reshape<allowzero=1>(x, s) }"
    agrees(from_text(text), {"x": floats(0, 3, 4), "s": np.array([0, -1])})


@pytest.mark.parametrize("row", ["Neg(x)", "ReduceSum(rows, axes)", "Mul(x, scale)"])
def test_a_loop_that_appends_may_also_read_what_it_has(row):
    text = f"""g (float[1, N] x, int64 count) => (float[M, N] y) <int64[1] axes = {{0}}> {{
        y = Loop(count, "", x) <body = b (int64 i, bool on, float[R, N] rows)
            => (bool again, float[S, N] more) {{
            size = Size(rows) scale = Cast<to = 1>(size)
            row = {row} more = Concat<axis = 0>(rows, row) again = Identity(on) }}> }}"""
    agrees(from_text(text), *({"x": floats(1, 3), "count": np.array(n)} for n in (4, 0, 1)))
