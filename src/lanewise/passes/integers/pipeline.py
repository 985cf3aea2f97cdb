"""The passes for quantised graphs, in their order."""

from lanewise.graph import Graph
from lanewise.graph.backend import Backend
from lanewise.ops.casts import Dequantize
from lanewise.passes.integers.movement import move_integers
from lanewise.passes.integers.products import find_integer_products
from lanewise.passes.integers.requantization import simplify_requantization
from lanewise.passes.integers.signs import prefer_unsigned
from lanewise.passes.integers.tables import tabulate_functions


def compute_on_integers(graph: Graph, backend: Backend) -> Graph:
    if not any(isinstance(node.op, Dequantize) for node in graph.nodes):
        return graph
    graph = find_integer_products(prefer_unsigned(move_integers(graph)), backend)
    return simplify_requantization(tabulate_functions(graph))
