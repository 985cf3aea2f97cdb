"""From a new process to a model's first result, and the most memory that this takes."""

import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lanewise.bench import first_result, peers, zoo
from lanewise.bench.agreement import oracle
from lanewise.bench.race import OURS, Conditions, Race
from lanewise.bench.samples import sample_inputs
from lanewise.bench.timing import Timing
from lanewise.graph import NDArray

#: A float model, an 8-bit one, and a large one with open dimensions.
USUAL_MODELS = ("mp_hand_landmark_full.tflite", "mobilenet_v2_int8.tflite", "minilm_l6.onnx")
COLD = f"{OURS}-cold"
_REPEATS = 5


@dataclass(frozen=True)
class Start:
    seconds: float
    peak_bytes: int | None
    results: list[NDArray]


def race_zoo_start(file: str, conditions: Conditions) -> Race:
    entry = zoo.entry(file)
    try:
        path, inputs = zoo.fetch(file), sample_inputs(file)
    except zoo.UnavailableError as error:
        return Race(entry.name, "start", {}, {"zoo": str(error)}, ())
    return race_start(entry.name, path, inputs, conditions, entry.outputs)


def race_start(
    name: str,
    path: Path,
    inputs: dict[str, NDArray],
    conditions: Conditions,
    outputs: Sequence[str] | None = None,
) -> Race:
    """lanewise with a warm cache and an empty one, and OpenVINO without its cache and with it."""
    starts: dict[str, list[Start]] = {}
    problems = {}
    with tempfile.TemporaryDirectory() as folder:
        ours = ("lanewise", str(path), inputs, outputs, conditions.settings)
        jobs = {OURS: ours, COLD: ours}
        if conditions.against is None or "openvino" in conditions.against:
            plain = peers.openvino_settings(conditions.threads, conditions.precision)
            cached = plain | {"CACHE_DIR": f"{folder}/openvino"}
            jobs["openvino"] = ("openvino", str(path), inputs, outputs, plain)
            jobs["openvino-cached"] = ("openvino", str(path), inputs, outputs, cached)
        # Turn 0 is not counted. It fills the caches, and has the system read every file once.
        for turn in range(1 + (conditions.repeats or _REPEATS)):
            for who in [who for who in jobs if who not in problems and (turn or who != COLD)]:
                with tempfile.TemporaryDirectory(dir=folder) as empty:
                    try:
                        start = _start(jobs[who], empty if who == COLD else f"{folder}/warm")
                        starts.setdefault(who, []).extend([start] if turn else [])
                    except peers.PeerError as error:
                        problems[who] = str(error)
    starts = {who: each for who, each in starts.items() if who not in problems}
    if conditions.check:
        problems |= _objections(starts, path, inputs, outputs, conditions.precision)
    if COLD in problems:
        problems.setdefault(OURS, f"with an empty cache: {problems.pop(COLD)}")
    return Race(
        name,
        "start",
        {who: Timing.of([x.seconds for x in each]) for who, each in starts.items()},
        problems,
        tuple(who for who in starts if who not in (OURS, COLD, *problems)),
        peak_bytes={
            who: statistics.median_low(x.peak_bytes or 0 for x in each)
            for who, each in starts.items()
            if each[0].peak_bytes
        },
    )


def _objections(
    starts: dict[str, list[Start]],
    path: Path,
    inputs: peers.Inputs,
    outputs: Sequence[str] | None,
    precision: str,
) -> dict[str, str]:
    try:
        judge = oracle(path, inputs, outputs)
    except peers.PeerError as error:
        return {"check": f"results are not compared: {error}"}
    found = (
        (who, judge.objection(x.results, precision)) for who, each in starts.items() for x in each
    )
    return {who: objection for who, objection in found if objection}


def _start(job: tuple[Any, ...], cache: str) -> Start:
    environment = os.environ | {"LANEWISE_CACHE": cache, "PYTHONPATH": os.pathsep.join(sys.path)}
    # An installed package comes with its bytecode, and so should one that runs from its source.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-P", first_result.__file__]
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as errors:
        pickle.dump(job, given)
        given.seek(0)
        start = time.perf_counter()
        with subprocess.Popen(
            command, stdin=given, stdout=subprocess.PIPE, stderr=errors, env=environment
        ) as process:
            assert process.stdout
            if any(line.strip() == b"done" for line in process.stdout):
                return Start(time.perf_counter() - start, *pickle.loads(process.stdout.read()))
        errors.seek(0)
        last_lines = errors.read().decode(errors="replace").split()[-40:]
        raise peers.PeerError(f"it can't run it: {' '.join(last_lines)}")
