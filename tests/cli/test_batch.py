import gc
import json
import os
import pickle
import shutil
import signal
import threading
import time
import tracemalloc
from pathlib import Path
from unittest.mock import Mock

import pytest
from PIL import Image

from lanewise.cli.batch.job import Job
from tests.cli.models import echo

COLOURS = ("red", "green", "blue")
LOCAL = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 100}
RUN = ("run", "colours.tflite", "photos", "--labels", "colours.txt", "--top", 1)


def make_photos(count):
    Path("photos/more").mkdir(parents=True, exist_ok=True)
    pictures = [Path(f"{colour}.png").read_bytes() for colour in COLOURS]
    for number in range(count):
        folder = "photos/more" if number % 5 == 4 else "photos"
        Path(folder, f"{number:05}-{COLOURS[number % 3]}.png").write_bytes(pictures[number % 3])


def rows_in(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines() if line]


def test_each_file_gets_a_row_and_bad_ones_are_reported(lanewise):
    make_photos(40)
    Path("photos/.DS_Store").write_text("hidden")
    Path("photos/cut.png").write_bytes(Path("red.png").read_bytes()[:60])
    Path("photos/empty.png").touch()
    Path("photos/gone.png").symlink_to("nowhere")
    Path("photos/loop").symlink_to(".")
    os.mkfifo("photos/pipe")
    outcome = lanewise.attempt(*RUN, "-o", "photos/rows.jsonl")
    assert outcome.status == 0
    assert "44 files: 40 done, 4 failed" in outcome.out
    rows = rows_in("photos/rows.jsonl")
    bad = [row["file"] for row in rows if "error" in row]
    assert bad == ["cut.png", "empty.png", "gone.png", "pipe"]
    assert all(f"{name}: " in outcome.err for name in bad)
    good = [row for row in rows if "error" not in row]
    assert len({row["file"] for row in good}) == 40
    assert all(row["classes"][0]["label"] in row["file"] for row in good)
    assert lanewise.json(*RUN, "-o", "photos/rows.jsonl")["resumed"] == 44


def test_several_files_without_an_output_are_printed(lanewise):
    lines = lanewise("run", "colours.tflite", "red.png", "blue.png").splitlines()
    found = {row["file"]: row["classes"][0]["index"] for row in map(json.loads, lines)}
    assert found == {"red.png": 0, "blue.png": 2}


