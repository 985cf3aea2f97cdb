"""Reading channels-last images between their pixels: grid sampling and RoI align."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from lanewise.base import limits
from lanewise.base.errors import ArgumentError
from lanewise.graph import Checks, NDArray, Op, Tensor
from lanewise.graph.tensor import BOOL, F32, F64, I64

#: A position beyond this is outside any image, and is not followed further.
_FARTHEST = 2.0**52
#: Along one side of a bin.
MOST_SAMPLES = 1 << 16


class _Tap(NamedTuple):
    """Along one axis: a pixel for each sample, its weight, and whether it is in the image."""

    pixel: NDArray
    weight: NDArray
    inside: NDArray


def _terms(pixels: NDArray, image: NDArray, axes: Sequence[Sequence[_Tap]]) -> Iterator[NDArray]:
    """The weighted pixels, for each way to take one tap from every axis."""
    for taps in itertools.product(*axes):
        values = pixels[(image, *(tap.pixel for tap in taps))]
        weight, inside = np.ones((), F64), np.ones((), BOOL)
        for tap in taps:
            weight, inside = weight * tap.weight, inside & tap.inside
        values[~inside] = 0  # Not by a weight of 0, which would let a NaN through.
        yield values * weight[..., None]


@dataclass(frozen=True)
class GridSample(Op):
    """`(x, points)`: x (batch, *sizes, channels) at points (batch, count, axes).

    A point's coordinates are from the last axis to the first, and −1 to 1 span the image.
    """

    mode: Literal["nearest", "linear", "cubic"] = "linear"
    padding: Literal["zeros", "border", "reflection"] = "zeros"
    #: Whether −1 and 1 are the centres of the outer pixels, and not their edges.
    align_corners: bool = False
    #: Whether coordinates count pixels instead.
    in_pixels: bool = False

    def infer(self, check: Checks, x: Tensor, grid: Tensor) -> Tensor:
        fits = x.rank > 2 and grid.rank == 3
        check.that(fits, f"{grid.shape} are not points in images of shape {x.shape}")
        check.equal(grid.shape[-1], x.rank - 2, "the grid's coordinates and the image's axes")
        check.same_type(grid, kinds="f")
        batch = check.equal(x.shape[0], grid.shape[0], "the batches of the images and the grid")
        for size in x.shape[1:-1]:
            check.at_least(size, 1, "each size of the image")
        return Tensor((batch, grid.shape[1], x.shape[-1]), check.same_type(x, kinds="biufc"))

    def reference(self, x: NDArray, grid: NDArray) -> NDArray:
        # In float32, as the formats' runtimes have it: it decides which pixel is the nearest.
        points = np.moveaxis(grid.astype(np.promote_types(grid.dtype, F32)), -1, 0)[::-1]
        axes = [*map(self._taps, points, x.shape[1:-1])]
        image = np.arange(len(x))[:, None]
        return np.asarray(sum(_terms(x, image, axes)))

    def _taps(self, coordinate: NDArray, size: int) -> list[_Tap]:
        # ONNX Runtime takes what is not a finite number for −1, or in pixels for a point outside.
        if self.in_pixels:
            at, instead = coordinate, -2.0
        elif self.align_corners:
            at, instead = (coordinate + 1) / 2 * (size - 1), 0.0
        else:
            at, instead = ((coordinate + 1) * size - 1) / 2, -0.5
        at = np.where(np.isfinite(coordinate), at, instead)
        at = np.clip(at.astype(F64), -_FARTHEST, _FARTHEST)
        first = np.rint(at) if self.mode == "nearest" else np.floor(at)
        t = at - first
        if self.mode == "cubic":
            weights = {offset: _cubic(abs(t - offset)) for offset in (-1, 0, 1, 2)}
        else:
            weights = {0: 1 - t, 1: t} if self.mode == "linear" else {0: np.ones_like(t)}
        return [self._tap(first.astype(I64) + offset, w, size) for offset, w in weights.items()]

    def _tap(self, index: NDArray, weight: NDArray, size: int) -> _Tap:
        if self.padding == "reflection":
            period = max(2 * (size - self.align_corners), 1)
            index = index % period
            index = np.where(index < size, index, period - index - (not self.align_corners))
        nearest = np.clip(index, 0, size - 1)
        return _Tap(nearest, weight, (nearest == index) | (self.padding != "zeros"))


def _cubic(distance: NDArray, a: float = -0.75) -> NDArray:
    """Keys' kernel, for distances up to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return np.asarray(np.where(distance <= 1, near, a * (distance - 1) * (distance - 2) ** 2))


