"""Builds a library's files in a scratch folder."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lanewise.base.errors import ArgumentError, UnsupportedError
from lanewise.base.limits import Limits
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

#: By their names in C.
_ROUTINES = {"BINDER": Routine(bind), "WALKER": Routine(walker), "WORKER": Routine(worker)}
#: JavaScript sees a pointer as a signed number.
_WASM_MEMORY = 2**31 - 1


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
        self._name, self._is_wasm = name, platform.system == "wasm"
        limits = _within_wasm(settings.limits) if self._is_wasm else settings.limits
        self._families = [
            platform.generations(x, settings.precision) for x in platform.families(targets)
        ]
        self._toolchain = Toolchain.of(platform)
        #: That of the fastest target.
        self.machine = Machine(self._families[0][0], limits=limits, precision=settings.precision)

    def build(self, network: Network, work: Path) -> list[Path]:
        name, graph = self._name, network.graph
        weights = Weights(path := work / f"{name}.weights")
        interface = Interface.of(graph, network.inputs, network.outputs, network.values, weights)
        plans = [
            plan
            for generations in self._families
            for plan in plans_for(graph, self.machine, generations, name, weights)
        ]
        seal = weights.finish(x.symbol for plan in plans for x in plan.kernels)
        if self._is_wasm:
            if seal.bytes > _WASM_MEMORY:
                raise UnsupportedError(f"{seal.bytes:,} bytes of weights don't fit WebAssembly")
            modules = {
                x.target.name: self._link(work / x.target.name, interface, [x], seal)[0]
                for x in plans
            }
            libraries, texts = [_joined(modules)], {".mjs": sources.template("model.mjs", name)}
        else:
            libraries = self._link(work / "c", interface, plans, seal)
            loader = sources.template("model.py", name)
            texts = {".h": sources.header(name, interface), ".py": loader}
        return [*libraries, path, *(_write(work / f"{name}{x}", texts[x]) for x in texts)]

    def _link(
        self, work: Path, interface: Interface, plans: Sequence[Plan], seal: Seal
    ) -> list[Path]:
        name = self._name
        # The last target is the one that every CPU of the others has too.
        objects = objects_for([*_ROUTINES.values()], plans[-1].target, name)
        routines = dict(zip(_ROUTINES, objects, strict=True))
        work.mkdir()
        for file in sources.TEMPLATES.iterdir():
            if file.name.endswith((".c", ".h")) and file.name != "model.h":
                (work / file.name).write_bytes(file.read_bytes())
        # Only the functions take the library's name, so that no name can clash with those inside.
        _write(work / "model.h", sources.header("model", interface))
        tables = sources.plans_in_c(interface, plans, routines, seal, self.machine.limits)
        _write(work / "plans.h", tables)
        return self._toolchain.build(
            work, name, sources.functions(name), [*objects, *(x for p in plans for x in p.kernels)]
        )


def _within_wasm(limits: Limits) -> Limits:
    tensor, arena = (min(x, _WASM_MEMORY) for x in (limits.tensor_bytes, limits.arena_bytes))
    return replace(limits, tensor_bytes=tensor, arena_bytes=arena)


def _joined(modules: Mapping[str, Path]) -> Path:
    """The last module, with each other one as a custom section under the name of its target."""
    *others, (_, plain) = modules.items()
    with plain.open("ab") as file:
        for target, module in others:
            section = bytes([len(target)]) + target.encode() + module.read_bytes()
            # A section's kind, and its length as a LEB128 of the full five bytes.
            length = [len(section) >> at & 0x7F | 0x80 * (at < 28) for at in range(0, 35, 7)]
            file.write(bytes([0, *length]) + section)
    plain.chmod(plain.stat().st_mode & ~0o111)
    return plain


def _write(path: Path, text: str) -> Path:
    path.write_bytes(text.encode())
    return path