def test_a_job_resumes_from_wherever_it_was_cut(lanewise):
    make_photos(20)
    lanewise(*RUN, "-o", "whole.jsonl")
    whole = Path("whole.jsonl").read_bytes()
    first_row = whole.index(b"\n") + 1
    for length in (0, 3, first_row - 1, first_row, len(whole) // 2, len(whole) - 1):
        Path("cut.jsonl").write_bytes(whole[:length])
        tally = lanewise.json(*RUN, "-o", "cut.jsonl")
        assert tally["resumed"] == whole[: length + 1].count(b"\n") == 20 - tally["done"]
        assert Path("cut.jsonl").read_bytes() == whole


def test_ctrl_c_leaves_whole_rows(lanewise, monkeypatch):
    make_photos(40)
    rows = Job.rows

    def interrupted(job, items):
        if items[0].name != "00000-red.png":
            raise KeyboardInterrupt
        return rows(job, items)

    with monkeypatch.context() as patch:
        patch.setattr(Job, "rows", interrupted)
        assert lanewise.attempt(*RUN, "-o", "rows.jsonl").status != 0
    assert 0 < len(rows_in("rows.jsonl")) < 40
    lanewise(*RUN, "-o", "rows.jsonl")
    assert len(rows_in("rows.jsonl")) == 40


def test_a_file_of_other_rows_is_left_alone(lanewise):
    make_photos(3)
    lanewise(*RUN, "--range=-1,1", "-o", "other.jsonl")
    Path("notes.jsonl").write_text("my notes")
    for name in ("other.jsonl", "notes.jsonl"):
        before = Path(name).read_bytes()
        assert f"{name}: line 1 is not from this model" in lanewise.error(*RUN, "-o", name)
        assert Path(name).read_bytes() == before


def labels_in(path):
    return [(row["file"], row["classes"][0]["label"]) for row in rows_in(path)]


def test_another_file_of_the_same_name_is_not_taken_for_done(lanewise):
    def run(folder, colour):
        Path(folder).mkdir(exist_ok=True)
        shutil.copy(f"{colour}.png", f"{folder}/1.png")
        return lanewise.json(*RUN[:2], folder, *RUN[3:], "-o", "rows.jsonl")["resumed"]

    days = [("monday", "red"), ("tuesday", "blue"), ("tuesday", "green"), ("moved", "red")]
    assert [run(*day) for day in days] == [0, 0, 0, 1]
    assert labels_in("rows.jsonl") == [("1.png", colour) for _, colour in days[:3]]


def test_a_file_that_was_bad_is_done_again_once_it_is_mended(lanewise):
    make_photos(1)
    Path("photos/late.png").touch()
    lanewise(*RUN, "-o", "rows.jsonl")
    shutil.copy("blue.png", "photos/late.png")
    assert lanewise.json(*RUN, "-o", "rows.jsonl")["done"] == 1


def test_other_imported_operators_make_other_rows(lanewise):
    make_photos(1)
    for text, done in [("gain = 1", 1), ("gain = 1", 0), ("gain = 2", 1)]:
        Path("mine.py").write_text(text)
        assert lanewise.json("--import", "mine.py", *RUN, "-o", "rows.jsonl")["done"] == done


def test_a_single_file_adds_its_row_once(lanewise):
    make_photos(2)
    lanewise(*RUN, "-o", "rows.jsonl")
    before = labels_in("rows.jsonl")
    Path("rows.jsonl").write_bytes(b"\n" + Path("rows.jsonl").read_bytes().rstrip())
    for _ in range(2):
        lanewise(*RUN[:2], "blue.png", *RUN[3:], "-o", "rows.jsonl")
    assert labels_in("rows.jsonl") == [*before, ("blue.png", "blue")]


@pytest.mark.parametrize("end", [b"", b"\n"])
def test_a_single_file_leaves_the_row_of_another_job_alone(lanewise, end):
    lanewise("run", "colours.tflite", "red.png", "-o", "row.jsonl")
    Path("row.jsonl").write_bytes(before := Path("row.jsonl").read_bytes().rstrip() + end)
    other = ("run", "colours.tflite", "red.png", "--bgr", "-o", "row.jsonl")
    assert "line 1 is not from this model" in lanewise.error(*other)
    assert Path("row.jsonl").read_bytes() == before


def test_bad_jobs(lanewise):
    Path("photos").mkdir()
    assert "photos holds no files" in lanewise.error(*RUN)
    Path("photos/notes.txt").write_text("no picture")
    assert "go in a .jsonl file" in lanewise.error(*RUN, "-o", "all.npz")
    assert lanewise.attempt(*RUN).status == 1


def test_an_input_that_is_not_given_ends_the_job_before_any_row(lanewise):
    make_photos(3)
    Path("pair.tflite").write_bytes(echo((1, 8, 8, 3), (2,)))
    job = ("run", "pair.tflite", "photos", "-o", "rows.jsonl")
    assert "give b=FILE, or b=zeros" in lanewise.error(*job)
    assert lanewise.json(*job, "b=zeros")["done"] == 3


def test_memory_does_not_grow_with_the_files(lanewise):
    def peak(count):
        make_photos(count)
        # Pillow's tuples would fill Python's free list, and look like growth. So fill it first.
        gc.collect()
        [(number,) * 4 for number in range(2000)]
        tracemalloc.start()
        try:
            lanewise(*RUN, "-o", f"{count}.jsonl")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    Image.new("RGB", (8, 8)).save("red.png")
    peak(16)
    assert peak(64) * 1.2 > peak(640)


def test_a_worker_loads_the_model_once(lanewise, monkeypatch):
    distributed = pytest.importorskip("distributed")
    loads = Mock(wraps=pickle.loads)
    monkeypatch.setattr("lanewise.cli.batch.cluster.pickle", Mock(dumps=pickle.dumps, loads=loads))
    make_photos(100)
    with distributed.LocalCluster(n_workers=2, processes=False, protocol="tcp", **LOCAL) as cluster:
        tally = lanewise.json(*RUN, "-o", "rows.jsonl", "--dask", cluster.scheduler_address)
    assert tally["done"] == 100
    assert loads.call_count in (1, 2)


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_same_rows(lanewise):
    distributed = pytest.importorskip("distributed")
    make_photos(2000)
    Path("photos/bad.png").write_text("no picture")
    lanewise(*RUN, "-o", "plain.jsonl")
    output, rows_at_the_kill = Path("cluster.jsonl").absolute(), []

    def kill_midway(pid):
        deadline = time.monotonic() + 120
        while (done := output.read_bytes().count(b"\n")) < 500 and time.monotonic() < deadline:
            time.sleep(0.005)
        os.kill(pid, signal.SIGKILL)
        rows_at_the_kill.append(done)

    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **LOCAL) as cluster:
        output.touch()
        killer = threading.Thread(target=kill_midway, args=[cluster.workers[0].pid], daemon=True)
        killer.start()
        lanewise(*RUN, "-o", output, "--dask", cluster.scheduler_address)
        killer.join()
    assert 500 <= rows_at_the_kill[0] < 2000
    assert output.read_bytes() == Path("plain.jsonl").read_bytes()
