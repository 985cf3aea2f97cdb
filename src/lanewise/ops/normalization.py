"""Layer, RMS, instance, group and L2 normalisation: one operator, and nodes that fuse into it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.graph import Builder, Checks, Dim, NDArray, Op, Tensor
from lanewise.graph.tensor import F64
from lanewise.ops.arithmetic import add, multiply
from lanewise.ops.shapes import reshape, resolve_axes, resolve_axis


class Norm(Enum):
    #: (x − mean) / √(variance + ε)
    STANDARD = "layer_norm"
    #: x / √(mean of x² + ε)
    RMS = "rms_norm"
    #: x / max(√(sum of x²), ε), and 0 where that is 0 / 0
    L2 = "l2_norm"


@dataclass(frozen=True)
class Normalize(Op):
    """Scales each set of values that differ only along `axes`, which are in rising order."""

    axes: tuple[int, ...]
    epsilon: float
    norm: Norm = Norm.STANDARD

    @property
    def name(self) -> str:
        return self.norm.value

    def infer(self, check: Checks, x: Tensor) -> Tensor:
        for axis in self.axes:
            check.axis(axis, x)
        check.that(self.epsilon >= 0, f"epsilon must be 0 or more, not {self.epsilon}")
        return Tensor(x.shape, check.same_type(x, kinds="f"))

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return (6 if self.norm is Norm.STANDARD else 3) * outputs[0].size

    def reference(self, x: NDArray) -> NDArray:
        x = x.astype(F64)
        if x.size == 0:
            return x
        if self.norm is Norm.L2:
            length = np.maximum(np.sqrt(np.sum(x * x, self.axes, keepdims=True)), self.epsilon)
            return np.where(length == 0, 0, x / length)
        if self.norm is Norm.STANDARD:
            x = x - x.mean(self.axes, keepdims=True)
        return np.asarray(x / np.sqrt(np.mean(x * x, self.axes, keepdims=True) + self.epsilon))

    def transposed(self, order: tuple[int, ...]) -> Op:
        return replace(self, axes=tuple(sorted(map(order.index, self.axes))))


def layer_norm(
    b: Builder,
    x: Tensor,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    """Over `axis` and every axis after it. `scale` and `shift` broadcast against x."""
    return _affine(b, b.apply(Normalize(_from_axis(axis, x), epsilon), x), scale, shift)


def rms_norm(
    b: Builder, x: Tensor, scale: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> Tensor:
    """Over `axis` and every axis after it. `scale` broadcasts against x."""
    return _affine(b, b.apply(Normalize(_from_axis(axis, x), epsilon, Norm.RMS), x), scale, None)


def l2_norm(b: Builder, x: Tensor, axes: Sequence[int] = (-1,), *, epsilon: float = 0.0) -> Tensor:
    return b.apply(Normalize(resolve_axes(axes, x.rank), epsilon, Norm.L2), x)


def instance_norm(
    b: Builder,
    x: Tensor,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    *,
    channel_axis: int,
    epsilon: float = 1e-5,
) -> Tensor:
    """Over all axes but the first and the channels. `scale` and `shift` have a value a channel."""
    channel = _channel_axis(channel_axis, x)
    axes = tuple(axis for axis in range(1, x.rank) if axis != channel)
    return _channel_affine(b, b.apply(Normalize(axes, epsilon), x), scale, shift, channel)


def group_norm(
    b: Builder,
    x: Tensor,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    *,
    groups: int,
    channel_axis: int,
    epsilon: float = 1e-5,
) -> Tensor:
    """As `instance_norm`, but neighbouring channels share their statistics in `groups` groups."""
    channel = _channel_axis(channel_axis, x)
    before, channels, after = x.shape[:channel], x.shape[channel], x.shape[channel + 1 :]
    if groups < 1 or channels % groups != 0:
        raise ArgumentError(f"{channels} channels can't be cut into {groups} equal groups")
    grouped = reshape(b, x, (*before, groups, channels // groups, *after))
    normal = instance_norm(b, grouped, channel_axis=channel, epsilon=epsilon)
    return _channel_affine(b, reshape(b, normal, x.shape), scale, shift, channel)


def _from_axis(axis: int, x: Tensor) -> tuple[int, ...]:
    return tuple(range(resolve_axis(axis, x.rank), x.rank))


def _channel_axis(axis: int, x: Tensor) -> int:
    channel = resolve_axis(axis, x.rank)
    if channel == 0:
        raise ArgumentError(f"the channels of {x.shape} can't be its first axis, the batch")
    return channel


def _channel_affine(
    b: Builder, x: Tensor, scale: Tensor | None, shift: Tensor | None, channel: int
) -> Tensor:
    shape = (x.shape[channel], *[1] * (x.rank - 1 - channel))
    scale, shift = (None if part is None else reshape(b, part, shape) for part in (scale, shift))
    return _affine(b, x, scale, shift)


def _affine(b: Builder, x: Tensor, scale: Tensor | None, shift: Tensor | None) -> Tensor:
    for op, operand, name in ((multiply, scale, "scale"), (add, shift, "shift")):
        if operand is not None:
            y = b.apply(op, x, operand)
            b.check.same_shape(y.shape, x.shape, f"the input with its {name} and the input")
            x = y
    return x
