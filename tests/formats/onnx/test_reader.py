import os
import pickle
import subprocess
import sys
import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import lanewise as lw
from lanewise.llvm.code import counts
from tests.formats.onnx.models import Fed, check_with_peer, floats, from_text, one_node, parsed

SCALED = "g (float[N, 3] x) => (float[N, 3] y) { t = Mul(x, w) y = Relu(t) }"


def constant_model(tensor):
    graph = helper.make_graph(
        [helper.make_node("Identity", ["w"], ["y"])], "g", [], [onnx.ValueInfoProto(name="y")]
    )
    sparse = isinstance(tensor, onnx.SparseTensorProto)
    (graph.sparse_initializer if sparse else graph.initializer).append(tensor)
    return lw.load(helper.make_model(graph).SerializeToString(), target="reference")


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("dtype", [*"?bBhHiIqQefdFD"])
def test_weights_of_every_type_are_read(dtype, raw):
    values = np.array([[0, 1, -1], [100, -100, 2**31 - 1 if dtype in "iIqQ" else 7]]).astype(dtype)
    code = helper.np_dtype_to_tensor_dtype(values.dtype)
    tensor = helper.make_tensor("w", code, values.shape, values.tobytes() if raw else values, raw)
    np.testing.assert_array_equal(constant_model(tensor)(), values, strict=True)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights_are_read(indices):
    values = numpy_helper.from_array(np.float32([7, 9]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), (2, 3))
    assert constant_model(sparse)().tolist() == [[0, 7, 0], [0, 0, 9]]


def test_weights_of_four_bits_are_dequantised():
    text = "g (float[2, 4] x) => (float[2, 2] y) { v = DequantizeLinear<axis=0, block_size=2>(w, s)"
    model = parsed(text + " y = MatMul(x, v) }", opset=21, s=floats(2, 2))
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, (4, 2), range(-4, 4)))
    real = np.arange(-4, 4).reshape(4, 2) * numpy_helper.to_array(
        model.graph.initializer[0]
    ).repeat(2, 0)
    x = floats(2, 4)
    result = lw.load(model.SerializeToString(), fallback=False)(x)
    np.testing.assert_allclose(result, x @ real, atol=1e-5)


def test_external_data_is_read_and_travels_in_a_pickle(tmp_path):
    w, x = floats(3), floats(2, 3)
    path = tmp_path / "model.onnx"
    onnx.save(parsed(SCALED, w=w), path, save_as_external_data=True, location="w", size_threshold=0)
    pickled = pickle.dumps(lw.load(path))
    (tmp_path / "w").unlink()
    np.testing.assert_array_equal(pickle.loads(pickled)(x), np.maximum(x * w, 0))


def test_weights_among_the_inputs_are_not_inputs_and_nodes_may_be_out_of_order():
    model = parsed(
        "g (float[2] x, float[2] w) => (float[2] y) { y = Neg(t) t = Add(x, w) }", w=floats(2)
    )
    loaded = check_with_peer(model.SerializeToString(), {"x": floats(2)})
    assert [x.name for x in loaded.inputs] == ["x"]


def test_an_inner_tensor_can_be_asked_for():
    w, x = floats(3), floats(2, 3)
    model = lw.load(from_text(SCALED, w=w))
    np.testing.assert_array_equal(model.run({"x": x}, ["t"])["t"], x * w)
    with pytest.raises(lw.ArgumentError, match="no tensor named 'tt'; did you mean 't'"):
        model.run({"x": x}, ["tt"])


