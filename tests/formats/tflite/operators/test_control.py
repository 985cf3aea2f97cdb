import numpy as np
import pytest

import lanewise as lw
from lanewise.formats.tflite.assembler import Assembler
from tests.formats.tflite.models import ORDINARY, assert_close, litert, ours

COUNT, FLAG, ROW = ((), "int32"), ((), "bool"), ((-1,), "float32")


def subgraph(model, inputs, build):
    """Adds a subgraph. `build(add, *inputs)` gives its outputs, and `add` applies an operator."""
    graph = model.subgraph()

    def add(kind, operands, *results, **options):
        given = [x if type(x) is int else graph.constant(np.asarray(x)) for x in operands]
        outputs = [graph.tensor(*result) for result in results]
        graph.operator(kind, given, outputs, **options)
        return outputs[0] if len(outputs) == 1 else outputs

    given = [graph.tensor(*each) for each in inputs]
    graph.connect(given, build(add, *given))
    return graph.index


def hold_to_litert(model, *feeds, runs=1):
    data = model.to_bytes()
    for feed in feeds:
        assert_close(ours(data, feed, runs), litert(data, feed, runs, ORDINARY))


def choose(add, flag, *operands, results):
    return add("IF", [flag, *operands], *results, then_subgraph_index=1, else_subgraph_index=2)


def loop(add, operands, types):
    return add("WHILE", operands, *types, cond_subgraph_index=1, body_subgraph_index=2)


def test_if(draw):
    model = Assembler()
    subgraph(model, [FLAG, ROW], lambda add, flag, x: [choose(add, flag, x, results=[ROW])])
    subgraph(model, [ROW], lambda add, x: [add("EXP", [x], ROW)])
    subgraph(model, [ROW], lambda add, x: [add("CONCATENATION", [x, x], ROW)])
    hold_to_litert(model, *([np.array(flag), draw.floats(5)] for flag in (True, False)))


@pytest.mark.parametrize("step", ["MUL", "CONCATENATION"])
@pytest.mark.parametrize("trips", [None, 0, 3])
def test_while(draw, step, trips):
    """A loop whose count is data or a constant, and whose value keeps its shape or grows."""
    model, carried = Assembler(), [COUNT, ROW, ROW]

    def main(add, count, x):
        first = count if trips is None else np.int32(trips)
        return loop(add, [first, x, np.float32([0.5])], carried)[:2]

    def body(add, count, x, kept):
        return [add("SUB", [count, np.int32(1)], COUNT), add(step, [x, kept], ROW), kept]

    subgraph(model, [COUNT, ROW], main)
    subgraph(model, carried, lambda add, count, *_: [add("GREATER", [count, np.int32(0)], FLAG)])
    subgraph(model, carried, body)
    hold_to_litert(model, *([np.array(count, "i"), draw.floats(3)] for count in (0, 4)))


def variable(add):
    return add("VAR_HANDLE", [], ((), "resource"), shared_name="total")


def add_to_variable(add, x):
    total = add("ADD", [add("READ_VARIABLE", [variable(add)], ((2,), "float32")), x], ROW)
    add("ASSIGN_VARIABLE", [variable(add), total])
    return total


def initialiser(model):
    subgraph(model, [], lambda add: add("ASSIGN_VARIABLE", [variable(add), np.float32([1, 2])]))


def test_a_branch_assigns_a_variable(draw):
    model, pair = Assembler(), ((2,), "float32")

    def main(add, flag, x):
        add("CALL_ONCE", [], init_subgraph_index=3)
        return [choose(add, flag, x, results=[pair]), add_to_variable(add, x)]

    subgraph(model, [FLAG, pair], main)
    subgraph(model, [pair], lambda add, x: [add_to_variable(add, x)])
    subgraph(model, [pair], lambda add, x: [add("NEG", [x], pair)])
    initialiser(model)
    hold_to_litert(model, *([np.array(flag), draw.floats(2)] for flag in (True, False)), runs=3)


def test_a_slice_of_a_variable_is_updated_in_place(draw):
    model, cache = Assembler(), ((64, 2), "float32")

    def main(add, row, at):
        add("CALL_ONCE", [], init_subgraph_index=1)
        after = add(
            "DYNAMIC_UPDATE_SLICE", [add("READ_VARIABLE", [variable(add)], cache), row, at], cache
        )
        add("ASSIGN_VARIABLE", [variable(add), after])
        return [add("SUM", [after, np.int32([0])], ((2,), "float32"))]

    first = draw.floats(64, 2)
    subgraph(model, [((1, 2), "float32"), ((2,), "int32")], main)
    subgraph(model, [], lambda add: add("ASSIGN_VARIABLE", [variable(add), first]))
    hold_to_litert(model, [draw.floats(1, 2), np.int32([5, 0])], runs=2)
    steps = lw.load(model.to_bytes()).steps()
    assert [step.kernel for step in steps if step.output_shape == (64, 2)] == ["scatter"]


def test_a_loop_assigns_a_variable_and_reset_undoes_it():
    model = Assembler()

    def main(add, count):
        add("CALL_ONCE", [], init_subgraph_index=3)
        loop(add, [count], [COUNT])
        return [add("READ_VARIABLE", [variable(add)], ROW)]

    def body(add, count):
        add_to_variable(add, np.float32(10))
        return [add("SUB", [count, np.int32(1)], COUNT)]

    subgraph(model, [COUNT], main)
    subgraph(model, [COUNT], lambda add, count: [add("GREATER", [count, np.int32(0)], FLAG)])
    subgraph(model, [COUNT], body)
    initialiser(model)
    loaded = lw.load(model.to_bytes())
    assert [loaded(np.array(count, "i")).tolist() for count in (2, 0, 1)] == [
        [21, 22], [21, 22], [31, 32],
    ]  # fmt: skip
    loaded.reset()
    assert loaded(np.array(0, "i")).tolist() == [1, 2]


def test_a_variable_that_only_the_initialiser_assigns_is_a_constant():
    model = Assembler()

    def main(add, x):
        add("CALL_ONCE", [], init_subgraph_index=1)
        return [add("MUL", [x, add("READ_VARIABLE", [variable(add)], ROW)], ROW)]

    subgraph(model, [((2,), "float32")], main)
    initialiser(model)
    loaded = lw.load(model.to_bytes())
    assert loaded(np.float32([3, 3])).tolist() == [3, 6]
    assert not loaded._engine.general().initial_states


def test_a_composite_runs_its_decomposition(draw):
    model, options = Assembler(), {"name": "my.cube", "decomposition_subgraph_index": 1}
    subgraph(model, [ROW], lambda add, x: [add("STABLEHLO_COMPOSITE", [x], ROW, **options)])
    subgraph(model, [ROW], lambda add, x: [add("MUL", [x, add("SQUARE", [x], ROW)], ROW)])
    x = draw.floats(5)
    assert_close(ours(model.to_bytes(), [x]), [x**3])


def test_a_count_from_data_that_broadcasts():
    model, places = Assembler(), ((-1, 1), "int64")

    def main(add, a, b):
        return [add("SUB", [add("WHERE", [x], places) for x in (a, b)], places)]

    subgraph(model, [((3,), "bool")] * 2, main)
    masks = np.array([[0, 0, 1], [1, 1, 1]], bool)
    hold_to_litert(model, masks, masks[::-1], masks[[1, 1]])
