import dataclasses
import enum
import inspect
import pickle

import numpy as np
import onnx
import onnxruntime as real
import pytest

import lanewise as lw
import lanewise.compat.onnxruntime as ort
from lanewise.compat import onnx_backend
from tests.formats.onnx.models import floats, parsed

TEXT = """g (float[batch, 3] x, int64[?] n) => (float[batch, 3] y, double[?] z) {
    y = Relu(x) z = Cast<to=11>(n) }"""
FEEDS = {"x": floats(2, 3), "n": np.arange(4)}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    model = parsed(TEXT)
    model.producer_name, model.model_version, model.doc_string = "maker", 7, "About it."
    onnx.helper.set_model_props(model, {"character": "a\né"})
    onnx.save(model, path := tmp_path_factory.mktemp("ort") / "model.onnx")
    return path


@pytest.mark.parametrize("names", [None, [], ["z"], ["z", "y"], {"z": 0}.keys()])
@pytest.mark.parametrize("source", [str, lambda path: path, lambda path: path.read_bytes()])
def test_a_run_gives_what_onnx_runtime_gives(path, source, names):
    ours, theirs = (x.InferenceSession(source(path)).run(names, FEEDS) for x in (ort, real))
    assert type(ours) is list
    for got, expected in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_a_session_describes_its_model_as_onnx_runtime_does(path):
    def described(session):
        ends = [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]
        metadata = session.get_modelmeta()
        fields = [getattr(metadata, x.name) for x in dataclasses.fields(ort.ModelMetadata)]
        return ends, fields, session.get_providers(), session.get_provider_options()

    ours, theirs = (
        x.InferenceSession(path, providers=["CPUExecutionProvider"]) for x in (ort, real)
    )
    assert described(ours) == described(theirs)


def public(x):
    return {name for name in dir(x) if name[0] != "_"}


def test_the_names_are_those_of_onnx_runtime():
    by_accident = {"contextlib", "import_capi_exception", "onnxruntime_validation"}
    tools = {"backend", "datasets", "quantization", "tools", "transformers"}
    assert {*ort.__all__, "capi"} == public(real) - by_accident - tools
    for name, x in vars(real.capi.onnxruntime_pybind11_state).items():
        if isinstance(x, type) and issubclass(x, Exception):
            assert issubclass(getattr(ort.capi.onnxruntime_pybind11_state, name), lw.Error)
    for name in ort.__all__:
        if isinstance(ours := getattr(ort, name), enum.EnumType):
            theirs = getattr(real, name).__members__
            assert ours.__members__ == {key: int(x) for key, x in theirs.items()}


def test_the_methods_take_what_onnx_runtimes_take():
    of_other_devices = {
        "as_sparse_tensor", "ort_value_from_sparse_tensor", "add_active_adapter",
        "clear_ep_context_data_read_func", "set_ep_context_data_read_func",
    }  # fmt: skip
    for name in ("InferenceSession", "IOBinding", "OrtValue", "OrtDevice"):
        for member in public(getattr(real, name)) - of_other_devices:
            ours, theirs = (
                inspect.signature(getattr(getattr(x, name), member)) for x in (ort, real)
            )
            names = [x for x in theirs.parameters if x != "self"]
            found = [x for x in ours.parameters if x != "self"]
            assert found[: len(names)] == names or "kwargs" in found, (name, member)
    for name in ("SessionOptions", "RunOptions"):
        ours, theirs = getattr(ort, name)(), getattr(real, name)()
        for member in public(theirs) - of_other_devices:
            found, expected = getattr(ours, member), getattr(theirs, member)
            assert callable(expected) or found == getattr(expected, "value", expected)


@pytest.mark.parametrize(
    "use", [lambda: ort.ModelCompiler(None, "m.onnx"), lambda: ort.LoraAdapter().Load("a")]
)
def test_what_lanewise_lacks_raises(use):
    with pytest.raises(lw.UnsupportedError, match="lanewise has no"):
        use()


def test_an_error_keeps_its_classes_through_a_pickle(path):
    with pytest.raises(lw.ArgumentError) as caught:
        ort.InferenceSession(path).run(None, {})
    error = pickle.loads(pickle.dumps(caught.value))
    assert (type(error), str(error)) == (caught.type, str(caught.value))


def test_a_seed_makes_sessions_repeat(monkeypatch):
    text = """g (float[9] x) => (float[9] y, float[9] z) {
        y = RandomNormalLike(x) z = RandomNormalLike(x) }"""
    monkeypatch.setattr(ort.options.PROCESS, "seed", None)

    def drawn(seed):
        ort.set_seed(seed)
        return ort.InferenceSession(parsed(text).SerializeToString()).run(None, {"x": floats(9)})

    first, again, other = (np.array(drawn(seed)) for seed in (1, 1, 5))
    assert (first == again).all()
    assert (first != other).all()
    assert (first[0] != first[1]).all()


