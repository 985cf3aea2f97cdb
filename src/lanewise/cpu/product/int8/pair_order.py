"""Reorders the terms of 8-bit sums so that no two neighbours can overflow 16 bits.

That takes two weights of one sign, both fairly large. Among sixteen there is nearly always a
better partner for each, even if the same order has to suit two or three output channels.
"""

import numpy as np

from lanewise.graph import NDArray
from lanewise.graph.tensor import I8, I16
from lanewise.lang.dots import MOST_PAIR_WEIGHT, PICKED_FROM, UINT8_IN_PAIRS

#: A search that has not ended by now seldom does. What it leaves costs a step, not exactness.
_MOST_SWAPS = 32


def with_safe_pairs(weights: NDArray, length: int) -> tuple[NDArray, NDArray, NDArray]:
    """For weights of (block, vector, lane, run, input), padded from `length` to whole steps.

    Gives them reordered; where in the run each step's `PICKED_FROM` neighbours start; and, without
    the axis of vectors, which of those each weight belongs to.
    """
    padded = weights.shape[-1]
    whole = padded - padded % PICKED_FROM
    by_vector = np.moveaxis(weights, 1, 0)
    ordered, picks = [], []
    for part in (by_vector[..., :whole], by_vector[..., whole:]):
        if part.size:
            size = min(part.shape[-1], PICKED_FROM)
            terms = np.array(part, order="C").reshape(len(part), -1, size)
            picks.append(_reorder(terms).reshape(part.shape[1:]))
            ordered.append(terms.reshape(part.shape))
    # The last neighbours start early, so that they end with the run.
    own = np.arange(padded) // PICKED_FROM * PICKED_FROM
    starts = np.minimum(own, max(length - PICKED_FROM, 0))
    shifted = (np.concatenate(picks, -1) + (own - starts).astype(I8)) & PICKED_FROM - 1
    steps = starts[:: UINT8_IN_PAIRS.depth]
    return np.moveaxis(np.concatenate(ordered, -1), 0, 1), steps, shifted


def _reorder(weights: NDArray) -> NDArray:
    """Reorders (channel, sum, term) in place, alike for all channels. Gives the old places.

    Each turn, every sum that has a heavy pair swaps one of its terms: for one that leaves both
    pairs safe if there is any, and otherwise for one that moves the trouble elsewhere.
    """
    _, count, size = weights.shape
    places = np.tile(np.arange(size, dtype=I8), (count, 1))
    sums, terms = np.arange(count), np.arange(size)
    for turn in range(_MOST_SWAPS):
        own = (weights[:, sums] if turn else weights).astype(I16)
        own.clip(-MOST_PAIR_WEIGHT, MOST_PAIR_WEIGHT, out=own)
        is_heavy = ~_are_safe(own[..., ::2], own[..., 1::2])
        unsolved = np.flatnonzero(is_heavy.any(1))
        if not unsolved.size:
            break
        sums, own, each = sums[unsolved], own[:, unsolved], np.arange(len(unsolved))
        moved = 2 * is_heavy[unsolved].argmax(1) + turn % 2
        suits = _are_safe(own[:, each, moved ^ 1, None], own)
        also_suits = _are_safe(own[:, each, moved, None], own)[:, terms ^ 1]
        preference = ((terms * 5 + turn * 3) % size).astype(I8)
        scores = (suits.view(I8) + (suits & also_suits)) * np.int8(size) + preference
        scores[each, moved ^ 1] = -1
        other = scores.argmax(1)
        for array in (*weights, places):
            array[sums, moved], array[sums, other] = array[sums, other], array[sums, moved]
    return places


def _are_safe(a: NDArray, b: NDArray) -> NDArray:
    return np.asarray((abs(a + b) <= MOST_PAIR_WEIGHT).all(0))
