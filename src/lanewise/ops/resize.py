"""Nearest and linear resizing of the spatial axes, channels-last."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from lanewise.graph import Checks, Dim, NDArray, Op, Tensor
from lanewise.graph.dims import is_fixed
from lanewise.graph.tensor import F32, F64, I64
from lanewise.ops.resize_positions import FloatSampling, Sampling

#: Up to this many outputs, two ways of placing them are compared one by one.
_MOST_COMPARED = 1 << 20


@dataclass(frozen=True)
class Resize(Op):
    """`nearest` takes the element at or below each position, and `linear` blends two.

    Positions outside the input are moved to its edge.
    """

    samplings: tuple[Sampling | FloatSampling, ...]
    mode: Literal["nearest", "linear"]

    def infer(self, check: Checks, x: Tensor) -> Tensor:
        axes = len(self.samplings)
        fits = axes > 0 and x.rank == axes + 2
        check.that(fits, f"the input must be (batch, {axes} axes, channels), but is {x.shape}")
        for size, sampling in zip(x.shape[1:-1], self.samplings, strict=True):
            if sampling.count == 0:
                continue
            check.at_least(size, 1, "each resized axis")
            exact = sampling if isinstance(sampling, Sampling) else _unrounded(sampling)
            reach = (exact.step * (exact.count + 1), exact.offset, exact.divisor * size)
            is_held = all(abs(n) < 2**61 for n in reach if isinstance(n, int))
            check.that(is_held, "the scale is too extreme to give positions in 64 bits")
            check.at_least(exact.divisor, 1, "each divisor")
        dtype = check.same_type(x, kinds="f" if self.mode == "linear" else "fiub")
        return Tensor((x.shape[0], *(s.count for s in self.samplings), x.shape[-1]), dtype)

    def reference(self, x: NDArray) -> NDArray:
        for axis, s in enumerate(self.samplings, 1):
            if self.mode == "nearest" or isinstance(s, FloatSampling):
                x = x.take(nearest_indices(s, x.shape[axis]), axis)
                continue
            below, rest = _positions(s, x.shape[axis])
            low, high = (x.take(at, axis).astype(F64) for at in (below, below + (rest > 0)))
            weight = np.where(rest, rest / s.divisor, 0.5).reshape(-1, *[1] * (x.ndim - 1 - axis))
            x = np.where(low == high, low, low * (1 - weight) + high * weight)
        return x


def simplest(sampling: FloatSampling, length: Dim) -> Sampling | FloatSampling:
    """In whole numbers where those pick the same elements, since they make a faster kernel."""
    exact, quotients = _unrounded(sampling), (sampling.times, sampling.over)
    if not is_fixed((length, sampling.count, *sampling.times, *sampling.over)):
        # A constant number of 64ths is held exactly.
        is_same = all(
            b != 0 and isinstance(n := 64 * a // b, int) and n * b == 64 * a for a, b in quotients
        )
    elif exact.divisor > 0 and 0 < sampling.count <= _MOST_COMPARED and exact.step < 2**40:
        is_same = np.array_equal(
            nearest_indices(exact, int(length)), nearest_indices(sampling, int(length))
        )
    else:
        is_same = False
    return exact if is_same else sampling


def nearest_indices(s: Sampling | FloatSampling, length: int) -> NDArray:
    if isinstance(s, Sampling):
        return _positions(s, length)[0]
    with np.errstate(all="ignore"):
        times, over = (np.float32(a) / np.float32(b) for a, b in (s.times, s.over))
        places = (np.arange(s.count).astype(F32) + s.shift) * times / over - s.back
    below, fraction = np.divmod(places, 1)
    return np.asarray(np.clip(below + (fraction > s.threshold), 0, length - 1), I64)


def _positions(s: Sampling, length: int) -> tuple[NDArray, NDArray]:
    """The element at or below each position, and the numerator of what is left."""
    scaled = np.clip(np.arange(s.count) * s.step + s.offset, 0, (length - 1) * s.divisor)
    return np.divmod(scaled, s.divisor)


def _unrounded(s: FloatSampling) -> Sampling:
    step, divisor = s.times[0] * s.over[1], s.times[1] * s.over[0]
    offset = int(2 * s.shift) * step - int(2 * s.back) * divisor
    exact = Sampling(s.count, 2 * step, offset, 2 * divisor)
    if s.threshold == 0:
        return replace(exact, offset=exact.offset + exact.divisor - 1)
    return exact if s.threshold == 1 else exact.rounded(ties_up=s.threshold < 0.5)
