"""The FFT on its kernel, against NumPy's in float64."""

import numpy as np
import pytest

from lanewise.graph.dims import symbol
from lanewise.graph.interpreter import interpret
from lanewise.ops.fourier import Fourier
from tests.support import TARGETS, assert_close, check, compiled, graph_of, noise, run_guarded

#: Parts of the input, `inverse` and `onesided`.
FORMS = [(2, False, False), (2, True, True), (1, False, True), (2, True, False)]


@pytest.mark.parametrize(("number", "target"), list(enumerate(TARGETS)))
def test_one_kernel_takes_every_length(number, target):
    parts, *form = FORMS[number % len(FORMS)]
    length, shapes = symbol("n"), [(symbol("signals"), symbol("given"), parts), (symbol("n"),)]
    graph = graph_of(
        lambda b, x, _: b.apply(Fourier(1, length, *form), x), noise(1), noise(1), shapes=shapes
    )
    executable = compiled(graph, target)
    for n in [*range(1, 34), 97, 120, 250, 256, 1009, 4096]:
        for signals, given in [(1, n), (3, n // 3), (19, n + 2)]:
            arrays = noise(signals, given, parts), noise(n)
            assert_close(*run_guarded(executable, *arrays), *interpret(graph, arrays), 1e-6)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((2, 60, 9, 2), 1, "f4"), ((20, 7, 1), 1, "f2"), ((3**10, 2), 0, "f4"), ((1, 1), 0, "f4")],
)
def test_fixed_lengths(shape, axis, dtype):
    x = noise(*shape, dtype=dtype)
    check(lambda b, x: b.apply(Fourier(axis, shape[axis]), x), x, threads=2, tolerance=1e-6)


def test_a_nan_stays_in_its_own_signal():
    x = noise(6, 14, 1)
    x[2, 3] = np.nan
    (y,) = compiled(graph_of(lambda b, x: b.apply(Fourier(1, 14), x), x)).run([x])
    assert np.isnan(y).any((1, 2)).tolist() == [False, False, True, False, False, False]
