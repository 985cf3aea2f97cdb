"""Top-k and sorting.

A row is scanned for elements that beat the k-th best so far, and those join a short list. When
that is full it is sorted and cut back to k, which raises the bar. Most elements are only compared.
"""

from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.cpu.selection.bitonic import sort_descending
from lanewise.cpu.selection.keys import LONGEST_ROW, key_of, position_of
from lanewise.graph import View
from lanewise.graph.backend import Tensors, on_numbers
from lanewise.graph.dims import bounds, ceil_div, larger, product, smaller, typical
from lanewise.graph.tensor import I64
from lanewise.graph.views import merge_axes
from lanewise.lang import Array, IndexVar, Lanes, Size, Vec, Work, as_scalar, convert, kernel
from lanewise.lang.control import either, forever, loop
from lanewise.lang.lanes import scan_width, true_lanes, vectors
from lanewise.lang.launch import fail_if
from lanewise.ops.sorting import TopK

#: A shorter list would be sorted too often.
_SHORTEST_LIST = 32


@kernel
def top_k(
    work: Work,
    x: Array,
    values: Array,
    indices: Array,
    keys: Array,
    room: Size,
    width: int,
    largest: bool,
) -> None:
    """The list is full at `room` keys. `keys` has space for one more scan, and for padding."""
    length, k = x.shape[-1], values.shape[-1]
    fail_if(length > LONGEST_ROW)
    for at in work.over(*x.shape[:-1]):
        row = x.at(*at)
        for lanes in vectors(room, width=width):
            keys[lanes] = key_of(row[lanes], lanes.positions(), largest=largest)
        count, scanned = IndexVar(room), IndexVar(room)
        with forever() as leave_if:
            keys[Lanes.whole(count.value, width)] = 0
            sort_descending(keys, ceil_div(count.value, width), width)
            leave_if(scanned.value >= length)
            if length - room != 0:
                leave_if(k < 1)  # Then there is no k-th best to beat.
                count.value = k
                _refill(keys, count, room, row, scanned, largest)
        for place in loop(k):
            position = position_of(keys[place])
            values[*at, place] = row[position]
            indices[*at, place] = convert(as_scalar(position), indices.dtype)


def _refill(
    keys: Array, count: IndexVar, room: Size, row: Array, scanned: IndexVar, largest: bool
) -> None:
    """Scans on, until the list is full or the row ends."""
    length, width = row.shape[0], scan_width()
    bar = row[position_of(keys[count.value - 1])]

    def beats(x: Vec) -> Vec:
        # A NaN on either side passes, and is then ranked by its key.
        return ~(x <= bar) if largest else ~(x >= bar)

    def take(lanes: Lanes) -> None:
        for position in true_lanes(beats(row[lanes]), lanes):
            keys[count.value] = key_of(row[position], position, largest=largest)
            count.value += 1

    with forever() as leave_if:
        start = scanned.value
        with either(start + width > length, rarely=True) as otherwise:
            take(Lanes(start, length - start, width))
            otherwise()
            take(Lanes.whole(start, width))
        scanned.value = start + width
        leave_if(start + width >= length)
        leave_if(count.value >= room)


def _has_kernel(op: TopK, inputs: Tensors, outputs: Tensors) -> bool:
    return on_numbers(op, inputs, outputs) and inputs[0].dtype.itemsize <= 4


@CPU.lowers(TopK, when=_has_kernel)
def lower_top_k(op: TopK, plan: Plan, x: View, *, out: tuple[Output[View], ...]) -> None:
    x, values, indices = (view.move_axis(op.axis, -1) for view in (x, *(y.array for y in out)))
    x, values, indices = merge_axes([plan.dense(x, rows_only=True), values, indices], keep=1)
    length, lanes = x.shape[-1], plan.target.lanes
    room = smaller(larger(2 * op.k, _SHORTEST_LIST), length)
    launch = top_k(
        x=x,
        values=values,
        indices=indices,
        keys=View.fresh((room + 6 * lanes,), I64, per_thread=True),
        room=room,
        width=lanes // 2 if bounds(length)[1] <= lanes // 2 else lanes,
        largest=op.largest,
    )
    rows, sorts = product(x.shape[:-1]), (typical(length) // max(typical(room), 1)).bit_length()
    fails = f"an axis to sort must not be longer than {LONGEST_ROW}"
    plan.run(launch, items=rows, cycles=rows * (length // lanes + 20 * sorts * room), fails=fails)
