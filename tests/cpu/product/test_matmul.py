from lanewise.graph.dims import symbol
from lanewise.graph.interpreter import interpret
from lanewise.ops.matmul import MatMul
from tests.passes.spelling import normal
from tests.support import assert_close, compiled, graph_of, run_guarded


def test_an_open_number_of_rows_may_be_few_or_many():
    def shapes(rows):
        return [(2, rows, 9), (2, 9, 21), (21,)]

    def build(b, *operands):
        return b.apply(MatMul(), *operands)

    graph = graph_of(build, *normal(*shapes(1)), shapes=shapes(symbol("rows")))
    executable = compiled(graph)
    for rows in (0, 1, 3, 4, 13):
        arrays = normal(*shapes(rows))
        assert_close(run_guarded(executable, *arrays)[0], interpret(graph, arrays)[0])
