"""Where a kernel's results go, and what happens to them on the way."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from lanewise.graph import Shape, View
from lanewise.graph.destination import Destination
from lanewise.lang import Array, Lanes, Position, Size, Vec
from lanewise.lang.index import least, most

Memory = TypeVar("Memory", View, Array)


@dataclass(frozen=True)
class Output(Destination[Memory]):
    """`out[position] = value` stores through the epilogue.

    The plan holds an `Output` of views, and the kernel sees one of arrays.
    """

    def reshape(self: Output[View], shape: Shape) -> Output[View] | None:
        views = []
        for part in self.parts:
            if part.shape[-1:] == self.shape[-1:]:
                views.append(part.reshape(shape))
            elif shape[-1:] == self.shape[-1:]:
                views.append(part.reshape((*shape[:-1], part.shape[-1])))
        kept = [view for view in views if view is not None]
        return self.with_parts(kept) if len(kept) == len(self.parts) else None

    def side_by_side(self: Output[View], count: int) -> Output[View] | None:
        """With each `count` neighbouring pixels as one that has all their channels."""
        *rows, width, channels = self.shape
        shape = (*rows, width // count, channels * count)

        def joined(view: View) -> View | None:
            one_pixel = replace(view, shape=view.shape[-1:], strides=view.strides[-1:]).data
            if one_pixel is not None and all(stride == 0 for stride in view.strides[:-1]):
                return View.of(np.tile(one_pixel, count)).broadcast_to(shape)
            *outer, across, step = view.strides
            step = across if channels == 1 else step
            if across != channels * step:
                return None
            return replace(view, shape=shape, strides=(*outer, across * count, step))

        if width % count != 0 or any(view.shape != self.shape for view in self.parts):
            return None
        views = [view for view in map(joined, self.parts) if view is not None]
        return self.with_parts(views) if len(views) == len(self.parts) else None

    def at(self: Output[Array], *leading: Size | slice) -> Output[Array]:
        return self.each(lambda array: array.at(*leading))

    def finished(self: Output[Array], position: Position, value: Vec) -> Vec:
        """What would be stored for `value`."""
        if self.epilogue is None:
            return value
        operands = (self._load(x, position) for x in self.operands)
        result: Vec = self.epilogue.vector(value, *operands)
        return result

    def __setitem__(self: Output[Array], position: Position, value: Vec) -> None:
        self.array[position] = self.finished(position, value)

    def _load(self: Output[Array], operand: Array, position: Position) -> Vec:
        own, full = operand.shape[-1], self.shape[-1]
        if isinstance(own, int) and isinstance(full, int) and own < full:
            *outer, last = position if isinstance(position, tuple) else (position,)
            assert isinstance(last, Lanes), "a short operand needs lanes along the last axis"
            count = most(least(own - last.start, last.count), 0)
            position = (*outer, Lanes(last.start, count, last.width))
        return operand.load(position, unchanging=True)
