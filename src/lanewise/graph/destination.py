"""Where results go: the view that a step fills, and the epilogue on the way there."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, Self, TypeVar

from lanewise.graph.nodes import Graph
from lanewise.graph.tensor import DType, Tensor
from lanewise.graph.updates import overwritten
from lanewise.graph.views import View, merge_axes


class Shaped(Protocol):
    @property
    def shape(self) -> tuple[Any, ...]: ...
    @property
    def dtype(self) -> DType: ...


class Epilogue(Protocol):
    def vector(self, *operands: Any) -> Any: ...


Memory = TypeVar("Memory", bound=Shaped)
OfViews = TypeVar("OfViews", bound="Destination[View]")


@dataclass(frozen=True)
class Destination(Generic[Memory]):
    """A value for some position is stored as `epilogue(value, *operands at that position)`.

    A kernel that writes this way fuses with any elementwise steps without knowing of them. The
    operands have the array's shape, except that one with a shorter last axis goes on as zeros.
    """

    array: Memory
    epilogue: Epilogue | None = None
    operands: tuple[Memory, ...] = ()

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.array.shape

    @property
    def dtype(self) -> DType:
        return self.array.dtype

    @property
    def parts(self) -> list[Memory]:
        return [self.array, *self.operands]

    def with_parts(self, parts: Sequence[Memory]) -> Self:
        return replace(self, array=parts[0], operands=tuple(parts[1:]))

    def each(self, change: Callable[[Memory], Memory]) -> Self:
        """With the same change of view made to the array and to every operand."""
        return self.with_parts([change(part) for part in self.parts])

    def through(
        self: OfViews, epilogue: Epilogue, operands: Sequence[View], short: Collection[int] = ()
    ) -> OfViews:
        """With an epilogue. Its operands broadcast, but for the last axis of the `short` ones."""
        assert self.epilogue is None, "fusion joins elementwise steps into one formula"
        spread = (
            x.broadcast_to((*self.shape[:-1], x.shape[-1]) if at in short else self.shape)
            for at, x in enumerate(operands)
        )
        return replace(self, epilogue=epilogue, operands=tuple(spread))

    def merged_with(self: OfViews, *views: View, keep: int) -> tuple[OfViews, list[View]]:
        """It and `views` with as few axes before the last `keep` as all of them allow."""
        merged = merge_axes([*self.parts, *views], keep=keep)
        return self.with_parts(merged[: len(self.parts)]), merged[len(self.parts) :]


def places_for(graph: Graph, outputs: Sequence[View]) -> dict[Tensor, View]:
    """Where tensors should be made so that they need not be copied: in the graph's outputs, in
    the concatenations and pads that they are part of, and in the results that update them."""
    made = {tensor for node in graph.nodes for tensor in node.outputs}
    places = {x: view for x, view in zip(graph.outputs, outputs, strict=True) if x in made}
    for node in reversed(graph.nodes):
        result = node.outputs[0]
        old = overwritten(node, graph)
        is_updated = old is not None and old in made and old.shape == result.shape
        if (node.op.assembles or is_updated) and result not in places:
            places[result] = View.fresh(result.shape, result.dtype)
        if result in places:
            wishes = [places[result]] if is_updated else node.op.place(places[result], *node.inputs)
            for tensor, view in zip(node.inputs, wishes, strict=False):
                if view and tensor in made and view.has_dense_rows:
                    places.setdefault(tensor, view)
    return places
