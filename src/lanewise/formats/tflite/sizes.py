"""Sizes and positions that a model computes from its data."""

from collections.abc import Sequence

import numpy as np

from lanewise.graph import Builder, Dim, Shape, Tensor, constant
from lanewise.graph.dims import product
from lanewise.graph.tensor import I64
from lanewise.ops import shapes
from lanewise.ops.casts import cast
from lanewise.ops.long_tail import measure
from lanewise.ops.movement import Slice


def elements_of(b: Builder, x: Tensor) -> list[Dim | Tensor]:
    """Each element of an integer tensor: a dimension if it is known, and else a scalar tensor."""

    def picked(at: int) -> Tensor:
        return shapes.reshape(b, b.apply(Slice(0, at, 1), shapes.reshape(b, x, [x.size])), ())

    return [picked(at) if n is None else n for at, n in enumerate(shapes.elements_of(b, x))]


def as_scalar(b: Builder, element: Dim | Tensor) -> Tensor:
    if isinstance(element, Tensor):
        return cast(b, element, I64)
    return constant(np.array(element, object), I64)


def as_sizes(b: Builder, elements: Sequence[Dim | Tensor], like: Shape | None = None) -> Shape:
    """Makes an open size of each tensor. To reshape what is `like` that, one may be −1."""
    open_at = tuple(at for at, element in enumerate(elements) if isinstance(element, Tensor))
    found: dict[int, Dim] = {}
    if open_at:
        given = shapes.stack(b, [as_scalar(b, x) for x in elements], 0)
        sizes = measure(b, _open_sizes, len(open_at), given, given=(open_at, like))
        found = dict(zip(open_at, sizes, strict=True))
    return tuple(found[at] if isinstance(x, Tensor) else x for at, x in enumerate(elements))


def stretched(shape: Shape, like: Shape) -> Shape:
    """`shape` with its −1 worked out. Beside a 0, LiteRT leaves the zeros out on both sides."""
    have = product(size for size in like if size != 0 or 0 not in shape)
    given = product(size for size in shape if size not in (0, -1))
    return tuple(have // given if size == -1 else size for size in shape)


def _open_sizes(given: Shape, wanted: tuple[int, ...], like: Shape | None) -> Shape:
    sizes = stretched(given, like) if like is not None and given.count(-1) == 1 else given
    return tuple(sizes[at] for at in wanted)
