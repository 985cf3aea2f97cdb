"""Elementwise operators and movement: each thread makes a few vectors of the result."""

from lanewise.gpu.lowering import GPU, Plan
from lanewise.gpu.wgsl.formulas import UntranslatableError, translated
from lanewise.gpu.wgsl.memory import Array, Output, in_vectors, vector_at
from lanewise.gpu.wgsl.shader import Shader
from lanewise.graph import View
from lanewise.graph.backend import Tensors, always
from lanewise.graph.destination import Destination
from lanewise.graph.dims import ceil_div, product
from lanewise.graph.tensor import I64, U32
from lanewise.ops.elementwise import Elementwise
from lanewise.ops.fused import Fused
from lanewise.ops.indexing import Gather
from lanewise.ops.movement import Movement, Pad, Reshape

_THREADS = 256
#: What a thread of a large map asks of memory before it waits.
_BYTES_IN_FLIGHT = 32


def run_map(plan: Plan, x: View, out: Destination[View]) -> None:
    out, (x,) = out.merged_with(x.broadcast_to(out.shape), keep=0)
    vectors = int(product(in_vectors(out.shape)))
    unroll = _BYTES_IN_FLIGHT // (4 * max(x.dtype.itemsize, 2))
    if vectors < 4 * unroll * plan.busy_threads:
        unroll = 1

    k = Shader("map", _THREADS, general=True)
    source, y, count = Array(k, x), Output(k, out, x.dtype), k.number(vectors)
    loaded = []
    for part in range(unroll):
        index = k.let(f"(group * {unroll}u + {part}u) * {_THREADS}u + thread")
        at, inside = vector_at(k, index, out.shape), k.let(f"{index} < {count}")
        loaded.append((at, source.load(at, inside), inside, y.operands(at, inside)))
    for each in loaded:
        y.store(*each)
    plan.run(k.finished(out.array.buffer, ceil_div(vectors, unroll * _THREADS)))


def copy(plan: Plan, source: View, destination: View) -> None:
    if source != destination and destination.size != 0:
        run_map(plan, _in_words(source), Destination(_in_words(destination)))


def _in_words(view: View) -> View:
    """Elements of 8 bytes or more as several of 4."""
    words = view.dtype.itemsize // 4
    if words <= 1:
        return view
    strides = (*(stride * words for stride in view.strides), 1)
    return View(view.buffer, U32, (*view.shape, words), strides, view.offset * words)


def _has_formula(op: Elementwise, inputs: Tensors, outputs: Tensors) -> bool:
    if any(x.dtype.kind not in "biuf" or x.dtype.itemsize > 4 for x in (*inputs, *outputs)):
        return False
    if not op.has_formula(inputs[0].dtype):
        return False
    try:
        translated(op.vector, [x.dtype for x in inputs], "formula")
    except UntranslatableError:
        return False
    return True


@GPU.lowers(Elementwise, when=_has_formula, takes_epilogue=True)
def lower_elementwise(
    op: Elementwise, plan: Plan, x: View, *others: View, out: Destination[View]
) -> None:
    run_map(plan, x, out.through(op, others))


@GPU.lowers(Fused, when=always)
def lower_fused(op: Fused, plan: Plan, *inputs: View, out: Destination[View]) -> None:
    short = [at - op.arity for at in op.short]
    fused = out.through(op.epilogue, inputs[op.arity :], short)
    GPU[op.op].lower(op.op, plan, *inputs[: op.arity], out=fused)


def _is_copied(op: Movement, inputs: Tensors, outputs: Tensors) -> bool:
    return outputs[0].dtype.kind in "biufc" and not (isinstance(op, Pad) and op.repeats(inputs[0]))


@GPU.lowers(Movement, when=_is_copied)
def lower_movement(op: Movement, plan: Plan, *inputs: View, out: Destination[View]) -> None:
    for source, destination in op.copies(out.array, *inputs):
        copy(plan, source, destination)


@GPU.lowers(Reshape, when=_is_copied)
def lower_reshape(op: Reshape, plan: Plan, x: View, *, out: Destination[View]) -> None:
    if (destination := out.array.reshape(x.shape)) is not None:
        copy(plan, x, destination)
        return
    if op.alias(x) is None:
        copy(plan, x, x := View.fresh(x.shape, x.dtype))
    lower_movement(op, plan, x, out=out)


def _has_known_indices(op: Gather, inputs: Tensors, outputs: Tensors) -> bool:
    """A shader can't report an index that is out of range."""
    x, indices = inputs
    if op.batch_dims or indices.data is None or x.dtype.kind not in "biuf" or x.dtype.itemsize > 4:
        return False
    length = int(x.shape[op.axis])
    return all(-length * op.wraps <= index < length for index in indices.data.ravel().tolist())


@GPU.lowers(Gather, when=_has_known_indices)
def lower_gather(op: Gather, plan: Plan, x: View, indices: View, *, out: Destination[View]) -> None:
    assert indices.data is not None
    table = View.of((indices.data.astype(I64) % int(x.shape[op.axis])).astype(U32)[..., None])
    y, first, last = out.array, op.axis, op.axis + indices.rank
    if first == x.rank - 1:  # A vector's lanes must share their index.
        x, y = x.insert_axis(x.rank), y.insert_axis(y.rank)
    vectors = int(product(in_vectors(y.shape)))

    k = Shader("gather", _THREADS, general=True)
    index = k.let(f"group * {_THREADS}u + thread")
    with k.block(f"if ({index} < {k.number(vectors)})"):
        at = vector_at(k, index, y.shape)
        picked = Array(k, table).load([*at[first:last], k.let("0u")])
        Array(k, y).store(at, Array(k, x).load([*at[:first], f"{picked}.x", *at[last:]]))
    plan.run(k.finished(y.buffer, ceil_div(vectors, _THREADS)))
