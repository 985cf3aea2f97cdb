"""Softmax and the norms: statistics of a row, and then a pass that applies them."""

import numpy as np

from lanewise.gpu.kernels.reductions import folded, largest, mean
from lanewise.gpu.kernels.rows import Rows
from lanewise.gpu.lowering import GPU, Plan
from lanewise.gpu.wgsl.formulas import bits_of
from lanewise.gpu.wgsl.teams import SUM
from lanewise.graph import View
from lanewise.graph.destination import Destination
from lanewise.graph.dims import product
from lanewise.graph.tensor import F32
from lanewise.lang import Vec, math, maximum, select, sqrt
from lanewise.ops.normalization import Norm, Normalize
from lanewise.ops.softmax import Softmax

_HIDDEN = bits_of(-np.inf)

# WGSL's exp2 is within 3 + 2·|x| ULP, which is 1e-5 for any weight above 1e-12. Halving keeps the
# difference of two finite numbers finite.
_WEIGHT = f"""
fn weight(x: vec4u, peak: vec4u) -> vec4f {{
    let half = fma(floats(x), vec4f(0.5), floats(peak) * -0.5);
    let power = exp2(max(half, vec4f(-64.0)) * {2 / math.LN2});
    return select(power, vec4f(), x == vec4u({_HIDDEN}u));
}}

// A row whose peak is not finite is all NaN.
fn unless_spoilt(result: vec4u, peak: vec4u) -> vec4u {{
    return select(result, vec4u(NAN), (peak & vec4u(INFINITY)) == vec4u(INFINITY));
}}
"""


@GPU.lowers(Softmax, takes_epilogue=True)
def lower_softmax(op: Softmax, plan: Plan, x: View, *, out: Destination[View]) -> None:
    rows = Rows(op.name, plan, [x], out, [op.axis])
    rows.k.define(_WEIGHT)
    (_log_softmax if op.log else _softmax)(rows, largest(rows))
    rows.run()


def _softmax(rows: Rows, peak: str) -> None:
    k = rows.k
    total = k.var("vec4f()")
    for _, x in rows.values(_HIDDEN):
        k.do(f"{total} += weight({x}, {peak});")
    scale = k.let(f"1.0 / {rows.combined(total, SUM)}")
    for place, x in rows.values(_HIDDEN):
        rows.store(place, f"unless_spoilt(bits(weight({x}, {peak}) * {scale}), {peak})")


def _log_softmax(rows: Rows, peak: str) -> None:
    # The peak's own weight stays out of the sum, where it would round a small rest away.
    k = rows.k
    rest, peaks = k.var("vec4f()"), k.var("vec4f()")
    for _, x in rows.values(_HIDDEN):
        k.do(f"{rest} += select(weight({x}, {peak}), vec4f(), {x} == {peak});")
        k.do(f"{peaks} += vec4f({x} == {peak});")
    sums = (f"bits({rows.combined(total, SUM)})" for total in (rest, peaks))
    logarithm = k.apply(lambda a, b: math.log1p(a + (b - 1)), *((total, F32) for total in sums))
    for place, x in rows.values(_HIDDEN):
        shifted = k.apply(_less_both, (x, F32), (peak, F32), (logarithm, F32))
        rows.store(place, f"unless_spoilt({shifted}, {peak})")


def _less_both(x: Vec, first: Vec, second: Vec) -> Vec:
    return x - first - second


@GPU.lowers(Normalize, takes_epilogue=True)
def lower_normalize(op: Normalize, plan: Plan, x: View, *, out: Destination[View]) -> None:
    def scale_of(spread: Vec) -> Vec:
        if op.norm is not Norm.L2:
            return math.rsqrt(spread + op.epsilon)
        length = maximum(sqrt(spread), op.epsilon)
        return select(length.equals(0), 0, 1 / length)

    rows = Rows(op.name, plan, [x], out, op.axes)
    k, count = rows.k, int(product(x.shape[axis] for axis in op.axes))
    centre = mean(rows, folded(rows), count) if op.norm is Norm.STANDARD else "vec4f()"
    squares = k.var("vec4f()")
    for place, value in rows.values(fill=0):
        apart = k.let(f"select(vec4f(), floats({value}) - {centre}, {rows.lanes_inside(place)})")
        k.do(f"{squares} = fma({apart}, {apart}, {squares});")
    spread = rows.combined(squares, SUM)
    spread = spread if op.norm is Norm.L2 else mean(rows, spread, count)
    scale = k.apply(scale_of, (f"bits({spread})", F32))
    for place, value in rows.values(fill=0):
        rows.store(place, f"bits((floats({value}) - {centre}) * floats({scale}))")
    rows.run()
