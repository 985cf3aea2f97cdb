"""Branches and loops, as jumps in the table of steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.base import limits
from lanewise.cpu.elementwise.maps import copy
from lanewise.cpu.indexing.lowering import store_slice
from lanewise.cpu.lowering import CPU, Label, Plan
from lanewise.graph import View
from lanewise.graph.backend import Tensors
from lanewise.graph.dims import symbols_in
from lanewise.graph.nodes import as_sequence
from lanewise.graph.tensor import BOOL, I64, is_number_type
from lanewise.graph.updates import originals
from lanewise.lang import Array, Size, Status, Work, as_scalar, convert, kernel
from lanewise.lang.control import finish, when
from lanewise.lang.launch import fail_if
from lanewise.ops.control import Body, ControlFlow, If, While, endless


@kernel
def jump(work: Work, unless: Array | None) -> None:
    with when(True if unless is None else ~unless[()]):
        finish(Status.JUMP.value)


@kernel
def next_trip(work: Work, trip: Array, limit: Array, condition: Array, most: int) -> None:
    """Counts a trip and jumps to the loop's body, unless the loop is over."""
    following = trip[()] + 1
    with when(condition[()] & (following < convert(limit[()], I64))):
        fail_if(following >= most)
        trip[()] = following
        finish(Status.JUMP.value)


@kernel
def next_of(work: Work, trip: Array, count: Size) -> None:
    """As `next_trip`, for a loop of a known count."""
    trip[()] = following = trip[()] + 1
    with when(following < as_scalar(count)):
        finish(Status.JUMP.value)


def _is_native(body: Body) -> bool:
    """Whether its steps can be part of the outer program."""
    graph = body.optimised
    if graph is None or graph.requirements or any(node.unknowns for node in graph.nodes):
        return False
    is_plain = all(is_number_type(x.dtype) for x in (*graph.inputs, *graph.outputs))
    return is_plain and all(map(CPU.has_kernel, graph.nodes))


def _inline(body: Body, plan: Plan, operands: Sequence[View], outputs: Sequence[View]) -> None:
    assert body.optimised is not None
    inputs = body.optimised.inputs
    sizes = [View.fresh(x.shape, x.dtype) for x in inputs[: len(inputs) - len(operands)]]
    plan.inline(body.optimised, [*sizes, *operands], outputs)


def _has_kernel(op: ControlFlow, inputs: Tensors, outputs: Tensors) -> bool:
    is_settled = symbols_in(tuple(x.shape for x in outputs)) <= symbols_in(op.sizes)
    return is_settled and all(map(_is_native, op.bodies))


@CPU.lowers(If, when=_has_kernel)
def lower_if(op: If, plan: Plan, condition: View, *operands: View, out: Any) -> None:
    results = [part.array for part in as_sequence(out)]
    otherwise, end = Label(), Label()
    plan.run(jump(unless=condition), items=1, cycles=1, jumps=otherwise)
    _inline(op.bodies[0], plan, operands, results)
    plan.run(jump(unless=None), items=1, cycles=1, jumps=end)
    plan.mark(otherwise)
    _inline(op.bodies[1], plan, operands, results)
    plan.mark(end)


@CPU.lowers(While, when=_has_kernel)
def lower_while(
    op: While, plan: Plan, limit: View, condition: View, *operands: View, out: Any
) -> None:
    results = [part.array for part in as_sequence(out)]
    carried, stacks = results[: op.carried], results[op.carried :]
    trip, goes_on = View.fresh((), I64), View.fresh((), BOOL)
    copy(plan, View.of(np.array(-1, I64)), trip)
    copy(plan, condition, goes_on)
    for first, current in zip(operands, carried, strict=False):
        copy(plan, first, current)
    start, test = Label(), Label()
    plan.run(jump(unless=None), items=1, cycles=1, jumps=test)

    plan.mark(start)
    following = [
        x if _updates_in_place(op, at) else View.fresh(x.shape, x.dtype)
        for at, x in enumerate(carried, 1)
    ]
    slices = [View.fresh(x.shape[1:], x.dtype) for x in stacks]
    inputs = [trip, *carried, *operands[op.carried :]]
    _inline(op.bodies[0], plan, inputs, [goes_on, *following, *slices])
    for new, current in zip(following, carried, strict=True):
        copy(plan, new, current)
    for new, stack in zip(slices, stacks, strict=True):
        store_slice(plan, new, stack, trip)

    plan.mark(test)
    most = limits.current().loop_trips
    launch = next_trip(trip=trip, limit=limit, condition=goes_on, most=most)
    plan.run(launch, items=1, cycles=1, fails=endless(), jumps=start)


def _updates_in_place(op: While, position: int) -> bool:
    """Whether nothing reads a carried value but the step that makes the next one of it. A list
    that gains an item on each trip then costs that item, and not its whole length."""
    graph = op.bodies[0].optimised
    assert graph is not None
    before, after = graph.inputs[len(op.sizes) + position], graph.outputs[position]
    return graph.outputs.count(after) == 1 and originals(graph).get(after) is before
