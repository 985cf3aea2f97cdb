"""The walks that passes share. The main one copies a graph, letting a rule replace any node."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import TypeVar

from lanewise.graph import Builder, Graph, Node, Op, Tensor
from lanewise.graph.nodes import as_sequence
from lanewise.ops.control import Body, ControlFlow

Kind = TypeVar("Kind", bound=Op)

#: A node may absorb any number of others, one by one, and its names are copied each time.
_MOST_NAMES = 256


class Rewriter(Builder):
    """The new graph so far. A rule sees each node with its operands already rewritten, looks back
    through `producer`, and builds a replacement. What that leaves unused is dropped at the end."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.check.requirements = {(x.excess, x.exact): x for x in graph.requirements}
        self._readers = Counter(graph.reader_counts)

    def has_one_reader(self, tensor: Tensor) -> bool:
        return self._readers[tensor] <= 1

    def made_by(self, tensor: Tensor, kind: type[Kind]) -> tuple[Kind, Node] | None:
        """The operator and node that make `tensor`, if it is of that kind."""
        node = self.producer(tensor)
        return (node.op, node) if node and isinstance(node.op, kind) else None

    def absorb(self, *nodes: Node) -> None:
        """Says that the replacement also covers these earlier nodes."""
        names = (*(name for node in nodes for name in node.origin), *self.origin)
        self.origin = tuple(dict.fromkeys(names))[:_MOST_NAMES]

    def stand_in(self, new: Tensor, old: Tensor) -> None:
        self._readers[new] += self._readers[old]


#: Returns what replaces the node's results, or None to keep it.
Rule = Callable[[Rewriter, Node], Tensor | Sequence[Tensor] | None]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    b = Rewriter(graph)
    renamed: dict[Tensor, Tensor] = {}

    def current(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple([renamed.get(tensor, tensor) for tensor in tensors])

    for node in graph.nodes:
        inputs = current(node.inputs)
        node = node if inputs == node.inputs else replace(node, inputs=inputs)
        b.origin = node.origin
        # Later shapes name the sizes that such a node finds, so it has to stay.
        results = None if node.unknowns else rule(b, node)
        if results is None:
            b.add(node)
            continue
        for old, new in zip(node.outputs, as_sequence(results), strict=True):
            assert (old.dtype, old.rank) == (new.dtype, new.rank), f"{node.op} became {new}"
            renamed[old] = new
            b.stand_in(new, old)
    states = [replace(state, after=renamed.get(state.after, state.after)) for state in graph.states]
    return b.finish(graph.inputs, current(graph.outputs), states)


def rewriting(rule: Rule) -> Callable[[Graph], Graph]:
    """Makes a pass of a rule."""
    return wraps(rule)(lambda graph: rewrite(graph, rule))


def optimise_bodies(graph: Graph, optimise: Callable[[Graph], Graph]) -> Graph:
    """Takes the passes into branches and loops."""

    def prepared(node: Node) -> Node:
        if not isinstance(node.op, ControlFlow):
            return node
        bodies = tuple(Body(x.graph, optimised=optimise(x.graph)) for x in node.op.bodies)
        return replace(node, op=replace(node.op, bodies=bodies))

    return replace(graph, nodes=tuple(map(prepared, graph.nodes)))


def readers_in(graph: Graph) -> dict[Tensor, list[Node]]:
    readers: dict[Tensor, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for tensor in node.inputs:
            readers[tensor].append(node)
    return readers