def test_large_weights_are_saved_beside_the_model_if_that_is_asked(tmp_path):
    model = parsed("g (float[300] x) => (float[300] y) { y = Add(x, w) }", w=(w := floats(300)))
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "m.onnx")
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "w")
    ort.InferenceSession(model.SerializeToString(), options)
    assert (tmp_path / "w").read_bytes() == w.tobytes()
    assert (real.InferenceSession(tmp_path / "m.onnx").run(None, {"x": w})[0] == 2 * w).all()
    options.optimized_model_filepath = str(tmp_path / "m.ort")
    with pytest.raises(lw.UnsupportedError, match="ORT format"):
        ort.InferenceSession(model.SerializeToString(), options)


def test_a_vector_of_values_is_filled_and_then_reused(path):
    session, fetches = ort.InferenceSession(path), ort.capi._pybind_state.OrtValueVector()
    feeds = [ort.OrtValue.ortvalue_from_numpy(x.copy()) for x in FEEDS.values()]
    session.run_with_ortvaluevector(None, list(FEEDS), feeds, ["z"], fetches, [])
    z = fetches[0].numpy()
    feeds[1].update_inplace(FEEDS["n"] + 1)
    session.run_with_ortvaluevector(None, list(FEEDS), feeds, ["z"], fetches, [])
    assert z.tolist() == [1, 2, 3, 4]


def test_onnx_runtimes_own_options_are_read(path):
    options = real.SessionOptions()
    options.intra_op_num_threads = 3
    assert ort.InferenceSession(path, options).model.threads == 3


def test_a_limit_keeps_its_class_in_a_bound_run(path):
    with lw.configure(limits={"tensor_bytes": 4096}):
        session = ort.InferenceSession(path)
    binding = session.io_binding()
    binding.bind_cpu_input("x", floats(1000, 3))
    binding.bind_cpu_input("n", FEEDS["n"])
    binding.bind_output("y")
    with pytest.raises(lw.OutOfMemoryError) as caught:
        session.run_with_iobinding(binding)
    assert isinstance(caught.value, RuntimeError)


def test_load_takes_a_model_proto():
    assert lw.load(parsed(TEXT)).run(FEEDS)["z"].tolist() == [0, 1, 2, 3]


def test_a_subclass_takes_options_and_providers(path):
    class Session(ort.InferenceSession):
        pass

    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = ["CUDAExecutionProvider", ("CPUExecutionProvider", {"arena_extend_strategy": "x"})]
    with pytest.warns(UserWarning, match="'CUDAExecutionProvider' is not available"):
        session = Session(path, sess_options=options, providers=providers)
    assert session.model.threads == 2
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"


@pytest.mark.parametrize("module", [ort, real])
def test_a_binding_writes_into_the_callers_array(path, module):
    session, y = module.InferenceSession(path), np.zeros((2, 3), np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("x", FEEDS["x"])
    binding.bind_ortvalue_input("n", module.OrtValue.ortvalue_from_numpy(FEEDS["n"]))
    binding.bind_ortvalue_output("y", module.OrtValue.ortvalue_from_numpy(y))
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(y, np.maximum(FEEDS["x"], 0))
    assert binding.copy_outputs_to_cpu()[1].tolist() == [0, 1, 2, 3]
    assert binding.get_outputs()[1].data_type() == "tensor(double)"


def test_mistakes_are_named(path, zoo):
    session = ort.InferenceSession(path)
    with pytest.raises(lw.ArgumentError, match="input 'n' is missing"):
        session.run(None, {"x": FEEDS["x"]})
    with pytest.raises(lw.ArgumentError, match="no tensor named 'w'"):
        session.run(["w"], FEEDS)
    with pytest.raises(lw.ArgumentError, match="a provider is a name"):
        ort.InferenceSession(path, providers=[3])
    with pytest.raises(lw.ModelError, match=r"expected an \.onnx model"):
        ort.InferenceSession(zoo("tiny_ad_f32.tflite"))


def test_the_backend_runs_a_model_and_a_node():
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("CUDA:0")
    assert onnx_backend.prepare(parsed(TEXT)).run(FEEDS)["z"].tolist() == [0, 1, 2, 3]
    node = onnx.helper.make_node("Clip", ["x", "", "top"], ["y"])
    (y,) = onnx_backend.run_node(node, [np.float32([1, 5]), np.float32(2)])
    assert y.tolist() == [1, 2]