def test_functions_are_inlined_with_their_attributes_and_subgraphs():
    text = """
    g (float[N] x, bool c) => (float[N] y) { t = own.Twice<slope=0.5>(x, c) y = own.Twice(t, c) }
    <domain: "own", opset_import: ["": 18, "own": 1]>
    Twice <slope: float = 0.25> (x, c) => (y) { t = own.Once<a=@slope>(x, c) y = Add(t, x) }
    <domain: "own", opset_import: ["": 18]>
    Once <a> (x, c) => (y) {
        y = If(c) <then_branch = a () => (t) { t = LeakyRelu<alpha: float = @a>(x) },
                   else_branch = b () => (u) { u = Neg(x) }>
    }"""
    x, model = floats(6), lw.load(from_text(text), fallback=False)
    np.testing.assert_allclose(model(x, True), np.where(x > 0, 4, 1.5 * 1.25) * x, rtol=1e-6)
    assert not model(x, False).any()


def test_a_float16_model_stays_float16():
    text = """g (float16[1, 3, H, W] x) => (float16[1, 4] y) {
        c = Conv(x, w) n = BatchNormalization(c, s, s, s, v) r = Relu(n)
        p = GlobalAveragePool(r) f = Flatten(p) y = Softmax(f) }"""
    weights = {"w": floats(4, 3, 3, 3), "s": floats(4), "v": floats(4, low=0.5)}
    data = from_text(text, **{name: x.astype(np.float16) for name, x in weights.items()})
    check_with_peer(data, {"x": floats(1, 3, 6, 7).astype(np.float16)}, tolerance=2e-3)


def test_shape_arithmetic_folds_away_and_a_new_size_compiles_nothing():
    text = """g (float[B, T, 6] x) => (float[B, 2, T, 3] y) {
        s = Shape(x) b = Gather(s, zero) t = Slice(s, one, two) u = Unsqueeze(b, first)
        shape = Concat<axis=0>(u, t, heads) r = Reshape(x, shape)
        p = Transpose<perm=[0, 2, 1, 3]>(r) y = Abs(p) }"""
    data = from_text(text, zero=0, first=[0], one=[1], two=[2], heads=[2, -1])
    model = lw.load(data)
    compiled = counts.compiled + counts.read
    for x in (floats(1, 1, 6), floats(3, 7, 6), floats(0, 2, 6)):
        expected = abs(x.reshape(*x.shape[:2], 2, 3).swapaxes(1, 2))
        np.testing.assert_array_equal(model(x), expected)
    assert counts.compiled + counts.read == compiled
    assert {step.runs_on for step in model.steps()} == {"kernel"}


def test_an_input_may_leave_its_rank_open():
    data = from_text("g (float[] x) => (float[] y) { y = Mul(x, w) }", w=floats(3))
    model = check_with_peer(data, {"x": floats(3)}, {"x": floats(2, 4, 3)})
    compiled = counts.compiled + counts.read
    assert model(floats(5, 1, 3)).shape == (5, 1, 3)
    assert counts.compiled + counts.read == compiled
    with pytest.raises(lw.ArgumentError, match=r"can't run on 'x' \(2,\)"):
        model(floats(2))


def test_sizes_may_come_from_data_and_compile_nothing():
    text = """g (float[N, 4] x) => (float[K, M] y) {
        top = ReduceMax<keepdims=0>(x) n = Cast<to=7>(top) end = Unsqueeze(n, zero)
        head = Slice(x, zero, end) shape = Concat<axis=0>(end, rest) r = Reshape(head, shape)
        pads = Concat<axis=0>(zero, end, zero, rest) y = Pad(r, pads) }"""
    data = from_text(text, zero=[0], rest=[-1])
    model = check_with_peer(data, {"x": floats(5, 4) + 2})
    compiled = counts.compiled + counts.read
    assert model(np.full((9, 4), 7, np.float32)).shape == (7, 10)
    assert counts.compiled + counts.read == compiled


def test_a_size_of_either_sign_is_divided_without_a_step():
    text = """g (float[N] x) => (int64[1] y) { s = Shape(x) t = Sub(s, five) y = Div(t, two) }"""
    model = check_with_peer(
        from_text(text, five=[5], two=[2]), *({"x": floats(n)} for n in range(9))
    )
    assert "divide" not in " ".join(step.name for step in model.steps())


