"""Binary search without branches."""

from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.graph import View
from lanewise.graph.backend import Tensors
from lanewise.graph.dims import product
from lanewise.lang import Array, Size, Work, as_scalar, is_nan, kernel
from lanewise.lang.control import loop
from lanewise.lang.index import choose
from lanewise.ops.lookup import Find


@kernel
def find(work: Work, x: Array, keys: Array, count: int, y: Output[Array]) -> None:
    for row in work.over(*x.shape[:-1]):
        for column in loop(x.shape[-1]):
            value, left = x[*row, column], count
            place: Size = 0
            while left > 1:
                place = choose(keys[place + left // 2] <= value, place + left // 2, place)
                left -= left // 2
            place = choose(keys[place].equals(value), place, count)
            if value.dtype.kind == "f":
                place = choose(is_nan(value) & is_nan(keys[count - 1]), count - 1, place)
            y[*row, column] = as_scalar(place)


def _has_kernel(op: Find, inputs: Tensors, outputs: Tensors) -> bool:
    return inputs[0].dtype.kind in "fiu" and inputs[1].data is not None


@CPU.lowers(Find, when=_has_kernel)
def lower_find(op: Find, plan: Plan, x: View, keys: View, *, out: Output[View]) -> None:
    out, (x,) = out.merged_with(x, keep=0)
    count = int(keys.size)
    launch = find(x=x, keys=keys, count=count, y=out)
    plan.run(launch, items=product(x.shape[:-1]), cycles=x.size * 2 * count.bit_length())
