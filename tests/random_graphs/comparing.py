"""Holds a random graph, fused and planned, to the reference target."""

from collections import Counter
from dataclasses import replace
from unittest import mock

import numpy as np

from lanewise.cpu.schedule.binding import Binding
from lanewise.graph import OpenSizeError
from lanewise.graph.text import as_text
from tests.random_graphs.bounds import enclose, exact
from tests.random_graphs.cases import case_of
from tests.support import compiled, poisoned, run_guarded

#: A bound within this part of a tensor's typical magnitude lets hardly any fault through.
_SHARP = 0.01


def compare(seed, target=None):
    """Raises `AssertionError` for a wrong result. Returns counts of what the case covered."""
    case = case_of(seed)
    target = target or case.target
    try:
        # Small steps are shared out too, as large ones would be.
        with mock.patch.object(Binding, "share", _share_eagerly):
            return _compare(case, target)
    except Exception as error:
        shapes = [[x.shape for x in arrays] for arrays in case.runs]
        where = f"seed {seed} on {target} with {case.threads} threads, for {shapes}"
        error.add_note(f"{where}:\n{as_text(case.graph)}")
        raise


def _compare(case, target):
    try:
        executable = compiled(case.graph, target, case.threads)
    except OpenSizeError:  # A model would be compiled again once its sizes are known.
        return Counter(declined=1)
    reference = compiled(case.graph, "reference")
    counts = Counter(["graphs", target, *{step.kernel or "numpy" for step in executable.steps()}])
    for arrays in case.runs:
        counts.update(compare_run(case.graph, executable, reference, arrays))
    return counts


def compare_run(graph, executable, reference, arrays):
    """Returns how many elements were compared, and how many of those within a sharp bound."""
    counts, results = Counter(), _run(executable, arrays)
    balls = enclose(graph, [exact(x) for x in arrays])
    for got, expected, ball in zip(results, reference.run(arrays), balls, strict=True):
        assert_within(got, expected, ball.radius)
        typical = np.sqrt(np.mean(expected.astype(float) ** 2)) if expected.size else 0
        sharp = _SHARP * typical if expected.dtype.kind == "f" else 1
        counts.update(elements=got.size, sharp=int((ball.radius <= sharp).sum()))
    return counts


def _share_eagerly(binding, grains, slots, costs, releasable, share=Binding.share):
    share(binding, grains, slots, replace(costs, unit=1, waking_workers=0), releasable)


def _run(executable, arrays):
    """After a run that leaves NaN all over the workspace, for a step that reads what none wrote."""
    executable.run([poisoned(x.shape, x.dtype) if x.dtype.kind == "f" else x for x in arrays])
    if executable.whole is None:
        return executable.run(arrays)
    return run_guarded(executable, *arrays)


def assert_within(got, expected, radius):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    with np.errstate(invalid="ignore"):
        errors = abs(got.astype(float) - expected)
    wrong = ~((errors <= radius) | np.isinf(radius))
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(
            f"{wrong.sum()} elements of {got.shape} are wrong: at {at}, {got[at]} should be "
            f"within {radius[at]:.2g} of {expected[at]}"
        )
