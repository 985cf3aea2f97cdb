"""Lowers a transposed convolution to an ordinary one for each phase of its stride."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.cpu.product.floats import lower_conv
from lanewise.cpu.product.integers import has_integer_kernel, lower_integer_conv
from lanewise.graph import Dim, View
from lanewise.graph.backend import Tensors, on_floats
from lanewise.ops.convolution import Conv, ConvTranspose
from lanewise.ops.integer_products import IntegerConv, IntegerConvTranspose
from lanewise.ops.rounded import Rounding
from lanewise.ops.windows import Window

#: Each phase is a step of its own.
_MOST_PHASES = 1024


@dataclass(frozen=True)
class _Phase:
    """Every `stride`-th output of an axis from `first` on: a convolution with some of the taps."""

    first: int
    count: Dim
    stride: int
    window: Window
    #: The taps, in the order in which the convolution reads them. There may be none.
    tap_range: range

    def outputs(self, out: Output[View], axis: int) -> Output[View]:
        return out.each(lambda view: view.slice(axis, self.first, self.count, self.stride))

    def taps(self, filters: View, axis: int) -> View:
        taps = self.tap_range
        return filters.slice(axis, taps.start, max(len(taps), 1), taps.step)


def _has_kernel(op: ConvTranspose, inputs: Tensors, outputs: Tensors) -> bool:
    return _has_few_phases(op.windows) and on_floats(op, inputs, outputs)


@CPU.lowers(ConvTranspose, when=_has_kernel, takes_epilogue=True)
def lower_conv_transpose(
    op: ConvTranspose,
    plan: Plan,
    x: View,
    filters: View,
    bias: View | None = None,
    *,
    out: Output[View],
    rounding: Rounding | None = None,
) -> None:
    x, convolve = plan.dense(x, rows_only=True), partial(lower_conv, rounding=rounding)
    lengths = zip(op.windows, x.shape[1:-1], out.shape[1:-1], strict=True)
    *leading, across = [_phases_of(*axis) for axis in lengths]
    for phases in itertools.product(*leading):
        rows, taps = out, filters
        for axis, phase in enumerate(phases, 1):
            rows, taps = phase.outputs(rows, axis), phase.taps(taps, axis)
        windows = tuple(phase.window for phase in phases)
        if merged := _side_by_side(op, across, taps, bias, rows):
            convolve(Conv((*windows, across[0].window)), plan, x, *merged[1:], out=merged[0])
            continue
        for phase in across:
            part = phase.outputs(rows, x.rank - 2)
            if part.array.size != 0:
                conv = Conv((*windows, phase.window), op.groups)
                convolve(conv, plan, x, phase.taps(taps, x.rank - 2), bias, out=part)


def _side_by_side(
    op: ConvTranspose, phases: Sequence[_Phase], filters: View, bias: View | None, out: Output[View]
) -> tuple[Output[View], View, View | None] | None:
    """The phases along a row as more channels of one convolution, if they read alike."""
    given = [phase.taps(filters, filters.rank - 2) for phase in phases] + [bias] * bool(bias)
    arrays = [data for view in given if view and (data := view.data) is not None]
    if len(arrays) < len(given) or op.groups > 1 or len({x.window for x in phases}) > 1:
        return None
    joined = out.side_by_side(len(phases))
    if joined is None or out.array.size == 0:
        return None
    repeated = View.of(np.tile(arrays.pop(), len(phases))) if bias else None
    return joined, View.of(np.concatenate(arrays)), repeated


def _has_integer_kernel(op: IntegerConvTranspose, inputs: Tensors, outputs: Tensors) -> bool:
    steps = 1 if inputs[1].shape[-1] == 1 else op.groups
    return _has_few_phases(op.windows, steps) and has_integer_kernel(op, inputs, outputs)


@CPU.lowers(IntegerConvTranspose, when=_has_integer_kernel, takes_epilogue=True)
def lower_integer_conv_transpose(
    op: IntegerConvTranspose,
    plan: Plan,
    x: View,
    filters: View,
    zero: View,
    their_zero: View,
    *,
    out: Output[View],
) -> None:
    for phases in itertools.product(*map(_phases_of, op.windows, x.shape[1:], out.shape[1:])):
        part, taps = out, filters
        for axis, phase in enumerate(phases, 1):
            part, taps = phase.outputs(part, axis), phase.taps(taps, axis)
        if part.array.size != 0:
            conv = IntegerConv(tuple(phase.window for phase in phases), op.groups)
            lower_integer_conv(conv, plan, x, taps, zero, their_zero, out=part)


def _has_few_phases(windows: Sequence[Window], groups: int = 1) -> bool:
    return groups * math.prod(window.stride for window in windows) <= _MOST_PHASES


def _phases_of(window: Window, inputs: Dim, outputs: Dim) -> list[_Phase]:
    stride, dilation, before = window.stride, window.dilation, int(window.before)
    common = math.gcd(stride, dilation)
    phases = []
    for first in range(stride):
        count = (outputs - first + stride - 1) // stride
        taps = [t for t in range(window.size) if (first + before - t * dilation) % stride == 0]
        padding: Dim
        if taps:
            tap_range = range(taps[-1], taps[0] - 1, -stride // common)
            padding = (taps[-1] * dilation - first - before) // stride
        else:  # Only the bias reaches these outputs: a window that lies wholly in the padding.
            tap_range, padding = range(0), count
        own = Window(max(len(taps), 1), 1, dilation // common, padding)
        after = count - 1 + own.extent - inputs - padding
        phases.append(_Phase(first, count, stride, replace(own, after=after), tap_range))
    return phases
