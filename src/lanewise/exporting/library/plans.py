"""A graph's program for each target of a library, with its code and its parts of the weights."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lanewise.base.errors import UnsupportedError
from lanewise.cpu.schedule.compiler import is_native, optimised
from lanewise.cpu.schedule.tables import plan
from lanewise.exporting.library.weights import Part, Weights
from lanewise.graph import Graph, Node
from lanewise.lang import Target
from lanewise.llvm import code
from lanewise.llvm.code import ObjectFile, Unit
from lanewise.ops.control import ControlFlow
from lanewise.runtime.machine import Machine
from lanewise.runtime.program import Program

_MOST_NAMED = 12
#: The digits of the digest that ends a symbol.
_DIGITS = 32


class NotAllKernelsError(UnsupportedError):
    """A graph has steps that only NumPy computes."""


@dataclass(frozen=True)
class Plan:
    target: Target
    #: Without its constants.
    program: Program
    kernels: list[ObjectFile]
    constants: Part
    tables: Part
    formulas: Part


def plans_for(
    graph: Graph, machine: Machine, generations: Sequence[Target], name: str, weights: Weights
) -> list[Plan]:
    """For one family's generations, newest first."""

    def planned(target: Target) -> Plan:
        program = plan(all_kernels(graph, replace(machine, target=target)), target)
        parts = map(weights.add, (program.constants, program.tables, program.formulas))
        units = [x for x in program.kernels if not isinstance(x, ObjectFile)]
        light = replace(program, constants=program.constants[:0].copy())
        return Plan(target, light, objects_for(units, target, name), *parts)

    *newer, oldest = generations
    base = planned(oldest)
    # Optional features are all for arithmetic on 8 or 16 bits. Without any, one plan serves.
    keys = (x.key for x in base.program.kernels if not isinstance(x, ObjectFile))
    if machine.precision == "float32" and not any(re.search("int(8|16)'", x) for x in keys):
        return [replace(base, target=replace(oldest, name=generations[0].name))]
    return [*map(planned, newer), base]


def objects_for(units: Sequence[Unit], target: Target, name: str) -> list[ObjectFile]:
    """Each symbol comes from its code and the library's name. So targets share the kernels that
    they compile alike, and two libraries in one program have no symbol in common."""
    files = []
    for file in code.object_files(units, target):
        old = file.symbol.encode()
        digest = hashlib.sha256(name.encode() + file.image.replace(old, b"")).hexdigest()
        symbol = file.symbol[:-_DIGITS] + digest[:_DIGITS]
        files.append(ObjectFile(symbol, file.image.replace(old, symbol.encode())))
    return files


def all_kernels(graph: Graph, machine: Machine) -> Graph:
    """The optimised graph, if it is one program."""
    graph = optimised(graph, machine)
    names = list(dict.fromkeys(name for node in graph.nodes for name in _on_numpy(node)))
    if names:
        more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
        raise NotAllKernelsError(
            f"a library has only kernels, but these run on NumPy: "
            f"{', '.join(names[:_MOST_NAMED])}{more}"
        )
    return graph


def _on_numpy(node: Node) -> list[str]:
    """What keeps the node from being kernels: nodes of its bodies, or else the node itself."""
    if is_native(node):
        return []
    bodies = node.op.bodies if isinstance(node.op, ControlFlow) else ()
    inner = [x for body in bodies for x in (body.optimised or body.graph).nodes]
    return [name for x in inner for name in _on_numpy(x)] or list(node.origin or [node.op.name])
