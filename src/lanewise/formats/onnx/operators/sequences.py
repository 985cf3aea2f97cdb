"""Sequences and optionals inside a graph. They are resolved while it is built."""

from lanewise.base import limits
from lanewise.base.errors import ArgumentError
from lanewise.formats.onnx.measuring import sizes_of
from lanewise.formats.onnx.signatures import AnyValue, Subgraph, TensorList, Value, translates
from lanewise.formats.onnx.translating import only_tensors
from lanewise.graph import Builder, Tensor, constant
from lanewise.graph.dims import smaller
from lanewise.graph.tensor import I64
from lanewise.ops import shapes
from lanewise.ops.shapes import resolve_axis


def _position(position: int, count: int, *, end: int = 0) -> int:
    """`end` is 1 if the place after the last item is allowed."""
    if not -count <= position < count + end:
        raise ArgumentError(f"position {position} is outside a sequence of {count}")
    return position + count if position < 0 else position


@translates("SequenceEmpty", "SequenceConstruct")
def _construct(b: Builder, *items: Tensor, dtype: int = 1) -> TensorList:
    return TensorList(items)


@translates("SequenceAt")
def _at(b: Builder, sequence: TensorList, position: int) -> Tensor:
    return sequence.items[_position(position, len(sequence.items))]


@translates("SequenceInsert")
def _insert(b: Builder, sequence: TensorList, x: Tensor, position: int | None) -> TensorList:
    items = sequence.items
    at = len(items) if position is None else _position(position, len(items), end=1)
    return TensorList((*items[:at], x, *items[at:]))


@translates("SequenceErase")
def _erase(b: Builder, sequence: TensorList, position: int = -1) -> TensorList:
    at = _position(position, len(sequence.items))
    return TensorList(sequence.items[:at] + sequence.items[at + 1 :])


@translates("SequenceLength")
def _length(b: Builder, sequence: TensorList) -> Tensor:
    return constant(len(sequence.items), I64)


@translates("SplitToSequence")
def _split(
    b: Builder, x: Tensor, split: Tensor | None, *, axis: int = 0, keepdims: bool = True
) -> TensorList:
    axis = resolve_axis(axis, x.rank)
    sizes = (1,) if split is None else sizes_of(b, split)
    if split is None or split.rank == 0:
        each, length = int(sizes[0]), int(x.shape[axis])
        b.check.that(each > 0, f"can't cut {length} into {each}s")
        limits.require("nodes", length // each, "a sequence has {} tensors")
        sizes = tuple(smaller(each, length - start) for start in range(0, length, each))
    parts = shapes.split(b, x, sizes, axis)
    if split is None and not keepdims:
        parts = [shapes.squeeze(b, part, [axis]) for part in parts]
    return TensorList(tuple(parts))


@translates("ConcatFromSequence")
def _concat(b: Builder, sequence: TensorList, *, axis: int, new_axis: bool = False) -> Tensor:
    return (shapes.stack if new_axis else shapes.concat)(b, sequence.items, axis)


@translates("SequenceMap")
def _map(b: Builder, first: TensorList, *others: AnyValue, body: Subgraph) -> list[TensorList]:
    """A tensor among the operands goes whole to each use of the body."""
    count = len(first.items)
    columns = [x.items if isinstance(x, TensorList) else (x,) * count for x in (first, *others)]
    b.check.that(all(len(x) == count for x in columns), "the sequences must have one length")
    rows = [only_tensors(body.build(b, row)) for row in zip(*columns, strict=True)]
    return [TensorList(tuple(row[at] for row in rows)) for at in range(len(body.body.outputs))]


@translates("Optional")
def _optional(b: Builder, x: AnyValue, *, type: AnyValue) -> Value:
    return x


@translates("OptionalGetElement")
def _element(b: Builder, x: AnyValue) -> Value:
    b.check.that(x is not None, "the optional is empty")
    return x


@translates("OptionalHasElement")
def _has_element(b: Builder, x: AnyValue) -> Tensor:
    return constant(x is not None)
