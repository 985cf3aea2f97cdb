"""Small kernels on bytes: a table look-up, and the range that fits floats."""

from functools import partial

from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.graph import View
from lanewise.graph.backend import always
from lanewise.graph.dims import ceil_div, product
from lanewise.graph.tensor import U8
from lanewise.lang import Array, Running, Work, convert, kernel, target
from lanewise.lang.index import least
from lanewise.lang.isa import isa
from lanewise.lang.lanes import unrolled_vectors, vector_groups, vectors
from lanewise.lang.saturation import nearest_int32
from lanewise.lang.vec import clamp, is_nan, maximum, minimum, select
from lanewise.ops.dynamic_quantization import FitRange
from lanewise.ops.requantization import TABLE, LookUp

#: Bytes of a row in one item of work.
BLOCK = 16384


@kernel
def look_up_bytes(work: Work, x: Array, table: Array, y: Array) -> None:
    parts = [table[lanes] for lanes in unrolled_vectors(0, TABLE, isa().table_part())]
    *outer, length = x.shape
    blocks = ceil_div(length, BLOCK)
    for *row, block in work.over(*outer, blocks):
        start = block * BLOCK
        stop = length if blocks == 1 else least(start + BLOCK, length)
        for lanes in vectors(start, stop, width=target().vector_bytes):
            y[*row, lanes] = isa().look_up_bytes(parts, x[*row, lanes])


@kernel
def fit_ranges(work: Work, x: Array, scales: Array, zero_points: Array) -> None:
    """For each row of `x`, the scale and zero point that map it and 0 onto uint8."""
    for row in work.over(*scales.shape):
        picks = [partial(pick, nan=False) for pick in (minimum, maximum)]
        lows, highs = ([Running(pick, 0) for _ in range(4)] for pick in picks)
        for group in vector_groups(x.shape[-1], size=len(lows)):
            for lanes, *extremes in zip(group, lows, highs, strict=False):
                values = x[*row, lanes]
                for extreme in extremes:
                    extreme.take(values)
        for first, *others in (lows, highs):
            for other in others:
                first.take(other.value)
        low, high = lows[0].across_lanes(), highs[0].across_lanes()
        step = (high - low) / 255
        scales[row] = scale = select(step.equals(0), 1, step)
        zero = -low / scale
        zero_points[row] = convert(nearest_int32(clamp(select(is_nan(zero), 0, zero), 0, 255)), U8)


@CPU.lowers(FitRange, when=always)
def lower_fit_range(
    op: FitRange, plan: Plan, x: View, *, out: tuple[Output[View], Output[View]]
) -> None:
    scales, zero_points = (part.array for part in out)
    rows = x.shape[: x.rank - op.axes]
    shape = (*rows, product(x.shape[len(rows) :]))
    launch = fit_ranges(
        x=x.reshape(shape) or plan.dense(x).reshape(shape),
        scales=scales.reshape(rows),
        zero_points=zero_points.reshape(rows),
    )
    plan.run(launch, items=product(rows), cycles=x.size // plan.target.lanes)


@CPU.lowers(LookUp, when=always)
def lower_look_up(op: LookUp, plan: Plan, x: View, table: View, *, out: Output[View]) -> None:
    out, (x,) = out.merged_with(x, keep=0)
    launch = look_up_bytes(x=x.as_bits(), table=plan.dense(table).as_bits(), y=out.array.as_bits())
    items = product(x.shape[:-1]) * ceil_div(x.shape[-1], BLOCK)
    plan.run(launch, items=items, cycles=x.size // plan.target.lanes)
