"""The one way from a graph to an executable."""

from lanewise.base.forking import no_fork
from lanewise.graph import Graph
from lanewise.lang.host import WEBGPU
from lanewise.runtime.executable import Executable
from lanewise.runtime.machine import Machine


@no_fork()
def compile(graph: Graph, machine: Machine) -> Executable:
    # A model that comes from the cache never gets here, and so never imports the compiler.
    if machine.target == WEBGPU:
        from lanewise.gpu import executable

        return executable.compile(graph, machine)
    from lanewise.cpu.schedule import compiler

    return compiler.compile(graph, machine)


def adapter_of(target: str | None) -> str | None:
    """The name of the GPU that a target runs on. None for a CPU's."""
    if target != WEBGPU.name:
        return None
    from lanewise.gpu.device import default_device

    return default_device().name


def target_title(target: str | None) -> str:
    """A target's name for readers, with its adapter if it has one."""
    return f"{target} ({adapter})" if (adapter := adapter_of(target)) else str(target)
