"""Holds a function of lanewise's operators, run on the GPU, to their NumPy definitions."""

import numpy as np

import lanewise as lw
from tests.support import assert_close


def on(target, function, *arrays):
    with lw.configure(target=target):
        results = lw.jit(function)(*arrays)
    return [results] if isinstance(results, np.ndarray) else list(results)


def check(function, *arrays, tolerance=1e-5):
    results = on("gpu", function, *arrays)
    for got, expected in zip(results, on("reference", function, *arrays), strict=True):
        assert_close(got, expected, tolerance)
    return results
