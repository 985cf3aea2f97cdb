"""Native functions, found in this process, read from the disk cache, or else compiled."""

import hashlib
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from lanewise.base.disk_cache import DiskCache
from lanewise.base.forking import no_fork
from lanewise.base.progress import progress
from lanewise.base.settings import dump, is_dumping
from lanewise.lang import Target
from lanewise.lang.emitter import Module
from lanewise.lang.families import common_name
from lanewise.lang.host import available_targets, find_target
from lanewise.lang.launch import FOREIGN
from lanewise.lang.system import function
from lanewise.llvm import compiler
from lanewise.llvm.build import TRACED, build_of


class Unit(Protocol):
    """Something to compile. Its key says all that the code depends on, besides the target."""

    @property
    def name(self) -> str: ...

    @property
    def key(self) -> str: ...

    def trace(self, symbol: str, target: Target) -> Module: ...


@dataclass(frozen=True)
class ObjectFile:
    """A compiled unit, and the one symbol that it exports."""

    symbol: str
    image: bytes


@dataclass(frozen=True)
class Code:
    """A function in memory, for as long as this object lives."""

    address: int
    library: object
    file: ObjectFile


@dataclass
class Counts:
    """What this process has done so far."""

    compiled: int = 0
    read: int = 0


counts = Counts()
_loaded: weakref.WeakValueDictionary[str, Code] = weakref.WeakValueDictionary()
#: Keeps code that nothing uses just now from being linked over and over.
_recent: deque[Code] = deque(maxlen=1024)


@no_fork()
def load(
    units: Sequence[Unit | ObjectFile], target: Target, imports: Mapping[str, int] | None = None
) -> list[Code]:
    symbols = [_symbol(unit, target) for unit in units]
    with compiler.lock:
        found = {symbol: code for symbol in symbols if (code := _loaded.get(symbol))}
        missing = {s: unit for s, unit in zip(symbols, units, strict=True) if s not in found}
        if missing:
            images = _images(missing, target)
            library = compiler.link(images, imports or {})
            for symbol, image in images.items():
                code = Code(library[symbol], library, ObjectFile(symbol, image))
                found[symbol] = _loaded[symbol] = code
                _recent.append(code)
    return [found[symbol] for symbol in symbols]


@no_fork()
def object_files(units: Sequence[Unit], target: Target) -> list[ObjectFile]:
    """For a target that need not run here."""
    symbols = [_symbol(unit, target) for unit in units]
    with compiler.lock:
        images = _images(dict(zip(symbols, units, strict=True)), target)
    return [ObjectFile(symbol, images[symbol]) for symbol in symbols]


def _images(units: Mapping[str, Unit | ObjectFile], target: Target) -> dict[str, bytes]:
    """The contents of each unit's object file, by its symbol."""
    disk = DiskCache("code")
    images: dict[str, bytes] = {}
    new: dict[str, Unit] = {}
    for symbol, unit in units.items():
        if isinstance(unit, ObjectFile):
            images[symbol] = unit.image
        elif not is_dumping() and (parts := disk.read(symbol)):
            images[symbol] = parts[0].tobytes()
        else:
            new[symbol] = unit
    counts.read += len(images)
    return images | _compiled(new, target, disk) if new else images


def _compiled(units: Mapping[str, Unit], target: Target, disk: DiskCache) -> dict[str, bytes]:
    from lanewise.llvm import workers

    symbols = list(units)
    images = {}

    def keep(position: int, image: bytes) -> None:
        images[symbols[position]] = image
        disk.write(symbols[position], [image])
        counts.compiled += 1
        advance()

    traces = [partial(_traced, symbol, unit, target) for symbol, unit in units.items()]
    with progress("lanewise: compiling", len(units)) as advance:
        workers.compile_all(traces, target, workers.worker_count(len(units)), keep)
    return {symbol: images[symbol] for symbol in symbols}


def _traced(symbol: str, unit: Unit, target: Target) -> str:
    ir = str(unit.trace(symbol, target))
    dump(f"{symbol}.ll", lambda: f"; {unit.key}\n{ir}")
    dump(f"{symbol}.s", lambda: compiler.compile_assembly(ir, target))
    return ir


def _symbol(unit: Unit | ObjectFile, target: Target) -> str:
    if isinstance(unit, ObjectFile):
        return unit.symbol
    machine = replace(target, name="", l1_bytes=0, l2_bytes=0)  # Code depends on none of these.
    key = unit.trace("kernel", target) if FOREIGN in unit.key else unit.key
    digest = hashlib.sha256(f"{build_of(TRACED)}{machine}{key}".encode()).hexdigest()
    return f"{unit.name if unit.name.isascii() else 'kernel'}_{digest[:32]}"


@dataclass(frozen=True)
class Routine:
    """A function of 64-bit words that is no kernel: a part of the runtime itself."""

    body: Callable[..., None]
    #: Whatever else the code depends on.
    variant: str = ""

    @property
    def name(self) -> str:
        return self.body.__name__

    @property
    def key(self) -> str:
        return f"{self.body.__module__}.{self.body.__qualname__}:{self.variant}"

    def trace(self, symbol: str, target: Target) -> Module:
        module = Module(target)
        with function(module, symbol, self.body.__code__.co_argcount) as arguments:
            self.body(*arguments)
        return module

    def load_forever(self, imports: Mapping[str, int]) -> int:
        """The routine's address. It stays valid while the interpreter shuts down, too."""
        # It has no use for vectors, and so one copy in a cache serves every CPU.
        (code,) = load([self], find_target(common_name(available_targets()[-1])), imports)
        compiler.keep_forever(code)
        return code.address
