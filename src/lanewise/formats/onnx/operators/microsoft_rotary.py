"""ONNX Runtime's rotary embeddings."""

import numpy as np

from lanewise.formats.onnx.operators.attention import rotary_embedding
from lanewise.formats.onnx.signatures import Ints, NoTranslationError, choice, translates
from lanewise.graph import Builder, Tensor
from lanewise.graph.tensor import I64
from lanewise.ops.arithmetic import add, multiply
from lanewise.ops.casts import cast
from lanewise.ops.generators import counting
from lanewise.ops.indexing import Gather, GatherElements
from lanewise.ops.shapes import move_axis, reshape, slice_axis


@translates("com.microsoft.RotaryEmbedding")
def rotated(
    b: Builder,
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: bool = False,
    is_packed_batching: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    if is_packed_batching or scale != 1:
        raise NoTranslationError("is_packed_batching" if is_packed_batching else "scale")
    fits = x.rank in (3, 4) and cosines.rank == 2 and cosines.shape[1] != 0
    b.check.that(fits, f"the input {x.shape} and the table {cosines.shape} do not fit")
    depth = rotary_embedding_dim or 2 * int(cosines.shape[1])
    b.check.that(depth > 1, f"rotary_embedding_dim can't be {depth}")
    b.check.that(num_heads > 0 or not rotary_embedding_dim, "rotary_embedding_dim needs num_heads")
    cosines, sines = (_as_rows(b, table, depth // 2) for table in (cosines, sines))
    if positions.rank < 2:  # Just the first.
        first = reshape(b, cast(b, positions, I64), (1, 1))
        positions = b.apply(add, counting(b, x.shape[-2]), first)
    heads = num_heads or int(x.shape[-1]) // depth
    return rotary_embedding(
        b, x, cosines, sines, positions, interleaved=interleaved, num_heads=heads,
        rotary_embedding_dim=depth,
    )  # fmt: skip


def _as_rows(b: Builder, table: Tensor, width: int) -> Tensor:
    """A table may be as wide as half a head. ONNX Runtime then reads it as if it were narrower."""
    if table.shape[1:] == (width,):
        return table
    b.check.that(table.rank == 2, f"the table {table.shape} is not a matrix")
    b.check.at_least(table.shape[1], width, "the width of the table")
    start = slice_axis(b, reshape(b, table, (table.size,)), 0, 0, table.shape[0] * width)
    return reshape(b, start, (table.shape[0], width))


@translates("com.microsoft.MRotaryEmbedding")
def _multimodal(
    b: Builder,
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    mrope_section: Ints,
    interleaved: bool = False,
    is_packed_batching: bool = False,
    mrope_layout: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """A token has a position in time, in height and in width. Each angle goes by one of them."""
    if is_packed_batching:
        raise NoTranslationError("is_packed_batching")
    fits = x.rank in (3, 4) and positions.rank == 3 and cosines.rank == 2
    b.check.that(fits, f"the input {x.shape} and the positions {positions.shape} do not fit")
    half = rotary_embedding_dim // 2 or int(cosines.shape[1])
    fits = len(mrope_section) == 3 and min(mrope_section) >= 0 and sum(mrope_section) == half > 0
    b.check.that(fits, f"the sections {mrope_section} are not three parts of {half} angles")
    tables = [_as_rows(b, table, half) for table in (cosines, sines)]
    angles, kinds = np.arange(half), np.arange(3).repeat(mrope_section)
    if choice("mrope_layout", mrope_layout, {0: False, 1: True}):
        kinds = np.where(angles // 3 < np.take(mrope_section, angles % 3), angles % 3, 0)
    rows = b.apply(Gather(2), move_axis(b, positions, 0, -1), kinds)
    flat = reshape(b, rows, (rows.shape[0] * rows.shape[1], half))
    picked = (reshape(b, b.apply(GatherElements(0), table, flat), rows.shape) for table in tables)
    cosines, sines = (b.apply(multiply, table, scale) for table in picked)
    return rotary_embedding(
        b, x, cosines, sines, None, interleaved=interleaved,
        num_heads=num_heads or int(x.shape[-1]) // (2 * half), rotary_embedding_dim=2 * half,
    )  # fmt: skip
