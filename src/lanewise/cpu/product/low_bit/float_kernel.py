"""Low-bit weights that become floats only as they are used: in a product, or as a table's rows."""

from collections.abc import Sequence
from typing import TypeAlias

from lanewise.cpu.accumulators import Accumulators
from lanewise.cpu.blocks import blocks_of
from lanewise.cpu.costs import IN_FLIGHT
from lanewise.cpu.indexing.kernel import Outside, checked
from lanewise.cpu.output import Output
from lanewise.cpu.product.direct.kernel import add_products, store_tile
from lanewise.cpu.product.low_bit.panels import FloatPanels, Panels
from lanewise.graph.dims import ceil_div
from lanewise.lang import Array, Callee, Lanes, Size, Span, Work, kernel
from lanewise.lang.control import spans
from lanewise.lang.index import least
from lanewise.lang.lanes import unrolled_vectors
from lanewise.lang.launch import unravel

Weights: TypeAlias = Panels[Array] | FloatPanels[Array]


@kernel
def low_bit_row(work: Work, x: Array, weights: Weights, y: Output[Array]) -> None:
    """An item is one row by one panel."""
    *outer, rows, columns = y.shape
    for number, panels in work.runs(ceil_div(columns, weights.width)):
        *at, line = unravel(number, (*outer, rows))
        for panel, _, block in blocks_of(columns, weights.width, panels):
            sums = float_tile([x.at(*at, line)], weights, panel, len(block))
            store_tile(sums, y.at(*at), Span(line, 1), block)


def float_tile(rows: Sequence[Array], weights: Weights, panel: Size, vectors: int) -> Accumulators:
    """The products of these rows with the first `vectors` of a panel's columns."""
    sums = Accumulators.zeros(len(rows), vectors, copies=max(IN_FLIGHT // (2 * len(rows)), 1))
    for step, turn, row in weights.rows(panel, unrolled_vectors(0, weights.width)[:vectors]):
        sums.add_outer((x[step] for x in rows), row, turn)
    return sums


@kernel
def unpack_to_floats(work: Work, weights: Weights, floats: Array) -> None:
    """A kernel of its own, or its constants would keep registers that the sums need."""
    columns = unrolled_vectors(0, weights.width)
    for step, _, row in weights.rows(work.start, columns):
        for lanes, value in zip(columns, row, strict=True):
            floats[step, lanes] = value


@kernel
def low_bit_rows(
    work: Work, x: Array, unpack: Callee, floats: Array, y: Output[Array], tile_rows: int, band: int
) -> None:
    """An item is a `band` of rows by one panel, which is first unpacked into `floats`."""
    (*outer, rows, columns), (depth, width) = y.shape, floats.shape
    assert isinstance(width, int)
    for number, panels in work.runs(ceil_div(columns, width)):
        *at, index = unravel(number, (*outer, ceil_div(rows, band)))
        for panel, _, block in blocks_of(columns, width, panels):
            unpack(panel, panel + 1)
            for span in spans(index * band, least((index + 1) * band, rows), tile_rows):
                sums = Accumulators.zeros(span.count, len(block))
                inputs = {pixel: x.at(*at, line) for pixel, line in enumerate(span)}
                add_products(sums, inputs, floats, depth)
                store_tile(sums, y.at(*at), span, block)


@kernel
def low_bit_gather(
    work: Work, indices: Array, weights: Weights, count: int, outside: Outside, y: Array
) -> None:
    """Each of the table's `count` rows is one lane of a panel."""
    for at in work.over(*indices.shape):
        index = checked(indices[at], count, outside)
        column = Lanes.whole(index % weights.width, 1)
        for step, _, (value,) in weights.rows(index // weights.width, [column]):
            y[*at, step] = value
