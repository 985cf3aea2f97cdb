"""Sizes that a model computes from data. Each becomes a symbol, known once its step has run."""

from collections.abc import Callable, Sequence
from typing import Any

from lanewise.graph import Builder, Dim, Shape, Tensor
from lanewise.ops.long_tail import measure
from lanewise.ops.shapes import elements_of, sizes_in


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
