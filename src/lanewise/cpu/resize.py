"""Nearest and linear resizing."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.graph import View
from lanewise.graph.backend import Tensors
from lanewise.graph.dims import product
from lanewise.graph.tensor import F16, F32
from lanewise.lang import Array, Lanes, Size, Vec, Work, fma, kernel
from lanewise.lang.control import loop
from lanewise.lang.index import least, most
from lanewise.ops.resize import Resize
from lanewise.ops.resize_positions import Between, FloatSampling, Sampling

_LONGEST_PERIOD = 8


@kernel
def resize(
    work: Work,
    x: Array,
    y: Output[Array],
    samplings: tuple[Sampling | FloatSampling, ...],
    is_linear: bool,
) -> None:
    def sample(axes: Sequence[Between], inner: tuple[Size | Lanes, ...], image: Size) -> Vec:
        if not axes:
            return x.load((image, *inner), unchanging=True)
        *outer, (below, above, weight) = axes
        low = sample(outer, (below, *inner), image)
        if not is_linear:
            return low
        # Two weights that add up to exactly 1 leave a flat region of whole numbers as it is.
        rest = 1 - weight if isinstance(weight, Vec) else float(1 - F32.type(weight))
        return fma(sample(outer, (above, *inner), image), 1 - rest, low * rest)

    for image, *row in work.over(*y.shape[:-2]):
        outer = [s.between(at, n) for s, at, n in zip(samplings, row, x.shape[1:], strict=False)]
        for group in _groups(samplings[-1], x.shape[-2]):
            for lanes in x.vectors():
                for column, between in group:
                    y[image, *row, column, lanes] = sample([*outer, between], (lanes,), image)


def _groups(
    sampling: Sampling | FloatSampling, length: Size
) -> Iterator[list[tuple[Size, Between]]]:
    """Loops over the outputs: a whole period at a time if that is short, since its weights
    are then constants and its outputs share their neighbours."""
    period = 0
    if isinstance(sampling, Sampling) and all(
        isinstance(term, int) for term in (sampling.step, sampling.offset, sampling.divisor)
    ):
        period = sampling.divisor // max(math.gcd(sampling.step, sampling.divisor), 1)
    if not 0 < period <= _LONGEST_PERIOD or sampling.count % period != 0:
        yield from ([(output, sampling.between(output, length))] for output in loop(sampling.count))
        return
    assert isinstance(sampling, Sampling)
    for number in loop(sampling.count // period):
        first = number * (period * sampling.step // sampling.divisor)
        group = []
        for phase in range(period):
            ahead, past = divmod(phase * sampling.step + sampling.offset, sampling.divisor)
            below, above = (least(most(first + ahead + n, 0), length - 1) for n in (0, past > 0))
            weight = past / sampling.divisor or 0.5
            group.append((number * period + phase, Between(below, above, weight)))
        yield group


def _has_kernel(op: Resize, inputs: Tensors, outputs: Tensors) -> bool:
    return op.mode == "nearest" or inputs[0].dtype in (F16, F32)


@CPU.lowers(Resize, when=_has_kernel, takes_epilogue=True, row_windows=lambda op, x: [None])
def lower_resize(op: Resize, plan: Plan, x: View, *, out: Output[View]) -> None:
    x, is_linear = plan.dense(x, rows_only=True), op.mode == "linear"
    samplings = tuple(s.reduced() for s in op.samplings)
    launch = resize(x=x, y=out, samplings=samplings, is_linear=is_linear)
    cycles = product(out.shape[:-1]) * (4 + 3 * out.shape[-1] // plan.target.lanes)
    plan.run(launch, items=product(out.shape[:-2]), cycles=cycles)
