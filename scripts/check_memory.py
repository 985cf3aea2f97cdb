"""Shows that a process's memory is flat over many runs, shapes and loads. It needs Linux.

    python scripts/check_memory.py [--only NAME] [--share 0.1]

Each case runs in a process of its own. The first fifth of it fills lanewise's bounded caches. Over
the rest, resident memory may grow by 1 MiB, and mappings, open files and threads by a few.
"""

import argparse
import contextlib
import gc
import multiprocessing
import os
import sys
from pathlib import Path

import numpy as np
import onnx.parser

import lanewise as lw
from lanewise.llvm.code import counts

#: Resident KiB, mappings, open files and threads.
MOST_GROWTH = (1024, 16, 0, 0)
#: llvmlite never frees this much of each pass builder, and each compile needs a new one.
LOST_BY_A_COMPILE_KIB = 1.5
WEIGHTS = np.random.default_rng(0).standard_normal((8, 8)).astype(np.float32)
X = np.ones((2, 8), np.float32)


def onnx_file(shape, body):
    header = '<ir_version: 10, opset_import: ["": 18]>'
    text = f"{header} model (float[{shape}] x) => (float[?, ?] y) {{ {body} }}"
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    return model.SerializeToString()


def layer(x):
    return lw.softmax(x @ WEIGHTS)


def runs():
    model = lw.load(onnx_file("2, 8", "h = MatMul(x, w) y = Softmax(h)"))
    function, prepared = lw.jit(layer), lw.prepare(lw.relu, X, out=X.copy())
    return lambda _: (model(X), model.run({"x": X}), function(X), prepared(), lw.tanh(X))


def staged_runs():
    model = lw.load(onnx_file("2, 8", "h = MatMul(x, w) t = Tan(h) y = Softmax(t)"))
    return lambda _: model(X)


def failing_runs():
    model = lw.trace(lw.gather, X, np.array([0]))

    def fail(_):
        with contextlib.suppress(lw.ArgumentError):
            model(X, np.array([99]))
            sys.exit("the run should have failed")

    return fail


def shapes():
    body = "t = Transpose(x) h = MatMul(t, x) y = Softmax(h)"
    model, function = lw.load(onnx_file("rows, columns", body)), lw.jit(lambda x: lw.softmax(x + 1))
    # The largest come first, since an arena rightly grows with its inputs.
    sides = [(rows, columns) for rows in range(100, 0, -1) for columns in range(100, 0, -1)]

    def run(number):
        x = np.ones(sides[number], np.float32)
        return model(x), function(x), lw.maximum(x, x[0])

    return run


def loads(*, cache=True):
    files = (onnx_file("2, 8", "y = MatMul(x, w)"), lw.trace(layer, X).source.stored()[0])
    return lambda _: [lw.load(file, cache=cache)(X) for file in files]


def new_kernels():
    """Code that nothing uses is kept for the last 1,024 kernels."""
    for number in range(1024):
        lw.trace(lambda x, number=number: x * float(-2 - number), X[0])(X[0])
    return lambda number: lw.trace(lambda x: x * float(2 + number), X[0])(X[0])


CASES = {
    "runs": (runs, 1_000_000),
    "staged-runs": (staged_runs, 100_000),
    "failing-runs": (failing_runs, 100_000),
    "shapes": (shapes, 10_000),
    "loads": (loads, 5_000),
    "uncached-loads": (lambda: loads(cache=False), 1_000),
    "new-kernels": (new_kernels, 1_000),
}


def usage():
    gc.collect()
    own = Path("/proc/self")
    pages = int((own / "statm").read_text().split()[1])
    listed = (len(list((own / name).iterdir())) for name in ("fd", "task"))
    mappings = (own / "maps").read_text().count("\n")
    return np.array([pages * os.sysconf("SC_PAGESIZE") // 1024, mappings, *listed])


def measure(name, share):
    prepare, count = CASES[name]
    work, count = prepare(), int(count * share)
    for number in range(count):
        if number == count // 5:
            before, compiled = usage(), counts.compiled
        work(number)
    growth = usage() - before
    lost = LOST_BY_A_COMPILE_KIB * (counts.compiled - compiled)
    is_flat = (growth - (lost, 0, 0, 0) <= MOST_GROWTH).all()
    kib, mappings, files, threads = growth
    print(
        f"{name:15}{count:>10,} times: {before[0]:,} KiB {kib:+,}, mappings {mappings:+}, "
        f"files {files:+}, threads {threads:+}: {'flat' if is_flat else 'GROWS'}"
    )
    sys.exit(not is_flat)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=CASES, action="append", help="may be repeated")
    parser.add_argument("--share", type=float, default=1.0, help="of each case's full count")
    arguments = parser.parse_args()
    failures = 0
    for name in arguments.only or CASES:
        child = multiprocessing.Process(target=measure, args=(name, arguments.share))
        child.start()
        child.join()
        failures += child.exitcode != 0
    return failures


if __name__ == "__main__":
    sys.exit(main())
