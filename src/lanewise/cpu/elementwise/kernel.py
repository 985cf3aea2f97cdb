"""Elementwise maps and copies over strided arrays.

Each kernel passes `x` through the output's epilogue, and all of its arrays have one shape.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from lanewise.cpu.output import Output
from lanewise.graph.dims import ceil_div, product
from lanewise.lang import Array, Condition, Lanes, Size, Vec, Work, kernel, target
from lanewise.lang.control import loop, spans, when
from lanewise.lang.gathers import load_cells
from lanewise.lang.index import as_condition, both, choose, least, same
from lanewise.lang.lanes import unrolled_vectors, vector_groups
from lanewise.lang.shuffles import interleaved, lane
from lanewise.lang.system import finish_streaming
from lanewise.lang.targets import CACHE_LINE

#: About how many elements make one item of work.
BLOCK = 4096
#: From this size on, a result would push itself out of the caches before anything reads it.
STREAMING_BYTES = 12 << 20
_PREFETCH_BYTES = 4096


@dataclass(frozen=True)
class Unrolling:
    """How to go along a row."""

    width: int
    #: Vectors in one turn of the loop.
    unroll: int
    #: Whether a first, partial vector brings the stores to a multiple of their size.
    aligns: bool = False


def _results(y: Output[Array], operands: Sequence[Sequence[Vec]]) -> Sequence[Vec]:
    """The epilogue's result for each vector of the operands."""
    if y.epilogue is None:
        return operands[0]
    return interleaved(y.epilogue.vector, *operands, at_once=target().registers // 8)


@kernel
def map_long_rows(work: Work, x: Array, y: Output[Array], unrolling: Unrolling) -> None:
    """An item is a block of one row."""
    *outer, length = y.shape
    streams = product(y.shape) * y.dtype.itemsize >= STREAMING_BYTES
    if not outer:
        map_row(x, y, work.start * BLOCK, least(work.stop * BLOCK, length), unrolling, streams)
    else:
        for *row, block in work.over(*outer, ceil_div(length, BLOCK)):
            start = block * BLOCK
            map_row(x.at(*row), y.at(*row), start, least(start + BLOCK, length), unrolling, streams)
    with when(streams):
        finish_streaming()


@kernel
def map_short_rows(
    work: Work, x: Array, y: Output[Array], unrolling: Unrolling, height: Size
) -> None:
    """An item is `height` whole rows."""
    for plane, start, stop in bands(work, y, height):
        for row in loop(start, stop):
            map_row(x.at(*plane, row), y.at(*plane, row), 0, y.shape[-1], unrolling)


@kernel
def map_joined_rows(
    work: Work, x: Array, y: Output[Array], width: int, tile_rows: int, height: int
) -> None:
    """Fills each vector from several rows, which must follow one another in the output."""
    columns = y.shape[-1]

    def load_tile(array: Array, start: Size, count: int) -> list[Vec]:
        tile = replace(array.at(slice(start, None)), shape=(count, columns))
        cells = [divmod(index, columns) for index in range(count * columns)]
        return [
            load_cells(tile, cells[at : at + width], width) for at in range(0, len(cells), width)
        ]

    for plane, start, stop in bands(work, y, height):
        arrays, rows = [array.at(*plane) for array in (x, *y.operands)], y.array.at(*plane)
        for array in arrays:
            if array.strides[0] == 0:  # The loop shares what has been loaded before it.
                load_tile(array, 0, tile_rows)
        for first, count in _tiles_then_rest(start, stop, tile_rows, y.shape[-2]):
            operands = [load_tile(array, first, count) for array in arrays]
            results = _results(y, operands)
            flat = rows.at(first).flat(count * columns)
            group = unrolled_vectors(0, count * columns, width)
            for lanes, result in zip(group, results, strict=True):
                flat[lanes] = result


def _tiles_then_rest(start: Size, stop: Size, size: int, end: Size) -> Iterator[tuple[Size, int]]:
    """Tiles from a multiple of `size` on, in an axis that ends at `end`."""
    for first in loop(start, stop - size + 1, size):
        yield first, size
    left = end % size
    if left != 0:
        with when(same(stop, end)):
            if isinstance(left, int):
                yield end - left, left
            else:
                yield from ((row, 1) for row in loop(end - left, end))


def bands(work: Work, y: Output[Array], height: Size) -> Iterator[tuple[list[Size], Size, Size]]:
    """Loops over items of `height` rows: the position of the plane, its first row and its end."""
    *outer, rows, _ = y.shape
    count = ceil_div(rows, height)
    for *plane, band in work.over(*outer, count):
        yield plane, band * height, rows if count == 1 else least((band + 1) * height, rows)


def map_row(
    x: Array,
    y: Output[Array],
    start: Size,
    stop: Size,
    unrolling: Unrolling,
    streams: Condition = False,
) -> None:
    readers = [_reader(array, unrolling.width) for array in (x, *y.operands)]

    def map_group(group: list[Lanes], *, streaming: bool = False) -> None:
        results = _results(y, [[read(lanes) for lanes in group] for read in readers])
        for lanes, result in zip(group, results, strict=True):
            _store(y.array, lanes, result, streaming)

    step = unrolling.width * unrolling.unroll
    if unrolling.aligns:
        item_bytes = y.dtype.itemsize
        vector_bytes = unrolling.width * item_bytes
        gap = (vector_bytes - y.array.at(start).address % vector_bytes) % vector_bytes
        head = least(gap // item_bytes, stop - start)
        with when(head > 0):
            map_group([Lanes(start, head, unrolling.width)])
        start = start + head
        is_apart = ~as_condition(same(x.address, y.array.address))
        streams = both(streams, both(same(gap % item_bytes, 0), is_apart))
        if streams is not False:
            streamed = choose(streams, (stop - start) // step * step, 0)
            for position in loop(start, start + streamed, step):
                for row in (x, *y.operands):
                    _prefetch(row, position, step)
                map_group(unrolled_vectors(position, step, unrolling.width), streaming=True)
            start = start + streamed
    if y.epilogue is None and not target().masks_stores:
        # A copy is so short that a piece for each power of two beats a slow masked store.
        for span in spans(start, stop, step):
            map_group(unrolled_vectors(span.start, span.count, unrolling.width))
    else:
        for group in vector_groups(start, stop, size=unrolling.unroll, width=unrolling.width):
            map_group(group)


def _prefetch(row: Array, start: Size, count: int) -> None:
    """The CPU's own prefetcher falls behind memory while a long epilogue runs."""
    if row.strides[0] == 1:
        for byte in range(0, count * row.dtype.itemsize, CACHE_LINE):
            row.prefetch(start + (_PREFETCH_BYTES + byte) // row.dtype.itemsize)


def _reader(row: Array, width: int) -> Callable[[Lanes], Vec]:
    """Loads lanes of `row` in the way that suits its stride."""
    (stride,) = row.strides
    if stride == 0:
        everywhere = row[0].spread(width)
        return lambda lanes: everywhere

    def read(lanes: Lanes) -> Vec:
        if stride == 1 or not isinstance(lanes.count, int):
            return row[lanes]
        piece = replace(row.at(slice(lanes.start, None)), shape=(lanes.count,))
        return load_cells(piece, [(index,) for index in range(lanes.count)], width)

    return read


def _store(row: Array, lanes: Lanes, value: Vec, streaming: bool) -> None:
    if row.strides[0] == 1 or not isinstance(lanes.count, int):
        row.store(lanes, value, streaming=streaming)
    else:  # Quicker than a scatter.
        for index in range(lanes.count):
            row[lanes.start + index] = lane(value.spread(lanes.width), index)
