"""Sizes from data that break what a graph assumed of them, with and without state."""

import pickle

import numpy as np
import pytest

import lanewise as lw
from lanewise.compat import litert as ours
from lanewise.formats.tflite.assembler import Assembler
from tests.formats.tflite.models import ORDINARY, assert_close
from tests.formats.tflite.operators.test_control import COUNT, FLAG, ROW, choose, loop, subgraph

GRID, INDICES, NUMBER = ((-1, -1), "float32"), ((-1,), "int32"), ((), "float32")
#: By the number of their positive elements, which are distinct.
FEEDS = {0: [0, 0, 0], 1: [0, 3, 0], 2: [5, 0, 2]}


def i32(*values):
    return np.int32(values)


def length(add, x):
    return add("RESHAPE", [add("SHAPE", [x], ((1,), "int32"), out_type=2), i32()], COUNT)


def nonzero(add, x):
    places = add("WHERE", [add("GREATER", [x, np.float32(0)], ((3,), "bool"))], ((-1, 1), "int64"))
    return add("GATHER_ND", [x, places], ROW)


def suppression(add, x):
    boxes = np.float32([[at, 0, at + 1, 1] for at in range(3)])
    operands = [boxes, x, np.int32(3), np.float32(0.5), np.float32(1)]
    chosen, count = add("NON_MAX_SUPPRESSION_V4", operands, ((3,), "int32"), COUNT)
    size = add("RESHAPE", [count, i32(1)], ((1,), "int32"))
    return add("GATHER", [x, add("SLICE", [chosen, i32(0), size], INDICES)], ROW)


def distinct(add, x):
    from_zero = add("CONCATENATION", [np.float32([0]), x], ROW)
    values, _ = add("UNIQUE", [from_zero], ROW, INDICES, idx_out_type=2)
    return add("SLICE", [values, i32(1), i32(-1)], ROW)


def counting(add, x):
    signs = add("CAST", [add("SIGN", [x], ((3,), "float32"))], ((3,), "int32"))
    count = add("SUM", [signs, i32(0)], COUNT)
    return add("CAST", [add("RANGE", [np.int32(0), count, np.int32(1)], INDICES)], ROW)


def strided(add, x, begin, end, step=1, result=ROW, **masks):
    return add("STRIDED_SLICE", [x, i32(begin), i32(end), i32(step)], result, **masks)


def with_pair(add, x):
    return add("MUL", [x, np.float32([2, 3])], ROW)


def with_tail(add, x):
    return add("ADD", [x, strided(add, x, 1, 9)], ROW)


def with_two_sizes(add, x):
    """It takes exactly one element."""
    parts = [with_pair(add, x), add("SUB", [x, np.float32([1, 2, 4])], ROW)]
    return add("CONCATENATION", parts, ROW)


def pair_and_scalar(add, x):
    return add("ADD", [with_pair(add, x), add("SQUEEZE", [x], NUMBER, squeeze_dims=(0,))], ROW)


def total(add):
    return add("VAR_HANDLE", [], ((), "resource"), shared_name="total")


def accumulated(add, x):
    """Adds the elements to the variable, and gives what it held before."""
    before = add("READ_VARIABLE", [total(add)], NUMBER)
    amount = add("SUM", [add("RESHAPE", [x, i32(-1)], ROW), i32(0)], NUMBER)
    add("ASSIGN_VARIABLE", [total(add), add("ADD", [before, amount], NUMBER)])
    return before


def with_first(add, x):
    return add("MUL", [x, strided(add, x, 0, 1)], ROW)


def noted(add, x):
    return add("ADD", [with_first(add, x), accumulated(add, x)], ROW)


def unless_empty(then, otherwise):
    def main(add, x):
        return choose(add, add("GREATER", [length(add, x), np.int32(0)], FLAG), x, results=[ROW])

    return [main, *(([ROW], lambda add, x, f=f: [f(add, x)]) for f in (then, otherwise))]


def for_each(body):
    """The value is padded, since LiteRT can't give an empty result of a loop."""
    return [
        lambda add, x: loop(add, [length(add, x), padded(add, x)], [COUNT, ROW])[1],
        ([COUNT, ROW], lambda add, n, x: [add("GREATER", [n, np.int32(0)], FLAG)]),
        ([COUNT, ROW], lambda add, n, x: [add("SUB", [n, np.int32(1)], COUNT), body(add, x)]),
    ]


def padded(add, x):
    return add("CONCATENATION", [x, np.float32([9])], ROW)


