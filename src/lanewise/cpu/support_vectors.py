"""Kernels for support vector machines: squared distances, and pairwise coupling."""

from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.graph import View
from lanewise.graph.tensor import F32
from lanewise.lang import Array, IndexVar, Lanes, Size, Var, Vec, Work, kernel, splat
from lanewise.lang.control import forever, loop, spans
from lanewise.lang.index import least
from lanewise.lang.lanes import vector_groups, vectors
from lanewise.lang.shuffles import any_lane
from lanewise.lang.vec import fma, maximum, select
from lanewise.ops.support_vectors import MOST_ROUNDS, SETTLED, PairwiseCoupling, SquaredDistances

#: The register tile: rows, by vectors of columns.
_ROWS, _VECTORS = 2, 4


@kernel
def squared_distances(work: Work, x: Array, points: Array, y: Output[Array]) -> None:
    """`points` has one in each column."""
    for group in vector_groups(points.shape[1], size=_VECTORS):
        for rows in spans(work.start, work.stop, _ROWS):
            places = [(row, lanes) for row in rows for lanes in group]
            sums = [Var(splat(0)) for _ in places]
            for feature in loop(x.shape[1]):
                for total, (row, lanes) in zip(sums, places, strict=True):
                    gap = points.load((feature, lanes), unchanging=True) - x[row, feature]
                    total.value = fma(gap, gap, total.value)
            for total, place in zip(sums, places, strict=True):
                y[place] = total.value


@CPU.lowers(SquaredDistances, takes_epilogue=True)
def lower_distances(
    op: SquaredDistances, plan: Plan, x: View, points: View, *, out: Output[View]
) -> None:
    launch = squared_distances(x=x, points=plan.dense(points.transpose((1, 0))), y=out)
    cycles = x.shape[0] * points.size // plan.target.lanes
    plan.run(launch, items=x.shape[0], cycles=cycles, grain=_ROWS)


@kernel
def couple(work: Work, chances: Array, q: Array, p: Array, qp: Array, y: Output[Array]) -> None:
    """Each lane has a row, and an item is a vector of them. The names are the definition's."""
    classes, own = y.shape[1], Lanes.whole()
    for rows in vectors(work.start * own.width, least(work.stop * own.width, y.shape[0])):
        for i in loop(classes):
            p[i, own], q[i, i, own] = 1 / classes, 0
        pair = IndexVar(0)
        for i in loop(classes):
            for j in loop(i + 1, classes):
                wins = chances[rows, pair.value]
                q[i, j, own] = q[j, i, own] = -wins * (1 - wins)
                q[i, i, own] += (1 - wins) * (1 - wins)
                q[j, j, own] += wins * wins
                pair.value += 1

        rounds = IndexVar(0)
        with forever() as leave_if:
            mean, worst = Var(splat(0)), Var(splat(0))
            for i in loop(classes):
                qp[i, own] = product = _dot(q.at(i), p)
                mean.value += p[i, own] * product
            for i in loop(classes):
                worst.value = maximum(worst.value, abs(qp[i, own] - mean.value))
            is_unsettled = rows.mask() & ~(worst.value < SETTLED / classes)
            leave_if(~any_lane(is_unsettled) | (rounds.value >= MOST_ROUNDS))
            for i in loop(classes):
                _improve(i, is_unsettled, q, p, qp, mean)
            rounds.value += 1
        for i in loop(classes):
            y[rows, i] = p[i, own]


def _dot(a: Array, b: Array) -> Vec:
    total, own = Var(splat(0)), Lanes.whole()
    for at in loop(a.shape[0]):
        total.value += a[at, own] * b[at, own]
    return total.value


def _improve(i: Size, is_unsettled: Vec, q: Array, p: Array, qp: Array, mean: Var) -> None:
    """Moves one class's probability, scales all to a sum of 1, and updates Qp and pᵀQp to match."""
    own = Lanes.whole()
    step = select(is_unsettled, (mean.value - qp[i, own]) / q[i, i, own], 0)
    scale = 1 / (1 + step)
    mean.value = (mean.value + step * (step * q[i, i, own] + 2 * qp[i, own])) * scale * scale
    p[i, own] += step
    for j in loop(p.shape[0]):
        qp[j, own] = (qp[j, own] + step * q[i, j, own]) * scale
        p[j, own] *= scale


@CPU.lowers(PairwiseCoupling)
def lower_coupling(op: PairwiseCoupling, plan: Plan, chances: View, *, out: Output[View]) -> None:
    lanes, classes = plan.target.lanes, op.classes
    q = View.fresh((classes, classes, lanes), F32, per_thread=True)
    p, qp = (View.fresh((classes, lanes), F32, per_thread=True) for _ in range(2))
    items = (chances.shape[0] + lanes - 1) // lanes
    launch = couple(chances=chances, q=q, p=p, qp=qp, y=out)
    plan.run(launch, items=items, cycles=items * 30 * classes**2)
