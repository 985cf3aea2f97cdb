"""Races exported WebAssembly against LiteRT.js and onnxruntime-web in Node, on one thread.

    npm install --prefix peers @litertjs/core onnxruntime-web
    python scripts/race_wasm.py peers exports [--relaxed] [FILTER...]

Exports are kept in the second folder. Every contender's results are held to the format's own
runtime. Times are from a typed array in to typed arrays out, on the engine's optimised code.
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np

import lanewise as lw
from lanewise.bench import peers, samples, zoo
from lanewise.bench.agreement import oracle


def prepare(file: str, folder: Path) -> None:
    path, inputs = zoo.fetch(file), samples.sample_inputs(file)
    lw.export(path, folder, platform="wasm")
    shutil.copyfile(path, folder / "original")
    described = []
    for at, (name, x) in enumerate(inputs.items()):
        x.tofile(folder / f"{at}.in")
        described.append({"name": name, "type": x.dtype.name, "shape": x.shape})
    (folder / "race.json").write_text(json.dumps({"format": path.suffix[1:], "inputs": described}))


def objections(file: str, folder: Path, contenders: list[str]) -> dict[str, str | None]:
    judge = oracle(zoo.fetch(file), samples.sample_inputs(file))

    def results(name: str) -> list[np.ndarray]:
        arrays = ((folder / f"{name}.{at}", x) for at, x in enumerate(judge.paths[0]))
        return [np.fromfile(path, x.dtype).reshape(x.shape) for path, x in arrays]

    return {name: judge.objection(results(name)) for name in contenders}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("peers", help="the folder that holds node_modules")
    parser.add_argument("exports", type=Path)
    parser.add_argument("filters", nargs="*", help="by default the float and 8-bit groups")
    parser.add_argument("--relaxed", action="store_true", help="turn on relaxed SIMD in Node 20")
    parser.add_argument("--seconds", default="1", help="for each model")
    arguments = parser.parse_intermixed_args()
    peers.forbid_telemetry()

    files = zoo.models("float", "8-bit")
    if arguments.filters:
        files = [x for x in zoo.models() if re.search("|".join(arguments.filters), x)]
    folders = [arguments.exports / file for file in files]
    for file, folder in zip(files, folders, strict=True):
        if not (folder / "race.json").exists():
            prepare(file, folder)
    flags = ["--no-liftoff", *["--experimental-wasm-relaxed-simd"] * arguments.relaxed]
    script = Path(__file__).with_suffix(".mjs")
    command = ["node", *flags, script, arguments.peers, arguments.seconds, *folders]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout

    leads, is_right = {}, True
    for file, folder, line in zip(files, folders, lines.splitlines(), strict=True):
        (_, ours), (peer, theirs) = sorted((report := json.loads(line)).items())
        wrong = objections(file, folder, [x for x in report if not isinstance(report[x], str)])
        is_right &= not wrong["lanewise"]
        if remark := wrong.get(peer, theirs):
            beside = f"{peer}: {remark:.70}"
        else:
            leads.setdefault(zoo.entry(file).group, []).append(theirs / ours)
            beside = f"{peer} {theirs:8.3f} ms   lead {theirs / ours:.2f}"
        print(f"{file:40} {ours:8.3f} ms   {beside}   {wrong['lanewise'] or ''}")
    for group, each in leads.items():
        print(f"{group}: a lead of {statistics.geometric_mean(each):.2f} over {len(each)} models")
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
