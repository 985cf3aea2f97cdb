"""As run.c, through the Python file: `python run.py WEIGHTS THREADS RUNS TARGET` in its folder."""

import runpy
import sys
from pathlib import Path

import numpy as np


def write_arrays(path, arrays):
    shapes = np.array([n for x in arrays for n in (x.ndim, *x.shape)], np.int64)
    path.write_bytes(b"".join(x.tobytes() for x in (shapes, *arrays)))


def read_arrays(path, types):
    with path.open("rb") as file:
        shapes = [np.fromfile(file, "i8", np.fromfile(file, "i8", 1)[0]) for _ in types]
        pairs = zip(shapes, types, strict=True)
        return [np.fromfile(file, dtype, shape.prod()).reshape(shape) for shape, dtype in pairs]


def main(weights, threads, runs, target):
    sys.modules.update(lanewise=None, llvmlite=None, onnx=None)  # NumPy must do.
    names = runpy.run_path("model.py")
    try:
        wish = None if target == "best" else target
        model = names["Model"](int(threads), weights=weights, target=wish)
        arrays = read_arrays(Path("inputs"), [x.dtype for x in model.inputs])
        for _ in range(int(runs)):
            results = model.run({x.name: y for x, y in zip(model.inputs, arrays, strict=True)})
    except names["Error"] as error:
        return f"status {error.status}: {error}"
    write_arrays(Path("outputs"), list(results.values()))
    return model.target


if __name__ == "__main__":
    print(main(*sys.argv[1:]), end="")
