"""LLVM IR to machine code, and machine code into this process.

Code reaches its constants by 32-bit offsets, so they must be mapped close to it. JITLink gives each
object one block of memory. On Windows llvmlite has only RuntimeDyld, which maps each section
wherever there is room and aborts if an offset overflows, so there an object has just one section.
"""

import ctypes
import itertools
import re
import sys
import threading
import weakref
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any, Protocol, TypeVar

from lanewise.base.forking import no_fork

#: Held around all work in LLVM, by a thread that holds off forks.
lock = threading.RLock()

#: On Windows, a function with a large frame calls this to touch the frame's pages in order.
STACK_PROBE = "__chkstk"
#: A change of section, the export of a constant such as `__ymm@3f80…`, and a mark for C's runtime.
_COFF_DIRECTIVES = re.compile(r"^\t\.(section|globl\t(.*@|_fltused)).*\n", re.MULTILINE)

Kept = TypeVar("Kept")
_LIBRARIES_A_LINKER = 32
_library_numbers = itertools.count()


class Processor(Protocol):
    """What LLVM is told of a target."""

    @property
    def triple(self) -> str: ...

    @property
    def cpu(self) -> str: ...

    @property
    def features(self) -> tuple[str, ...]: ...

    def __hash__(self) -> int: ...


@cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    return llvm


def llvm_version() -> str:
    return ".".join(map(str, _llvm().llvm_version_info))


@cache
def _machine(target: Processor) -> Any:
    if target.triple != _llvm().get_process_triple():  # They take memory, so only if needed.
        _llvm().initialize_all_targets()
        _llvm().initialize_all_asmprinters()
    # Without this LLVM takes VNNI's dot product of int16 apart, to shorten chains that have time.
    tunings = ["fast-dpwssd"] if any("vnni" in feature for feature in target.features) else []
    features = ",".join(f"+{feature}" for feature in (*target.features, *tunings))
    return (
        _llvm()
        .Target.from_triple(target.triple)
        .create_target_machine(target.cpu, features, opt=2, reloc="pic", codemodel="small")
    )


def _parsed(ir: str, target: Processor) -> Any:
    """A kernel's loops are already what should run, so the one pass only puts variables in
    registers. The module has a context of its own, or its constants would never be freed."""
    llvm = _llvm()
    module = llvm.parse_assembly(ir, llvm.create_context())
    module.data_layout = str(_machine(target).target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(_machine(target), llvm.PipelineTuningOptions()))
    return module


def compile_object(ir: str, target: Processor) -> bytes:
    if _is_windows(target.triple):
        text = compile_assembly(ir, target).replace("\\", r"\5C").replace('"', r"\22")
        ir = f'target triple = "{target.triple}"\nmodule asm "{text}"'
    with no_fork(), lock, _parsed(ir, target) as module:
        return bytes(_machine(target).emit_object(module))


def compile_assembly(ir: str, target: Processor) -> str:
    with no_fork(), lock, _parsed(ir, target) as module:
        assembly = str(_machine(target).emit_assembly(module))
    return _in_one_section(assembly) if _is_windows(target.triple) else assembly


def _is_windows(triple: str) -> bool:
    """As its Python is built. MinGW's objects are for a real linker, which needs no help."""
    return triple.endswith("windows-msvc")


def _in_one_section(assembly: str) -> str:
    """Constants come first, and the code starts on a cache line as it would in its own section.

    The assembler then resolves x86's offsets itself. RuntimeDyld aborts on those that have a
    negative addend, as in an instruction that has both a constant and an immediate.
    """
    body = assembly[assembly.index("\t.file") :]  # The assembler writes its own header.
    return _COFF_DIRECTIVES.sub("", body).replace("\t.text\n", "\t.p2align\t6\n")


def keep_forever(value: Kept) -> Kept:
    """Never frees `value`: threads may still be using it while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


@lru_cache(1)
def _linker(generation: int) -> Any:
    """A linker keeps some 10 KB for every library that it has ever had, so each serves only a few
    and is freed with the last of them."""
    return _llvm().create_lljit_compiler(use_jit_link=sys.platform != "win32")


@no_fork()
def _unload(tracker: Any, linker: list[Any]) -> None:
    tracker.close()
    linker.clear()


class Library:
    """Maps symbols to addresses, whose code lives as long as this does."""

    def __init__(self, tracker: Any, linker: Any) -> None:
        self._tracker, self._linker = tracker, [linker]
        weakref.finalize(self, _unload, tracker, self._linker).atexit = False

    def __getitem__(self, symbol: str) -> int:
        return int(self._tracker[symbol])


def _system_imports() -> dict[str, int]:
    """What LLVM's code refers to of its own accord."""
    if sys.platform != "win32":
        return {}
    return {STACK_PROBE: ctypes.cast(ctypes.windll.ntdll[STACK_PROBE], ctypes.c_void_p).value or 0}


def link(objects: Mapping[str, bytes], imports: Mapping[str, int]) -> Library:
    """Links objects, each under the one symbol it exports."""
    with no_fork(), lock:
        builder = _llvm().JITLibraryBuilder()
        for symbol, image in objects.items():
            builder.add_object_img(image).export_symbol(symbol)
        for symbol, address in (_system_imports() | dict(imports)).items():
            builder.import_symbol(symbol, address)
        number = next(_library_numbers)
        linker = _linker(number // _LIBRARIES_A_LINKER)
        return Library(builder.link(linker, f"library{number}"), linker)
