"""Copies the parts of a split to wherever they go, in one pass over the source.

Sizes and places are data, so one kernel serves every split of every type.
"""

from lanewise.cpu.elementwise.kernel import STREAMING_BYTES
from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.graph import View
from lanewise.graph.backend import always
from lanewise.graph.dims import ceil_div, larger
from lanewise.graph.tensor import U8
from lanewise.lang import Array, Condition, IndexVar, Lanes, Size, Work, kernel, target
from lanewise.lang.control import either, forever, loop, spans, when
from lanewise.lang.index import as_index, both, choose, least, most
from lanewise.lang.isa import isa
from lanewise.lang.system import finish_streaming
from lanewise.lang.targets import CACHE_LINE
from lanewise.ops.split import CopyParts

#: Bytes of a long row in an item of work.
_BAND = 256 << 10
#: Bytes of short rows in an item: with the next item's, they stay in the L1 cache.
_SHORT_ROWS_BYTES = 8 << 10
#: A part's length picks the loop that copies it, and this many rows share that choice.
_FEWEST_ROWS = 16
_PAGE = 4096
_UNROLL = 4
#: Up to this length, one masked move saves the mispredicted branch on the length.
_MASKED_BYTES = 32
#: Short runs in many places defeat the CPU's own prefetchers.
_SHORT_RUN = 256


@kernel
def split_rows(
    work: Work, x: Array, edges: Array, addresses: Array, height: Size, band: Size
) -> None:
    """Copies bytes `edges[i]` to `edges[i + 1]` of each row of `x` to a dense array at
    `addresses[i]`. An item of work is `height` rows by `band` bytes."""
    rows, width = x.shape
    streams = rows * width >= STREAMING_BYTES
    for down, along in work.over(ceil_div(rows, height), ceil_div(width, band)):
        top, left = down * height, along * band
        bottom, right = least(top + height, rows), least(left + band, width)
        part = IndexVar(_part_at(edges, left))
        with forever() as leave_if:
            first, last = as_index(edges[part.value]), as_index(edges[part.value + 1])
            y = Array.at_address(as_index(addresses[part.value]), U8, (rows, last - first))
            start, stop = most(first, left), least(last, right)
            with when(both(last - first < _SHORT_RUN, bottom < rows)):
                # Each part fetches its own next rows, and its share of those of the source.
                for at in loop(0, (last - first) * height, CACHE_LINE):
                    y.at(bottom).prefetch(at)
                    x.at(bottom).prefetch(first * height + at)
            _copy(
                x.at(slice(top, bottom), slice(start, stop)),
                y.at(slice(top, bottom), slice(start - first, stop - first)),
                streams,
            )
            leave_if(last >= right)
            part.value += 1
    with when(streams):
        finish_streaming()


def _part_at(edges: Array, position: Size) -> Size:
    """The last part that starts at or before `position`, by bisection."""
    low, high = IndexVar(0), IndexVar(edges.shape[0] - 1)
    with forever() as leave_if:
        leave_if(high.value - low.value <= 1)
        middle = (low.value + high.value) // 2
        is_before = as_index(edges[middle]) <= position
        low.value = choose(is_before, middle, low.value)
        high.value = choose(is_before, high.value, middle)
    return low.value


def _copy(x: Array, y: Array, streams: Condition) -> None:
    """Moves overlap at a row's ends, so no length needs a tail."""
    rows, length = x.shape
    widest = target().vector_bytes
    masked = _MASKED_BYTES if target().masks_stores else 0
    with either(length <= masked) as otherwise:
        if masked:
            for row in loop(rows):
                y[row, Lanes(0, length, masked)] = x[row, Lanes(0, length, masked)]
        otherwise()
        for width in (1 << bit for bit in range(widest.bit_length())):
            if 2 * width > masked:
                with when(both(length >= width, length < 2 * width)):
                    for row in loop(rows):
                        _copy_ends(x.at(row), y.at(row), width)
        with when(length >= 2 * widest):
            for row in loop(rows):
                _copy_long(x.at(row), y.at(row), streams)


def _copy_ends(x: Array, y: Array, width: int) -> None:
    for lanes in (Lanes.whole(0, width), Lanes.whole(x.shape[0] - width, width)):
        y[lanes] = x[lanes]


def _copy_long(x: Array, y: Array, streams: Condition) -> None:
    """Between the ends, each store is aligned."""
    length, width = x.shape[0], target().vector_bytes
    start = width - y.address % width
    count = (length - start) // width

    def copy_vectors(*, streaming: bool) -> None:
        for span in spans(0, count, _UNROLL):
            places = [Lanes.whole(start + index * width, width) for index in span]
            for lanes, vector in [(lanes, x[lanes]) for lanes in places]:
                y.store(lanes, vector, streaming=streaming)

    with either(both(streams, length >= _PAGE)) as otherwise:
        copy_vectors(streaming=True)
        otherwise()
        is_block = both(length >= _PAGE, isa().moves_block_quickly(y.address, x.address))
        with either(is_block) as otherwise:
            if is_block is not False:
                isa().move_block(y.address + start, x.address + start, count * width)
            otherwise()
            copy_vectors(streaming=False)
    _copy_ends(x, y, width)


@CPU.lowers(CopyParts, when=always)
def lower_split(
    op: CopyParts, plan: Plan, x: View, edges: View, addresses: View, *, out: Output[View]
) -> None:
    rows, width = x.shape
    height = larger(_SHORT_ROWS_BYTES // width, _FEWEST_ROWS)
    plan.run(
        split_rows(x=x, edges=edges, addresses=addresses, height=height, band=_BAND),
        items=ceil_div(rows, height) * ceil_div(width, _BAND),
        cycles=x.size // 32 + 4 * rows * addresses.size,
    )
