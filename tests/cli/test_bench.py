import json
import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import lanewise as lw
from lanewise.bench import operator_cases
from lanewise.lang import Vec
from lanewise.ops.elementwise import FUNCTIONS, Function
from tests.api.test_precision import NETWORK

QUICK = ("--repeats", 1, "--warmup", 0)
with_litert = pytest.mark.skipif(not find_spec("ai_edge_litert"), reason="needs LiteRT")


@with_litert
def test_a_model_is_raced(lanewise):
    (race,) = lanewise.json("bench", "colours.tflite", "red.png", *QUICK)["races"]
    medians = {who: times["median"] for who, times in race["seconds"].items()}
    assert (list(medians), race["problems"]) == (["lanewise", "litert", "openvino"], {})
    assert race["lead"] == min(medians["litert"], medians["openvino"]) / medians["lanewise"]
    text = lanewise("bench", "colours.tflite", "--against", "litert,onnxruntime", *QUICK)
    assert " over litert" in text
    assert "onnxruntime: it doesn't read .tflite files" in text


def test_each_contender_has_the_precision_and_shows_its_error(lanewise):
    Path("net.onnx").write_bytes(NETWORK)
    against = ("--against", "onnxruntime,openvino-default", "--shape", "32x256", *QUICK)
    (race,) = lanewise.json("bench", "net.onnx", "--precision", "8-bit", *against)["races"]
    assert race["problems"] == {}
    assert race["precisions"]["lanewise"] == race["precisions"]["onnxruntime"] == "8-bit"
    assert race["errors"]["lanewise"] < race["errors"]["onnxruntime"] < 0.1
    assert race["errors"]["openvino-default"] < 0.01


def test_the_large_suite_goes_on_without_a_model(lanewise, monkeypatch, tmp_path):
    monkeypatch.setenv("LANEWISE_ZOO", str(tmp_path))
    monkeypatch.setattr("lanewise.bench.zoo.cache_folder", lambda: tmp_path)
    failed = subprocess.CompletedProcess((), 1, "", "No module named 'torch'")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: failed)
    (race,) = lanewise.json("bench", "--suite", "large", "--filter", "vit")["races"]
    assert "torch, transformers and onnxscript" in race["problems"]["zoo"]


@with_litert
def test_a_wrong_result_has_no_lead_and_fails(lanewise, monkeypatch):
    monkeypatch.setattr(lw.Model, "run", lambda *_: {"shares": np.zeros((1, 3), np.float32)})
    outcome = lanewise.attempt("bench", "colours.tflite", "--against", "litert", "--json", *QUICK)
    assert (outcome.status, json.loads(outcome.out)["races"][0]["lead"]) == (1, None)
    assert "was wrong on colours.tflite" in outcome.err


@with_litert
def test_the_model_suite_and_its_chart(lanewise, zoo, monkeypatch):
    for file in ("tiny_ad_f32.tflite", "tiny_ad_int8.tflite", "jfk.wav"):
        zoo(file)
    suite = ("bench", "--suite", "models", "--filter", "tiny_ad", "--against", "litert", *QUICK)
    assert "8-bit: geometric mean of the leads" in lanewise(*suite)
    document = lanewise.json(*suite)
    lead = document["races"][0]["lead"]
    assert document["groups"]["float"]["geometric_mean"] == pytest.approx(lead)

    Path("race.json").write_text(json.dumps(document))
    monkeypatch.setattr(sys, "argv", ["draw", "race.json", "speed.svg"])
    runpy.run_path(Path(__file__).parents[2] / "scripts/draw_speed_chart.py", run_name="__main__")
    assert {"tiny_ad_f32", f"{lead:.2f}×"} <= set(
        ElementTree.parse("speed.svg").getroot().itertext()
    )


@pytest.mark.parametrize(
    ("flags", "peers"),
    [
        *(
            (f"--operator {name} --shape 96", "litert litert-builtin onnxruntime numpy copy")
            for name in operator_cases.CORE_ACTIVATIONS
        ),
        ("--operator softmax --shape 3x21", "litert onnxruntime copy"),
        ("--operator softmax --shape 3x21 --dtype uint8", "litert onnxruntime copy"),
        ("--operator gemv -M 21 -K 17 --trans --bias --relu --threads 2", "numpy litert"),
        ("--operator split_v --shape 4x20 --axis 1 --parts 3", "litert onnxruntime copy"),
        ("--suite operators --filter views/20\\s", "numpy"),
    ],
)
@with_litert
def test_every_peer_agrees_on_an_operator(lanewise, flags, peers):
    (race,) = lanewise.json("bench", *flags.split(), *QUICK)["races"]
    assert race["problems"] == {}
    assert set(race["seconds"]) - {"tensorflow"} == {"lanewise", *peers.split()}


def test_a_new_activation_gets_its_benchmark_from_the_registry(lanewise, monkeypatch):
    def bent(x: Vec, slope: Vec) -> Vec:
        return x * abs(x) * slope

    function = Function("bent", bent, lambda x, slope: x * np.abs(x) * slope, arity=2)
    monkeypatch.setitem(FUNCTIONS, "bent", function)
    text = lanewise("bench", "--suite", "operators", "--filter", "bent 49920", *QUICK)
    assert "other functions: geometric mean of the leads" in text
    assert "wrong" not in text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "give one of"),
        ("colours.tflite --suite models", "give one of"),
        ("colours.tflite --against tvm", "--against names 'tvm'"),
        ("colours.tflite --power-mode turbo", "power_mode is 'turbo'"),
        ("--suite models --filter (", "no regular expression"),
        ("--suite operators --filter nothing", "matches no case"),
        ("--operator nothing", "--operator is 'nothing'"),
        ("--operator relu --bias", "not for relu"),
        ("--operator relu --dtype int8", "--dtype is 'int8'"),
        ("--operator split_v --shape 3 --parts 4", "has no 4 parts"),
    ],
)
def test_bad_options(lanewise, flags, message):
    assert message in lanewise.error("bench", *flags.split())


def test_a_language_model(lanewise, tiny_model):
    options = ("--against", "none", "--tokens", 9, "--repeats", 1)
    table = lanewise("bench", tiny_model(), *options)
    assert "prompt of 9" in table
    assert "% of" in table.splitlines()[-1]
    prompt, decoding = lanewise.json("bench", tiny_model(), *options)["races"]
    assert prompt["seconds"]["lanewise"]["elements_per_second"] > 0 < decoding["bandwidth_share"]
    assert "are for language models" in lanewise.error("bench", "colours.tflite", *options)
