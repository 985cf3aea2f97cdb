"""Sequences, maps, optionals and string labels as a model's inputs and outputs."""

import pickle

import numpy as np
import onnx.parser
import pytest

import lanewise as lw
import lanewise.compat.onnxruntime as ort
from tests.formats.onnx.models import floats, unoptimised_session

ML = "ai.onnx.ml"
CLASSIFIER = f"""names, scores = {ML}.LinearClassifier <classlabels_strings = ["z", "é", "a"],
    coefficients = [1., 0., 0., 1., -1., -1.], intercepts = [0., 0., 0.]> (x)"""
ZIPPED = f"""g (float[n, 2] x) => (string[n] label, seq(map(string, float)) chances) {{
    {CLASSIFIER} label = Identity(names)
    chances = {ML}.ZipMap <classlabels_strings = ["z", "é", "a"]> (scores)
    maps = {ML}.ZipMap <classlabels_strings = ["z", "é", "a"]> (scores) }}"""
OPTIONAL = """g (optional(float[n]) x, float[n] z) => (float[n] y) { c = OptionalHasElement(x)
    y = If(c) <then_branch = t () => (float[n] r) { e = OptionalGetElement(x) r = Add(e, z) },
    else_branch = f () => (float[n] r) { r = Neg(z) }> }"""
JOINED = "g (seq(float[n]) x) => (float[m] y) { y = ConcatFromSequence <axis = 0> (x) }"
VECTORIZED = f"""g (map(string, float) x) => (float[1, 3] y) {{
    y = {ML}.DictVectorizer <string_vocabulary = ["b", "é", "a"]> (x) }}"""
ROWS = [{"x": floats(count, 2)} for count in (3, 1, 0)]


def cast_map(values, result, attributes):
    node = f"y = {ML}.CastMap <{attributes}> (x)"
    return f"g (map(int64, {values}) x) => ({result}[1, n] y) {{ {node} }}"


CASES = {
    "labels and maps": (ZIPPED, ROWS),
    "maps of a list": (
        f"""g (float[2] x) => (seq(map(int64, float)) y) {{
        y = {ML}.ZipMap <classlabels_int64s = [7, -3]> (x) }}""",
        [{"x": floats(2)}],
    ),
    "labels that are also read": (
        f"""g (float[n, 2] x) => (string[n] names, int64[n] y) {{ {CLASSIFIER}
        y = {ML}.CategoryMapper <cats_strings = ["a", "z"], cats_int64s = [4, 5]> (names) }}""",
        ROWS,
    ),
    "labels from a table": (
        f"""g (float[n, 2] x) => (string[n] y)
        <string[2] names = {{"b", "a"}}, int64[1] to = {{-1}}>
        {{ at = ArgMax <axis = 1> (x) row = {ML}.ArrayFeatureExtractor(names, at)
        y = Reshape(row, to) }}""",
        ROWS[:2],
    ),
    "other objects among strings": (
        f"""g (string[n] x) => (float[n, 3] y) {{
        y = {ML}.OneHotEncoder <cats_strings = ["a", "nan", "3"]> (x) }}""",
        [{"x": np.array(["a", np.nan, None, 3], object)}, {"x": np.array([b"a"], "S2")}],
    ),
    "a sequence out": (
        "g (float[n, 2] x) => (seq(float[n, 2]) y) { z = Neg(x) y = SequenceConstruct(x, z) }",
        ROWS,
    ),
    "a sequence of any length out": (
        "g (float[n, 2] x) => (seq(float[1, 2]) y) { y = SplitToSequence(x) }",
        ROWS[:2],
    ),
    "a sequence in": (JOINED, [{"x": [floats(2), floats(3)]}, {"x": [floats(4)]}]),
    "a sequence through": (
        "g (seq(float[n]) x, float[2] z) => (seq(float[n]) y) { y = SequenceInsert(x, z) }",
        [{"x": [floats(3)] * count, "z": floats(2)} for count in (2, 0)],
    ),
    "an optional in": (OPTIONAL, [{"x": floats(2), "z": floats(2)}, {"z": floats(3)}]),
    "an optional through": (
        "g (optional(float[n]) x) => (optional(float[n]) y) { y = Identity(x) }",
        [{"x": floats(2)}, {"x": None}],
    ),
    "a map in": (VECTORIZED, [{"x": {"a": 1.5, "é": -2.0, "?": 3.0}}]),
    "a dense cast": (cast_map("float", "int64", 'cast_to = "TO_INT64"'), [{"x": {5: 2.7, 1: -1.}}]),
    "a sparse cast": (
        cast_map("float", "string", 'cast_to = "TO_STRING", map_form = "SPARSE", max_map = 4'),
        [{"x": {2: 2.5, 0: -1.0, 9: 1.0}}],
    ),
}  # fmt: skip


