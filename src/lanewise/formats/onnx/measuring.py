"""Sizes that a model computes from data. Each becomes a symbol, known once its step has run."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.graph import Builder, Dim, NDArray, Shape, Tensor
from lanewise.graph.dims import LARGEST_SIZE
from lanewise.graph.tensor import BOOL
from lanewise.ops.long_tail import OnNumpy
from lanewise.ops.shapes import elements_of, sizes_in


def measure(
    b: Builder, rule: Callable[..., Sequence[Dim]], count: int, *operands: Tensor, given: Any = ()
) -> Shape:
    """The `count` sizes that `rule(*operands as flat lists, *given)` gives at run time."""

    def as_shapes(*arguments: Any) -> list[NDArray]:
        lists = [array.reshape(-1).tolist() for array in arguments[: len(operands)]]
        sizes = rule(*lists, *arguments[len(operands) :])
        if not all(0 <= size <= LARGEST_SIZE for size in sizes):
            raise ArgumentError(f"{tuple(sizes)} are not possible sizes")
        return [np.empty((0, int(size)), BOOL) for size in sizes]

    op = OnNumpy("read_sizes", as_shapes, (((0, None), BOOL),) * count, tuple(given))
    return tuple(x.shape[1] for x in b.apply_all(op, *operands))


def known_sizes(b: Builder, x: Tensor) -> Shape | None:
    """The elements of a short list of integers, or None if they depend on data."""
    b.check.same_type(x, kinds="iu")
    b.check.that(x.rank <= 1, f"sizes must be a list, but have the shape {x.shape}")
    return () if x.size == 0 else sizes_in(x)


def elements(b: Builder, x: Tensor) -> Sequence[Dim | None]:
    """As `known_sizes`, with None for just those elements that depend on data."""
    sizes = known_sizes(b, x)
    return elements_of(b, x) if sizes is None else sizes


def completed(
    b: Builder,
    sizes: Sequence[Dim | None],
    rule: Callable[..., Sequence[Dim]],
    x: Tensor,
    given: Any = (),
) -> Shape:
    """`sizes`, with those that are None measured. The rest, such as the channels, stay known."""
    found = measure(b, rule, len(sizes), x, given=given) if None in sizes else ()
    return tuple(found[at] if size is None else size for at, size in enumerate(sizes))


def sizes_of(b: Builder, x: Tensor) -> Shape:
    return completed(b, elements(b, x), list, x)