def test_sizes_may_pass_through_floats():
    text = """g (float[1, 2, H, W] x) => (float[1, 2, P, Q] y) {
        s = Shape(x) f = Cast<to=1>(s) m = Mul(f, scale) d = Floor(m) n = Cast<to=7>(d)
        y = Resize<mode="linear">(x, "", "", n) }"""
    data = from_text(text, scale=np.float32([1, 1, 1.5, 0.5]))
    check_with_peer(data, {"x": floats(1, 2, 5, 7)}, {"x": floats(1, 2, 2, 4)})


def test_only_an_input_that_chooses_a_mode_steers():
    text = """g (float[2] x, int64 rate, int64 step) => (float[2] y, float[2] z) {
        a = Equal(rate, k) b = Greater(step, k)
        y = If(a) <then_branch = p () => (t) { t = Neg(x) },
                   else_branch = q () => (u) { u = Abs(x) }>
        z = If(b) <then_branch = r () => (v) { v = Neg(x) },
                   else_branch = s () => (w) { w = Abs(x) }>
    }"""
    feeds = [{"x": floats(2), "rate": np.array(n), "step": np.array(n)} for n in (3, 4)]
    assert check_with_peer(from_text(text, k=3), *feeds).source.steering == (1,)


def test_a_branch_on_a_size_may_change_the_rank():
    text = """g (float[2, T] x) => (float y) {
        s = Shape<start=1>(x) c = Equal(s, one)
        r = If(c) <then_branch = p () => (t) { t = Squeeze(x, one) },
                   else_branch = q () => (u) { u = Identity(x) }>
        e = Shape(r) n = Size(e) y = Cast<to=1>(n) }"""
    model = lw.load(from_text(text, one=[1]))
    assert [model(floats(2, length)) for length in (1, 3)] == [1, 2]


def test_a_loop_reads_outer_values_and_stacks_its_results():
    text = """g (float[3] x, int64 n) => (float[3] y, float[T, 3] all) {
        d = Abs(x)
        y, all = Loop(n, go, x) <body = b (int64 i, bool c, float[3] v) => (bool k, w, float[3] o) {
            w = Add(v, d) m = ReduceMax<keepdims=0>(w) k = Less(m, limit) o = Neg(w) }>
    }"""
    feeds = [{"x": np.float32([1, -2, 0.5]), "n": np.array(n)} for n in (2, 50)]
    check_with_peer(from_text(text, go=True, limit=np.float32(9)), *feeds)


def test_a_scan_goes_along_any_axis_in_either_direction():
    text = """g (float[2] s, float[2, T] x) => (float[2] y, float[2, T] all) {
        y, all = Scan(s, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            scan_output_axes=[-1], scan_output_directions=[1],
            body = b (float[2] a, float[2] r) => (float[2] t, float[2] o) {
                t = Add(a, r) o = Neg(t) }>
    }"""
    check_with_peer(from_text(text), *({"s": floats(2), "x": floats(2, n)} for n in (1, 4)))


def test_sequences_are_resolved_while_the_graph_is_built():
    text = """g (float[N, 3] x) => (float[N, 3] y) {
        parts = SplitToSequence<axis=1, keepdims=0>(x) n = SequenceLength(parts) e = SequenceEmpty()
        all = Loop(n, "", e) <body =
            b (int64 i, bool c, seq(float[N]) s) => (bool k, seq(float[N]) t) {
            k = Identity(c) p = SequenceAt(parts, i) t = SequenceInsert(s, p, zero) }>
        y = ConcatFromSequence<axis=1, new_axis=1>(all) }"""
    x = floats(4, 3)
    np.testing.assert_array_equal(lw.load(from_text(text, zero=0), fallback=False)(x), x[:, ::-1])


