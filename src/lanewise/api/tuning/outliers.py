"""Outlier channels, whose scale is better moved into the weights, as SmoothQuant does."""

import numpy as np

from lanewise.base.precision import MOST_SHIFT, Allowance
from lanewise.graph import NDArray, Node
from lanewise.ops.attention import Attention
from lanewise.passes.narrowing import channel_factors, filters_of

#: How much of a channel's excess may move, in octaves for each octave.
_STRENGTHS = (0.35, 0.6, 0.85)
#: About this many rows of each activation are looked at.
_ROWS = 512


def can_smooth(node: Node) -> bool:
    return not isinstance(node.op, Attention) and node.inputs[1].data is not None


def fourth_powers(x: NDArray) -> NDArray:
    """Each channel's mean, which follows its large values but not just the largest."""
    rows = x.reshape(-1, x.shape[-1])
    squares = np.square(rows[:: len(rows) // _ROWS | 1], dtype=float)
    powers = np.einsum("ri,ri->i", squares, squares) / max(len(squares), 1)
    return np.where(np.isfinite(powers), powers, 0)


def smoothings(node: Node, arithmetic: str, powers: NDArray) -> list[Allowance]:
    """The ways to round a layer's input that are worth a trial, the plain one first."""
    factors = channel_factors(filters_of(node))
    sizes = powers**0.25 * (1 if factors is None else factors.ravel())
    if not sizes.any():
        return [Allowance(arithmetic)]
    octaves = np.log2(np.maximum(sizes / np.median(sizes[sizes > 0]), 1))
    tried = [np.rint(strength * octaves).clip(0, MOST_SHIFT) for strength in (0, *_STRENGTHS)]
    listed = (tuple((int(at), int(x[at])) for at in np.flatnonzero(x)) for x in tried)
    return [Allowance(arithmetic, outliers) for outliers in dict.fromkeys(listed)]
