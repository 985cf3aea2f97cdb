"""Gives results the strides and the shared memory that PyTorch's would have.

The code after a graph break may take a view that needs those strides, or write to one result and
expect another to change. Dynamo's fake tensors tell both, as formulas in the graph's open sizes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from lanewise.base.errors import UnsupportedError


def formula_of(size: Any) -> Any:
    """A number, or a SymPy expression."""
    if not isinstance(size, torch.SymInt):
        return size
    return int(size.node.expr) if size.node.expr.is_number else size.node.expr


def evaluated(formula: Any, sizes: Mapping[Any, int]) -> int:
    if isinstance(formula, int):
        return formula
    if not formula.free_symbols <= sizes.keys():
        raise UnsupportedError("it gives a size that depends on data")
    return int(formula.xreplace(sizes))


def memory_of(tensor: Any) -> int:
    """The same for tensors that share their storage, even if they are fake."""
    return id(tensor.untyped_storage())


class Strided(NamedTuple):
    """The arguments of `as_strided`."""

    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any

    def at(self, sizes: Mapping[Any, int]) -> "Strided":
        shape, strides = (tuple(evaluated(x, sizes) for x in each) for each in self[:2])
        return Strided(shape, strides, evaluated(self.offset, sizes))

    @property
    def end(self) -> int:
        last = sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))
        return 0 if 0 in self.shape else int(self.offset + last + 1)

    def describes(self, tensor: Any) -> bool:
        steps = zip(self.shape, self.strides, tensor.stride(), strict=True)
        return all(size < 2 or ours == theirs for size, ours, theirs in steps)


@dataclass(frozen=True)
class Layout:
    """Of one tensor that a graph returns."""

    strided: Strided
    dtype: Any
    requires_grad: bool
    #: The argument of which it is a view, from whose own offset `strided` then counts.
    base: int | None
    #: The positions of all the results in its memory.
    sharers: tuple[int, ...]

    @staticmethod
    def of(fake: Any, arguments: Sequence[Any], results: Sequence[Any]) -> "Layout":
        def sharing(values: Sequence[Any]) -> list[int]:
            tensors = ((at, x) for at, x in enumerate(values) if isinstance(x, torch.Tensor))
            return [at for at, x in tensors if memory_of(x) == memory_of(fake)]

        base, sharers = next(iter(sharing(arguments)), None), sharing(results)
        relatives = [results[at] for at in sharers] if base is None else [arguments[base]]
        if any(x.dtype != fake.dtype for x in relatives):
            raise UnsupportedError("it returns the bits of one tensor as another type")
        offset = formula_of(fake.storage_offset())
        offset -= 0 if base is None else formula_of(arguments[base].storage_offset())
        shape, strides = (tuple(map(formula_of, each)) for each in (fake.shape, fake.stride()))
        strided = Strided(shape, strides, offset)
        return Layout(strided, fake.dtype, fake.requires_grad, base, tuple(sharers))

    def view(self, arguments: Sequence[Any], strided: Strided) -> Any:
        assert self.base is not None
        base = arguments[self.base] if self.requires_grad else arguments[self.base].detach()
        return base.as_strided(*strided[:2], base.storage_offset() + strided.offset)


def laid_out(values: Sequence[Any], places: Sequence[Strided]) -> Sequence[Any]:
    """Tensors with these values, at these places of one storage."""
    if len(values) == 1 and places[0].describes(values[0]):
        return values
    memory = values[0].new_empty(max(place.end for place in places))
    for value, place in zip(values, places, strict=True):
        # An expanded axis has one element in memory, and PyTorch refuses to write it twice.
        once = tuple(slice(None) if step else slice(1) for step in place.strides)
        memory.as_strided(*place)[once] = value[once]
    return [memory.as_strided(*place).detach() for place in places]
