"""A matrix times a vector, reading the matrix once and where it lies.

Packing would cost more than the product, so there is a kernel for each way that a matrix can lie.
In both, `a` is (…, rows, depth), `x` is (…, depth), and `y` and the bias are (…, rows).
"""

import operator
from collections.abc import Iterator

from lanewise.cpu.accumulators import Accumulators
from lanewise.cpu.costs import IN_FLIGHT
from lanewise.cpu.output import Output
from lanewise.graph.dims import ceil_div
from lanewise.graph.tensor import F32
from lanewise.lang import Array, IndexVar, Lanes, Size, Vec, Work, kernel, target
from lanewise.lang.control import forever, spans
from lanewise.lang.dots import Dot
from lanewise.lang.index import least
from lanewise.lang.lanes import unrolled_vectors, vectors
from lanewise.lang.launch import unravel
from lanewise.lang.reductions import across_each

#: Runs of memory that are read side by side. It is also enough sums to hide an FMA's latency.
STREAMS = 8
#: The most sums that are kept in memory at once. They stay in the L1 cache.
_MOST_SUMS = 4096


@kernel
def gemv_by_rows(
    work: Work,
    a: Array,
    x: Array,
    bias: Array | None,
    y: Output[Array],
    block: int,
    dot: Dot,
) -> None:
    """For a matrix whose rows are dense."""
    for at, start, stop in _blocks(work, y, block):
        for lanes, sums in _row_products(a.at(*at), x.at(*at), start, stop, dot):
            y[*at, lanes] = sums if bias is None else sums + bias[*at, lanes]


@kernel
def gemv_by_columns(
    work: Work,
    a: Array,
    x: Array,
    bias: Array | None,
    y: Output[Array],
    block: int,
    dot: Dot,
) -> None:
    """For a matrix whose columns are dense."""
    for at, start, stop in _joined_blocks(work, y, block):
        for lanes, sums in _column_products(a.at(*at), x.at(*at), start, stop, dot):
            y[*at, lanes] = sums if bias is None else sums + bias[*at, lanes]


def _row_products(
    a: Array, x: Array, start: Size, stop: Size, dot: Dot
) -> Iterator[tuple[Lanes, Vec]]:
    """Loops over `a @ x` from `start` to `stop`, with lanes along the rows of `a`."""
    for rows in spans(start, stop, min(STREAMS, target().lanes)):
        sums = Accumulators.zeros(1, rows.count, dot)
        for lanes in x.vectors():
            factor = x[lanes]
            for at, row in enumerate(rows):
                sums.add(0, at, a[row, lanes], factor)
        products = across_each(operator.add, sums.values()[0])
        yield Lanes(rows.start, rows.count, products.width), products


def _column_products(
    a: Array, x: Array, start: Size, stop: Size, dot: Dot
) -> Iterator[tuple[Lanes, Vec]]:
    """As `_row_products`, with lanes along the columns of `a`."""
    count = stop - start
    if isinstance(count, int) and count <= target().lanes * target().registers // 2:
        group = unrolled_vectors(start, count)
        yield from zip(group, _columns_in_registers(a, x, group, dot), strict=True)
        return
    sums = Array.on_stack((_MOST_SUMS,), F32)
    for lanes in vectors(count):
        sums[Lanes.whole(lanes.start)] = 0
    for columns in spans(0, x.shape[0], STREAMS):
        factors = [x[column].spread(target().lanes) for column in columns]
        for lanes in vectors(count):
            total = sums[Lanes.whole(lanes.start)]
            for column, factor in zip(columns, factors, strict=True):
                total = dot.add(total, a[lanes + start, column], factor)
            sums[Lanes.whole(lanes.start)] = total
    for lanes in vectors(count):
        yield lanes + start, sums[Lanes.whole(lanes.start)]


def _columns_in_registers(a: Array, x: Array, group: list[Lanes], dot: Dot) -> list[Vec]:
    sums = Accumulators.zeros(1, len(group), dot, ceil_div(IN_FLIGHT, len(group)))
    for columns in spans(0, x.shape[0], sums.copies):
        for turn, column in enumerate(columns):
            factor = x[column]
            for at, lanes in enumerate(group):
                sums.add(0, at, a[lanes, column], factor, turn)
    return sums.values()[0]


def _blocks(work: Work, y: Output[Array], block: int) -> Iterator[tuple[list[Size], Size, Size]]:
    *outer, rows = y.shape
    blocks = ceil_div(rows, block)
    for *at, index in work.over(*outer, blocks):
        start = index * block
        is_whole = blocks != 1 and rows % block == 0
        yield at, start, start + block if is_whole else least(start + block, rows)


def _joined_blocks(
    work: Work, y: Output[Array], block: int
) -> Iterator[tuple[list[Size], Size, Size]]:
    """As `_blocks`, but neighbours come as one: longer runs of memory stream better."""
    *outer, rows = y.shape
    blocks = ceil_div(rows, block)
    if blocks == 1:
        yield from _blocks(work, y, block)
        return
    item = IndexVar(work.start)
    with forever() as leave_if:
        leave_if(item.value >= work.stop)
        *at, index = unravel(item.value, (*outer, blocks))
        count = least(least(work.stop - item.value, blocks - index), _MOST_SUMS // block)
        yield at, index * block, least((index + count) * block, rows)
        item.value += count
