"""The kernels on low-bit weights. Inputs are float32, which meet the weights' real values, or are
`Rounded`, and meet their levels."""

from collections.abc import Sequence
from typing import TypeAlias

from lanewise.cpu.accumulators import Accumulators
from lanewise.cpu.blocks import blocks_of
from lanewise.cpu.costs import IN_FLIGHT
from lanewise.cpu.indexing.kernel import Outside, checked
from lanewise.cpu.output import Output
from lanewise.cpu.prefetching import Fetch, fetch_from, fetch_stream
from lanewise.cpu.product.direct.kernel import store_tile
from lanewise.cpu.product.low_bit.integer_tile import integer_tile
from lanewise.cpu.product.low_bit.panels import FloatPanels, Panels
from lanewise.cpu.product.low_bit.rounding import Rounded
from lanewise.graph.dims import ceil_div
from lanewise.lang import Array, Callee, IndexVar, Lanes, Size, Work, as_scalar, kernel
from lanewise.lang.control import loop, spans, when
from lanewise.lang.dots import Dot
from lanewise.lang.index import as_index, least, same
from lanewise.lang.lanes import unrolled_vectors
from lanewise.lang.launch import unravel

Inputs: TypeAlias = Array | Rounded[Array]
Weights: TypeAlias = Panels[Array] | FloatPanels[Array]

#: The rows of a register tile that also unpacks its weights.
_STREAMED_ROWS = 4


def _tile(
    rows: Sequence[Inputs], weights: Weights, panel: Size, vectors: int, dot: Dot, fetch: Fetch
) -> Accumulators:
    """The products of these rows with the first `vectors` of a panel's columns."""
    columns = unrolled_vectors(0, weights.width)[:vectors]
    if rounded := [x for x in rows if isinstance(x, Rounded)]:
        assert isinstance(weights, Panels)
        return integer_tile(rounded, weights, panel, columns, dot, fetch)
    sums = Accumulators.zeros(len(rows), vectors, copies=max(IN_FLIGHT // (2 * len(rows)), 1))
    for step, turn, row in weights.rows(panel, columns, fetch):
        sums.add_outer((x[step] for x in rows if isinstance(x, Array)), row, turn)
    return sums


@kernel
def low_bit_few_rows(work: Work, x: Inputs, weights: Weights, y: Output[Array], dot: Dot) -> None:
    """An item is all rows by one panel, which is unpacked in registers as it streams by."""
    *outer, rows, columns = y.shape
    for number, panels in work.runs(ceil_div(columns, weights.width)):
        at = unravel(number, tuple(outer))
        for panel, _, block in blocks_of(columns, weights.width, panels):
            for span in spans(0, rows, _STREAMED_ROWS):
                inputs = [x.at(*at, line) for line in span]
                sums = _tile(inputs, weights, panel, len(block), dot, fetch_stream)
                store_tile(sums, y.at(*at), span, block)


@kernel
def low_bit_rows(
    work: Work,
    x: Inputs,
    packed: Array,
    unpack: Callee,
    plain: Weights,
    y: Output[Array],
    dot: Dot,
    tile_rows: int,
    band: int,
) -> None:
    """An item is a `band` of rows by one of the `packed` panels, first unpacked into `plain`."""
    *outer, rows, columns = y.shape
    for number, panels in work.runs(ceil_div(columns, plain.width)):
        *at, index = unravel(number, (*outer, ceil_div(rows, band)))
        for panel, _, block in blocks_of(columns, plain.width, panels):
            unpack(panel, panel + 1)
            fetch = fetch_from(packed.at(panel + 1))
            for span in spans(index * band, least((index + 1) * band, rows), tile_rows):
                inputs = [x.at(*at, line) for line in span]
                store_tile(_tile(inputs, plain, 0, len(block), dot, fetch), y.at(*at), span, block)


@kernel
def unpack_panel(work: Work, weights: Weights, plain: Weights) -> None:
    """`plain` is one panel of float32, or of a byte for each level and float32 for each run.

    A kernel of its own, or its constants would keep registers that the sums need.
    """
    columns = unrolled_vectors(0, weights.width)
    if isinstance(plain, FloatPanels):
        for step, _, row in weights.rows(work.start, columns, fetch_stream):
            for lanes, value in zip(columns, row, strict=True):
                plain.values[0, step, lanes] = value
        return
    assert isinstance(weights, Panels)
    for number, runs in weights.runs(work.start, columns, fetch_stream):
        for run in runs:
            plain.scales[0, number, run.lanes] = run.scale
            if plain.offsets and (term := run.constant_term()) is not None:
                plain.offsets[0, number, run.lanes] = term
            for quad in range(weights.levels.quads):
                levels = weights.levels.quad(run.at, quad, run.lanes)
                plain.levels.words[0, number, 0, quad, run.lanes] = levels


@kernel
def low_bit_experts(
    work: Work,
    x: Inputs,
    picks: Array,
    weights: Weights,
    experts: int,
    rows: Array,
    y: Output[Array],
    dot: Dot,
) -> None:
    """An item is one panel of all experts, so that any experts share out evenly among threads.
    A panel is read once, for all the picks of its expert, whose positions `rows` has room for."""
    columns = y.shape[-1]
    for expert in loop(experts):
        count, first = (
            _find(picks, expert, experts, rows),
            expert * ceil_div(columns, weights.width),
        )
        with when(count > 0):
            for panel, _, block in blocks_of(columns, weights.width, work):
                for span in spans(0, count, _STREAMED_ROWS):
                    places = [(as_index(rows[at, 0]), as_index(rows[at, 1])) for at in span]
                    inputs = [x.at(*at) for at in places]
                    sums = _tile(inputs, weights, first + panel, len(block), dot, fetch_stream)
                    for at, values in zip(places, sums.values(), strict=True):
                        for lanes, value in zip(block, values, strict=True):
                            y[*at, lanes] = value


def _find(picks: Array, expert: Size, experts: int, rows: Array) -> Size:
    """Lists the positions of an expert's picks in `rows`, and gives their number."""
    count = IndexVar(0)
    for token in loop(picks.shape[0]):
        for rank in loop(picks.shape[1]):
            with when(same(checked(picks[token, rank], experts, "fail"), expert)):
                rows[count.value, 0], rows[count.value, 1] = as_scalar(token), as_scalar(rank)
                count.value += 1
    return count.value


@kernel
def low_bit_gather(
    work: Work, indices: Array, weights: Weights, count: int, outside: Outside, y: Array
) -> None:
    """Each of the table's `count` rows is one lane of a panel."""
    for at in work.over(*indices.shape):
        index = checked(indices[at], count, outside)
        column = Lanes.whole(index % weights.width, 1)
        for step, _, (value,) in weights.rows(index // weights.width, [column], lambda *_: None):
            y[*at, step] = value
