"""A program in this process: the addresses of its code, and its workspaces."""

import ctypes
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lanewise.base import limits
from lanewise.base.errors import OutOfMemoryError
from lanewise.base.memory import address_of, aligned_zeros
from lanewise.graph import NDArray, Tensor
from lanewise.graph.checks import SizeError
from lanewise.graph.dims import evaluate_all
from lanewise.graph.interpreter import learn_sizes
from lanewise.lang.launch import KERNELS_BASE
from lanewise.llvm import code
from lanewise.runtime.binder import bind
from lanewise.runtime.host import Host
from lanewise.runtime.machine import Machine
from lanewise.runtime.pool import pool_of
from lanewise.runtime.program import CONSTANTS_BASE, MEMORY_BASE, WORKSPACE, Program

_BASES = WORKSPACE.itemsize // 8
_Bind = ctypes.CFUNCTYPE(None, ctypes.c_int64)


class Workspace:
    """The tables, which keep the sizes that they were last bound to, and the memory."""

    def __init__(self, tables: NDArray) -> None:
        self.tables = aligned_zeros(tables.nbytes).view(np.int64)
        self.tables[:] = tables
        self.address = address_of(self.tables)
        self.fields = self.tables[:_BASES].view(WORKSPACE)[0]
        self._memory: NDArray | None = None

    def grow(self) -> None:
        """Gives it memory enough for its sizes."""
        size, capacity = int(self.fields["memory_bytes"]), self.fields["capacity"]
        if size > capacity or self._memory is None:
            self.fields["capacity"], self._memory = 0, None
            # A decoder's sizes grow with every run. Room to spare costs nothing until it is used.
            self._memory = memory = aligned_zeros(size + size // 4 * bool(capacity))
            self.tables[_BASES + MEMORY_BASE] = address_of(memory)
            self.fields["capacity"] = len(memory)


class LinkedProgram:
    """It has a workspace for each run that has been under way at the same time."""

    def __init__(self, program: Program, machine: Machine, host: Host) -> None:
        self.machine, self.host = machine, host
        self.binder, *self._kernels = code.load(
            [code.Routine(bind), *program.kernels], machine.target
        )
        self.program = replace(program, kernels=tuple(x.file for x in self._kernels))
        self._addresses = np.array([x.address for x in self._kernels], np.int64)
        self.workspaces: dict[int, Workspace] = {}
        #: The address of one, which leads to the next. Only native code follows and extends them.
        self.first_workspace = np.zeros(1, np.int64)

    def provide(self, address: int) -> int:
        """Gives a bound workspace the memory and threads that it needs. For 0, makes a new one."""
        workspace = self.workspaces[address] if address else self.new_workspace()
        self.workspaces[workspace.address] = workspace
        workspace.grow()
        if workspace.fields["is_shared"]:
            pool = pool_of(self.host, self.machine.threads, self.machine.cores)
            workspace.fields["pool"] = pool.address
        return workspace.address

    def bind(self, workspace: Workspace, shapes: Sequence[tuple[int, ...]]) -> None:
        """As the entry does. There is a shape of the right rank for each input."""
        for at, shape in zip(self.program.shapes, shapes, strict=False):
            workspace.tables[at : at + len(shape)] = shape
        _Bind(self.binder.address)(workspace.address)

    def bound(self, shapes: Sequence[tuple[int, ...]]) -> Workspace:
        """A spare workspace for inputs that meet the graph's requirements, or else their error."""
        workspace, ports = self.new_workspace(), self.program.ports
        self.bind(workspace, shapes)
        if workspace.fields["is_bound"]:
            return workspace
        sizes: dict[str, int] = {}
        for port, shape in zip(ports, shapes, strict=False):
            learn_sizes(port, shape, sizes)
        needed = [tuple(evaluate_all(port.shape, sizes)) for port in ports]
        if needed[: len(shapes)] != list(shapes):
            raise SizeError(
                f"the inputs have shapes {shapes}, but must have {needed[: len(shapes)]}"
            )
        largest, total = workspace.fields[["largest", "memory_bytes"]].item()
        with limits.applied(self.machine.limits):
            for port, shape in zip(ports, needed, strict=True):
                limits.require_tensor(shape, port.dtype.itemsize)
            limits.require("tensor_bytes", largest, "a tensor takes {} bytes")
            limits.require("arena_bytes", total, "the tensors of a run take {} bytes at once")
        raise OutOfMemoryError("the tensors of this run are too large to address")

    def results(self, inputs: Sequence[NDArray]) -> list[Tensor]:
        """The outputs as they would be for these inputs."""
        tables = self.bound([x.shape for x in inputs]).tables
        places = zip(self.program.shapes[len(inputs) :], self.program.outputs, strict=True)
        return [Tensor(tuple(tables[at : at + x.rank].tolist()), x.dtype) for at, x in places]

    def new_workspace(self) -> Workspace:
        program, machine = self.program, self.machine
        workspace = Workspace(program.tables)
        fields, bases = workspace.fields, workspace.tables[_BASES:]
        fields["formulas"], fields["threads"] = address_of(program.formulas), machine.threads
        fields["tensor_limit"] = machine.limits.tensor_bytes
        fields["memory_limit"] = machine.limits.arena_bytes
        bases[KERNELS_BASE] = address_of(self._addresses)
        bases[CONSTANTS_BASE] = address_of(program.constants)
        return workspace
