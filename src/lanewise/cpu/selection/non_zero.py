"""The positions of the elements that are not zero."""

from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.graph import View
from lanewise.graph.backend import on_numbers
from lanewise.graph.tensor import BOOL
from lanewise.lang import Array, IndexVar, Work, as_scalar, convert, kernel
from lanewise.lang.index import volume
from lanewise.lang.lanes import scan_width, true_lanes
from lanewise.lang.launch import fail_if, unravel
from lanewise.ops.selection import NonZero


@kernel
def non_zero(work: Work, x: Array, y: Array) -> None:
    elements, found = x.flat(volume(x.shape)), IndexVar(0)
    for lanes in elements.vectors(scan_width()):
        for position in true_lanes(convert(elements[lanes], BOOL), lanes):
            column = found.value
            fail_if(column >= y.shape[1])
            for axis, index in enumerate(unravel(position, x.shape)):
                y[axis, column] = as_scalar(index)
            found.value = column + 1
    fail_if(found.value < y.shape[1])


@CPU.lowers(NonZero, when=on_numbers)
def lower_non_zero(op: NonZero, plan: Plan, x: View, *, out: Output[View]) -> None:
    launch = non_zero(x=plan.dense(x), y=out.array)
    cycles = x.size // plan.target.lanes + 3 * out.array.size
    plan.run(launch, items=1, cycles=cycles, fails="the input changed during the run")