def model_of(text):
    header = f'<ir_version: 10, opset_import: ["": 18, "{ML}": 3]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, dict):
        assert_same([*map(list, ours.items())], [*map(list, theirs.items())])
    elif isinstance(ours, list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("case", CASES)
def test_as_on_onnx_runtime(case):
    text, feeds = CASES[case]
    ours, theirs = ort.InferenceSession(model_of(text)), unoptimised_session(model_of(text))
    for ends in ("get_inputs", "get_outputs"):
        assert [x.type for x in getattr(ours, ends)()] == [x.type for x in getattr(theirs, ends)()]
    for feed in feeds * 2:
        assert_same(ours.run(None, feed), theirs.run(None, feed))


def test_labels_and_maps_take_no_step_in_python():
    model = pickle.loads(pickle.dumps(lw.load(model_of(ZIPPED))))
    steps = model.steps() + lw.load(model_of(CASES["labels from a table"][0])).steps()
    assert {step.runs_on for step in steps} == {"kernel"}
    assert "'chances': sequence of map from string to float32" in repr(model)
    label, chances = model([[2, 1]])
    assert (label.tolist(), chances) == (["z"], [{"a": -3, "z": 2, "é": 1}])
    inner = model.run({"x": [[2, 1]]}, ["maps", "names", "chances"])
    assert (inner["maps"], inner["names"].tolist(), inner["chances"]) == (chances, ["z"], chances)


def test_the_numbers_behind_labels_stay_out_of_sight():
    text = f"""g (int64[n] at) => (string[1, n] y) <string[2] names = {{"b", "a"}}>
        {{ y = {ML}.ArrayFeatureExtractor(names, at) }}"""
    session, bound = ort.InferenceSession(model_of(text)), np.int64([[7]])
    with pytest.raises(lw.ArgumentError, match="ArrayFeatureExtractor 'y': an index is out"):
        session.run(None, {"at": [2]})
    binding = session.io_binding()
    binding.bind_cpu_input("at", np.int64([1]))
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(bound))
    for _ in range(2):
        with pytest.raises(RuntimeError, match="is bound to int64"):
            session.run_with_iobinding(binding)
    assert bound.tolist() == [[7]]


def test_a_file_may_use_the_names_of_those_numbers():
    model = onnx.load_from_string(model_of(CASES["labels from a table"][0]))
    model.graph.node[0].output[0] = model.graph.node[1].input[1] = "the numbers behind y"
    results = lw.load(model).run({"x": [[0, 1]]}, ["y", "the numbers behind y"])
    assert [y.tolist() for y in results.values()] == [["a"], [[1]]]


def test_a_value_without_a_name_leads_nowhere():
    text = "g (float[1] x) => (float[1] y) { z = Identity(x) y = Identity(z) }"
    model = onnx.load_from_string(model_of(text))
    first, second = model.graph.node
    first.input[0] = first.output[0] = second.input[0] = ""
    with pytest.raises(lw.ModelError, match="Identity"):
        lw.load(model)([1])


def test_a_map_of_strings_which_onnx_runtime_takes_only_from_c():
    model = lw.load(model_of(cast_map("string", "float", "max_map = 1")))
    assert model({2: "2.5", 0: "7"}).tolist() == [[7, 2.5]]


def test_a_sequence_belongs_to_the_caller():
    model, x = lw.load(model_of(CASES["a sequence through"][0])), floats(2)
    assert not any(np.shares_memory(x, y) for y in model([x], x))


@pytest.mark.parametrize(
    ("text", "x", "message"),
    [
        (JOINED, floats(2), "is a ndarray, but the model takes a sequence of float32: give a list"),
        (JOINED, [np.ones(2)], "is float64, but the model takes float32"),
        (VECTORIZED, [{"a": 1.0}], "give a dict"),
        (VECTORIZED, {1: 1.0}, "has the entry 1: 1.0, but .* map from string to float32"),
        (VECTORIZED, {"a": "1"}, "has the entry 'a': '1'"),
    ],
)
def test_a_wrong_container_is_refused(text, x, message):
    with pytest.raises(lw.ArgumentError, match=message):
        lw.load(model_of(text))(x)


def test_what_no_operator_takes_is_refused():
    text = "g (seq(seq(float[n])) x) => (seq(seq(float[n])) y) { y = Identity(x) }"
    with pytest.raises(lw.UnsupportedError, match="the sequence of a sequence 'x'"):
        lw.load(model_of(text))
    with pytest.raises(lw.ModelError, match="numbers of scores and of labels"):
        lw.load(model_of(CASES["maps of a list"][0].replace("7, -3", "7")))
