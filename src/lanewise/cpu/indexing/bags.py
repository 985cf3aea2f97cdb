"""Embedding bags. A bag's sums stay in registers, so no row that is looked up is ever stored."""

from math import inf

from lanewise.cpu.elementwise.maps import run_map
from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.graph import View
from lanewise.graph.backend import on_numbers
from lanewise.graph.dims import product, typical
from lanewise.lang import Array, Var, Work, fma, kernel, maximum, register_type, splat
from lanewise.lang.control import loop
from lanewise.lang.index import as_index, choose
from lanewise.lang.lanes import vector_groups
from lanewise.lang.launch import fail_if
from lanewise.ops.bags import Bags

#: Enough independent sums to hide their latency, and few enough for any target's registers.
_VECTORS = 8


@kernel
def bags(
    work: Work,
    x: Array,
    ids: Array,
    ends: tuple[Array, Array],
    weights: Array | None,
    y: Output[Array],
    is_sum: bool,
) -> None:
    """`x` is (…, columns, rows) and `y` (…, columns, bags), where columns are neighbours."""
    *outer, columns, rows = x.shape
    for *at, bag in work.over(*outer, y.shape[-1]):
        start, stop = (as_index(end[bag]) for end in ends)
        fail_if(start < 0)
        fail_if(stop > ids.shape[0])
        for group in vector_groups(columns, size=_VECTORS):
            totals = [Var(splat(0 if is_sum else -inf, register_type(x.dtype))) for _ in group]
            for member in loop(start, stop):
                row = as_index(ids[member])
                row = choose(row < 0, row + rows, row)
                fail_if(row < 0)
                fail_if(row >= rows)
                for lanes, total in zip(group, totals, strict=True):
                    value, weight = x[*at, lanes, row], 1 if weights is None else weights[member]
                    before = total.value
                    total.value = (
                        fma(value, weight, before) if is_sum else maximum(before, value * weight)
                    )
            for lanes, total in zip(group, totals, strict=True):
                y[*at, lanes, bag] = total.value


@CPU.lowers(Bags, when=on_numbers, takes_epilogue=True)
def lower_bags(
    op: Bags,
    plan: Plan,
    x: View,
    ids: View,
    starts: View,
    stops: View,
    weights: View | None = None,
    *,
    out: Output[View],
) -> None:
    fails = f"an index is out of range for the shape {x.shape}"

    def run(x: View, y: Output[View]) -> None:
        y, (x,) = y.merged_with(x, keep=1)
        ends, is_sum = (starts, stops), op.kind == "sum"
        launch = bags(x=x, ids=ids, ends=ends, weights=weights, y=y, is_sum=is_sum)
        outer = product(x.shape[:-2])
        cycles = outer * ids.size * (4 + 2 * x.shape[-2] // plan.target.lanes)
        plan.run(launch, items=outer * starts.size, cycles=cycles, fails=fails)

    x, out = x.move_axis(op.axis, -1), out.each(lambda view: view.move_axis(op.axis, -1))
    y, (table,) = out.merged_with(x, keep=1)
    is_dense = table.strides[-2] == y.array.strides[-2] == 1
    is_wide = table.rank == 2 or typical(table.shape[-2]) >= plan.target.lanes // 2
    if (is_dense and is_wide) or table.shape[:-1] == (1,):
        run(x, out)
    else:  # All the other axes become the columns.
        result = View.fresh((starts.size, *out.shape[:-1]), x.dtype).move_axis(0, -1)
        run(plan.dense(x.move_axis(-1, 0)).move_axis(0, -1), Output(result))
        run_map(plan, result, out)
