"""The one way from a graph to an executable."""

from lanewise.base.forking import no_fork
from lanewise.graph import Graph
from lanewise.runtime.executable import Executable
from lanewise.runtime.machine import Machine


@no_fork()
def compile(graph: Graph, machine: Machine) -> Executable:
    # A model that comes from the cache never gets here, and so never imports the compiler.
    from lanewise.cpu.schedule import compiler

    return compiler.compile(graph, machine)
