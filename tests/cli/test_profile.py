import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import lanewise as lw
from lanewise.api import profiling
from lanewise.cli.results.page import profile_page
from lanewise.cli.results.steps import brief, step_sources
from lanewise.cpu.roofline import Roofs
from lanewise.formats.tflite.assembler import Assembler
from lanewise.runtime.steps import StepInfo
from tests.cli.models import echo

ROOFS = Roofs(flops=100e9, byte_operations=400e9, bandwidths={16 << 10: 200e9, 4 << 20: 20e9})
STEP = StepInfo("conv+relu", ("CONV_2D #0",), "kernel", "convolve", (), (1, 8), 10**6, 1000, 20e-6)
HOSTILE = "</title></svg><script>document.title='run'</script><img src=x>\" onclick=\"x"


@pytest.fixture
def page_of(monkeypatch):
    def page(steps, name="model.tflite"):
        profile = profiling.Profile(steps, "avx2", 1)
        return profile_page(name, profile, [set(range(i)) for i in range(len(steps))], "a CPU")

    monkeypatch.setattr(profiling, "measured_roofs", lambda *_: ROOFS)
    return page


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("conv+add+relu", "conv+add+relu"),
        ("conv+a+b+c+d", "conv+a+3 more"),
        ("conv+relu > conv+add+relu", "conv > conv"),
        (" > ".join(["conv+relu"] * 6), "6 layers, row by row"),
    ],
)
def test_long_names_are_cut(name, shown):
    assert brief(name) == shown


def test_the_graph_follows_branches_through_operators_that_are_no_step():
    model = Assembler()
    main = model.subgraph()
    x, a, b, c, flat, y = (main.tensor((4, 4), "float32") for _ in range(6))
    main.operator("SOFTMAX", [x], [a], beta=1.0)
    main.operator("LOG_SOFTMAX", [a], [b])
    main.operator("RESHAPE", [a, main.constant(np.int32([4, 4]))], [flat])
    main.operator("LOG_SOFTMAX", [b], [c])
    main.operator("BATCH_MATMUL", [c, flat], [y])
    main.connect([x], [y])
    loaded = lw.load(model.to_bytes())
    inputs = {loaded.inputs[0].name: np.zeros((4, 4), np.float32)}
    steps = [replace(STEP, origin=(name,)) for x in loaded.steps() for name in x.origin]
    steps = [x for x in dict.fromkeys(steps) if "RESHAPE" not in x.origin[0]]
    assert step_sources(loaded, inputs, steps) == [set(), {0}, {1}, {0, 2}]


def test_profile_writes_text_json_a_page_and_a_trace(lanewise):
    files = ("--html", "page.html", "--trace", "trace.json")
    document = lanewise.json("profile", "colours.tflite", "red.png", "--threads", 1, *files)
    steps = document["steps"]
    assert {name for x in steps for name in x["covers"]} == {"MEAN #0", "SOFTMAX #1"}
    assert document["seconds"] == pytest.approx(sum(x["seconds"] for x in steps))
    assert document["limits"]["flops"] > 0
    events = [x for x in json.loads(Path("trace.json").read_text())["traceEvents"] if "dur" in x]
    assert [x["name"] for x in events] == [x["name"] for x in steps]
    assert all(a["ts"] + a["dur"] == pytest.approx(b["ts"]) for a, b in pairwise(events))
    assert Path("page.html").read_text().count('<tr id="step-') == len(steps)
    text = lanewise("profile", "colours.tflite", "--target", "reference")
    assert "image is noise of shape [1, 8, 8, 3]" in text
    assert "softmax (slow: numpy)" in text


def test_names_stay_text_in_the_page(page_of):
    class Parts(HTMLParser):
        def __init__(self, page):
            super().__init__()
            self.markup, self.text = [], []
            self.feed(page)

        def handle_starttag(self, tag, attributes):
            self.markup.append((tag, *(name for name, _ in attributes)))

        def handle_data(self, data):
            self.text.append(data)

    plain = Parts(page_of([STEP] * 3))
    odd = replace(STEP, name=HOSTILE, kernel=HOSTILE, origin=(HOSTILE,))
    hostile = Parts(page_of([odd] * 3, name="<b>&amp;.tflite"))
    assert hostile.markup == plain.markup
    assert {HOSTILE, "<b>&amp;.tflite"} <= set(hostile.text)
    assert not re.search(r"<script|<link|src=|url\(|@import|https?:", page_of([STEP]))


@pytest.mark.slow
def test_the_page_in_a_browser(page_of, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if browser is None:
        pytest.skip("Chromium is not installed")
    page, picture = tmp_path / "page.html", tmp_path / "page.png"
    page.write_text(page_of([STEP, replace(STEP, kernel="other", origin=(HOSTILE,))]))
    flags = [
        *("--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"),
        *("--disable-component-update", "--disable-sync", "--disable-quic"),
        *(f"--user-data-dir={tmp_path / 'profile'}", "--window-size=1200,1200"),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]
    command = [browser, *flags, "--dump-dom", f"--screenshot={picture}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<title>model.tflite: lanewise profile</title>" in dom
    assert re.findall("<h2>(.*?)</h2>", dom) == ["Time by step", "Roofline", "Fused graph"]
    with Image.open(picture) as shot:
        counts = {colour: count for count, colour in shot.convert("RGB").getcolors(1 << 20)}
    assert min(counts[0x00, 0x72, 0xB2], counts[0xE6, 0x9F, 0x00]) > 10_000  # The two bars.


def test_inspect(lanewise):
    Path("open.tflite").write_bytes(echo((1, -1), dtype="int8", quant=lw.Quant(0.5, 3)))
    assert "int8  [1, ?]  scale 0.5, zero point 3" in lanewise("inspect", "open.tflite")
    document = lanewise.json("inspect", "open.tflite", "--shape", "a=1x7")
    assert document["inputs"][0]["shape"] == [1, None]
    assert document["steps"][0]["bytes"] == 2 * 7
    assert "fits no input" in lanewise.error("inspect", "open.tflite", "--shape", "2x7")
    assert "none on a slow path" in lanewise("inspect", "colours.tflite")
