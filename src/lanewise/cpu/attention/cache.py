"""Adds rows to a key-value cache. Nothing is copied if the result is the cache's own memory."""

import numpy as np

from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.graph import View
from lanewise.graph.backend import on_numbers
from lanewise.graph.dims import product, smaller
from lanewise.lang import Array, Size, Work, convert, kernel, register_type, target
from lanewise.lang.control import loop, when
from lanewise.lang.index import as_condition, as_index, both, least, same
from lanewise.lang.launch import fail_if
from lanewise.ops.key_value_cache import WriteCache


@kernel
def write_cache(work: Work, cache: Array, new: Array, starts: Array, y: Array) -> None:
    (*heads, count, _), before, capacity = new.shape, cache.shape[2], y.shape[2]
    is_in_place = both(same(cache.address, y.address), same(before, capacity))
    for batch, head in work.over(*heads):
        start, rows = as_index(starts[batch]), y.at(batch, head)
        fail_if(as_condition(start < 0) | (start > capacity - count))
        with when(~as_condition(is_in_place)):
            kept = least(start, before)
            _fill(rows, kept, cache.at(batch, head))
            _fill(rows.at(slice(kept, None)), capacity - kept, None)
        _fill(rows.at(slice(start, None)), count, new.at(batch, head))


def _fill(y: Array, count: Size, x: Array | None) -> None:
    """The first `count` rows, with those of `x` or with zeros."""
    is_copy = x is None or x.dtype == y.dtype
    if is_copy:
        bits = np.dtype(f"u{y.dtype.itemsize}")
        x, y = x and x.bits_as(bits), y.bits_as(bits)
    for row in loop(count):
        for lanes in y.vectors(target().vector_bytes // y.dtype.itemsize if is_copy else None):
            y[row, lanes] = 0 if x is None else convert(x[row, lanes], register_type(y.dtype))


@CPU.lowers(WriteCache, when=on_numbers)
def lower_write(
    op: WriteCache, plan: Plan, cache: View, new: View, starts: View, *, out: Output[View]
) -> None:
    # A cache that grows is copied. One that doesn't is most likely updated in place.
    moved = new.size + smaller(op.room, 1) * cache.size
    plan.run(
        write_cache(cache=cache, new=new, starts=starts, y=out.array),
        items=product(new.shape[:2]),
        cycles=2 * moved // plan.target.lanes,
        fails="the new positions don't fit the cache",
    )