#: What is done with the elements, and then the subgraphs that it needs.
USES = {
    "broadcast": [with_pair],
    "broadcast with its tail": [with_tail],
    "broadcast to two sizes": [with_two_sizes],
    "broadcast and squeezed": [pair_and_scalar],
    "broadcast to": [lambda add, x: add("BROADCAST_TO", [x, i32(2, 2)], GRID)],
    "selected": [lambda add, x: add("SELECT_V2", [np.array([True, False]), x, np.float32(7)], ROW)],
    "squeezed": [lambda add, x: add("SQUEEZE", [x], ROW)],
    "squeezed and packed": [
        lambda add, x: add("PACK", [add("SQUEEZE", [x], ROW)] * 2, GRID, values_count=2)
    ],
    "squeezed by axis": [lambda add, x: add("SQUEEZE", [x], NUMBER, squeeze_dims=(0,))],
    "reshaped": [lambda add, x: add("RESHAPE", [x, i32(-1, 1)], GRID)],
    "reshaped to pairs": [lambda add, x: add("RESHAPE", [x, i32(-1, 2)], GRID)],
    "reshaped to a scalar": [lambda add, x: add("RESHAPE", [x, i32()], NUMBER)],
    "as a shape": [
        lambda add, x: add(
            "FILL",
            [
                add("CAST", [padded(add, add("ADD", [x, np.float32(1)], ROW))], INDICES),
                np.float32(1),
            ],
            GRID,
        )
    ],
    "first": [lambda add, x: strided(add, x, 0, 1)],
    "last two": [lambda add, x: strided(add, x, -2, 0, end_mask=1)],
    "all but the last": [lambda add, x: strided(add, x, 0, -1)],
    "backwards": [lambda add, x: strided(add, x, 1, -9, -1)],
    "if": unless_empty(with_first, padded),
    "if with two ranks": unless_empty(lambda add, x: add("EXPAND_DIMS", [x, i32(0)], GRID), padded),
    "if that assigns": unless_empty(noted, padded),
    "while": for_each(with_first),
    "while that grows": for_each(padded),
    "while that assigns": for_each(noted),
}


def assembled(source, use, has_state):
    """With state, it also gives the sum of its earlier results."""
    model, (apply, *subgraphs) = Assembler(), USES[use]

    def main(add, x):
        add("CALL_ONCE", [], init_subgraph_index=len(subgraphs) + 1)
        y = apply(add, source(add, x))
        return [y, accumulated(add, y)] if has_state else [y]

    def start(add):
        add("ASSIGN_VARIABLE", [total(add), np.float32(100)])
        return []

    for each in (([((3,), "float32")], main), *subgraphs, ([], start)):
        subgraph(model, *each)
    return model.to_bytes()


def outcomes(module, data, counts):
    """The outputs of each run, or None where it fails."""
    resolver = module.OpResolverType[ORDINARY]
    interpreter = module.Interpreter(model_content=data, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    for count in counts:
        interpreter.set_tensor(0, np.float32(FEEDS[count]))
        try:
            interpreter.invoke()
        except RuntimeError:
            yield None
        else:
            yield [interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()]


@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize("use", USES)
def test_counts_of_0_1_and_2(use, has_state):
    theirs = pytest.importorskip("ai_edge_litert.interpreter")
    counts = (2, 1, 0, 2, 1, 1, 0, 2)
    for source in (nonzero, suppression, distinct, counting):
        data = assembled(source, use, has_state)
        found, expected = (list(outcomes(module, data, counts)) for module in (ours, theirs))
        assert [x is None for x in found] == [x is None for x in expected]
        assert any(expected)
        for pair in filter(all, zip(found, expected, strict=True)):
            assert_close(*pair)


@pytest.mark.parametrize("use", ["broadcast", "squeezed"])
def test_the_general_path_keeps_the_model_s_own_state(use):
    """The first has a graph, which fails on one element. The second has none."""
    model, x = lw.load(assembled(nonzero, use, has_state=True)), np.float32(FEEDS[1])
    amount = model(x)[0].sum()
    copy = pickle.loads(pickle.dumps(model))
    model.profile({model.inputs[0].name: x}, repeats=1)
    assert model(x)[1] == copy(x)[1] == 100 + amount
    assert model.clone()(x)[1] == 100
    assert model(x)[1] == 100 + 2 * amount
    model.reset()
    assert model(x)[1] == 100


def test_variable_tensors_and_random_numbers_go_on_in_the_general_path(draw):
    model = Assembler()

    def main(add, x):
        # First, since LiteRT seeds it anew when a size before it changes.
        noise = add("RANDOM_UNIFORM", [i32(3)], ((3,), "float32"), seed=5)
        row = add("RESHAPE", [with_pair(add, nonzero(add, x)), i32(1, 2)], ((1, 2), "float32"))
        memory = model.subgraphs[0].tensor((1, 4), "float32", is_variable=True)
        weights = [draw.floats(4, 2), draw.floats(4, 4), draw.floats(4)]
        y = add("RNN", [row, *weights, memory], ((1, 4), "float32"), fused_activation_function=1)
        return [y, noise]

    subgraph(model, [((3,), "float32")], main)
    theirs = pytest.importorskip("ai_edge_litert.interpreter")
    runs = (outcomes(module, model.to_bytes(), (1, 2, 1, 1, 2)) for module in (ours, theirs))
    for found, expected in zip(*runs, strict=True):
        assert_close(found, expected)
