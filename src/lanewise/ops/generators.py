"""Operators that make a tensor from a few numbers: ranges, one-hot vectors and random values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np

from lanewise.base import limits
from lanewise.base.errors import ArgumentError
from lanewise.graph import Builder, Checks, Dim, DType, NDArray, Op, Shape, Tensor
from lanewise.graph.dims import LARGEST_SIZE, ceil_div, fixed, larger
from lanewise.graph.tensor import F32, F64, I64
from lanewise.ops.arithmetic import Where, add, equal, less
from lanewise.ops.casts import cast
from lanewise.ops.elementwise import widened
from lanewise.ops.long_tail import OnNumpy
from lanewise.ops.shapes import expand_dims, reshape, resolve_axis


@dataclass(frozen=True)
class Range(Op):
    """`(start, step)`: `count` values. See `arange`."""

    count: Dim

    def infer(self, check: Checks, start: Tensor, step: Tensor) -> Tensor:
        check.that(start.shape == step.shape == (), "the start and the step must be scalars")
        return Tensor((self.count,), check.same_type(start, step, kinds="fiu"))

    def reference(self, start: NDArray, step: NDArray) -> NDArray:
        return np.asarray(widened(start) + widened(step) * np.arange(int(self.count)))

    def on_sizes(self, *operands: NDArray) -> NDArray | Sequence[NDArray]:
        start, step = (x.item() for x in operands)
        return np.array([start + step * at for at in range(int(self.count))], object)


def counting(b: Builder, count: Dim, *, trailing: int = 0) -> Tensor:
    """0, 1, 2 and so on as int64, followed by `trailing` axes of size 1."""
    return reshape(b, b.apply(Range(count), np.zeros((), I64), 1), (count, *[1] * trailing))


def arange(b: Builder, start: Tensor, stop: Tensor, step: Tensor) -> Tensor:
    """As `numpy.arange`. Each operand is one number, which may be an open size or data."""
    start, stop, step = (reshape(b, x, ()) for x in (start, stop, step))
    dtype = b.check.same_type(start, stop, step, kinds="fiu")
    if start.value is None or stop.value is None or step.data is None:
        return b.apply(OnNumpy("range", _range_of_data, (((None,), dtype),)), start, stop, step)
    count = _count(start.value.item(), stop.value.item(), step.data.item())
    return b.apply(Range(count), start, step)


def _count(start: Dim | float, stop: Dim | float, step: float) -> Dim:
    if step == 0:
        raise ArgumentError("a range's step must not be 0")
    if not (isinstance(start, float) or isinstance(stop, float)):
        return larger(ceil_div(stop - start if step > 0 else start - stop, abs(int(step))), 0)
    steps = (float(stop) - float(start)) / step
    if not abs(steps) < LARGEST_SIZE:
        raise ArgumentError(f"the range from {start} to {stop} by {step} has no end")
    return max(math.ceil(steps), 0)


def _range_of_data(start: NDArray, stop: NDArray, step: NDArray) -> NDArray:
    count = int(_count(start.item(), stop.item(), step.item()))
    limits.require_tensor([count], start.itemsize)
    return Range(count).reference(start, step)


def one_hot(
    b: Builder, indices: Tensor, depth: Dim, on: Tensor, off: Tensor, axis: int, wraps: bool = False
) -> Tensor:
    """`axis` is a position in the result. An index that is out of range gives `off` throughout."""
    axis = resolve_axis(axis, indices.rank + 1)
    indices = cast(b, indices, I64)
    if wraps:
        negative = b.apply(less, indices, 0)
        indices = b.apply(Where(), negative, b.apply(add, indices, depth), indices)
    classes = b.apply(Range(depth), np.zeros((), I64), 1)
    classes = reshape(b, classes, (depth, *[1] * (indices.rank - axis)))
    chosen = b.apply(equal, expand_dims(b, indices, [axis]), classes)
    return b.apply(Where(), chosen, reshape(b, on, ()), reshape(b, off, ()))


class Series(np.random.Generator):
    """A generator that starts anew in a plan from the cache: without a seed, on other numbers."""

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(np.random.PCG64(seed))
        self._seed = seed

    def __reduce__(self) -> tuple[Any, ...]:
        return Series, (self._seed,)


@dataclass(frozen=True)
class Random(Op):
    """No operands: new values on every run, standard normal or uniform in [0, 1)."""

    folds_when_built: ClassVar[bool] = False

    distribution: Literal["normal", "uniform"]
    shape: Shape
    dtype: DType = F32
    #: Give a seeded one for the same series of runs every time. No two operators share theirs.
    generator: np.random.Generator = field(default_factory=Series, repr=False)

    @property
    def name(self) -> str:
        return f"random_{self.distribution}"

    def infer(self, check: Checks) -> Tensor:
        check.that(self.dtype.kind == "f", f"the values must be floats, not {self.dtype}")
        return Tensor(self.shape, self.dtype)

    def reference(self) -> NDArray:
        shape, drawn_as = fixed(self.shape), F64 if self.dtype == F64 else F32
        if self.distribution == "normal":
            return np.asarray(self.generator.standard_normal(shape, drawn_as))
        below_one = np.nextafter(np.ones((), self.dtype), np.zeros((), self.dtype))
        return np.asarray(np.minimum(self.generator.random(shape, drawn_as), below_one))
