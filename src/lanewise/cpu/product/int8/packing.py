"""Lays out constant weights for the 8-bit kernels."""

from dataclasses import dataclass
from math import inf

import numpy as np

from lanewise.cpu.product.int8.kernel import DepthSteps
from lanewise.cpu.product.int8.pair_order import with_safe_pairs
from lanewise.cpu.product.int8.tiles import Scheme
from lanewise.graph import NDArray, View
from lanewise.graph.dims import ceil_div, round_up
from lanewise.graph.tensor import I8, I16, I32
from lanewise.lang.dots import MOST_PAIR_WEIGHT, UINT8_IN_PAIRS, Dot

#: A sum of up to this many steps gains from having their number in its code.
_BRIEF = 12


def less_zero_point(weights: NDArray, zero_point: NDArray) -> NDArray:
    """As int8 where that holds them all, and otherwise as int16."""
    if weights.dtype == I8 and not zero_point.any():
        return weights
    return in_fewest_bytes(np.asarray(weights.astype(I16) - zero_point))


def in_fewest_bytes(weights: NDArray) -> NDArray:
    return weights.astype(I8) if _are_bytes(weights) else weights


def _are_bytes(weights: NDArray) -> bool:
    limits = np.iinfo(I8)
    return bool(limits.min <= weights.min(initial=0) and weights.max(initial=0) <= limits.max)


def fitting_part(weights: NDArray, dot: Dot, together: int = 1) -> NDArray:
    """As much of each weight as a dot product can take, or `weights` itself if that is all.

    The last axis runs along its lanes. Along the first, so many steps are added up `together`.
    """
    limits = np.iinfo(dot.weights)
    part = weights
    if not np.can_cast(weights, dot.weights) and not _are_bytes(weights):
        part = weights.clip(limits.min, limits.max)
    if dot != UINT8_IN_PAIRS:
        return part
    groups = part.reshape(-1, together, part.shape[-1])
    sides = (np.clip(groups, *side).sum(1, I16) for side in ((0, None), (None, 0)))
    up, down = (side[:, ::2] + side[:, 1::2] for side in sides)
    heavy = np.flatnonzero((np.maximum(up, -down) > MOST_PAIR_WEIGHT).any(1))
    if not heavy.size:
        return part
    lighter, groups = groups[heavy].astype(I16), groups.copy()
    room_up = np.full((len(heavy), up.shape[1]), MOST_PAIR_WEIGHT, I16)
    room_down = -room_up
    for term in (lighter[:, step, side::2] for step in range(together) for side in (0, 1)):
        np.clip(term, room_down, room_up, out=term)
        room_up -= np.maximum(term, 0)
        room_down -= np.minimum(term, 0)
    groups[heavy] = lighter
    return groups.reshape(weights.shape)


@dataclass(frozen=True)
class DepthStepList:
    """Steps in no order: for each, its block of output channels, its offset, and its weights.

    Those whose weights are all zero are left out. A weight too large for the dot product, as a
    zero point can make it, is spread over several steps that read the same inputs.
    """

    scheme: Scheme
    blocks: NDArray
    offsets: NDArray
    weights: NDArray
    #: (blocks, steps in each) if none were left out or added.
    plain: tuple[int, int]

    @staticmethod
    def of(
        runs: NDArray, starts: NDArray, scheme: Scheme, vectors: int, lanes: int, most: float = inf
    ) -> "DepthStepList":
        """`runs` is (channel, run, input). A run's inputs are neighbours from its start on.

        Once there are more than `most` steps for each block, the list is left unfinished.
        """
        (channels, _, length), depth, columns = runs.shape, scheme.dot.depth, vectors * lanes
        blocks = ceil_div(channels, columns)
        if channels % columns or length % depth:
            runs = np.pad(runs, [(0, -channels % columns), (0, 0), (0, -length % depth)])
        by_block = runs.reshape(blocks, vectors, lanes, *runs.shape[1:])
        within, picks = np.arange(0, length, depth), None
        if scheme.picks:
            by_block, within, picks = with_safe_pairs(by_block, length)
        offsets = np.add.outer(starts, within).ravel()
        left = _by_step(by_block.reshape(blocks, columns, -1), depth)
        numbers = np.arange(len(left))
        kept_numbers, kept_weights = [numbers[:0]], [left[:0]]
        while (is_used := left.any(1)).any() and sum(map(len, kept_numbers)) <= most * blocks:
            if not is_used.all():
                left, numbers = left[is_used], numbers[is_used]
            left, numbers = _in_whole_groups(left, numbers, len(offsets), scheme.together)
            part = fitting_part(left, scheme.dot, scheme.together)
            kept_numbers.append(numbers)
            kept_weights.append(part)
            if part is left:
                break
            left = left - part
        numbers, weights = np.concatenate(kept_numbers), np.concatenate(kept_weights)
        if picks is not None:
            by_step = _by_step(picks.reshape(blocks, lanes, -1), depth)
            weights = np.concatenate([weights, by_step[numbers]], axis=1)
        block, step = np.divmod(numbers, len(offsets))
        return DepthStepList(scheme, block, offsets[step], weights, (blocks, len(offsets)))

    def packed(self, unroll: int, *, as_bytes: bool) -> DepthSteps[View]:
        """By block, each with a multiple of `unroll` steps. `as_bytes` is a wish to store those."""
        blocks, plain = self.plain
        counts = np.bincount(self.blocks, minlength=blocks)
        padded = round_up(counts, unroll)
        firsts = np.concatenate([[0], np.cumsum(padded)])
        order = np.argsort(self.blocks, kind="stable")
        skipped = firsts[:-1] - (np.cumsum(counts) - counts)
        places = np.empty_like(order)
        places[order] = np.arange(len(order)) + skipped[self.blocks[order]]

        def laid_out(rows: NDArray, dtype: np.dtype[np.generic]) -> View:
            # The view has the plain length, so that layers of one shape share their code. A kernel
            # reads on past that, and would take an axis of one step to have no stride.
            length = max(blocks * plain, 2)
            table = np.zeros((max(firsts[-1], length), *rows.shape[1:]), dtype)
            table[places] = rows
            return View.of(table).slice(0, 0, length)

        stored = I8 if as_bytes and _are_bytes(self.weights) else self.scheme.dot.weights
        is_brief = plain <= _BRIEF and (padded == plain).all()
        return DepthSteps(
            self.scheme,
            plain if is_brief else View.of(firsts.astype(I32)),
            laid_out(self.offsets, I32),
            laid_out(self.weights, stored),
        )


def _by_step(rows: NDArray, depth: int) -> NDArray:
    """(block, lane, step and depth) as (block and step, lane and depth)."""
    # Each lane's values move as one element, which makes the transpose quick.
    lanes = np.ascontiguousarray(rows).view(f"u{depth * rows.itemsize}")
    by_step = np.ascontiguousarray(lanes.swapaxes(1, 2))
    return by_step.view(rows.dtype).reshape(-1, rows.shape[1] * depth)


def _in_whole_groups(
    weights: NDArray, numbers: NDArray, plain: int, size: int
) -> tuple[NDArray, NDArray]:
    """With steps of zeros after each block's, up to a multiple of `size`."""
    counts = np.bincount(numbers // plain)
    ends = np.repeat(np.cumsum(counts), -counts % size)
    if not ends.size:
        return weights, numbers
    return np.insert(weights, ends, 0, axis=0), np.insert(numbers, ends, numbers[ends - 1])
