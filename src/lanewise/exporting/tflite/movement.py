"""Operators that move, pick and reduce."""

from itertools import accumulate

from lanewise.base.errors import UnsupportedError
from lanewise.exporting.tflite.subgraph import Subgraph, Writer, ints, like
from lanewise.formats.tflite import schema
from lanewise.graph import Node, Tensor
from lanewise.ops.indexing import Gather
from lanewise.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from lanewise.ops.reduction import ArgExtreme, CumulativeSum, Reduce

_REDUCTIONS = {
    "sum": "SUM", "mean": "MEAN", "product": "REDUCE_PROD", "max": "REDUCE_MAX",
    "min": "REDUCE_MIN", "any": "REDUCE_ANY", "all": "REDUCE_ALL",
}  # fmt: skip


def _slice(subgraph: Subgraph, op: Slice, node: Node) -> None:
    (x,) = node.inputs
    if node.output in subgraph.made:
        return
    if parts := _parts_of_split(subgraph, op, node):
        sizes = ints([part.shape[op.axis] for part in parts])
        subgraph.write("SPLIT_V", [x, sizes, ints(op.axis)], *parts, num_splits=len(parts))
        return
    begin, end, steps = [0] * x.rank, list(x.shape), [1] * x.rank
    stop = op.start + op.count * op.step
    # A negative end would count from the back, so one before the front is said by the mask.
    mask = 1 << op.axis if stop < 0 and op.count else 0
    begin[op.axis], end[op.axis] = (int(op.start), max(stop, 0)) if op.count else (0, 0)
    steps[op.axis] = op.step if op.count else 1
    subgraph.write(
        "STRIDED_SLICE", [x, *map(ints, (begin, end, steps))], node.output, end_mask=mask
    )


def _parts_of_split(subgraph: Subgraph, op: Slice, node: Node) -> list[Tensor]:
    """The results of this slice and its siblings, if together they cut their operand up."""
    (x,) = node.inputs
    if op.start != 0 or op.step != 1 or subgraph.graph.reader_counts[x] < 2:
        return []
    siblings = [
        (other.op, other.output)
        for other in subgraph.graph.nodes
        if isinstance(other.op, Slice) and other.inputs == (x,)
    ]
    ends = [*accumulate((each.count for each, _ in siblings), initial=0)]
    tiled = [
        Slice(op.axis, end, each.count) for (each, _), end in zip(siblings, ends, strict=False)
    ]
    is_split = tiled == [each for each, _ in siblings] and ends[-1] == x.shape[op.axis]
    return [part for _, part in siblings] if is_split and siblings[0][1] is node.output else []


def _pad(subgraph: Subgraph, op: Pad, node: Node) -> None:
    x, *value = node.inputs
    widths = ints(op.widths)
    if op.mode == "constant":
        subgraph.write("PADV2" if value else "PAD", [x, widths, *value], node.output)
    else:  # What MIRROR_PAD can't do has been spelled out.
        subgraph.write("MIRROR_PAD", [x, widths], node.output, mode=int(op.mode == "symmetric"))


def _gather(subgraph: Subgraph, op: Gather, node: Node) -> None:
    subgraph.write("GATHER", node.inputs, node.output, axis=op.axis, batch_dims=op.batch_dims)


def _reduce(subgraph: Subgraph, op: Reduce, node: Node) -> None:
    subgraph.write(_REDUCTIONS[op.kind], [*node.inputs, ints(op.axes)], node.output, keep_dims=True)


def _arg_extreme(subgraph: Subgraph, op: ArgExtreme, node: Node) -> None:
    if op.last:
        raise UnsupportedError("that takes the last of equals")
    shape = node.output.shape
    found = like(node.output, (*shape[: op.axis], *shape[op.axis + 1 :]))
    operands, code = [*node.inputs, ints(op.axis)], schema.TYPES.index(op.dtype.name)
    subgraph.write(f"ARG_{op.kind.upper()}", operands, found, output_type=code)
    subgraph.reshape(found, node.output)


def _cumulative_sum(subgraph: Subgraph, op: CumulativeSum, node: Node) -> None:
    operands = [*node.inputs, ints(op.axis)]
    subgraph.write("CUMSUM", operands, node.output, exclusive=op.exclusive, reverse=op.reverse)


def _transpose(subgraph: Subgraph, op: Transpose, node: Node) -> None:
    subgraph.write("TRANSPOSE", [*node.inputs, ints(op.order)], node.output)


def _broadcast(subgraph: Subgraph, op: Broadcast, node: Node) -> None:
    subgraph.write("BROADCAST_TO", [*node.inputs, ints(op.shape)], node.output)


def _concat(subgraph: Subgraph, op: Concat, node: Node) -> None:
    subgraph.write("CONCATENATION", node.inputs, node.output, axis=op.axis)


WRITERS: dict[type, Writer] = {
    Reshape: lambda subgraph, _, node: subgraph.reshape(node.inputs[0], node.output),
    Transpose: _transpose,
    Broadcast: _broadcast,
    Concat: _concat,
    Slice: _slice,
    Pad: _pad,
    Gather: _gather,
    Reduce: _reduce,
    ArgExtreme: _arg_extreme,
    CumulativeSum: _cumulative_sum,
}
