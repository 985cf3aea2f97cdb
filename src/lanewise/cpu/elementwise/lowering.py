"""Lowers elementwise operators to maps or epilogues, and movement to copies."""

from collections.abc import Sequence

from lanewise.cpu.elementwise.maps import copy, run_map
from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.graph import Tensor, View
from lanewise.graph.backend import Tensors, always, on_numbers
from lanewise.graph.tensor import is_bfloat16, is_number_type
from lanewise.ops.casts import Reinterpret, Widened
from lanewise.ops.elementwise import Elementwise
from lanewise.ops.fused import Fused
from lanewise.ops.movement import Movement, Pad, Reshape
from lanewise.ops.windows import Window


def _has_formula(op: Elementwise, inputs: Tensors, outputs: Tensors) -> bool:
    # Only the conversions meet bfloat16.
    others = [x for x in (*inputs, *outputs) if not is_bfloat16(x.dtype)]
    return op.has_formula(inputs[0].dtype) and on_numbers(op, others, ())


@CPU.lowers(Elementwise, when=_has_formula, takes_epilogue=True)
def lower_elementwise(
    op: Elementwise, plan: Plan, x: View, *others: View, out: Output[View]
) -> None:
    run_map(plan, x, out.through(op, others))


def _fused_windows(op: Fused, *inputs: Tensor) -> Sequence[Window | None] | None:
    own = CPU[op.op].row_windows(op.op, *inputs[: op.arity])
    others = (Window(1) if x.rank == 4 and x.shape[1] != 1 else None for x in inputs[op.arity :])
    return None if own is None else [*own, *others]


@CPU.lowers(Fused, when=always, row_windows=_fused_windows)
def lower_fused(op: Fused, plan: Plan, *inputs: View, out: Output[View]) -> None:
    fused = out.through(op.epilogue, inputs[op.arity :], [at - op.arity for at in op.short])
    CPU[op.op].lower(op.op, plan, *inputs[: op.arity], out=fused)


def _is_copied(op: Movement, inputs: Tensors, outputs: Tensors) -> bool:
    return is_number_type(outputs[0].dtype) and not (isinstance(op, Pad) and op.repeats(inputs[0]))


@CPU.lowers(Movement, when=_is_copied)
def lower_movement(op: Movement, plan: Plan, *inputs: View, out: Output[View]) -> None:
    for source, destination in op.copies(out.array, *inputs):
        copy(plan, source, destination)


@CPU.lowers(Reshape, when=_is_copied)
def lower_reshape(op: Reshape, plan: Plan, x: View, *, out: Output[View]) -> None:
    if (destination := out.array.reshape(x.shape)) is not None:
        copy(plan, x, destination)
    else:
        lower_movement(op, plan, x if op.alias(x) else plan.dense(x), out=out)


@CPU.lowers(Widened)
def lower_widened(op: Widened, plan: Plan, x: View, *, out: Output[View]) -> None:
    run_map(plan, x, out)


@CPU.lowers(Reinterpret, when=lambda op, inputs, outputs: inputs[0].dtype.kind in "biufc")
def lower_reinterpret(op: Reinterpret, plan: Plan, x: View, *, out: Output[View]) -> None:
    narrow = min(x.dtype, op.dtype, key=lambda dtype: dtype.itemsize)
    copy(plan, x.in_parts(narrow), out.array.in_parts(narrow))
