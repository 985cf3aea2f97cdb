"""Detectors' tails, and branches and loops that depend on data. Often nothing is detected."""

import numpy as np

from tests.generated.onnx.drafting import BOOL, F32, I64, code_of
from tests.generated.onnx.layers import activated


def write(g):
    x = g.input(g.size(3, 6, 20), 4, features=4)
    if g.chance(0.6):
        x = g.one_of(SELECTIONS, x)
    for _ in range(g.pick(1, 1, 2)):
        x = g.one_of(STEPS, x)
    return [g.one_of(ENDS, x)]


def _scores(g, x):
    return g("Gather", x, np.int64(g.between(0, 3)), axis=1)


def _is_kept(g, x):
    return _scores(g, x) > g.pick(0.25, 1.25, 1.25, 3.25)


def non_zero(g, x):
    places = g("Transpose", g("NonZero", _is_kept(g, x)))
    return (
        g("GatherND", x, places) if g.chance() else g("Gather", x, g("Squeeze", places, axes=[1]))
    )


def compressed(g, x):
    return g("Compress", x, _is_kept(g, x), axis=0)


def best_few(g, x):
    k = g.shape(g("Min", g.dim(x, 0), 3)) if g.chance(0.7) else [1]
    _, places = g("TopK", _scores(g, x), k, dtype=[x.dtype, I64])
    return g("Gather", x, places)


def suppressed(g, x):
    centres, sides = g("Split", g("Softsign", x), split=[2, 2], axis=1, dtype=[x.dtype] * 2)
    sides = g("Abs", sides) + 0.5
    boxes = g("Concat", centres - sides, centres + sides, axis=1)
    kept = g(
        "NonMaxSuppression",
        g("Unsqueeze", boxes, axes=[0]),
        g("Unsqueeze", _scores(g, x), axes=[0, 1]),
        [g.pick(2, 100, 2**63 - 1)],
        np.float32([g.pick(0.3, 0.6)]),
        g.pick(None, np.float32([1.25])),
    )
    return g("Gather", x, g("Gather", kept, np.int64(2), axis=1))


SELECTIONS = (non_zero, non_zero, compressed, best_few, suppressed)


def _condition(g, x):
    match g.between(0, 4):
        case 0:
            return g("Equal", g("Size", x), 0)
        case 1:
            return g("Equal", g.dim(x, 0), g.pick(0, 1))
        case 2:
            return g.dim(x, 0).cast(F32) > g.pick(0.0, 1.0, 2.0)
        case 3:
            return g.input(dtype=BOOL)
    return g("ReduceSum", _is_kept(g, x).cast(F32), keepdims=0) > 0.5


def _either(g, condition, then, otherwise, dtype):
    arms = {"then_branch": g.subgraph(lambda: [then()])}
    arms["else_branch"] = g.subgraph(lambda: [otherwise()])
    return g("If", condition, **arms, dtype=dtype).having(4)


def branch(g, x):
    def arm():
        return g.one_of((*SIMPLE_STEPS, *SELECTIONS, fixed_rows), x)

    return _either(g, _condition(g, x), arm, arm, x.dtype)


def _loop(g, trips, condition, body, carried, scanned=()):
    """`body` takes the count and the carried values, and gives a condition and the new values."""

    def step(count, going, *values):
        goes_on, *results = body(count, *(x.having(4) for x in values))
        return [goes_on or going, *results]

    graph = g.subgraph(step, (I64, ()), (BOOL, ()), *((x.dtype, None) for x in carried))
    types = [*(x.dtype for x in carried), *scanned]
    return g("Loop", trips, condition, *carried, body=graph, dtype=types)


def repeated(g, x):
    trips = g.input(dtype=I64, values=lambda _: g.between(0, 3))
    return _loop(g, trips, np.array(True), lambda _, y: [None, g.one_of(SIMPLE_STEPS, y)], [x])[0]


def until_small(g, x):
    def is_large(y):
        return g("ReduceSum", g("Abs", y), keepdims=0) > 3.3

    def halve(_, y):
        return [is_large(y := y * 0.5), y]

    return _loop(g, np.int64(6), is_large(x), halve, [x])[0]


def row_by_row(g, x):
    """A loop that indexes its rows, and appends to a tensor."""

    def append(count, done):
        row = g("Gather", x, g.shape(count))
        return [None, g("Concat", done, activated(g, row), axis=0)]

    nothing = g.constant(np.zeros((g.pick(0, 1), 4), x.dtype))
    return _loop(g, g.dim(x, 0), np.array(True), append, [nothing])[0]


def scanned(g, x):
    def step(state, row):
        state = g("Tanh", state * 0.5 + row)
        return [state, state]

    body = g.subgraph(step, (x.dtype, [4]), (x.dtype, [4]))
    attributes = {"num_scan_inputs": 1, "scan_input_directions": [g.pick(0, 1)]}
    return g("Scan", g.weights(4), x, body=body, **attributes, dtype=[x.dtype] * 2)[1]


def through_a_list(g, x):
    """TorchScript's loop that appends to a list, which is then stacked."""

    def append(count, going, items):
        row = g("SequenceAt", rows, count) if rows else g("Gather", x, count)
        return [going, g("SequenceInsert", items, row * 2.0)]

    rows = g("SplitToSequence", x, keepdims=0) if g.chance() else None
    body = g.subgraph(append, (I64, ()), (BOOL, ()), (x.dtype, None))
    for declared in (body.input[2].type, body.output[1].type):
        declared.sequence_type.elem_type.tensor_type.elem_type = code_of(x.dtype)
    empty = g("SequenceErase", g("SequenceConstruct", x))
    items = g("Loop", g.dim(x, 0), np.array(True), empty, body=body, dtype=x.dtype)
    return g("ConcatFromSequence", items, axis=0, new_axis=1).having(4)


def projected(g, x):
    return activated(g, x @ g.weights(4, 4, fan_in=4))


def doubled(g, x):
    return g("Concat", x, x * 0.5, axis=0)


def without_first(g, x):
    return g("Slice", x, starts=[1], ends=[10**9], axes=[0])


def fixed_rows(g, x):
    return g.constant(g.weights(g.pick(0, 1, 2), 4))


def against_others(g, x):
    """Two sizes that depend on data, and broadcast if one of them is 1."""
    other = g.one_of(SELECTIONS, x)
    return x + (other if g.chance() else g("Slice", other, starts=[0], ends=[1], axes=[0]))


SIMPLE_STEPS = (projected, doubled, without_first, activated)
STEPS = (
    *(branch, branch, branch, branch, repeated, until_small, row_by_row, scanned, through_a_list),
    *(against_others, *SIMPLE_STEPS[:3]),
)


def as_it_is(g, x):
    return x


def squeezed(g, x):
    return g("Squeeze", x)


def squeezed_if_single(g, x):
    """PyTorch's squeeze(0), whose arms differ in rank."""
    is_single = g("Equal", g.dim(x, 0), 1)
    return _either(g, is_single, lambda: g("Squeeze", x, axes=[0]), lambda: x, x.dtype)


def summed(g, x):
    return g(g.pick("ReduceSum", "ReduceMean", "ReduceMax"), x, axes=[0])


def best_or_nothing(g, x):
    def best():
        return g("ArgMax", _scores(g, x), keepdims=0)

    return _either(g, g("Equal", g("Size", x), 0), lambda: g.constant(-1), best, I64)


ENDS = (*[as_it_is] * 4, squeezed, squeezed_if_single, summed, best_or_nothing)
