"""What it means for a result to agree with that of the format's own runtime."""

import numpy as np


class RuntimeRefusesError(Exception):
    """The format's own runtime does not take the file, so there is nothing to agree with."""


def spread(expected, neighbours):
    """How far each element moves among the runtime's results for slightly disturbed arithmetic.

    This is small where a result is well conditioned, and large where terms cancel or a value
    sits on a threshold. It is infinite where even being a number is in doubt.
    """
    distances = [_distance(x, expected) for x in neighbours]
    return np.max(distances, axis=0, initial=0.0)


def assert_agrees(got, expected, slack=0.0, what="the result"):
    """Each element is within its own `slack`, and NaN and infinities are in the same places."""
    got, expected = np.asarray(got), np.asarray(expected)
    assert got.dtype == expected.dtype, f"{what} is {got.dtype}, not {expected.dtype}"
    assert got.shape == expected.shape, f"{what} has shape {got.shape}, not {expected.shape}"
    slack = np.broadcast_to(slack, got.shape)
    wrong = _distance(got, expected) > slack
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(
            f"{what} is wrong in {wrong.sum()} elements of {got.shape}: at {at}, {got[at]!s} "
            f"should be within {slack[at]:.2g} of {expected[at]!s}"
        )


def _distance(a, b):
    with np.errstate(invalid="ignore", over="ignore"):
        distance = abs(a.astype(float) - b.astype(float))
    if a.dtype.kind != "f":  # float64 cannot tell large integers apart.
        distance = np.maximum(distance, 1)
    same = (a == b) | ((a != a) & (b != b))
    return np.where(same, 0.0, np.where(np.isnan(distance), np.inf, distance))
