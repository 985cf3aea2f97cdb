"""Block quantisation of activations: int8 from −127 to 127, with a scale for each run of them."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Generic

from lanewise.cpu.lowering import Plan
from lanewise.cpu.output import Memory
from lanewise.graph import View
from lanewise.graph.dims import product
from lanewise.graph.tensor import F32, I8, I32
from lanewise.lang import Array, Lanes, Size, Work, convert, kernel, select, target
from lanewise.lang.control import spans
from lanewise.lang.lanes import unrolled_vectors
from lanewise.lang.reductions import across_each, pairwise
from lanewise.lang.saturation import nearest_int32, saturate
from lanewise.lang.shuffles import join, lane
from lanewise.lang.vec import maximum

LARGEST = 127
#: `LARGEST` over anything less might overflow, so a run whose peak is below this becomes zeros.
_SMALLEST_PEAK = 2.0**-120


@dataclass(frozen=True)
class Rounded(Generic[Memory]):
    #: (…, row, quad) of int32, each of which is four int8.
    quads: Memory
    #: Each (…, row, run).
    scales: Memory
    #: What the weights' zero point adds to a run's integer dot product.
    starts: Memory | None
    #: The sum of a run's rounded numbers, which meets the weights' constant term.
    sums: Memory | None

    def at(self: Rounded[Array], *leading: Size) -> Rounded[Array]:
        starts, sums = (x and x.at(*leading) for x in (self.starts, self.sums))
        return Rounded(self.quads.at(*leading), self.scales.at(*leading), starts, sums)


def rounded(plan: Plan, x: View, run: int, zero_point: int, *, with_sums: bool) -> Rounded[View]:
    """Products of the same `x` share the step."""

    def build() -> Rounded[View]:
        *rows, depth = x.shape
        by_run = (*rows, depth // run)
        y = Rounded(
            View.fresh((*rows, depth // 4), I32),
            View.fresh(by_run, F32),
            View.fresh(by_run, I32) if zero_point else None,
            View.fresh(by_run, F32) if with_sums else None,
        )
        launch = round_runs(x=x, y=y, run=run, zero_point=zero_point)
        plan.run(launch, items=product(rows), cycles=4 * x.size // plan.target.lanes)
        return y

    return plan.shared((x, run, zero_point, with_sums), build)


@kernel
def round_runs(work: Work, x: Array, y: Rounded[Array], run: int, zero_point: int) -> None:
    """NaN or an infinity gives a scale that is not finite, and so spoils all its row's products."""
    for at in work.over(*x.shape[:-1]):
        row, out = x.at(*at), y.at(*at)
        for runs in spans(0, out.scales.shape[0], min(target().lanes, 8)):
            vectors = [unrolled_vectors(number * run, run) for number in runs]
            # As integers, magnitudes keep their order, and NaN is the largest.
            magnitudes = [[abs(row[lanes]).bits_as(I32) for lanes in own] for own in vectors]
            peaks = across_each(maximum, [pairwise(maximum, own) for own in magnitudes])
            peaks, these = peaks.bits_as(F32), Lanes(runs.start, runs.count, peaks.width)
            out.scales[these] = scales = peaks * (1 / LARGEST)
            factors, sums = select(peaks < _SMALLEST_PEAK, 0, LARGEST / peaks), []
            for index, (number, own) in enumerate(zip(runs, vectors, strict=True)):
                levels = [nearest_int32(row[lanes] * lane(factors, index)) for lanes in own]
                quads = saturate(join(levels), I8).bits_as(I32)
                out.quads[Lanes.whole(number * quads.width, quads.width)] = quads
                sums.append(pairwise(operator.add, levels))
            totals = across_each(operator.add, sums)
            if out.starts:
                out.starts[these] = totals * -zero_point
            if out.sums:
                out.sums[these] = convert(totals, F32) * scales
