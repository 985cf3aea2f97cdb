"""Every command and snippet of the README, of docs/ and of the docstrings is run."""

import ast
import doctest
import importlib
import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise import arena, compat
from lanewise.bench.zoo import entries
from lanewise.compat.litert import Interpreter
from lanewise.compat.onnxruntime import InferenceSession
from tests.manual import LOOSELY, ROOT, blocks_of

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FIRST_PAGES = ("README.md", "getting-started.md")
SOURCES = [path for path in sorted(ROOT.glob("src/**/*.py")) if b">>> " in path.read_bytes()]


def bring_files(text, zoo):
    """Copies the zoo's files that `text` names into the working directory."""
    if "--suite models" in text:
        zoo.inputs(zoo("tiny_ad_f32.tflite").name)
    for file in entries().keys() & re.findall(r"\w+\.\w+", text):
        shutil.copy(zoo(file), file)


def run_page(page):
    paths = {"PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT)])}
    command = [sys.executable, "-m", "tests.manual", page]
    return subprocess.run(command, env=os.environ | paths, capture_output=True, text=True)


def docstrings_in(path):
    kinds = ast.Module | ast.ClassDef | ast.FunctionDef
    nodes = (x for x in ast.walk(ast.parse(path.read_bytes())) if isinstance(x, kinds))
    return [text for text in map(ast.get_docstring, nodes) if text and ">>> " in text]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=() if page.name in FIRST_PAGES else pytest.mark.slow)
        for page in PAGES
    ],
)
def test_page(page, zoo, request):
    if page.name == "pytorch.md":
        pytest.importorskip("torch")
    if page.name == "gpu.md":
        request.getfixturevalue("device")
    if page.name == "language-models.md":
        request.getfixturevalue("smollm2")
    bring_files("".join(x.code for x in blocks_of(page) if x.remark != "not run"), zoo)
    done = run_page(page)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "text",
    [
        "```python\n>>> 1 + 1\n3\n```",
        "```python\nprint(2)\n```\n\n```text\n3\n```",
        "- item\n  ```sh\n  false | true\n  ```",
        "```\necho\n```",
        "<!-- not run: slow -->\n```sh\npython scripts/nothing.py\n```",
    ],
)
def test_a_wrong_page_fails(text):
    Path("page.md").write_text(text + "\n")
    assert "page.md:" in (done := run_page("page.md")).stderr
    assert done.returncode == 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"\s]+)', prose):
        file, _, anchor = link.partition("#")
        target = page.parent / (file or page.name)
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


@pytest.mark.parametrize(
    "path",
    [pytest.param(x, marks=pytest.mark.slow if "pytorch" in x.parts else ()) for x in SOURCES],
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_docstrings(path, zoo):
    if "pytorch" in path.parts:
        pytest.importorskip("torch")
    parts = path.relative_to(ROOT / "src").with_suffix("").parts
    module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
    runner = doctest.DocTestRunner(optionflags=LOOSELY)
    for text in docstrings_in(path):
        bring_files(text, zoo)
        names = vars(module) | {"np": np, "lw": lw}
        runner.run(doctest.DocTestParser().get_doctest(text, names, path.name, None, 0))
    assert runner.failures == 0


def test_every_public_name_has_a_tested_example():
    public = {name: getattr(x, name) for x in (lw, arena, compat) for name in x.__all__}
    public |= {"Interpreter": Interpreter, "InferenceSession": InferenceSession}
    public |= {f"Model.{name}": x for name, x in vars(lw.Model).items() if name[0] != "_"}
    del public["Model.source"]  # For the layers above.
    tested = {text for path in SOURCES for text in docstrings_in(path)}
    untested = [name for name, x in public.items() if inspect.getdoc(x) not in tested]
    assert [name for name in untested if not name.startswith("__")] == []
