import numpy as np
import pytest

from lanewise.base.errors import ArgumentError, ModelError
from lanewise.graph import OpenSizeError, constant
from lanewise.graph.dims import symbol
from lanewise.graph.interpreter import interpret
from lanewise.ops.arithmetic import add, equal, less, multiply, negative
from lanewise.ops.indexing import DynamicUpdate, Gather
from lanewise.ops.reduction import reduce
from lanewise.ops.shapes import concat, reshape, shape_of, slice_axis, squeeze
from lanewise.ops.subgraphs import Trip, branch, repeat
from tests.support import check, compiled, graph_of

N = symbol("n")
X = np.arange(1, 6, dtype="f4")


def on_host(build, *arrays, shapes=None):
    """The results of a graph that is not one native program, checked against its definition."""
    graph = graph_of(build, *arrays, shapes=shapes)
    results = compiled(graph).run(arrays)
    for got, expected in zip(results, interpret(graph, arrays), strict=True):
        np.testing.assert_array_equal(got, expected)
    return results


@pytest.mark.parametrize("shape", [(5,), (N,)])
@pytest.mark.parametrize("taken", [True, False])
def test_a_branch_runs_natively(shape, taken):
    def build(b, condition, x):
        twice = b.apply(add, x, x)
        y, z = branch(b, condition, lambda b: [b.apply(negative, twice), x], lambda b: [x, twice])
        return b.apply(add, y, twice), z

    y, z = check(build, np.array([taken]), X, shapes=[(1,), shape])
    np.testing.assert_array_equal([y, z], [0 * X, X] if taken else [3 * X, 2 * X])


@pytest.mark.parametrize("taken", [True, False])
def test_arms_may_differ_in_shape(taken):
    def build(b, condition, x):
        twice = concat(b, [x, x], 0)
        (y,) = branch(b, condition, lambda b: [twice], lambda b: [x])
        return b.apply(negative, y)

    (y,) = on_host(build, np.array(taken), X, shapes=[(), (N,)])
    np.testing.assert_array_equal(y, -np.tile(X, 1 + taken))


def test_an_arm_that_does_not_suit_the_shapes_fails_only_when_taken():
    def build(b, condition, x):
        return branch(b, condition, lambda b: [reshape(b, x, (4,))], lambda b: [x])

    np.testing.assert_array_equal(on_host(build, np.array(False), X)[0], X)
    with pytest.raises(ArgumentError, match="reshape"):
        on_host(build, np.array(True), X)


def test_ranks_that_depend_on_a_size_ask_for_it():
    def build(b, x):
        is_one = b.apply(equal, shape_of(x), 1)
        return branch(b, is_one, lambda b: [squeeze(b, x, [0])], lambda b: [x])

    with pytest.raises(OpenSizeError):
        graph_of(build, X, shapes=[(N,)])


@pytest.mark.parametrize("bound", [0, 100])
def test_a_loop_that_swaps_its_values_runs_natively(bound):
    def build(b, x, bound):
        def small(b, value):
            return b.apply(less, reduce(b, "max", value, [0], keep=False), bound)

        def fibonacci(b, trip, carried):
            following = b.apply(add, *carried)
            return Trip([carried[1], following], small(b, following))

        return repeat(b, fibonacci, [x, x], condition=small(b, x))

    results = check(build, X, np.array(bound, "f4"), shapes=[(N,), ()])
    np.testing.assert_array_equal(results, [13 * X, 21 * X] if bound else [X, X])


@pytest.mark.parametrize("length", [0, 5])
def test_a_scan_over_an_open_length_runs_natively(length):
    def build(b, x):
        def accumulate(b, trip, carried):
            total = b.apply(add, carried[0], b.apply(Gather(0), x, trip))
            return Trip([total], stacked=[total])

        return repeat(b, accumulate, [constant([0, 0], "f4")], limit=constant(x.shape[:1]))

    x = np.arange(2 * length, dtype="f4").reshape(-1, 2)
    total, sums = check(build, x, shapes=[(N, 2)])
    np.testing.assert_array_equal(total, x.sum(0))
    np.testing.assert_array_equal(sums, x.cumsum(0))


def test_nested_loops_keep_outer_values_alive():
    def build(b, x, count):
        step = b.apply(multiply, x, x)

        def inner(b, trip, carried):
            return Trip([b.apply(add, carried[0], step)])

        def outer(b, trip, carried):
            return Trip(repeat(b, inner, carried, limit=trip))

        return repeat(b, outer, [x], limit=count)

    np.testing.assert_array_equal(check(build, X, np.array(5))[0], X + 10 * X * X)


def test_a_carried_shape_may_change():
    def build(b, x, count):
        def grow(b, trip, carried):
            last = slice_axis(b, carried[0], 0, -1, None)
            return Trip([concat(b, [carried[0], b.apply(add, last, last)], 0)], stacked=[trip])

        return repeat(b, grow, [x], limit=count)

    grown, trips = on_host(build, X, np.array(3))
    assert (grown[4:].tolist(), trips.tolist()) == ([5, 10, 20, 40], [0, 1, 2])


def test_an_endless_loop_is_an_error():
    graph = graph_of(lambda b, x: repeat(b, lambda b, trip, carried: Trip(carried), [x]), X)
    with pytest.raises(ModelError, match=r"has not ended, .* loop_trips = 1,048,576"):
        compiled(graph).run([X])


@pytest.mark.parametrize("reads_old", [False, True])
def test_a_list_is_updated_in_place_unless_its_old_value_is_read(reads_old):
    def build(b, x):
        def assign(b, trip, carried):
            items, total = carried
            at = reshape(b, trip, [1])
            updated = b.apply(DynamicUpdate(), items, constant([9], "f4"), at)
            item = b.apply(Gather(0), items if reads_old else updated, at)
            return Trip([updated, b.apply(add, total, item)])

        return repeat(b, assign, [x, constant([0], "f4")], limit=constant(3))

    items, total = check(build, X)
    assert (items.tolist(), total.item()) == ([9, 9, 9, 4, 5], 6 if reads_old else 27)