@dataclass(frozen=True)
class RoiAlign(Op):
    """`(x, boxes, images)`: each box (left, top, right, bottom) of its image, cut into `bins`.

    A bin is the mean of a grid of bilinear samples, or for "max" the largest of all their terms.
    """

    bins: tuple[int, int]
    mode: Literal["mean", "max"] = "mean"
    #: Samples along each side of a bin. 0 is one for each pixel.
    samples: int = 0
    #: From the boxes' units to pixels.
    scale: float = 1.0
    #: Whether pixels' centres are at halves. If not, a box is also at least one pixel wide.
    half_pixel: bool = True

    def infer(self, check: Checks, x: Tensor, boxes: Tensor, images: Tensor) -> Tensor:
        check.that(x.rank == 4, f"the shape {x.shape} is not that of images")
        check.that(images.rank == 1, f"the boxes' images must be a list, not {images.shape}")
        count, _ = check.same_shape(boxes.shape, (images.size, 4), "the boxes' shapes")
        check.that(min(self.bins) > 0, f"a box can't have {self.bins} bins")
        is_possible = 0 <= self.samples <= MOST_SAMPLES
        check.that(is_possible, f"a bin can't have {self.samples} samples a side")
        limits.require_tensor((*self.bins, self.samples, self.samples), F64.itemsize)
        check.same_type(images, kinds="iu")
        return Tensor((count, *self.bins, x.shape[-1]), check.same_type(x, boxes, kinds="f"))

    def reference(self, x: NDArray, boxes: NDArray, images: NDArray) -> NDArray:
        if np.any((images < 0) | (images >= len(x))):
            raise ArgumentError(f"a box names an image outside the batch of {len(x)}")
        # In float32, as the formats' runtimes have it: it decides the number of samples.
        corners = boxes.astype(np.promote_types(boxes.dtype, F32)) * self.scale
        corners = corners.reshape(-1, 2, 2)[..., ::-1] - (0.5 if self.half_pixel else 0.0)
        if not np.isfinite(corners).all():
            raise ArgumentError("a box has a corner that is not a finite number")
        y = np.zeros((len(boxes), *self.bins, x.shape[-1]))
        for at, (start, end) in enumerate(corners):
            sides = end - start if self.half_pixel else np.maximum(end - start, 1)
            steps = sides / np.array(self.bins, sides.dtype)
            counts = [self.samples or int(np.ceil(step)) for step in steps]
            if min(counts) > 0 and x.size:
                limits.require_tensor((*self.bins, *counts, x.shape[-1]), F64.itemsize)
                rows, columns = map(_bin_samples, start, steps, self.bins, counts)
                y[at] = self._pooled(x, images[at], rows[..., None, None], columns)
        return y

    def _pooled(self, x: NDArray, image: NDArray, rows: NDArray, columns: NDArray) -> NDArray:
        terms = _terms(x, image, [*map(_clamped_taps, (rows, columns), x.shape[1:3])])
        if self.mode == "max":
            return np.asarray(np.max([term.max((1, 3)) for term in terms], 0))
        return np.asarray(sum(term.mean((1, 3)) for term in terms))


def _bin_samples(start: NDArray, step: NDArray, bins: int, count: int) -> NDArray:
    """Positions of shape (bins, count)."""
    starts = start + np.arange(bins, dtype=step.dtype)[:, None] * step
    return np.asarray(starts + (np.arange(count, dtype=step.dtype) + 0.5) * step / count)


def _clamped_taps(at: NDArray, size: int) -> list[_Tap]:
    """The outer pixels reach one pixel further."""
    inside, at = (at >= -1) & (at <= size), np.clip(at, 0, size - 1).astype(F64)
    first = at.astype(I64)
    second = np.minimum(first + 1, size - 1)
    return [_Tap(first, 1 - (at - first), inside), _Tap(second, at - first, inside)]
