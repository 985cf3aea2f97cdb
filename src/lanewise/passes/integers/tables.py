"""Replaces any function from one byte to another, however it is spelled, by its 256 values."""

from typing import NamedTuple

import numpy as np

from lanewise.graph import Graph, NDArray, Node, Tensor
from lanewise.graph.nodes import run_reference
from lanewise.graph.tensor import I8, U8
from lanewise.ops.casts import Dequantize, Quantize
from lanewise.ops.elementwise import Elementwise
from lanewise.ops.requantization import TABLE, LookUp
from lanewise.passes.integers.requantization import CLAMPS, known
from lanewise.passes.rewriting import Rewriter, rewrite


class _Table(NamedTuple):
    """A tensor's value for each byte of `source`."""

    source: Tensor
    values: NDArray
    #: Whether it only scales and clamps, which is cheaper as an epilogue than as a step.
    is_straight: bool


def tabulate_functions(graph: Graph) -> Graph:
    tables: dict[Tensor, _Table] = {}

    def table_of(x: Tensor) -> _Table | None:
        if x not in tables and x.dtype in (I8, U8) and x.value is None:
            return _Table(x, np.arange(TABLE, dtype=U8).view(x.dtype), is_straight=True)
        return tables.get(x)

    def rule(b: Rewriter, node: Node) -> Tensor | None:
        if not isinstance(node.op, Elementwise):
            return None
        parts = {x: table for x in node.inputs if (table := table_of(x))}
        sources = {table.source for table in parts.values()}
        if [source.shape for source in sources] != [node.output.shape]:
            return None
        operands = []
        for x in node.inputs:
            values = parts[x].values if x in parts else known(b, x) if x.size == 1 else None
            if values is None:
                return None
            operands.append(values.reshape(-1))
        is_straight = isinstance(node.op, Quantize | Dequantize) or node.op in CLAMPS
        is_straight &= all(table.is_straight for table in parts.values())
        (values,) = run_reference(node.op, operands, node.outputs)
        table = tables[node.output] = _Table(sources.pop(), values, is_straight)
        if is_straight or not isinstance(node.op, Quantize) or values.itemsize > 1:
            return None
        result = b.apply(LookUp(), table.source, values)
        tables[result] = table
        return result

    return rewrite(graph, rule)
