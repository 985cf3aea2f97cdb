"""The error of narrow arithmetic, as the manual defines it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from lanewise.api.results import as_arrays
from lanewise.graph import NDArray


def error_of(results: Mapping[Any, Any], truths: Mapping[Any, Any]) -> float:
    """The largest, over the outputs, of ‖y − y₃₂‖ / ‖y₃₂‖."""
    got, expected = as_arrays(results), as_arrays(truths)
    if len(got) != len(expected):
        return math.inf
    return max(map(relative_error, got.values(), expected.values()), default=0.0)


def relative_error(y: NDArray, truth: NDArray) -> float:
    """Over the finite numbers. It is infinite if anything else differs."""
    if y.shape != truth.shape:
        return math.inf
    if truth.dtype.kind in "OSU":
        return 0.0 if np.array_equal(y, truth) else math.inf
    wide = complex if truth.dtype.kind == "c" else float
    y, truth = y.astype(wide), truth.astype(wide)
    is_finite = np.isfinite(truth)
    if not np.array_equal(np.isfinite(y), is_finite):
        return math.inf
    distance, length = (
        np.linalg.norm(x) for x in (y[is_finite] - truth[is_finite], truth[is_finite])
    )
    return float(distance / length) if length else math.inf if distance else 0.0


def squared_distance(y: NDArray, truth: NDArray) -> float:
    """Over the finite numbers."""
    with np.errstate(invalid="ignore", over="ignore"):
        difference = (y - truth).ravel()
    difference[~np.isfinite(difference)] = 0
    return float(np.einsum("i,i", difference, difference, dtype=float))
