"""If, Loop and Scan."""

from collections.abc import Callable, Sequence

import numpy as np

from lanewise.formats.onnx.signatures import (
    AnyValue,
    Ints,
    NoTranslationError,
    Steering,
    Subgraph,
    Value,
    translates,
)
from lanewise.formats.onnx.structure import Call, Declared
from lanewise.graph import Builder, OpenSizeError, Tensor, constant
from lanewise.graph.checks import depends_on_data
from lanewise.graph.tensor import F32, I64
from lanewise.ops.arithmetic import equal
from lanewise.ops.indexing import Gather
from lanewise.ops.shapes import move_axis, reshape, slice_axis
from lanewise.ops.subgraphs import Trip, branch, repeat, unroll


def _tensors(values: Sequence[Value]) -> list[Tensor]:
    tensors = [x for x in values if isinstance(x, Tensor)]
    if len(tensors) < len(values):
        raise OpenSizeError("a sequence or an optional depends on data")
    return tensors


@translates("If")
def _if(
    b: Builder, condition: Steering, *, then_branch: Subgraph, else_branch: Subgraph
) -> Sequence[Value]:
    b.check.equal(condition.size, 1, "the size of the condition and 1")
    if condition.data is not None:
        return (then_branch if condition.data.item() else else_branch).build(b, ())
    try:
        return branch(
            b,
            condition,
            lambda inner: _tensors(then_branch.build(inner, ())),
            lambda inner: _tensors(else_branch.build(inner, ())),
        )
    except OpenSizeError:
        # PyTorch writes `squeeze` on an open size as a test of whether it is 1, and the arms differ
        # in rank. The test is taken to hold, and sizes for which it doesn't get their own graph.
        test = b.producer(condition)
        if test is None or test.op is not equal or any(x.value is None for x in test.inputs):
            raise
        left, right = (x.value.item() for x in test.inputs if x.value is not None)
        if depends_on_data(left, right):
            raise
        b.check.equal(left, right, "the sizes that a branch compares", is_guess=True)
        return then_branch.build(b, ())


@translates("Loop")
def _loop(
    b: Builder, limit: Tensor | None, condition: Tensor | None, *carried: AnyValue, body: Subgraph
) -> Sequence[Value]:
    count, declared = len(carried), body.body.inputs
    fits = len(declared) == 2 + count and len(body.body.outputs) > count
    b.check.that(fits, f"the body does not take and give the {count} values that the loop carries")
    index_shape, flag_shape = ((1,) if x.shape else () for x in declared[:2])

    def trip(inner: Builder, index: Tensor, values: Sequence[Value]) -> Trip:
        running = constant(np.full(flag_shape, True))
        goes_on, *results = body.build(
            inner, [reshape(inner, index, index_shape), running, *values]
        )
        kept = results[:count] if is_unrolled else _tensors(results[:count])
        return Trip(kept, condition and _tensors([goes_on])[0], _tensors(results[count:]))

    is_unrolled = b.is_eager or not all(isinstance(x, Tensor) for x in carried)
    if not is_unrolled:
        return repeat(b, trip, _tensors(carried), condition=condition, limit=limit)
    results = unroll(b, trip, carried, condition=condition, limit=limit)
    return [*results, *map(_no_rows, body.body.outputs[1 + len(results) :])]


def _no_rows(row: Declared) -> Tensor:
    """What is stacked in no trips, of which only the file can tell the shape."""
    shape = (0, *(size if isinstance(size, int) else 0 for size in row.shape or ()))
    return constant(np.empty(shape, row.dtype or F32))


@translates("Scan")
def _scan(
    b: Builder,
    *given: AnyValue,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Ints = (),
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
    call: Call,
) -> Sequence[Tensor]:
    batched = call.opset < 9
    if batched and given and given[0] is not None:
        raise NoTranslationError("sequence_lens")
    inputs = _tensors(given[batched:])
    count = len(inputs) - num_scan_inputs
    fits = 0 <= count < len(inputs) and count <= len(body.body.outputs)
    b.check.that(fits, f"{num_scan_inputs} of {len(inputs)} inputs can't be scanned by this body")

    def scan(outer: Builder, values: Sequence[Tensor]) -> list[Tensor]:
        backwards = scan_input_directions or directions
        series = [
            _directed(
                outer, move_axis(outer, x, _item(scan_input_axes, at), 0), _item(backwards, at)
            )
            for at, x in enumerate(values[count:])
        ]
        results = _over_rows(outer, lambda *x: _tensors(body.build(*x)), values[:count], series)
        stacked = [
            _directed(outer, y, _item(scan_output_directions, at))
            for at, y in enumerate(results[count:])
        ]
        placed = (move_axis(outer, y, 0, _item(scan_output_axes, i)) for i, y in enumerate(stacked))
        return [*results[:count], *placed]

    return _over_rows(b, scan, (), inputs) if batched else scan(b, inputs)


def _over_rows(
    b: Builder,
    step: Callable[[Builder, Sequence[Tensor]], list[Tensor]],
    states: Sequence[Tensor],
    series: Sequence[Tensor],
) -> Sequence[Tensor]:
    """`step` takes the states and one row of each series. It gives states, then rows to stack."""
    b.check.that(all(x.rank for x in series), "one number can't be scanned")
    for x in series:
        b.check.equal(x.shape[0], series[0].shape[0], "the lengths of the scanned inputs")

    def trip(inner: Builder, index: Tensor, carried: Sequence[Tensor]) -> Trip:
        results = step(inner, [*carried, *(inner.apply(Gather(0), x, index) for x in series)])
        return Trip(results[: len(states)], None, results[len(states) :])

    if b.is_eager:
        b.check.at_least(series[0].shape[0], 1, "the scanned length")
    return repeat(b, trip, states, limit=constant(np.array(series[0].shape[0], object), I64))


def _item(numbers: Ints, at: int) -> int:
    return numbers[at] if at < len(numbers) else 0


def _directed(b: Builder, x: Tensor, backwards: int) -> Tensor:
    return slice_axis(b, x, 0, None, None, -1) if backwards else x
