"""Chooses and lowers the product that skips zero weights, and packs the others for it."""

from dataclasses import dataclass

import numpy as np

from lanewise.graph import Dim, NDArray, View
from lanewise.graph.dims import ceil_div, product, round_up, typical
from lanewise.graph.tensor import F32, I32, U16
from lanewise.kernels.output import Output
from lanewise.kernels.sparse import SparseWeights, sparse_product
from lanewise.kernels.tiles import even_size
from lanewise.lang import Target
from lanewise.ops.lowering import Plan

#: Sums in flight that keep the multipliers busy.
_CHAINS = 7
#: With fewer strips than this, threads also share out the channels.
_FEW_STRIPS = 8


@dataclass(frozen=True)
class Strips:
    """How the pixels and the depth are cut, so that one piece of the input fits the L1 cache."""

    vectors: int
    slice_size: int

    @staticmethod
    def of(pixels: Dim, depth: int, target: Target) -> "Strips":
        vectors = even_size(ceil_div(pixels, target.lanes), 8 if isinstance(pixels, int) else 4)
        fitting = target.l1_bytes * 3 // 4 // (vectors * target.vector_bytes) // target.lanes
        return Strips(vectors, even_size(ceil_div(depth, target.lanes), fitting) * target.lanes)

    @property
    def ways(self) -> int:
        return -(-_CHAINS // self.vectors)

    def cycles(self, depth: int, channels: int, nonzeros: int) -> float:
        """For one strip. Each multiply-add needs a load of its own, and so does its weight."""
        runs: int = ceil_div(depth, self.slice_size) * channels
        steps = nonzeros + runs * (self.ways - 1) / 2
        moves = runs * (6 + self.vectors) + 2.5 * self.vectors * (depth + channels)
        return 0.6 * steps * (self.vectors + 1.5) + moves


def try_sparse(plan: Plan, x: View, weights: View, bias: View | None, out: Output[View]) -> bool:
    """Adds the step if it beats the dense product, and says whether it did."""
    data, lanes = weights.data, plan.target.lanes
    if data is None or data.dtype != F32 or data.size == 0 or data.size != product(data.shape[-2:]):
        return False
    depth, channels = data.shape[-2:]
    width, nonzeros = out.shape[-2], int(np.count_nonzero(data))
    strips = Strips.of(width, depth, plan.target)
    size = strips.vectors * lanes
    each = strips.cycles(depth, channels, nonzeros)
    if each * ceil_div(typical(width), size) > typical(width) * data.size / (1.9 * lanes):
        return False

    count = product(out.shape[:-2]) * ceil_div(width, size)
    parts = 4 if typical(count) < _FEW_STRIPS else 1
    part_size = round_up(ceil_div(channels, parts), lanes)
    launch = sparse_product(
        x=x.broadcast_to((*out.shape[:-1], depth)),
        weights=_packed(data.reshape(depth, channels), strips, size, part_size),
        bias=bias,
        y=out,
        inputs=View.fresh((strips.slice_size + 1, size), F32, per_thread=True),
        sums=View.fresh((round_up(channels, lanes), size), F32, per_thread=True),
        part_size=part_size,
    )
    parts = ceil_div(channels, part_size)
    plan.run(launch, items=count * parts, cycles=count * int(each), grain=parts)
    return True


def _packed(weights: NDArray, strips: Strips, size: int, part_size: int) -> SparseWeights[View]:
    depth, channels = weights.shape
    slices = ceil_div(depth, strips.slice_size)
    runs = np.zeros((slices, channels, strips.slice_size + strips.ways), F32)
    for at, run in enumerate(runs):
        rows = weights[at * strips.slice_size :][: strips.slice_size]
        run[:, : len(rows)] = rows.T
    counts = np.count_nonzero(runs, -1)
    steps = -(-counts // strips.ways)
    # In each part, runs of one length follow each other, so that the CPU foresees their ends.
    order = np.argsort(np.arange(channels) // part_size * runs.shape[-1] + steps, -1, "stable")
    counts, steps = (np.take_along_axis(each, order, -1) for each in (counts, steps))
    runs = np.take_along_axis(runs, order[..., None], 1)

    # A last step is filled up with zeros, which read the row of zeros that follows the slice.
    is_kept = runs != 0
    is_kept[..., -strips.ways :] = np.arange(strips.ways) < (-counts % strips.ways)[..., None]
    rows = np.nonzero(is_kept)[-1]
    places = (np.minimum(rows, strips.slice_size) * size).astype(U16)
    ends = np.cumsum(steps).reshape(steps.shape)
    starts = np.column_stack([ends[:, 0] - steps[:, 0], ends])
    tables = (order.astype(I32), starts.astype(I32))
    by_step = (each.reshape(-1, strips.ways) for each in (runs[is_kept], places))
    return SparseWeights(*map(View.of, (*tables, *by_step)))