def test_the_long_tail_is_marked_and_can_be_refused():
    text = "g (float[N, 2, 2] x) => (float[N] y) { d = Det(x) y = Abs(d) }"
    model = check_with_peer(from_text(text), {"x": floats(3, 2, 2)}, fallback=True)
    assert [step.runs_on for step in model.steps()] == ["onnx.reference", "kernel"]
    with pytest.raises(lw.UnsupportedError, match=r"needs Det .*fallback=True"):
        lw.load(from_text(text), fallback=False)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("g (float[N, 2, 2] x) => (float[N] y) { y = Det(x) }", "Det 'y'"),
        ("g (float[] x) => (float[] y) { y = Det(x) }", "Det 'y'"),
        (
            'g (float[N, 2, 2] x) => (float[N, 2] y) { y = Einsum<equation = "nii->ni">(x) }',
            "Einsum",
        ),
        (
            """g (float[N, 2, 2] x) => (float[N] y) {
                total = ReduceSum<keepdims = 0>(x) flag = Cast<to = 9>(total)
                y = If(flag) <then_branch = a () => (float[N] p) { p = Det(x) },
                              else_branch = b () => (float[N] q) { q = Det(x) }> }""",
            "If 'y'",
        ),
    ],
)
def test_the_long_tail_warns_at_each_load_and_not_in_a_run(text, named):
    for _ in range(2):  # The second load is from the cache.
        with pytest.warns(RuntimeWarning, match=rf"{named}.* on onnx\.reference") as caught:
            model = lw.load(from_text(text))
        assert len(caught) == 1
        with warnings.catch_warnings(action="error"):
            assert [len(model(floats(count, 2, 2))) for count in (1, 2)] == [1, 2]


def test_the_long_tail_of_constants_is_no_reason_to_warn():
    text = "g (float[8] x) => (float[8] y) <int64 n = {8}> { w = HannWindow(n) y = Mul(x, w) }"
    with warnings.catch_warnings(action="error"):
        lw.load(from_text(text))


def test_a_form_without_a_translation_falls_back():
    data, feeds = one_node("Einsum", floats(3, 3), equation="ii->i")
    check_with_peer(data, feeds, fallback=True)
    with pytest.raises(lw.UnsupportedError, match="Einsum with a diagonal"):
        lw.load(data, fallback=False)


def test_random_operators_draw_anew_from_the_right_distribution():
    text = """g (float[20000] x, float[1, 3] p)
        => (float[20000] a, float[20000] b, float[20000] u, int32[1, 20000] c) {
        a = RandomNormalLike<mean=3.0, scale=2.0>(x) b = RandomNormalLike<mean=3.0, scale=2.0>(x)
        u = RandomUniform<shape=[20000], low=-1.0, high=3.0>() c = Multinomial<sample_size=20000>(p)
    }"""
    model, chances = lw.load(from_text(text), target="reference"), np.float32([[0.2, 0.5, 0.3]])
    a, b, u, c = model(floats(20000), np.log(chances))
    np.testing.assert_allclose(
        [a.mean(), a.std(), u.mean(), u.min(), u.max()], [3, 2, 1, -1, 3], atol=0.1
    )
    np.testing.assert_allclose(np.bincount(c[0]) / c.size, chances[0], atol=0.03)
    assert abs(np.corrcoef(a, b)[0, 1]) < 0.05
    assert not np.array_equal(a, model(floats(20000), np.log(chances))[0])


def test_a_model_with_translations_does_not_import_onnx(zoo):
    program = (
        "import lanewise, sys; lanewise.load(sys.argv[1], target='reference'); print(*sys.modules)"
    )
    modules = subprocess.check_output(
        [sys.executable, "-c", program, zoo("mnist.onnx")],
        text=True,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
    )
    assert "lanewise.formats.onnx.reader" in modules.split()
    assert not {"onnx", "google.protobuf"} & set(modules.split())


F, RAMP = np.float32, np.float32([[[1, 2, 3, 4, 5]]])


