"""Exports the zoo's models, and holds each library to the bits and the speed of `lw.load`.

    python -m scripts.check_exports FOLDER [--python PYTHON] [--valgrind] [FILTER...]
    python -m scripts.check_exports FOLDER --time [--threads N] [FILTER...]

Libraries are kept in the folder. They run from C, and from their Python file in `--python`.
"""

import argparse
import re
import statistics
import sys
from functools import partial
from pathlib import Path

import lanewise as lw
from lanewise.bench import samples, zoo
from lanewise.bench.timing import time_in_turns
from tests.exporting.library.support import (
    HERE,
    VALGRIND,
    assert_same_bits,
    build_runner,
    loader,
    run_program,
)


def export(file, folder, inputs, target):
    """Inputs that choose what runs get the sample's values, and then need its shapes too."""
    model = lw.load(zoo.fetch(file))
    values = {(x := model.inputs[at].name): inputs[x] for at in model.source.steering}
    shapes = {name: x.shape for name, x in inputs.items()} if values else None
    lw.export(model, folder, target=target, values=values, shapes=shapes)
    build_runner(folder)


def check_bits(file, folder, inputs, commands):
    """After two runs on two threads, so that states count."""
    arrays, targets = list(inputs.values()), []
    for command in commands:
        types = [x.dtype for x in lw.load(zoo.fetch(file)).outputs]
        got, target = run_program(folder, arrays, types, command=command, threads=2, runs=2)
        assert got is not None, target
        model = lw.load(zoo.fetch(file), target=target, threads=1)
        assert_same_bits(got, [model.run(inputs) for _ in range(2)][1].values())
        targets.append(target)
    return f"the same bits on {', '.join(targets)}"


def time_beside_load(file, folder, inputs, threads):
    """The time of `model_run` and of the Python file's `run`, over that of `Model.run`."""
    loaded, exported = lw.load(zoo.fetch(file), threads=threads), loader(folder)["Model"](threads)
    own = loader(folder)["Model"](threads)
    results = own.run(inputs)  # Its records now hold the addresses of these arrays.
    calls = {
        "load": partial(loaded.run, inputs),
        "C": partial(own._run, own._handle, own._sources, own._destinations),
        "Python": partial(exported.run, inputs),
    }
    times = time_in_turns(calls, threads=threads, seconds=0.4 * threads**2)
    del results
    return times["load"].median, *(times[x].median / times["load"].median for x in ("C", "Python"))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("filters", nargs="*", default=[""])
    parser.add_argument("--target", help="by default all")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--valgrind", action="store_true")
    parser.add_argument("--time", action="store_true")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_intermixed_args()
    commands = [["./run"], [arguments.python, HERE / "run.py"]]
    commands += [[*VALGRIND, "./run"]] * arguments.valgrind

    ratios = []
    for file in zoo.models(*zoo.RACED_GROUPS, "other"):
        if not re.search("|".join(arguments.filters), file):
            continue
        folder, inputs = arguments.folder / file, samples.sample_inputs(file)
        try:
            if not (folder / "run").exists():
                export(file, folder, inputs, arguments.target)
        except lw.UnsupportedError as error:
            said = f"refused: {error!s:.150}"
        else:
            if arguments.time:
                seconds, *own = time_beside_load(file, folder, inputs, arguments.threads)
                ratios.append(own)
                said = "{:9.3f} ms   C {:.3f}   Python {:.3f}".format(1000 * seconds, *own)
            else:
                said = check_bits(file, folder, inputs, commands)
        print(f"{file:40} {said}", flush=True)
    if ratios:
        means = map(statistics.geometric_mean, zip(*ratios, strict=True))
        print("on geometric mean: C {:.3f}, Python {:.3f}".format(*means))


if __name__ == "__main__":
    main()
