"""Grid sampling. The pixels and weights of a vector of points are worked out together, and then
each point blends whole vectors of channels, so that nothing is gathered lane by lane."""

import itertools
import operator
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.graph import View
from lanewise.graph.backend import Tensors, on_floats
from lanewise.graph.dims import bounds, ceil_div, product, typical
from lanewise.graph.tensor import F32, F64, I32, I64
from lanewise.lang import Array, Lanes, Size, Var, Vec, Work, as_scalar, convert, kernel, target
from lanewise.lang.control import either, loop
from lanewise.lang.gathers import load_cells
from lanewise.lang.index import as_index, least
from lanewise.lang.vec import clamp, floor, fma, round_even, select, splat
from lanewise.ops.sampling import GridSample

_OFFSETS = {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}
_MOST_TAPS = 64
#: Float64 holds every whole number up to twice this.
_FARTHEST = 2.0**52


class _Tap(NamedTuple):
    """For a vector of points: a pixel's offset in bytes, its weight, and whether it is there."""

    offset: Vec
    weight: Vec
    inside: Vec


@kernel
def grid_sample(
    work: Work, op: GridSample, x: Array, points: Array, y: Output[Array], width: int
) -> None:
    """An item is a vector of one image's points."""
    images, count, axes = points.shape
    assert isinstance(axes, int)
    lanes, taps = target().lanes, len(_OFFSETS[op.mode]) ** axes
    offsets, weights, masks = (Array.on_stack((taps, lanes), dtype) for dtype in (I64, F32, I32))
    for image, block in work.over(images, ceil_div(count, lanes)):
        first = block * lanes
        own = Lanes(first, lanes if count % lanes == 0 else least(count - first, lanes), lanes)
        strides = (stride * x.dtype.itemsize for stride in x.strides[1:-1])
        coordinates = _coordinates(points.at(image), own, range(axes))[::-1]
        along = map(partial(_taps, op), coordinates, x.shape[1:-1], strides)
        for number, parts in enumerate(itertools.product(*along)):
            offset, weight, inside = zip(*parts, strict=True)
            offsets[number, Lanes.whole()] = reduce(operator.add, offset)
            weights[number, Lanes.whole()] = reduce(operator.mul, weight)
            masks[number, Lanes.whole()] = -convert(reduce(operator.and_, inside), I32)

        corner = x.at(image, *[0] * axes)
        for point in loop(own.count):
            pixels = [
                replace(corner, offset=corner.offset + as_index(offsets[tap, point]))
                for tap in range(taps)
            ]
            for channels in corner.vectors(width):
                total = splat(-0.0, F32, width)
                for tap, pixel in enumerate(pixels):
                    value = pixel[channels]
                    if op.padding == "zeros":  # A weight of 0 would let a NaN through.
                        value = (value.bits_as(I32) & masks[tap, point]).bits_as(F32)
                    total = fma(value, weights[tap, point], total)
                y[image, first + point, channels] = total


def _coordinates(points: Array, own: Lanes, axes: range) -> list[Vec]:
    """A vector for each axis. Those of a whole vector of points are shuffled, and not gathered."""
    vectors = [Var(splat(0)) for _ in axes]
    with either(own.count < own.width) as otherwise:
        for axis in axes:
            vectors[axis].value = points[own, axis]
        otherwise()
        block = points.at(slice(own.start, own.start + own.width))
        for axis in axes:
            cells = [(point, axis) for point in range(own.width)]
            vectors[axis].value = load_cells(block, cells, own.width)
    return [vector.value for vector in vectors]


def _taps(op: GridSample, coordinate: Vec, size: Size, stride: Size) -> list[_Tap]:
    at = _position(op, coordinate, size)
    first = round_even(at) if op.mode == "nearest" else floor(at)
    length, t = convert(as_scalar(size), F64), at - first
    taps = []
    for offset in _OFFSETS[op.mode]:
        index = convert(first, F64) + offset
        if op.padding == "reflection":
            index = _reflected(index, length, op.align_corners)
        nearest = clamp(index, 0, length - 1)
        weight = _cubic(abs(t - offset), offset in (0, 1)) if op.mode == "cubic" else t
        if op.mode != "cubic" and offset == 0:
            weight = 1 - t if op.mode == "linear" else splat(1)
        taps.append(_Tap(convert(nearest, I64) * as_scalar(stride), weight, nearest.equals(index)))
    return taps


def _position(op: GridSample, coordinate: Vec, size: Size) -> Vec:
    """In pixels. Each operation rounds as the reference's does."""
    length = convert(as_scalar(size), F32)
    if op.in_pixels:
        at, instead = coordinate, -2.0
    elif op.align_corners:
        at, instead = (coordinate + 1) * 0.5 * (length - 1), 0.0
    else:
        at, instead = ((coordinate + 1) * length - 1) * 0.5, -0.5
    return select(abs(coordinate) < float("inf"), clamp(at, -_FARTHEST, _FARTHEST), instead)


def _reflected(index: Vec, length: Vec, align_corners: bool) -> Vec:
    period = 2 * (length - 1) if align_corners else 2 * length
    period = select(period > 0, period, 1)
    index = index - floor(index / period) * period
    return select(index < length, index, period - index - (not align_corners))


def _cubic(d: Vec, is_near: bool) -> Vec:
    """Keys' kernel with a = −0.75, for a distance up to 1, or else from 1 to 2."""
    return fma(fma(d, 1.25, -2.25), d * d, 1) if is_near else -0.75 * (d - 1) * (d - 2) * (d - 2)


def _has_kernel(op: GridSample, inputs: Tensors, outputs: Tensors) -> bool:
    taps = len(_OFFSETS[op.mode]) ** (inputs[0].rank - 2)
    return on_floats(op, inputs, outputs) and taps <= _MOST_TAPS


@CPU.lowers(GridSample, when=_has_kernel, takes_epilogue=True)
def lower_grid_sample(
    op: GridSample, plan: Plan, x: View, points: View, *, out: Output[View]
) -> None:
    images, count, channels = out.shape
    lanes, taps = plan.target.lanes, len(_OFFSETS[op.mode]) ** (x.rank - 2)
    # To gather a channel takes several times as long as to transpose it.
    if 4 * taps * typical(count) > typical(product(x.shape[1:-1])):
        x = plan.dense(x, rows_only=True)
    width = min(1 << int(bounds(channels)[1] - 1).bit_length(), lanes)
    launch = grid_sample(op=op, x=x, points=points, y=out, width=width)
    cycles = images * count * taps * (3 + 2 * channels // lanes)
    plan.run(launch, items=images * ceil_div(count, lanes), cycles=cycles)
