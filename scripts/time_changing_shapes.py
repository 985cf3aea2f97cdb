"""Times small calls whose shape changes every time, beside the same calls with each shape repeated.

python scripts/time_changing_shapes.py

It fails if changing costs more than twice as much.
"""

import itertools
import sys
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import onnx.parser

import lanewise as lw
from lanewise.bench.timing import time_in_turns
from lanewise.graph import NDArray

SHAPES = list(itertools.product(range(1, 13), range(1, 26)))
REPEATS, MOST_RATIO = 20, 2
MODEL = """<ir_version: 8, opset_import: ["": 17]> g (float[n, m] x) => (float[n, m] y) {
    a = Relu(x)  b = Softmax(a)  c = Add(b, x)  d = Softmax<axis = 0>(c)  y = Mul(d, b) }"""


def call_on_each(function: Callable[[NDArray], object], arrays: Sequence[NDArray]) -> None:
    for x in arrays:
        function(x)


def main() -> int:
    arrays = [np.ones(shape, np.float32) for shape in SHAPES]
    orders = {"repeated": [x for x in arrays for _ in range(REPEATS)], "changing": arrays * REPEATS}
    functions = {
        "lw.sqrt": lw.sqrt,
        "lw.softmax": lw.softmax,
        "jit": lw.jit(lambda x: lw.softmax(2 * x + 1) * x),
        "Model": lw.load(onnx.parser.parse_model(MODEL).SerializeToString()),
    }
    print(f"{len(SHAPES)} shapes   repeated, ns  changing, ns  ratio")
    ratios = []
    for name, function in functions.items():
        calls = {order: partial(call_on_each, function, each) for order, each in orders.items()}
        timings = time_in_turns(calls, repeats=60).values()
        repeated, changing = (x.minimum / len(SHAPES) / REPEATS * 1e9 for x in timings)
        ratios.append(changing / repeated)
        print(f"{name:12} {repeated:12.0f} {changing:13.0f} {ratios[-1]:6.2f}")
    return max(ratios) > MOST_RATIO


if __name__ == "__main__":
    sys.exit(main())
