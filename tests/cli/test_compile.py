import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from lanewise.lang.host import available_targets
from tests.formats.onnx.models import floats, parsed

#: Runs a command, or else the model, on a CPU with other caches, and without some features.
ELSEWHERE = """
import sys
import numpy as np
from lanewise.lang import host
size, lacking, *command = sys.argv[1:]
features = frozenset(x for x in host._features() if not x.startswith(tuple(lacking.split())))
host._features, host.cache_sizes = lambda: features, lambda: {1: int(size), 2: 16 * int(size)}
if command:
    from lanewise.cli.app import main
    sys.exit(main(command))
import lanewise as lw
from lanewise.llvm.code import counts
model = lw.load("m.onnx", threads=2)
print(model(np.ones((1, 8), "f")).max(), counts.compiled, "lanewise.passes" in sys.modules)
"""


def saved(text, **constants):
    onnx.save(parsed(text, **constants), "m.onnx")
    return "m.onnx"


def test_each_model_is_reported(lanewise, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE", "cache")
    report = lanewise.json("compile", "colours.tflite")
    assert (report["cache"], report["models"][0]["model"]) == ("cache", "colours.tflite")
    assert "colours.tflite: already cached" in lanewise("compile", "colours.tflite")


def test_a_cache_that_cannot_be_used_is_an_error(lanewise, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE", "colours.txt/cache")
    assert "colours.txt/cache can't be used" in lanewise.error("compile", "colours.tflite")


def test_a_plan_that_does_not_fit_the_cache_is_an_error(lanewise, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE", "cache")
    monkeypatch.setenv("LANEWISE_CACHE_MB", "1")
    model = saved("g (float[300000] x) => (float[300000] y) { y = Add(x, w) }", w=floats(300000))
    assert "can't be kept in the cache" in lanewise.error("compile", model)


def test_it_fails_until_it_has_inputs_that_give_a_plan(lanewise):
    model = saved("g (float[2, 3] x, int64[2] axes) => (float y) { y = ReduceSum(x, axes) }")
    assert "m.onnx can't be compiled" in lanewise.error("compile", model, "--input", "axes=[5,6]")
    assert "m.onnx: " in lanewise("compile", model, "--input", "axes=[0,1]")


def test_a_trial_that_fails_only_on_its_values_has_compiled(lanewise):
    model = saved("g (float[1] x, int64[40] at) => (float[40] y) { y = Gather(x, at) }")
    outcome = lanewise.attempt("compile", model)
    assert (outcome.status, "a trial failed" in outcome.err) == (0, True)


@pytest.mark.slow
@pytest.mark.skipif("avx2" not in available_targets(), reason="it plays other x86 CPUs")
def test_a_cache_for_a_named_target_serves_every_cpu_that_has_it(lanewise):
    def elsewhere(*words):
        settings = os.environ | {"LANEWISE_CACHE": "cache", "LANEWISE_TARGET": "avx2"}
        command = [sys.executable, "-c", ELSEWHERE, *words]
        return subprocess.check_output(command, env=settings, text=True)

    saved("g (float[N, 8] x) => (float[N, 8] y) { y = MatMul(x, w) }", w=np.ones((8, 8), "f"))
    elsewhere("65536", "avx512 avxvnni", "compile", "m.onnx")
    entries = sorted(Path("cache").rglob("*"))
    for cpu in (("16384", "avx512 avxvnni"), ("32768", "")):
        assert elsewhere(*cpu) == "8.0 0 False\n"
    assert sorted(Path("cache").rglob("*")) == entries