@pytest.mark.parametrize(
    ("operator", "operands", "attributes", "expected"),
    [
        ("MatMulInteger", (np.uint8([[255, 255]]), np.int8([[127], [127]])), {}, [64770]),
        (
            "QuantizeLinear",
            (F([2.5, 2.6, 5.5, -129, 200]), F(1), np.int8(0)),
            {},
            [2, 3, 6, -128, 127],
        ),
        ("ReduceMax", (F([1, np.nan, 2, 3]),), {}, [np.nan]),
        ("Max", (F([1, np.nan]), Fed(F([np.nan, 3]))), {}, [np.nan, np.nan]),
        ("MaxPool", (F([[[1, np.nan, 2, 3]]]),), {"kernel_shape": [4]}, [np.nan]),
        (
            "Conv",
            (RAMP, F([[[1, 1, 1]]])),
            {"dilations": [2], "auto_pad": "SAME_UPPER"},
            [4, 6, 9, 6, 8],
        ),
        (
            "AveragePool",
            (RAMP,),
            {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1},
            [1.5, 3.5, 5],
        ),
    ],
)
def test_inputs_that_break_other_runtimes(operator, operands, attributes, expected):
    data, feeds = one_node(operator, *operands, **attributes)
    np.testing.assert_array_equal(lw.load(data, fallback=False).run(feeds)["y"].ravel(), expected)


@pytest.mark.parametrize("index", [3, -4])
def test_gathering_past_the_end_is_an_error(index):
    data, feeds = one_node("Gather", F([1, 2, 3]), Fed(np.int64([index])))
    with pytest.raises(lw.ArgumentError, match="index"):
        lw.load(data).run(feeds)
    with pytest.raises(lw.ModelError, match="Gather 'y'"):
        lw.load(one_node("Gather", F([1, 2, 3]), [index])[0])


def test_an_input_that_is_also_an_output_is_copied():
    model = lw.load(from_text("g (float[2] x) => (float[2] x, float[2] y) { y = Identity(x) }"))
    given = F([1, 2])
    first = model(given)
    given[:] = 5
    model(given)
    assert [y.tolist() for y in first] == [[1, 2], [1, 2]]
    assert not np.shares_memory(*first)


@pytest.mark.parametrize("operator", ["Div", "Mod"])
def test_an_open_size_over_zero_is_zero_as_in_a_kernel(operator):
    text = f"g (float[n, 3] x) => (int64[2] y) {{ s = Shape(x) y = {operator}(s, zero) }}"
    model = lw.load(parsed(text, zero=np.int64(0)).SerializeToString())
    assert model(floats(5, 3)).tolist() == [0, 0]


@pytest.mark.parametrize("shape", [(2, 50), (1, 50, 1), (2, 50, 2)])
def test_a_short_time_fourier_transform(shape):
    x, window, is_real = floats(*shape), floats(12), shape[2:] != (2,)
    data, _ = one_node("STFT", x, np.int64(5), window, np.int64(12), onesided=int(is_real))
    signal = x.reshape(shape[:2]) if is_real else x @ [1, 1j]
    frames = np.lib.stride_tricks.sliding_window_view(signal, 12, 1)[:, ::5] * window
    expected = (np.fft.rfft if is_real else np.fft.fft)(frames)
    np.testing.assert_allclose(lw.load(data, fallback=False)(x) @ [1, 1j], expected, atol=1e-5)


@pytest.mark.parametrize(
    "kept", [slice(0, 3), slice(1, 99), slice(-2, -1), slice(4, 1, -2), slice(-1, -9, -1)]
)
def test_a_slice_is_clamped_to_a_size_that_depends_on_data(kept):
    text = "g (float[6] x) => (int64[1, ?] y) { i = NonZero(x) y = Slice(i, a, b, axes, steps) }"
    ends = {"a": [kept.start], "b": [kept.stop], "steps": [kept.step or 1]}
    model = lw.load(parsed(text, axes=[1], **ends).SerializeToString())
    for count in (0, 1, 2, 6):
        assert model(np.float32(np.arange(6) < count))[0].tolist() == list(range(count))[kept]
