"""Sizes and positions that a model computes from its data."""

from collections.abc import Sequence

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.graph import Builder, Dim, NDArray, Shape, Tensor, constant
from lanewise.graph.dims import product
from lanewise.graph.tensor import BOOL, I64
from lanewise.ops import shapes
from lanewise.ops.casts import cast
from lanewise.ops.long_tail import OnNumpy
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
        op = OnNumpy("sizes", _empty_of_sizes, (((None, 0), BOOL),) * len(open_at), (open_at, like))
        carriers = b.apply_all(op, shapes.stack(b, [as_scalar(b, x) for x in elements], 0))
        found = {at: carrier.shape[0] for at, carrier in zip(open_at, carriers, strict=True)}
    return tuple(found[at] if isinstance(x, Tensor) else x for at, x in enumerate(elements))


def stretched(shape: Shape, like: Shape) -> Shape:
    """`shape` with its −1 worked out. Beside a 0, LiteRT leaves the zeros out on both sides."""
    have = product(size for size in like if size != 0 or 0 not in shape)
    given = product(size for size in shape if size not in (0, -1))
    return tuple(have // given if size == -1 else size for size in shape)


def _empty_of_sizes(given: NDArray, wanted: tuple[int, ...], like: Shape | None) -> list[NDArray]:
    """A graph learns a size from the shape of a result, so each is told by an empty array."""
    sizes = given.tolist()
    if like is not None and sizes.count(-1) == 1:
        sizes = stretched(sizes, like)
    if any(sizes[at] < 0 for at in wanted):
        raise ArgumentError(f"the sizes {given.tolist()} must not be negative")
    return [np.empty((sizes[at], 0), BOOL) for at in wanted]
