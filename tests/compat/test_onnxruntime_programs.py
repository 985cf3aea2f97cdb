"""Each program here runs unchanged against ONNX Runtime and the drop-in, and what the two yield
must agree. An error agrees if ours is an instance of the class that ONNX Runtime raises."""

import json
import queue
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as real
import pytest

import lanewise as lw
import lanewise.compat.onnxruntime as ours
from tests.formats.onnx.models import parsed

X = np.float32([[1, 2], [3, 4]])
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return error


def assert_same(found, expected, where):
    if isinstance(expected, Exception):
        assert isinstance(found, type(expected)), (where, found, expected)
        assert isinstance(found, lw.Error), (where, found)
    elif isinstance(expected, list | tuple):
        assert (type(found), len(found)) == (type(expected), len(expected)), (where, found)
        for at, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, f"{where}[{at}]")
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(found, expected, err_msg=where, strict=True)
    else:
        assert found == expected, where


def affine():
    """`w` is an input as well as an initialiser, and `b` is not."""
    text = "g (float[N, 2] x, float[2] w) => (float[N, 2] y) { t = Mul(x, w) y = Add(t, b) }"
    return parsed(text, w=np.float32([1, 2]), b=np.float32([10, 20]))


def session(ort, model=None, **options):
    """An option is a value, or the arguments of a method."""
    chosen = ort.SessionOptions()
    chosen.log_severity_level, chosen.intra_op_num_threads = 4, 2
    for name, value in options.items():
        if callable(method := getattr(chosen, name)):
            method(*value)
        else:
            setattr(chosen, name, value)
    model = affine() if model is None else model
    given = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return ort.InferenceSession(given, chosen)


def described(ends):
    return [(x.name, x.type, x.shape) for x in ends]


def with_external_data():
    Path("apart").mkdir()
    onnx.save(affine(), "apart/m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    return "apart/m.onnx"


@program
def failing_to_load(ort):
    Path("cut.onnx").write_bytes(affine().SerializeToString()[:60])
    for model in ("missing.onnx", "cut.onnx", b"junk", b"", 3):
        yield outcome(session, ort, model)
    for body in ("y = own.Op(x)", "y = Op(x)", "y = Neg(z)"):
        yield outcome(session, ort, parsed(f"g (float x) => (float y) {{ {body} }}"))
    yield outcome(lambda: session(ort, set_load_cancellation_flag=[True]))
    yield outcome(lambda: session(ort, register_custom_ops_library=["missing.so"]))
    yield outcome(lambda: session(ort, add_provider=["CUDAExecutionProvider", {}]))
    yield outcome(ort.SessionOptions().get_session_config_entry, "missing")


@program
def failing_to_run(ort):
    run = session(ort).run
    for feed in ({}, {"x": X, "b": X[0]}, {"x": X[0]}, {"x": X.astype("d")}, {"x": X, "w": X}):
        yield outcome(run, None, feed)
    yield outcome(run, ["missing"], {"x": X})
    options = ort.RunOptions()
    options.terminate = True
    yield outcome(run, None, {"x": X}, options)
    for operator in ("Gather", "Reshape"):
        model = parsed(f"g (float[N] x, int64[M] z) => (float[K] y) {{ y = {operator}(x, z) }}")
        yield outcome(session(ort, model).run, None, {"x": X[0], "z": np.int64([7])})


@program
def overriding_an_initialiser(ort):
    one = session(ort)
    yield described(one.get_inputs()), described(one.get_overridable_initializers())
    for w in (X[1], None, X[0], ort.OrtValue.ortvalue_from_numpy(X[1])):
        yield one.run(None, {"x": X, "w": w}), one.run(None, {"x": X})
    old = parsed("g (float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }", 8, w=X[0])
    old.ir_version = 3
    yield session(ort, old).get_overridable_initializers()
    yield outcome(session(ort, old).run, None, {"x": X[0], "w": X[0]})


@program
def giving_weights(ort):
    value = ort.OrtValue.ortvalue_from_numpy(np.float32([5, 6]))
    for name in ("w", "b", "missing"):
        yield session(ort, add_initializer=[name, value]).run(None, {"x": X})
    path = with_external_data()
    data, weights = Path(path).read_bytes(), Path("apart/w").read_bytes()
    yield outcome(lambda: session(ort, path, add_external_initializers=[["no"], [value]]))
    for model, option, arguments in (
        (path, "add_external_initializers", [["b"], [value]]),
        (data, "add_external_initializers", [["w", "b"], [value, value]]),
        (data, "add_external_initializers_from_files_in_memory", [["w"], [weights], [16]]),
        (
            data,
            "add_session_config_entry",
            ["session.model_external_initializers_file_folder_path", "apart"],
        ),
    ):
        yield session(ort, model, **{option: arguments}).run(None, {"x": X})


@program
def fixing_a_dimension(ort):
    model = affine()
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    for way, name in (("name", "N"), ("name", "other"), ("denotation", "data_batch")):
        one = session(ort, model, **{f"add_free_dimension_override_by_{way}": [name, 2]})
        yield described(one.get_inputs() + one.get_outputs())
        yield one.run(None, {"x": X}), outcome(one.run, None, {"x": X[:1]})


@program
def feeding_a_scalar_any_shape(ort):
    one = session(ort, parsed("g (float x) => (float y) { y = Neg(x) }"))
    for x in (X[0, :1], X, np.array(X[0, 0]), X[:1], X[0]):
        yield one.run(None, {"x": x})


@program
def saving_the_model(ort):
    for at, model in enumerate((None, with_external_data())):
        entry = ["session.optimized_model_external_initializers_file_name", "saved.data"]
        for more in ({}, {"add_session_config_entry": entry}):
            Path(folder := f"{at}{len(more)}").mkdir()
            session(ort, model, optimized_model_filepath=f"{folder}/m.onnx", **more)
            if ort is real and model and not more:  # It keeps the references, and not their file.
                Path(folder, "w").write_bytes(Path("apart/w").read_bytes())
            yield session(real, f"{folder}/m.onnx").run(None, {"x": X})
    yield outcome(lambda: session(ort, optimized_model_filepath="missing/m.onnx"))


@program
def running_in_the_background(ort):
    one, done = session(ort), queue.Queue()
    for x in (X, X[0]):
        one.run_async(None, {"x": x}, lambda *given: done.put(given), "mine")
        results, mine, error = done.get(timeout=100)
        yield results, mine, type(error), bool(error)
    yield outcome(one.run_async, None, {}, print, None)


@program
def profiling(ort):
    yield session(ort).end_profiling(), session(ort).get_profiling_start_time_ns()
    one = session(ort, enable_profiling=True, profile_file_prefix="times")
    yield one.run(None, {"x": X}), one.run(None, {"x": X}), one.get_profiling_start_time_ns() > 0
    events = json.loads(Path(name := one.end_profiling()).read_text())
    yield name.startswith("times_"), one.run(None, {"x": X})
    yield [x["name"] for x in events if x["name"] in ("session_initialization", "model_run")]
    node = next(x for x in events if x["cat"] == "Node")
    yield sorted(node), node["name"].endswith("_kernel_time"), node["args"]["op_name"]


@program
def values(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    value.update_inplace(X.T.reshape(4))
    yield array, value.data_ptr() == array.ctypes.data, np.from_dlpack(value), np.asarray(value)
    yield outcome(value.update_inplace, X[0]), outcome(ort.OrtValue.ortvalue_from_numpy, X, "cuda")
    for code in (*range(1, 8), *range(9, 14), *range(16, 21)):
        x = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], code)
        yield x.data_type(), x.element_type(), x.shape(), x.tensor_size_in_bytes(), x.device_name()
        yield x.has_value(), x.is_tensor(), x.is_tensor_sequence(), x.is_sparse_tensor()
    for source in (array, array.__dlpack__()):
        ort.OrtValue.from_dlpack(source).update_inplace(array + 1)
        yield array.copy()
    bits = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([0x3FC0]), 16)
    model = parsed("g (bfloat16[1] x) => (float[1] y) { y = Cast<to=1>(x) }")
    yield session(ort, model).run_with_ort_values(None, {"x": bits})[0].numpy()


