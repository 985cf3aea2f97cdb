"""Depthwise convolution and pooling: a thread walks one window, over four channels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lanewise.gpu.lowering import GPU, Plan
from lanewise.gpu.wgsl.formulas import bits_of
from lanewise.gpu.wgsl.memory import Array, Output, in_vectors, vector_at
from lanewise.gpu.wgsl.shader import Shader, every, literal
from lanewise.graph import Dim, View
from lanewise.graph.destination import Destination
from lanewise.graph.dims import ceil_div, product
from lanewise.ops.pooling import AveragePool, MaxPool
from lanewise.ops.windows import Window

_THREADS = 64
_UNROLLED_TAPS = 25


class Pixels:
    """A kernel in which each thread makes one vector of an image."""

    def __init__(self, name: str, out: Destination[View]) -> None:
        self.k = k = Shader(name, _THREADS)
        self._out, self._count = out, int(product(in_vectors(out.shape)))
        index = k.let(f"group * {_THREADS}u + thread")
        k.do(f"if ({index} >= {self._count}u) {{ return; }}")
        self.image, *self.pixel, self.channel = self._position = vector_at(k, index, out.shape)
        self._y = Output(k, out)
        self._operands = self._y.operands(self._position)

    def taps(
        self, x: View, windows: Sequence[Window], fill: int
    ) -> Iterator[tuple[list[str], str]]:
        """Loops over the window, and gives each tap with its input."""
        k, source, sizes = self.k, Array(self.k, x), [window.size for window in windows]
        for number in k.loop(int(product(sizes)), _UNROLLED_TAPS):
            taps = k.unravel(number, sizes)
            read, inside = sources(k, windows, self.pixel, taps, x.shape[1:-1])
            yield taps, source.load([self.image, *read, self.channel], inside, fill)

    def run(self, plan: Plan, value: str) -> None:
        self._y.store(self._position, value, "true", self._operands)
        plan.run(self.k.finished(self._out.array.buffer, ceil_div(self._count, _THREADS)))


def sources(
    k: Shader,
    windows: Sequence[Window],
    pixel: Sequence[str],
    taps: Sequence[str],
    lengths: Sequence[Dim],
    is_transposed: bool = False,
) -> tuple[list[str], str]:
    """The pixel of the input that these taps read, and whether there is one."""
    read, tests = [], []
    for w, at, tap, length in zip(windows, pixel, taps, lengths, strict=True):
        if is_transposed:
            reach = k.let(f"{at} + {literal(w.before)} - {tap} * {w.dilation}u")
            read.append(k.let(f"{reach} / {w.stride}u"))
            tests += [f"{reach} % {w.stride}u == 0u", f"{reach} < {literal(length * w.stride)}"]
            continue
        read.append(k.let(f"{at} * {w.stride}u + {tap} * {w.dilation}u - {literal(w.before)}"))
        if w.is_padded:
            tests.append(f"{read[-1]} < {length}u")
    return read, k.let(every(*tests)) if tests else "true"


def run_depthwise(
    plan: Plan,
    x: View,
    weights: View,
    bias: Sequence[View],
    out: Destination[View],
    windows: Sequence[Window],
) -> None:
    """The weights are (*taps, channels)."""
    pixels = Pixels("depthwise", out)
    k, channel = pixels.k, pixels.channel
    filters = Array(k, weights)
    total = k.var(f"floats({Array(k, bias[0]).load([channel])})" if bias else "vec4f()")
    for taps, value in pixels.taps(x, windows, fill=0):
        k.do(f"{total} = fma(floats({value}), floats({filters.load([*taps, channel])}), {total});")
    pixels.run(plan, f"bits({total})")


@GPU.lowers(MaxPool, takes_epilogue=True, takes_short_operands=lambda op: True)
def lower_max_pool(op: MaxPool, plan: Plan, x: View, *, out: Destination[View]) -> None:
    pixels = Pixels(op.name, out)
    key = pixels.k.var("vec4u()")
    for _, value in pixels.taps(x, _trimmed(op.windows, x), fill=bits_of(-np.inf)):
        pixels.k.do(f"{key} = max({key}, to_key({value}));")
    pixels.run(plan, f"from_key({key})")


@GPU.lowers(AveragePool, takes_epilogue=True)
def lower_average_pool(op: AveragePool, plan: Plan, x: View, *, out: Destination[View]) -> None:
    pixels = Pixels(op.name, out)
    k = pixels.k
    total = k.var("vec4f()")
    for _, value in pixels.taps(x, _trimmed(op.windows, x), fill=0):
        k.do(f"{total} += floats({value});")
    counted = op.counted or [(0, 0)] * len(op.windows)
    counts = []
    for w, at, length, (before, after) in zip(
        op.windows, pixels.pixel, x.shape[1:], counted, strict=False
    ):
        first = k.let(f"i32({at}) * {w.stride} - ({w.before})")
        low, high = (
            f"min((max({end} - {first}, 0) + {w.dilation - 1}) / {w.dilation}, {w.size})"
            for end in (-before, length + after)
        )
        counts.append(f"f32(max({high} - {low}, 1))")
    pixels.run(plan, f"bits({total} / ({' * '.join(counts)}))")


def _trimmed(windows: Sequence[Window], x: View) -> list[Window]:
    """Without the taps at each end that read only padding, of which there may be millions."""
    trimmed = []
    for w, length in zip(windows, x.shape[1:], strict=False):
        first = max((w.before - (w.outputs(length) - 1) * w.stride) // w.dilation, 0)
        size = max(min(ceil_div(length + w.before, w.dilation), w.size) - first, 1)
        first = min(first, w.size - size)
        trimmed.append(replace(w, size=size, before=w.before - first * w.dilation, after=1))
    return trimmed
