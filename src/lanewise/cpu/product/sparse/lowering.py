"""Lowers the product that skips zero weights, and packs the others for it."""

from dataclasses import dataclass

import numpy as np

from lanewise.cpu.costs import IN_FLIGHT, Costs, Cpu
from lanewise.cpu.lowering import Plan
from lanewise.cpu.product.layer import Layer
from lanewise.cpu.product.sparse.kernel import SparseWeights, sparse_product
from lanewise.cpu.tiles import even_size
from lanewise.graph import Dim, NDArray, View
from lanewise.graph.dims import ceil_div, product, round_up, typical
from lanewise.graph.tensor import F32, I32, U16
from lanewise.lang import Target
from lanewise.ops.windows import Window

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
    def copies(self) -> int:
        """Of each sum. Loads bound this product, so one sum in flight may be missing."""
        return -(-(IN_FLIGHT - 1) // self.vectors)

    def cycles(self, depth: int, channels: int, nonzeros: int, costs: Costs) -> float:
        """For one strip. Each multiply-add needs a load of its own, and so does its weight."""
        runs: int = ceil_div(depth, self.slice_size) * channels
        steps = nonzeros + runs * (self.copies - 1) / 2
        moves = runs * (costs.sparse_run + self.vectors)
        moves += costs.sparse_transpose * self.vectors * (depth + channels)
        return costs.sparse_load * steps * (self.vectors + costs.sparse_weight_loads) + moves


@dataclass(frozen=True)
class Sparse:
    strips: Strips
    strip_cycles: float
    cycles: float

    def lower(self, plan: Plan, layer: Layer) -> None:
        filters, out, strips, lanes = layer.filters, layer.out, self.strips, plan.target.lanes
        assert filters is not None
        (_, depth, channels), width, size = filters.shape, out.shape[-2], strips.vectors * lanes
        count = product(out.shape[:-2]) * ceil_div(width, size)
        parts = 4 if typical(count) < _FEW_STRIPS else 1
        part_size = round_up(ceil_div(channels, parts), lanes)
        launch = sparse_product(
            x=layer.x.broadcast_to((*out.shape[:-1], depth)),
            weights=_packed(filters[0], strips, size, part_size),
            bias=layer.bias,
            y=out,
            inputs=View.fresh((strips.slice_size + 1, size), F32, per_thread=True),
            sums=View.fresh((round_up(channels, lanes), size), F32, per_thread=True),
            part_size=part_size,
        )
        parts = ceil_div(channels, part_size)
        plan.run(launch, items=count * parts, cycles=count * int(self.strip_cycles), grain=parts)


def sparse(layer: Layer, target: Cpu) -> Sparse | None:
    if layer.rounding:
        return None
    filters = layer.filters if layer.windows == (Window(1),) else None
    if filters is None or filters.dtype != F32 or filters.size == 0:
        return None
    (_, depth, channels), (*rows, width, _) = filters.shape, layer.out.shape
    strips, nonzeros = Strips.of(width, depth, target), int(np.count_nonzero(filters))
    each = strips.cycles(depth, channels, nonzeros, target.costs)
    count = typical(product(rows)) * ceil_div(typical(width), strips.vectors * target.lanes)
    fetched = (F32.itemsize + U16.itemsize) * nonzeros
    return Sparse(strips, each, target.costs.with_fetching(each * count, fetched))


def _packed(weights: NDArray, strips: Strips, size: int, part_size: int) -> SparseWeights[View]:
    depth, channels = weights.shape
    slices = ceil_div(depth, strips.slice_size)
    runs = np.zeros((slices, channels, strips.slice_size + strips.copies), F32)
    for at, run in enumerate(runs):
        rows = weights[at * strips.slice_size :][: strips.slice_size]
        run[:, : len(rows)] = rows.T
    counts = np.count_nonzero(runs, -1)
    steps = -(-counts // strips.copies)
    # In each part, runs of one length follow each other, so that the CPU foresees their ends.
    order = np.argsort(np.arange(channels) // part_size * runs.shape[-1] + steps, -1, "stable")
    counts, steps = (np.take_along_axis(each, order, -1) for each in (counts, steps))
    runs = np.take_along_axis(runs, order[..., None], 1)

    # A last step is filled up with zeros, which read the row of zeros that follows the slice.
    is_kept = runs != 0
    is_kept[..., -strips.copies :] = np.arange(strips.copies) < (-counts % strips.copies)[..., None]
    rows = np.nonzero(is_kept)[-1]
    places = (np.minimum(rows, strips.slice_size) * size).astype(U16)
    ends = np.cumsum(steps).reshape(steps.shape)
    starts = np.column_stack([ends[:, 0] - steps[:, 0], ends])
    tables = (order.astype(I32), starts.astype(I32))
    by_step = (each.reshape(-1, strips.copies) for each in (runs[is_kept], places))
    return SparseWeights(*map(View.of, (*tables, *by_step)))
