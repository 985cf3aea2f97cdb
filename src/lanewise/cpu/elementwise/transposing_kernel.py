"""Maps and copies with an operand that is dense down the columns, not along the rows."""

from collections.abc import Iterator
from dataclasses import replace

from lanewise.cpu.elementwise.kernel import Unrolling, map_row
from lanewise.cpu.output import Output
from lanewise.graph.dims import ceil_div
from lanewise.lang import Array, Lanes, Size, Work, kernel, register_type, target
from lanewise.lang.control import either, loop
from lanewise.lang.gathers import is_near, load_cells, transposed
from lanewise.lang.index import both, least

#: More rows than this in a tile don't fit in registers.
LARGEST_TILE = 16


@kernel
def map_transposing(
    work: Work,
    stages: tuple[Array | None, ...],
    x: Array,
    y: Output[Array],
    block: tuple[int, int],
    unrolling: Unrolling,
) -> None:
    """An item is a block of the last two axes.

    `stages` has, for `x` and each operand, None or scratch memory in which its block is first
    transposed. That holds a block, after a margin of `LARGEST_TILE` on each axis that has several.
    With no stage at all, this is a copy straight into the output.
    """
    *outer, rows, columns = y.shape
    counts = ceil_div(rows, block[0]), ceil_div(columns, block[1])
    for *plane, down, across in work.over(*outer, *counts):
        part = _span(down, block[0], rows), _span(across, block[1], columns)
        planes = [array.at(*plane) for array in (x, *y.operands)]
        if not any(stages):
            _copy_block(planes[0], y.array.at(*plane), *part)
            continue
        for at, stage in enumerate(stages):
            if stage:
                margins = zip(stage.shape, block, part, strict=True)
                moved = stage.at(*(slice(n - size - span.start, None) for n, size, span in margins))
                _copy_block(planes[at], moved, *part)
                planes[at] = moved
        first, *others = (array.at(*part) for array in planes)
        out = y.with_parts([y.array.at(*plane, *part), *others])
        for row in loop(out.shape[0]):
            map_row(first.at(row), out.at(row), 0, out.shape[1], unrolling)


def _span(index: Size, length: int, end: Size) -> slice:
    if isinstance(end, int) and end <= length:
        return slice(0, end)
    return slice(index * length, least((index + 1) * length, end))


def _copy_block(source: Array, destination: Array, rows: slice, columns: slice) -> None:
    """Tiles at the plane's far edges step back to fit, and so copy some elements twice."""
    side = min(target().vector_bytes // register_type(source.dtype).itemsize, LARGEST_TILE)
    height, width = (min(size, side) if isinstance(size, int) else side for size in source.shape)
    with either(both(source.shape[0] >= height, source.shape[1] >= width)) as otherwise:
        for column in _tile_starts(columns, width, source.shape[1]):
            for row in _tile_starts(rows, height, source.shape[0]):
                corner = slice(row, None), slice(column, None)
                tile = replace(source.at(*corner), shape=(height, width))
                _copy_tile(tile, destination.at(*corner), height, width, side)
        otherwise()
        for row in loop(rows.start, rows.stop):
            for column in loop(columns.start, columns.stop):
                destination[row, column] = source[row, column]


def _tile_starts(span: slice, size: int, end: Size) -> Iterator[Size]:
    fits = isinstance(end, int) and end % size == 0
    for start in loop(span.start, span.stop, size):
        yield start if fits else least(start, end - size)


def _copy_tile(tile: Array, destination: Array, height: int, width: int, side: int) -> None:
    if is_near(tile.strides[1]):
        cells = ([(row, column) for column in range(width)] for row in range(height))
        rows = [load_cells(tile, row, side) for row in cells]
    else:
        columns = [tile[Lanes(0, height, side), column] for column in range(width)]
        rows = transposed(columns + columns[:1] * (side - width))
    for row in range(height):
        destination[row, Lanes(0, width, side)] = rows[row]
