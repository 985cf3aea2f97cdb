"""Nearest and linear resizing, from a table of neighbours and weights for each axis."""

from collections.abc import Sequence

import numpy as np

from lanewise.gpu.kernels.windows import Pixels
from lanewise.gpu.lowering import GPU, Plan
from lanewise.gpu.wgsl.memory import Array
from lanewise.graph import NDArray, View
from lanewise.graph.destination import Destination
from lanewise.graph.tensor import F32, U32
from lanewise.ops.resize import Resize, nearest_indices
from lanewise.ops.resize_positions import FloatSampling, Sampling


@GPU.lowers(Resize, takes_epilogue=True)
def lower_resize(op: Resize, plan: Plan, x: View, *, out: Destination[View]) -> None:
    pixels = Pixels(op.name, out)
    k, source = pixels.k, Array(pixels.k, x)

    def sample(axes: Sequence[str], inner: Sequence[str]) -> str:
        if not axes:
            return source.load([pixels.image, *inner, pixels.channel])
        *outer, entry = axes
        low = sample(outer, [f"{entry}.x", *inner])
        if op.mode == "nearest":
            return low
        high, weights = sample(outer, [f"{entry}.y", *inner]), f"floats({entry})"
        return k.let(f"bits(floats({low}) * {weights}.z + floats({high}) * {weights}.w)")

    tables = (View.of(_table(s, int(n))) for s, n in zip(op.samplings, x.shape[1:], strict=False))
    entries = [
        Array(k, y).load([at, k.let("0u")]) for y, at in zip(tables, pixels.pixel, strict=True)
    ]
    pixels.run(plan, sample(entries, []))


def _table(s: Sampling | FloatSampling, length: int) -> NDArray:
    """For each output: the elements below and above it, and the bits of their weights.

    A position on an element takes half of it twice, since a weight of 0 would spoil an infinity.
    """
    if isinstance(s, FloatSampling):
        below, past = nearest_indices(s, length), np.zeros(s.count)
    else:
        scaled = (np.arange(s.count) * s.step + s.offset).clip(0, (length - 1) * s.divisor)
        below, past = scaled // s.divisor, scaled % s.divisor / s.divisor
    # Two weights that add up to exactly 1 leave a flat region of whole numbers as it is.
    rest = np.where(past > 0, 1 - past, 0.5).astype(F32)
    return np.stack([below, below + (past > 0), rest.view(U32), (1 - rest).view(U32)], 1).astype(
        U32
    )
