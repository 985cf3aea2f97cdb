import json
from pathlib import Path

import onnx

from lanewise.formats.tflite.assembler import Assembler
from tests.formats.onnx.models import parsed


def test_a_refused_onnx_model_shows_its_ends_and_all_that_is_missing(lanewise):
    text = """g (float[batch, 3] image) => (int64[?] found) {
        a = own.First(image) b = Relu(a) c = own.First(b) found = own.Second(c) }"""
    onnx.save(parsed(text), "m.onnx")
    outcome = lanewise.attempt("inspect", "m.onnx")
    rows = [line.split() for line in outcome.out.splitlines()]
    assert (outcome.status, outcome.err.count("\n")) == (1, 1)
    assert ["input", "image", "float32", "[batch,", "3]"] in rows
    assert rows[-2:] == [["2", "operator", "own.First"], ["1", "operator", "own.Second"]]


def test_a_refused_tflite_model_is_described_in_json(lanewise):
    graph = (model := Assembler()).subgraph()
    x, y = graph.tensor((2,), "string"), graph.tensor((2,), "float32")
    graph.custom("Tokenise", [x], [y])
    graph.connect([x], [y])
    Path("m.tflite").write_bytes(model.to_bytes())
    outcome = lanewise.attempt("inspect", "m.tflite", "--json")
    document = json.loads(outcome.out)
    assert (outcome.status, document["inputs"][0]["dtype"]) == (1, "string")
    assert document["missing"]["custom operator 'Tokenise'"] == 1
