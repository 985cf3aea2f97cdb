"""Operators that move elements and compute nothing. Most of them end up as addressing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import ClassVar, Literal

import numpy as np

from lanewise.graph import Checks, Dim, NDArray, Op, Shape, Tensor, View
from lanewise.graph.dims import fixed, is_fixed, product


class Movement(Op):
    def on_sizes(self, *operands: NDArray) -> NDArray | Sequence[NDArray]:
        return self.reference(*operands)

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return 0

    def copies(self, out: View, *inputs: View) -> Iterator[tuple[View, View]]:
        """Each source with its destination, in an order that fills `out`."""
        view = self.alias(*inputs)
        assert view is not None
        yield view, out


@dataclass(frozen=True)
class Reshape(Movement):
    shape: Shape

    def infer(self, check: Checks, x: Tensor) -> Tensor:
        check.equal(x.size, product(self.shape), f"the sizes of shapes {x.shape} and {self.shape}")
        return Tensor(self.shape, x.dtype)

    def reference(self, x: NDArray) -> NDArray:
        return x.reshape(fixed(self.shape))

    def alias(self, *inputs: View) -> View | None:
        return inputs[0].reshape(self.shape)

    def place(self, out: View, *inputs: Tensor) -> Sequence[View | None]:
        return [out.reshape(inputs[0].shape)]


@dataclass(frozen=True)
class Transpose(Movement):
    order: tuple[int, ...]

    def infer(self, check: Checks, x: Tensor) -> Tensor:
        is_order = sorted(self.order) == list(range(x.rank))
        check.that(is_order, f"{self.order} is not an order of the axes of {x.shape}")
        return Tensor(tuple(x.shape[axis] for axis in self.order), x.dtype)

    def reference(self, x: NDArray) -> NDArray:
        return x.transpose(self.order)

    def alias(self, *inputs: View) -> View:
        return inputs[0].transpose(self.order)

    def place(self, out: View, *inputs: Tensor) -> Sequence[View | None]:
        return [out.transpose(np.argsort(self.order).tolist())]


@dataclass(frozen=True)
class Slice(Movement):
    """`count` elements of one axis, from `start` on. All of them lie inside it."""

    axis: int
    start: Dim
    count: Dim
    step: int = 1

    def infer(self, check: Checks, x: Tensor) -> Tensor:
        check.axis(self.axis, x)
        check.that(self.step != 0, "the step must not be 0")
        if self.count != 0:
            first, last = self.start, self.start + (self.count - 1) * self.step
            low, high = (first, last) if self.step > 0 else (last, first)
            check.at_least(low, 0, "the lowest index")
            check.at_least(x.shape[self.axis], high + 1, f"the size of axis {self.axis}")
        return Tensor((*x.shape[: self.axis], self.count, *x.shape[self.axis + 1 :]), x.dtype)

    def reference(self, x: NDArray) -> NDArray:
        count = int(self.count)
        # Start and step may be anything where they are not used.
        start, step = int(self.start) if count else 0, self.step if count > 1 else 1
        return x.take(start + step * np.arange(count), self.axis)

    def alias(self, *inputs: View) -> View:
        return inputs[0].slice(self.axis, self.start, self.count, self.step)

    def transposed(self, order: tuple[int, ...]) -> Op:
        return replace(self, axis=order.index(self.axis))


@dataclass(frozen=True)
class Broadcast(Movement):
    shape: Shape

    def infer(self, check: Checks, x: Tensor) -> Tensor:
        check.same_shape(check.broadcast(x.shape, self.shape), self.shape, "the shapes")
        return Tensor(self.shape, x.dtype)

    def reference(self, x: NDArray) -> NDArray:
        return np.broadcast_to(x, fixed(self.shape))

    def alias(self, *inputs: View) -> View:
        return inputs[0].broadcast_to(self.shape)


@dataclass(frozen=True)
class Concat(Movement):
    axis: int

    assembles: ClassVar[bool] = True

    def infer(self, check: Checks, *inputs: Tensor) -> Tensor:
        check.that(bool(inputs), "there is nothing to join")
        check.axis(self.axis, inputs[0])

        def resized(x: Tensor, size: Dim) -> Shape:
            check.axis(self.axis, x)
            return (*x.shape[: self.axis], size, *x.shape[self.axis + 1 :])

        total = sum(x.shape[self.axis] for x in inputs if x.rank > self.axis)
        shape = resized(inputs[0], total)
        for x in inputs[1:]:
            shape = check.same_shape(shape, resized(x, total), "but for the axis, the shapes")
        return Tensor(shape, check.same_type(*inputs))

    def reference(self, *operands: NDArray) -> NDArray:
        return np.concatenate(operands, self.axis)

    def place(self, out: View, *inputs: Tensor | View) -> Sequence[View]:
        sizes = [x.shape[self.axis] for x in inputs]
        starts = accumulate(sizes, initial=0)
        return [out.slice(self.axis, *part) for part in zip(starts, sizes, strict=False)]

    def copies(self, out: View, *inputs: View) -> Iterator[tuple[View, View]]:
        return zip(inputs, self.place(out, *inputs), strict=True)

    def transposed(self, order: tuple[int, ...]) -> Op:
        return replace(self, axis=order.index(self.axis))


@dataclass(frozen=True)
class Pad(Movement):
    """As `numpy.pad`. The constant is a second, scalar operand, and by default 0."""

    #: (before, after) for each axis.
    widths: tuple[tuple[Dim, Dim], ...]
    mode: Literal["constant", "reflect", "symmetric", "edge", "wrap"] = "constant"

    assembles: ClassVar[bool] = True

    def infer(self, check: Checks, x: Tensor, *value: Tensor) -> Tensor:
        check.that(len(self.widths) == x.rank, f"{self.widths} does not fit the shape {x.shape}")
        check.that(all(v.size == 1 for v in value), "the padding value must be one number")
        for size, widths in zip(x.shape, self.widths, strict=True):
            for width in widths:
                check.at_least(width, 0, "each width")
                if self.mode != "constant" and width != 0:
                    # An open size has to hold one whole copy. A fixed one may repeat, on NumPy.
                    enough = 1 if is_fixed((size, width)) else self._reach(width)
                    check.at_least(size, enough, f"for {self.mode} padding, each size")
        shape = tuple(size + a + b for size, (a, b) in zip(x.shape, self.widths, strict=True))
        return Tensor(shape, check.same_type(x, *value))

    def reference(self, x: NDArray, value: NDArray | None = None) -> NDArray:
        widths = [fixed(pair) for pair in self.widths]
        if not widths:
            return x
        if self.mode != "constant":
            return np.asarray(np.pad(x, widths, self.mode))
        return np.asarray(np.pad(x, widths, constant_values=0 if value is None else value.flat[0]))

    def place(self, out: View, *inputs: Tensor) -> Sequence[View | None]:
        return [self._inside(out, inputs[0].shape, 0), None][: len(inputs)]

    def repeats(self, x: Tensor) -> bool:
        """Whether a margin is wider than one copy of `x`, which `copies` can't fill."""
        return self.mode != "constant" and any(
            width != 0 and is_fixed((size, width)) and self._reach(width) > size
            for size, widths in zip(x.shape, self.widths, strict=True)
            for width in widths
        )

    def copies(self, out: View, *inputs: View) -> Iterator[tuple[View, View]]:
        x, *given = inputs
        value = given[0].reshape(()) if given else View.of(np.zeros((), x.dtype))
        assert value is not None
        yield x, self._inside(out, x.shape, 0)
        # Each axis pads what the axes before it have padded, which fills the corners.
        for axis, (size, (before, after)) in enumerate(zip(x.shape, self.widths, strict=True)):
            rows = self._inside(out, x.shape, axis + 1)
            end = before + size
            sources: dict[str, tuple[Dim, Dim, int]] = {
                "reflect": (2 * before, end - 2, -1),
                "symmetric": (2 * before - 1, end - 1, -1),
                "edge": (before, end - 1, 0),
                "wrap": (size, before, 1),
            }
            for side, (start, width) in enumerate([(0, before), (end, after)]):
                source = value
                if self.mode != "constant":
                    *firsts, step = sources[self.mode]
                    source = rows.slice(axis, firsts[side], width, int(step))
                yield source, rows.slice(axis, start, width)

    def transposed(self, order: tuple[int, ...]) -> Op:
        return replace(self, widths=tuple(self.widths[axis] for axis in order))

    def _reach(self, width: Dim) -> Dim:
        """How many elements of the operand it takes to fill `width` by one copy."""
        return 1 if self.mode == "edge" else width + (self.mode == "reflect")

    def _inside(self, out: View, shape: Shape, first_axis: int) -> View:
        for axis in range(first_axis, len(shape)):
            out = out.slice(axis, self.widths[axis][0], shape[axis])
        return out


@dataclass(frozen=True)
class Parameter(Movement):
    """A constant that kernels load and don't compile in, so that they can share their code."""

    folds_when_built: ClassVar[bool] = False

    def infer(self, check: Checks, x: Tensor) -> Tensor:
        return Tensor(x.shape, x.dtype)

    def reference(self, x: NDArray) -> NDArray:
        return x

    def alias(self, *inputs: View) -> View:
        return inputs[0]
