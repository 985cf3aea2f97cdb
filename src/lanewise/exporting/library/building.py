"""Builds a library's files in a scratch folder."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lanewise.base.errors import ArgumentError
from lanewise.base.settings import Settings
from lanewise.exporting.library import sources
from lanewise.exporting.library.interface import Interface
from lanewise.exporting.library.plans import Plan, objects_for, plans_for
from lanewise.exporting.library.platforms import Platform
from lanewise.exporting.library.toolchain import Toolchain
from lanewise.exporting.library.weights import Seal, Weights
from lanewise.graph import Graph, NDArray, TensorInfo
from lanewise.llvm.code import Routine
from lanewise.runtime.binder import bind
from lanewise.runtime.machine import Machine
from lanewise.runtime.pool import worker
from lanewise.runtime.walker import walker


@dataclass(frozen=True)
class Network:
    """A graph, and what its model says of it."""

    graph: Graph
    inputs: Sequence[TensorInfo]
    outputs: Sequence[TensorInfo]
    #: By position, the inputs that the graph took as constants.
    values: Mapping[int, NDArray]


class Library:
    """Whatever is wrong with its arguments is told before anything is compiled."""

    def __init__(
        self, name: str, platform: Platform, targets: Sequence[str] | None, settings: Settings
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
            raise ArgumentError(
                f"the name is {name!r}, but must do for one in C: a letter, and then up to 63 "
                "letters, digits and underscores"
            )
        self._name = name
        self._families = [
            platform.generations(x, settings.precision) for x in platform.families(targets)
        ]
        self._toolchain = Toolchain.of(platform)
        #: That of the fastest target.
        self.machine = Machine(
            self._families[0][0], limits=settings.limits, precision=settings.precision
        )

    def build(self, network: Network, work: Path) -> list[Path]:
        name, graph = self._name, network.graph
        weights = Weights(path := work / f"{name}.weights")
        interface = Interface.of(graph, network.inputs, network.outputs, network.values, weights)
        plans = [
            plan
            for generations in self._families
            for plan in plans_for(graph, self.machine, generations, name, weights)
        ]
        libraries = self._link(work / "c", interface, plans, weights.finish())
        texts = {".h": sources.header(name, interface), ".py": sources.template("model.py", name)}
        return [*libraries, path, *(_write(work / f"{name}{x}", texts[x]) for x in texts)]

    def _link(
        self, work: Path, interface: Interface, plans: Sequence[Plan], seal: Seal
    ) -> list[Path]:
        name, bodies = self._name, {"BINDER": bind, "WALKER": walker, "WORKER": worker}
        # The last target is the one that every CPU of the others has too.
        objects = objects_for([Routine(x) for x in bodies.values()], plans[-1].target, name)
        routines = dict(zip(bodies, objects, strict=True))
        work.mkdir()
        for file in sources.TEMPLATES.iterdir():
            if file.name.endswith((".c", ".h")) and file.name != "model.h":
                _write(work / file.name, sources.template(file.name, name))
        _write(work / "model.h", sources.header(name, interface))
        tables = sources.plans_in_c(name, interface, plans, routines, seal, self.machine.limits)
        _write(work / "plans.h", tables)
        return self._toolchain.build(
            work, name, sources.functions(name), [*objects, *(x for p in plans for x in p.kernels)]
        )


def _write(path: Path, text: str) -> Path:
    path.write_bytes(text.encode())
    return path
