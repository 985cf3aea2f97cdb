"""Picks the next token from its logits: temperature, then top-k, then top-p (the nucleus)."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, ModelError
from lanewise.graph import NDArray
from lanewise.graph.tensor import F64

#: The logits are dealt into so many piles, whose maxima bound the k-th largest from below.
_PILES = 1024


def checked_count(name: str, value: Any, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ArgumentError(f"{name} is {value!r}, but must be a whole number from {least} up")
    return int(value)


class Sampler:
    def __init__(self, temperature: Any, top_k: Any, top_p: Any, seed: Any) -> None:
        if not (isinstance(temperature, Real) and 0 <= float(temperature) < math.inf):
            raise ArgumentError(f"temperature is {temperature!r}, but must be a number from 0 up")
        if not (top_p is None or (isinstance(top_p, Real) and 0 <= float(top_p) <= 1)):
            raise ArgumentError(f"top_p is {top_p!r}, but must be a number from 0 to 1")
        self._temperature, self._top_p = float(temperature), 1.0 if top_p is None else float(top_p)
        self._top_k = 0 if top_k is None else checked_count("top_k", top_k)
        self._random = np.random.default_rng(None if seed is None else checked_count("seed", seed))

    def __call__(self, logits: NDArray) -> int:
        best = int(logits.argmax())
        if not math.isfinite(logits[best]):
            raise ModelError(f"the model gives a logit of {logits[best]}: its weights are damaged")
        if self._temperature == 0:
            return best
        tokens = _likeliest(logits, self._top_k or len(logits))
        with np.errstate(over="ignore"):
            totals = np.exp(
                (logits[tokens].astype(F64) - logits[best]) / self._temperature
            ).cumsum()
        nucleus = totals[: totals.searchsorted(self._top_p * totals[-1]) + 1]
        return int(tokens[nucleus.searchsorted(self._random.random() * nucleus[-1])])


def _likeliest(logits: NDArray, count: int) -> NDArray:
    """The tokens with the largest logits, in falling order. Only a few are sorted."""
    bound = -np.inf
    if count <= _PILES <= len(logits):
        maxima = logits[: len(logits) // _PILES * _PILES].reshape(-1, _PILES).max(0)
        bound = np.partition(maxima, -count)[-count]
    (tokens,) = (logits >= bound).nonzero()
    return np.asarray(tokens[(-logits[tokens]).argsort(kind="stable")[:count]])
