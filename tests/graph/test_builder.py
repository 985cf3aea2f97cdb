import numpy as np
import pytest

from lanewise import ArgumentError
from lanewise.graph import Builder, Quant, State, Tensor, constant
from lanewise.graph.checks import SizeError
from lanewise.graph.dims import symbol
from lanewise.graph.interpreter import interpret
from lanewise.graph.tensor import BOOL, F16, F32, I8, I64
from lanewise.ops import shapes
from lanewise.ops.activations import relu
from lanewise.ops.arithmetic import Where, add, multiply
from lanewise.ops.casts import cast, dequantize
from lanewise.ops.selection import non_zero

N = symbol("n")


def names(nodes):
    return [node.op.name for node in nodes]


def test_a_number_takes_the_type_of_the_first_numeric_tensor():
    b = Builder()
    assert b.apply(Where(), Tensor((3,), BOOL), 2, Tensor((3,), F16)).dtype == F16
    assert b.apply(Where(), Tensor((3,), BOOL), 2, 3).dtype == F32


def test_an_error_names_the_operator_and_adds_no_node():
    b = Builder()
    with pytest.raises(ArgumentError, match=r"^add: to broadcast \(2,\) and \(3,\)"):
        b.apply(add, Tensor((2,), F32), Tensor((3,), F32))
    assert not b.nodes


def test_constants_fold():
    b = Builder()
    y = b.apply(relu, b.apply(add, np.array([1, -5], F32), 2))
    assert (y.data.tolist(), y.dtype, b.nodes) == ([3, 0], F32, [])


def test_a_few_bytes_do_not_fold_into_a_huge_constant():
    assert shapes.broadcast_to(Builder(), constant(1, F32), (1 << 15, 1 << 15)).value is None


def test_quantised_weights_stay_for_the_passes_to_find():
    b = Builder()
    dequantize(b, constant([1, 2], I8), Quant(0.5))
    assert names(b.nodes) == ["dequantize"]


def test_shape_arithmetic_folds_with_open_sizes_until_it_needs_their_values():
    b, x = Builder(), Tensor((N, 3), F32)
    doubled = b.apply(multiply, shapes.shape_of(x), 2)
    assert (shapes.sizes_in(doubled), doubled.dtype, doubled.data) == ((2 * N, 6), I64, None)
    graph = b.finish([x], [cast(b, doubled, F32)])
    assert names(graph.nodes) == ["cast"]
    assert interpret(graph, [np.zeros((4, 3), F32)])[0].tolist() == [8, 6]


def test_a_graph_keeps_only_what_its_outputs_and_states_need():
    b, x, before = Builder(), Tensor((3,), F32), Tensor((3,), F32)
    b.apply(multiply, x, x)
    b.origin = ("layer 1",)
    state = State(before, b.apply(add, before, x), np.zeros(3, F32), "sum")
    graph = b.finish([x], [b.apply(relu, x)], [state])
    assert names(graph.nodes) == ["add", "relu"]
    assert b.producer(state.after).origin == ("layer 1",)
    assert graph.reader_counts[x] == 2


def test_a_node_stays_if_only_the_size_that_it_finds_is_needed():
    b, x = Builder(), Tensor((4,), F32)
    found = non_zero(b, x)
    b.check.at_least(found.size, 1, "the count")
    counting = b.finish([x], [shapes.shape_of(found)])
    assert interpret(counting, [np.array([0, 1, 2, 3], F32)])[0].prod() == 3
    without = b.finish([x], [x])
    assert (without.nodes, without.requirements) == ((), ())


def test_a_guess_is_checked_even_if_no_result_reads_its_size():
    b, x = Builder(), Tensor((4,), F32)
    b.check.guess(non_zero(b, x).size, 2, "the count")
    graph = b.finish([x], [x])
    assert interpret(graph, [np.ones(4, F32)])[0].sum() == 4
    with pytest.raises(SizeError, match="the count was taken to be at least 2"):
        interpret(graph, [np.zeros(4, F32)])
