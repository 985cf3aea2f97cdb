"""Runs elementwise nodes in the registers of the kernel that made their values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lanewise.graph import Graph, Node, Tensor
from lanewise.graph.backend import Backend
from lanewise.graph.dims import is_fixed
from lanewise.ops.elementwise import Elementwise
from lanewise.ops.fused import Formula, Fused, Term
from lanewise.ops.movement import Pad
from lanewise.passes.padding import pads_with_zeros
from lanewise.passes.rewriting import readers_in

#: Past this, a group runs out of registers, and its code grows with every tile.
_MOST_TERMS = 24


def fuse(graph: Graph, backend: Backend) -> Graph:
    producers = {tensor: node for node in graph.nodes for tensor in node.outputs}
    readers, results = readers_in(graph), frozenset(graph.results)

    # Each group is known by its last node. Going backwards, a node joins the group that all its
    # readers are in, and one operator with an epilogue may head it.
    last_of: dict[Node, Node] = {}
    groups: dict[Node, list[Node]] = {}
    heads: dict[Node, Node] = {}
    for node in reversed(graph.nodes):
        if not (backend.has_kernel(node) and backend[node.op].takes_epilogue):
            continue
        last, *others = {last_of.get(reader) for reader in readers[node.output]} or {None}
        if others or node.output in results or (last and last.output.shape != node.output.shape):
            last = None
        if not isinstance(node.op, Elementwise):
            if last:
                heads.setdefault(last, node)
        elif last and len(groups[last]) < _MOST_TERMS:
            last_of[node] = last
            groups[last].insert(0, node)
        else:
            last_of[node], groups[node] = node, [node]

    nodes = [
        _fused(groups[node], heads.get(node), producers, backend) if node in groups else node
        for node in graph.nodes
    ]
    return replace(graph, nodes=tuple(nodes)).pruned()


def _fused(
    group: Sequence[Node], head: Node | None, producers: dict[Tensor, Node], backend: Backend
) -> Node:
    last = group[-1]
    made = {node.output for node in group}
    read = dict.fromkeys(x for node in group for x in node.inputs if x not in made)
    operands = [x for x in read if not _is_number(x)] or list(read)
    # The first operand is the one that the kernel loads or computes itself.
    operands.sort(key=lambda x: x is not head.output if head else x.shape != last.output.shape)
    positions = {x: at for at, x in enumerate([*operands, *(node.output for node in group)])}

    def argument(x: Tensor) -> int | np.generic:
        return positions[x] if x in positions else np.ravel(x.value)[0]  # type: ignore[arg-type]

    terms = []
    for node in group:
        assert isinstance(node.op, Elementwise)
        terms.append(Term(node.op, tuple(map(argument, node.inputs))))
    formula = Formula(tuple(terms), last.output.dtype)
    if head is None:
        return Node(formula, tuple(operands), last.outputs, _origin(group))

    inputs, short, covered = list(head.inputs), [], [head, *group]
    for operand in operands[1:]:
        pad = producers.get(operand)
        if backend[head.op].takes_short_operands(head.op) and pad and _appends_zero_channels(pad):
            short.append(len(inputs))
            covered.append(pad)
            operand = pad.inputs[0]
        inputs.append(operand)
    op = Fused(head.op, len(head.inputs), formula, tuple(short))
    return Node(op, tuple(inputs), last.outputs, _origin(covered))


def _is_number(x: Tensor) -> bool:
    return x.data is not None and x.data.size == 1


def _appends_zero_channels(node: Node) -> bool:
    if not isinstance(node.op, Pad) or not pads_with_zeros(node) or not node.op.widths:
        return False
    *others, (before, after) = node.op.widths
    channels = node.inputs[0].shape[-1]
    is_known = is_fixed((channels, after)) and channels > 1
    return is_known and before == 0 and all(widths == (0, 0) for widths in others)


def _origin(nodes: Sequence[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for node in nodes for name in node.origin))
