"""The product of a recurrent layer's state with its weights, for all gates of a few units."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from lanewise.cpu.accumulators import Accumulators
from lanewise.cpu.costs import IN_FLIGHT
from lanewise.graph.dims import round_up
from lanewise.graph.tensor import F32, I16, I32
from lanewise.lang import Array, Lanes, Running, Span, Vec, convert, maximum, target
from lanewise.lang.control import spans
from lanewise.lang.dots import FLOAT32, INT16
from lanewise.lang.lanes import vectors
from lanewise.lang.saturation import nearest_int32, saturate

#: A state's range counts as at least this, so that its reciprocal stays finite.
_LEAST_RANGE = 1e-30


@dataclass(frozen=True)
class IntegerWeights:
    """Weights that are integers, which meet a state that is rounded to int16."""

    #: (vectors of units, pairs of inputs, gates, lanes and pair).
    values: Any
    #: (vectors of units, gates, lanes).
    scales: Any
    depth: int
    #: What the largest input becomes, such that no sum overflows.
    full_scale: int


def gate_products(
    x: Array, weights: Array | IntegerWeights, tile: int, units: Callable[[], Iterator[Lanes]]
) -> Iterator[tuple[Span, Lanes, list[list[Vec]]]]:
    """Loops over up to `tile` rows of `x` and the vectors of `units`, with each row's products.

    Weights that are floats are (vectors of units, depth, gates, lanes).
    """
    if isinstance(weights, Array):
        for lanes in units():
            for rows in spans(0, x.shape[0], tile):
                yield rows, lanes, _sums(x, rows, weights.at(lanes.start // lanes.width))
        return
    rounded = Array.on_stack((tile, round_up(weights.depth, target().lanes)), I16)
    for rows in spans(0, x.shape[0], tile):
        steps = [_round(x.at(row), rounded.at(at), weights) for at, row in enumerate(rows)]
        for lanes in units():
            block = lanes.start // lanes.width
            sums = _sums(rounded.bits_as(I32), Span(0, rows.count), weights.values.at(block))
            scaled = partial(_scaled, weights.scales.at(block))
            yield rows, lanes, list(map(scaled, sums, steps))


def _round(x: Array, rounded: Array, weights: IntegerWeights) -> Vec:
    """Fills `rounded`, and gives the size of their step."""
    largest = Running(maximum, _LEAST_RANGE)
    for lanes in vectors(weights.depth):
        largest.take(abs(x[lanes]))
    step = largest.across_lanes() * (1 / weights.full_scale)
    inverse = 1 / step
    for lanes in vectors(weights.depth):
        rounded[Lanes.whole(lanes.start)] = saturate(nearest_int32(x[lanes] * inverse), I16)
    return step


def _scaled(scales: Array, sums: list[Vec], step: Vec) -> list[Vec]:
    return [convert(x, F32) * scales[gate, Lanes.whole()] * step for gate, x in enumerate(sums)]


def _sums(x: Array, rows: Span, panel: Array) -> list[list[Vec]]:
    """Each row's product with each gate of a panel of (depth, gates, lanes)."""
    depth, gates, width = panel.shape
    assert isinstance(gates, int)
    assert isinstance(width, int)
    dot = FLOAT32 if x.dtype == F32 else INT16
    sums = Accumulators.zeros(rows.count, gates, dot, max(IN_FLIGHT // (rows.count * gates), 1))
    for span in spans(0, depth, sums.copies):
        for turn, at in enumerate(span):
            weights = (panel[at, gate, Lanes.whole(0, width)] for gate in range(gates))
            widened = [convert(own, dot.weights) for own in weights]
            sums.add_outer((x[row, at] for row in rows), widened, turn)
    return sums.values()
