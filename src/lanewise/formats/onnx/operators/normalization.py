"""Normalisations."""

from collections.abc import Sequence

import numpy as np

from lanewise.formats.onnx.operators.elementwise import at_least_float32
from lanewise.formats.onnx.operators.movement import channels_first, channels_last
from lanewise.formats.onnx.signatures import Ints, translates, wants
from lanewise.formats.onnx.structure import Call
from lanewise.graph import Builder, DType, Tensor, constant
from lanewise.graph.tensor import F32
from lanewise.ops.arithmetic import Where, add, divide, equal, multiply, subtract
from lanewise.ops.casts import cast
from lanewise.ops.elementary import raise_to, rsqrt, sqrt, square
from lanewise.ops.normalization import group_norm, instance_norm, l2_norm, layer_norm, rms_norm
from lanewise.ops.pooling import AveragePool
from lanewise.ops.reduction import reduce
from lanewise.ops.rounding import absolute
from lanewise.ops.shapes import broadcast_to, reshape, resolve_axis, tile
from lanewise.ops.windows import Window


def _moments(b: Builder, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The mean and the variance."""
    mean = reduce(b, "mean", x, axes, keep=True)
    return mean, reduce(b, "mean", b.apply(square, b.apply(subtract, x, mean)), axes, keep=True)


@translates("BatchNormalization")
def _batch_norm(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: bool = True,
    training_mode: bool = False,
    is_test: bool = True,
    call: Call,
) -> list[Tensor]:
    if call.opset < 14:
        training_mode = any(call.outputs[1:])
    wide = F32 if x.dtype.itemsize < 4 else x.dtype
    channels = x.shape[1:2] or (1,)
    shape = (*channels, *[1] * (x.rank - 2)) if spatial else x.shape[1:]
    running = [mean, variance]
    scale, shift, mean, variance = (
        reshape(b, cast(b, part, wide), shape) for part in (scale, shift, mean, variance)
    )
    if training_mode:
        axes = [0, *range(2, x.rank)]
        mean, variance = (reshape(b, y, shape) for y in _moments(b, cast(b, x, wide), axes))
        running = [
            _moving_average(b, old, new, momentum)
            for old, new in zip(running, (mean, variance), strict=True)
        ]
    spread = b.apply(sqrt, b.apply(add, variance, epsilon))
    factor = b.apply(divide, scale, spread)
    y = b.apply(add, b.apply(multiply, b.apply(subtract, cast(b, x, wide), mean), factor), shift)
    # The last two are from before opset 14. ONNX Runtime saves the variance in this form.
    saved = (mean, b.apply(divide, 1, spread)) if wants(call, 3) or wants(call, 4) else ()
    return [
        cast(b, y, x.dtype),
        *running,
        *(cast(b, reshape(b, z, running[0].shape), x.dtype) for z in saved),
    ]


def _moving_average(b: Builder, old: Tensor, new: Tensor, momentum: float) -> Tensor:
    new = cast(b, reshape(b, new, old.shape), old.dtype)
    return b.apply(add, b.apply(multiply, old, momentum), b.apply(multiply, new, 1 - momentum))


@translates("LayerNormalization")
def _layer_norm(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    shift: Tensor | None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: DType | None = None,
    call: Call,
) -> list[Tensor]:
    y = layer_norm(b, *_in_one_type(b, x, scale, shift), axis=axis, epsilon=epsilon)
    extras = statistics(b, x, axis, epsilon, stash_type) if any(call.outputs[1:]) else []
    return [cast(b, y, scale.dtype), *extras]


@translates("RMSNormalization", "SimplifiedLayerNormalization")
def _rms_norm(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: DType | None = None,
    call: Call,
) -> list[Tensor]:
    """The second name is ONNX Runtime's own, though it writes it in the standard domain."""
    y = rms_norm(b, *_in_one_type(b, x, scale)[:2], axis=axis, epsilon=epsilon)
    extras = statistics(b, x, axis, epsilon, stash_type, centred=False) if wants(call, 1) else []
    return [cast(b, y, scale.dtype), *extras[1:]]


def _in_one_type(
    b: Builder, x: Tensor, scale: Tensor, shift: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The wider one. The result takes the scale's type, which the input need not fit."""
    wide = np.promote_types(x.dtype, scale.dtype)
    return cast(b, x, wide), cast(b, scale, wide), shift and cast(b, shift, wide)


def statistics(
    b: Builder,
    x: Tensor,
    axis: int,
    epsilon: float,
    dtype: DType | None = None,
    *,
    centred: bool = True,
) -> list[Tensor]:
    """The mean that a normalisation subtracts, and the factor by which it then multiplies."""
    x, axes = at_least_float32(b, x), range(resolve_axis(axis, x.rank), x.rank)
    if centred:
        mean, variance = _moments(b, x, axes)
    else:
        variance = reduce(b, "mean", b.apply(square, x), axes, keep=True)
        mean = broadcast_to(b, constant(0, x.dtype), variance.shape)
    factor = b.apply(rsqrt, b.apply(add, variance, epsilon))
    return [cast(b, y, dtype or F32) for y in (mean, factor)]


@translates("InstanceNormalization")
def _instance_norm(
    b: Builder, x: Tensor, scale: Tensor, shift: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    return instance_norm(b, x, scale, shift, channel_axis=1, epsilon=epsilon)


@translates("GroupNormalization")
def _group_norm(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    call: Call,
) -> Tensor:
    if call.opset < 21 and num_groups > 0 and x.rank > 1:  # A value for each group, not channel.
        members = (1, x.shape[1] // num_groups)
        scale, shift = (tile(b, reshape(b, y, (num_groups, 1)), members) for y in (scale, shift))
    return group_norm(b, x, scale, shift, groups=num_groups, channel_axis=1, epsilon=epsilon)


@translates("LpNormalization")
def _lp_norm(b: Builder, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    b.check.that(p in (1, 2), f"p must be 1 or 2, not {p}")
    if p == 2:
        return l2_norm(b, x, [axis])
    total = reduce(b, "sum", b.apply(absolute, x), [axis], keep=True)
    return b.apply(Where(), b.apply(equal, total, 0), 0, b.apply(divide, x, total))


@translates("MeanVarianceNormalization")
def _standardize(
    b: Builder,
    x: Tensor,
    *,
    axes: Ints | None,
    epsilon: float = 1e-9,
    across_channels: bool = False,
    normalize_variance: bool = True,
) -> Tensor:
    """The last two attributes are those before opset 9."""
    wide = at_least_float32(b, x)
    usual = [axis for axis in range(x.rank)[:4] if axis != 1 or across_channels]
    mean, variance = _moments(b, wide, usual if axes is None else axes)
    y = b.apply(subtract, wide, mean)
    if normalize_variance:
        y = b.apply(divide, y, b.apply(add, b.apply(sqrt, variance), epsilon))
    return cast(b, y, x.dtype)


@translates("LRN")
def _local_response(
    b: Builder, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    b.check.that(x.rank > 1 and size > 0, f"a size of {size} does not fit the shape {x.shape}")
    last = at_least_float32(b, channels_last(b, x))
    # The channels become the one spatial axis of a pool.
    squares = reshape(b, b.apply(square, last), (-1, last.shape[-1], 1))
    padding = ((size - 1) // 2, size // 2)
    means = b.apply(AveragePool((Window(size, 1, 1, *padding),), (padding,)), squares)
    base = b.apply(add, b.apply(multiply, reshape(b, means, last.shape), alpha), bias)
    y = b.apply(multiply, last, raise_to(b, base, constant(-beta, last.dtype)))
    return channels_first(b, cast(b, y, x.dtype))
