"""Low-bit weights by int8 activations: an integer dot product for each run, then one scaling."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from lanewise.cpu.accumulators import Accumulators
from lanewise.cpu.prefetching import Fetch
from lanewise.cpu.product.low_bit.panels import EACH_BYTE, Panels, Run
from lanewise.cpu.product.low_bit.rounding import LARGEST, Rounded
from lanewise.graph.tensor import F32, I16, I32
from lanewise.lang import Array, Lanes, Size, Vec, convert, splat, target
from lanewise.lang.control import materialised
from lanewise.lang.dots import Dot, half_sums
from lanewise.lang.isa import isa


def integer_tile(
    rows: Sequence[Rounded[Array]],
    weights: Panels[Array],
    panel: Size,
    columns: Sequence[Lanes],
    dot: Dot,
    fetch: Fetch,
) -> Accumulators:
    """The products of these rows with some of a panel's columns."""
    sums = Accumulators.zeros(len(rows), len(columns))
    for number, runs in weights.runs(panel, columns, fetch):
        dots = _run_dots(rows, weights, number, runs, dot)
        for row, (x, own) in enumerate(zip(rows, dots, strict=True)):
            for column, (run, product) in enumerate(zip(runs, own, strict=True)):
                sums.add(row, column, convert(product, F32), run.scale * x.scales[number])
                if x.sums and (term := run.constant_term()) is not None:
                    sums.add(row, column, x.sums[number], term)
    return sums


def _run_dots(
    rows: Sequence[Rounded[Array]], weights: Panels[Array], number: Size, runs: list[Run], dot: Dot
) -> list[list[Vec]]:
    """For each row and vector of columns, the exact dot product over one run."""
    lanes, steps = target().lanes, weights.levels.quads
    starts = (x.starts[number].spread(lanes) if x.starts else splat(0, I32) for x in rows)
    dots = [[start] * len(runs) for start in starts]

    def operands(step: int) -> tuple[list[Vec], Iterator[Vec]]:
        levels = [weights.levels.quad(run.at, step, run.lanes) for run in runs]
        return levels, (x.quads[number * steps + step].spread(lanes) for x in rows)

    if not dot.in_pairs:
        for step in range(steps):
            levels, inputs = operands(step)
            for own, x in zip(dots, inputs, strict=True):
                # Only one operand of the instruction may be unsigned, and here it is the levels.
                pairs = ((quad, x) if dot.inputs.kind == "u" else (x, quad) for quad in levels)
                own[:] = [dot.add(total, *pair) for total, pair in zip(own, pairs, strict=True)]
        return dots

    # Sums stay in int16 for as many steps as is safe. Whole bytes would overflow at once, so they
    # are taken as two digits of four bits.
    digits, bits = ((0, 4), 4) if weights.bits == 8 else ((0,), weights.bits)
    together = np.iinfo(I16).max // (2 * LARGEST * (2**bits - 1))
    for shift, first in itertools.product(digits, range(0, steps, together)):
        halves = [[splat(0, I16, 2 * lanes)] * len(runs) for _ in rows]
        for step in range(first, min(first + together, steps)):
            levels, inputs = operands(step)
            if len(digits) > 1:
                levels = [quad >> shift & 15 * EACH_BYTE for quad in levels]
            for own, x in zip(halves, inputs, strict=True):
                own[:] = [
                    materialised(a + half_sums(b, x)) for a, b in zip(own, levels, strict=True)
                ]
        weight = splat(1 << shift, I16, 2 * lanes)
        for own, parts in zip(dots, halves, strict=True):
            own[:] = [isa().add_int16_dot(a, b, weight) for a, b in zip(own, parts, strict=True)]
    return dots
