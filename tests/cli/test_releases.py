"""Results files of earlier releases still resume, and the commands' JSON keeps its keys."""

import json
import shutil
from pathlib import Path

import pytest

from scripts.draw_speed_chart import chart

STORED = Path(__file__).parents[1] / "releases" / "0.1.0"
OPTIONS = "--labels labels.csv --top 2 --range=-1,1 --size 8x8"


@pytest.fixture(autouse=True)
def _stored_files(lanewise):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)


def keys_of(value, path=""):
    """The path to every value that is not null, with its type."""
    if isinstance(value, dict):
        return {x for key, each in value.items() for x in keys_of(each, f"{path}.{key}")}
    if isinstance(value, list):
        return {x for each in value for x in keys_of(each, f"{path}[]")}
    return set() if value is None else {(path, float if type(value) is int else type(value))}


@pytest.mark.parametrize(("name", "options"), [("results.jsonl", ""), ("options.jsonl", OPTIONS)])
@pytest.mark.parametrize("done", [1, 3])
def test_a_results_file_resumes(lanewise, name, options, done):
    old = Path(name).read_bytes().splitlines(keepends=True)
    Path(name).write_bytes(b"".join(old[:done]))
    tally = lanewise.json("run", "traced.tflite", "job", *options.split(), "-o", name)
    new = Path(name).read_bytes().splitlines(keepends=True)
    assert (tally["resumed"], tally["done"], new[:done]) == (done, 3 - done, old[:done])
    for ours, theirs in zip(map(json.loads, new), map(json.loads, old), strict=True):
        assert (ours["file"], ours["job"]) == (theirs["file"], theirs["job"])
        assert ours["classes"] == [pytest.approx(x, abs=1e-5) for x in theirs["classes"]]


@pytest.mark.parametrize(
    "command", ["run job/0.npy", "inspect", "profile --repeats 1", "check", "compile"]
)
def test_json_keeps_every_key(lanewise, command):
    name, *options = command.split()
    old = json.loads(Path(f"{name}.json").read_bytes())
    assert keys_of(old) <= keys_of(lanewise.json(name, "traced.tflite", *options))


def test_a_race_keeps_its_keys_and_can_be_drawn(lanewise):
    old = json.loads(Path("race.json").read_bytes())
    assert "tiny_ad_f32" in chart(old)
    new = lanewise.json("bench", "traced.tflite", "--against", "none", "--no-check", "--repeats", 1)
    assert old.keys() <= new.keys()
    for part in (lambda x: x["machine"], lambda x: x["conditions"], lambda x: x["races"][0]):
        assert part(old).keys() <= part(new).keys()
    assert keys_of(old["races"][0]["seconds"]["lanewise"]) <= keys_of(
        new["races"][0]["seconds"]["lanewise"]
    )
