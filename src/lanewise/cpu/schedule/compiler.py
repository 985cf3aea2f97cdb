"""Compiles a graph for a CPU: optimises it, cuts it into stages, and plans each."""

from dataclasses import replace
from functools import partial

from lanewise.cpu.families import CPU
from lanewise.cpu.precision import options
from lanewise.cpu.schedule.tables import plan
from lanewise.graph import Graph, Node, Tensor
from lanewise.graph.tensor import is_number_type
from lanewise.lang.host import REFERENCE
from lanewise.llvm import code
from lanewise.ops.casts import Widened
from lanewise.ops.control import Body, ControlFlow
from lanewise.ops.movement import Broadcast, Reshape, Transpose
from lanewise.passes.narrowing import narrow
from lanewise.passes.pipeline import optimise
from lanewise.runtime.executable import Executable
from lanewise.runtime.machine import Machine
from lanewise.runtime.program import Program
from lanewise.runtime.stages import NativeStage, NumpyStage, Stage


def compile(graph: Graph, machine: Machine) -> Executable:
    if machine.target == REFERENCE:
        return Executable(graph, [NumpyStage(node) for node in graph.nodes], machine)
    graph = optimised(graph, machine)
    stages = native_stage(graph, machine) if is_all_native(graph, machine) else _cut(graph, machine)
    return Executable(graph, stages, machine)


def optimised(graph: Graph, machine: Machine) -> Graph:
    offered = partial(options, target=machine.target)
    narrowing = partial(narrow, precision=machine.precision, options=offered)
    return optimise(graph, CPU, machine.instrument or narrowing)


def is_all_native(graph: Graph, machine: Machine) -> bool:
    is_plain = all(is_number_type(x.dtype) for x in (*graph.inputs, *graph.results))
    return machine.target != REFERENCE and is_plain and all(is_native(x) for x in graph.nodes)


def native_stage(graph: Graph, machine: Machine) -> NativeStage:
    return NativeStage(plan(graph, machine.target), machine)


def _cut(graph: Graph, machine: Machine) -> list[Stage]:
    """As few stages as the order of the nodes allows. States are left to the caller."""
    pieces: list[Program | Node] = []
    needed_later = set(graph.results)
    for nodes in reversed(_levels(graph)):
        made = dict.fromkeys(x for node in nodes for x in node.outputs)
        read = dict.fromkeys(x for node in nodes for x in node.inputs if x.value is None)
        if nodes and is_native(nodes[0]):
            inputs = tuple(x for x in read if x not in made)
            outputs = tuple(x for x in made if x in needed_later)
            pieces.append(plan(Graph(inputs, outputs, tuple(nodes)), machine.target))
        else:
            pieces += (_with_compiled_bodies(node, machine) for node in reversed(nodes))
        needed_later.update(read)
    # In one batch, which is worth sharing among processes where one stage's kernels are not.
    code.load([k for x in pieces if isinstance(x, Program) for k in x.kernels], machine.target)
    return [
        NativeStage(x, machine) if isinstance(x, Program) else NumpyStage(x) for x in pieces[::-1]
    ]


def _with_compiled_bodies(node: Node, machine: Machine) -> Node:
    if not isinstance(node.op, ControlFlow):
        return node
    # The executable has packed the body's weights, so its nodes need not be kept as well.
    bodies = tuple(
        Body(replace(body.graph, nodes=()), run=compile(body.graph, machine).run)
        for body in node.op.bodies
    )
    return replace(node, op=replace(node.op, bodies=bodies))


def is_native(node: Node) -> bool:
    return not node.unknowns and CPU.has_kernel(node)


def _levels(graph: Graph) -> list[list[Node]]:
    """The nodes in groups that run one after the other: native ones at even positions."""
    levels: list[list[Node]] = []
    ready: dict[Tensor | str, int] = {}
    has_unknowns = any(node.unknowns for node in graph.nodes)
    for node in graph.nodes:
        needs = (*node.inputs, *(node.symbols if has_unknowns else ()))
        level = max((ready.get(need, 0) for need in needs), default=0)
        level += (level % 2 == 0) != is_native(node)
        levels += [[] for _ in range(level + 1 - len(levels))]
        levels[level].append(node)
        ready.update(dict.fromkeys((*node.outputs, *node.unknowns), level))
    return _with_late_views(levels, graph)


def _with_late_views(levels: list[list[Node]], graph: Graph) -> list[list[Node]]:
    """Moves each view to the first stage that reads it, where it takes no copy. Weights that are
    widened there can also be packed."""
    first_reader: dict[Tensor, int] = {}
    for at, level in reversed(list(enumerate(levels))):
        for node in level[::-1]:
            is_weights = isinstance(node.op, Widened) and node.inputs[0].data is not None
            is_view = is_weights or isinstance(node.op, Broadcast | Reshape | Transpose)
            place = first_reader.get(node.outputs[0], at) if is_view and at % 2 == 0 else at
            place -= place % 2 != at % 2
            if place != at:
                level.remove(node)
                levels[place].insert(0, node)
            for x in node.inputs:
                first_reader[x] = min(first_reader.get(x, place), place)
    return levels
