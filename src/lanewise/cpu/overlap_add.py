"""Overlap-add (col2im). The last axis is summed in polyphase form: the columns that are a stride
apart lie side by side, so that a tap adds whole vectors. A copy then interleaves them."""

from lanewise.cpu.elementwise.maps import run_map
from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.graph import View
from lanewise.graph.backend import on_numbers
from lanewise.lang import Array, Work, kernel, register_type
from lanewise.lang.control import loop
from lanewise.lang.index import volume
from lanewise.lang.launch import unravel
from lanewise.ops.overlap_add import OverlapAdd
from lanewise.ops.windows import Window


@kernel
def overlap_add(work: Work, x: Array, sums: Array, windows: tuple[Window, ...]) -> None:
    """`sums` is dense, and (planes, *sizes) with the last size split into (phases, columns)."""
    *outer, last = windows
    tap_shape, row_shape = x.shape[1 : 1 + len(windows)], x.shape[1 + len(windows) : -1]
    for plane in work:
        everything = sums.at(plane).flat(volume(sums.shape[1:]))
        for lanes in everything.vectors():
            everything[lanes] = 0
        for tap in loop(volume(tap_shape)):
            taps = unravel(tap, tap_shape)
            shift = taps[-1] * last.dilation
            for row in loop(volume(row_shape)):
                at = unravel(row, row_shape)
                source = x.at(plane, *taps, *at)
                total = sums.at(plane, *map(Window.source, outer, at, taps), shift % last.stride)
                for lanes in source.vectors():
                    total[lanes + shift // last.stride] += source[lanes]


@CPU.lowers(OverlapAdd, when=on_numbers)
def lower_overlap_add(op: OverlapAdd, plan: Plan, x: View, *, out: Output[View]) -> None:
    stride = op.windows[-1].stride
    y = out.array.split_last(op.sizes[-1] // stride, stride).move_axis(-1, -2)
    is_in_place = y.is_dense and y.dtype == register_type(y.dtype)
    sums = y if is_in_place else View.fresh(y.shape, register_type(y.dtype))
    launch = overlap_add(x=plan.dense(x, rows_only=True), sums=sums, windows=op.windows)
    plan.run(launch, items=x.shape[0], cycles=(3 * x.size + y.size) // plan.target.lanes)
    if not is_in_place:
        run_map(plan, sums, Output(y))
