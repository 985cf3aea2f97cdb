"""Embedding bags. ONNX has none: `embedding_bags` finds the loops that stand for one."""

from functools import partial

from lanewise.formats.onnx.measuring import sizes_of
from lanewise.formats.onnx.signatures import choice, translates
from lanewise.graph import Builder, Dim, Tensor, constant
from lanewise.graph.dims import larger
from lanewise.graph.tensor import I64
from lanewise.ops.arithmetic import Where, add, clip, divide, equal, less, maximum, subtract
from lanewise.ops.bags import Bags
from lanewise.ops.casts import cast
from lanewise.ops.generators import counting
from lanewise.ops.movement import Slice
from lanewise.ops.shapes import broadcast_to, expand_dims, reshape


@translates("lanewise.EmbeddingBag")
def _embedding_bag(
    b: Builder,
    table: Tensor,
    ids: Tensor,
    weights: Tensor | None,
    starts: Tensor,
    stops: Tensor | None,
    count: Tensor,
    end: Tensor | None,
    listed: Tensor | None,
    *,
    mode: str,
) -> Tensor:
    """Bag i holds the slice `ids[starts[i]:stops[i]]`.

    Without `stops`, each bag stops where the next starts, and is zeros if that is where it started.
    A last mean or maximum then goes on to `end`, or to the length of `listed`.
    """
    bags = larger(sizes_of(b, reshape(b, count, (1,)))[0], 0)
    first = cast(b, b.apply(Slice(0, 0, bags), starts), I64)
    after = cast(b, b.apply(Slice(0, int(stops is None), bags), stops or starts), I64)
    is_blank, where = b.apply(equal, first, after), partial(b.apply, Where())
    end = constant(listed.shape[0], I64) if listed and listed.rank else end
    is_last = b.apply(equal, counting(b, bags), constant(bags - 1, I64))
    if end and mode == "max":
        after = where(is_last, cast(b, reshape(b, end, ()), I64), after)
    ends = [_inside(b, x, ids.size) for x in (first, after)]
    kind = choice("mode", mode, {"sum": "sum", "mean": "sum", "max": "max"})
    b.check.that(not weights or table.rank == 2, f"the table {table.shape} is no matrix")
    scales = [broadcast_to(b, reshape(b, weights, (weights.size,)), ids.shape)] if weights else []
    y = b.apply(Bags(0, kind), table, ids, *ends, *scales)
    by_bag = partial(expand_dims, b, axes=range(1, table.rank))
    if mode == "mean":
        members = b.apply(subtract, *ends[::-1])
        if end:
            rest = b.apply(subtract, cast(b, reshape(b, end, ()), I64), first)
            members = where(is_last, rest, members)
        y = b.apply(divide, y, by_bag(cast(b, b.apply(maximum, members, 1), y.dtype)))
    return y if stops else where(by_bag(is_blank), constant(0, y.dtype), y)


def _inside(b: Builder, position: Tensor, length: Dim) -> Tensor:
    """As the end of a slice: counted from the back if negative, and clamped."""
    size = constant(length, I64)
    wrapped = b.apply(Where(), b.apply(less, position, 0), b.apply(add, position, size), position)
    return b.apply(clip, wrapped, 0, size)