@program
def binding_addresses(ort):
    one, x, y = session(ort), X.copy(), np.zeros_like(X)
    binding = ort.IOBinding(one)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    for _ in range(2):
        one.run_with_iobinding(binding)
        yield y.copy(), binding.get_outputs()[0].data_ptr() == y.ctypes.data
        x += 1
    yield outcome(binding.bind_output, "y", "cpu", 0, None, None, y.ctypes.data)


@program
def binding_one_value_to_both_ends(ort):
    one, state = session(ort), ort.OrtValue.ortvalue_from_numpy(X.copy())
    binding = one.io_binding()
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    for _ in range(2):
        one.run_with_iobinding(binding)
        yield state.numpy().copy(), binding.copy_outputs_to_cpu()


@program
def binding_wrongly(ort):
    one = session(ort)
    binding = one.io_binding()
    binding.bind_cpu_input("x", X)
    yield outcome(one.run_with_iobinding, binding)
    binding.bind_output("y")
    yield binding.get_outputs()[0].has_value()
    for y in (np.zeros(4, "f"), np.zeros((2, 2), "d")):
        binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(y))
        yield outcome(one.run_with_iobinding, binding), y


@program
def containers(ort):
    text = """g (seq(int64[N]) x, optional(float[2]) p, string[M] s)
        => (seq(int64[N]) y, bool has, string[M] t) {
        y = Identity(x) has = OptionalHasElement(p) t = Identity(s) }"""
    one = session(ort, parsed(text))
    yield described(one.get_inputs() + one.get_outputs())
    for more in ({}, {"p": None}, {"p": X[0]}):
        yield one.run(None, {"x": [np.arange(2), np.arange(3)], "s": ["a", "é"], **more})
    text = "g (float[N, 2] x) => (seq(float[1, 2]) y) { y = SplitToSequence(x) }"
    feed = {"x": ort.OrtValue.ortvalue_from_numpy(X)}
    (rows,) = session(ort, parsed(text)).run_with_ort_values(None, feed)
    yield rows.data_type(), rows.is_tensor(), rows.is_tensor_sequence()
    text = "g (seq(float[1, 2]) x) => (float[N, 2] y) { y = ConcatFromSequence<axis=0>(x) }"
    yield session(ort, parsed(text)).run(None, {"x": rows})


@program
def a_classifiers_maps(ort):
    text = """g (float[N, 2] x) => (seq(map(string, float)) y) {
        y = ai.onnx.ml.ZipMap<classlabels_strings=["a", "b"]>(x) }"""
    model = parsed(text)
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    one = session(ort, model)
    yield described(one.get_outputs()), one.run(None, {"x": X})
    yield one.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(X)})[0].data_type()


@pytest.mark.parametrize("run", PROGRAMS)
def test_a_program_sees_what_it_sees_with_onnx_runtime(run, tmp_path, monkeypatch):
    def results(module):
        (folder := tmp_path / module.__name__).mkdir()
        monkeypatch.chdir(folder)
        return list(run(module))

    assert_same(results(ours), results(real), "step")
