"""Compiles and links a library: with the system's compiler where that serves, or else zig's."""

import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from lanewise.base.errors import Error, UnsupportedError
from lanewise.exporting.library.platforms import Platform
from lanewise.lang.memory import LOWEST_ADDRESS
from lanewise.llvm.code import ObjectFile

_ZIG = (sys.executable, "-m", "ziglang")
_COMPILE = ("-c", "-std=gnu11", "-O2", "-g0", "-fno-strict-aliasing")
#: The stack comes first in memory, and its lower part stays unused.
_MODULE = ("-s", "-O2", "-Wl,--no-entry", f"-Wl,-z,stack-size={2 * LOWEST_ADDRESS}")
#: Named here, since zig would first spend minutes on compiling all of MinGW's runtime.
_DLL_IMPORTS = {
    "ucrtbase": ("calloc", "free", "memcmp", "memcpy", "memset", "strcmp", "strlen"),
    "ntdll": ("___chkstk_ms == __chkstk",),
}


@dataclass(frozen=True)
class Toolchain:
    platform: Platform
    compiler: tuple[str, ...]
    archiver: tuple[str, ...]

    @staticmethod
    def of(platform: Platform) -> "Toolchain":
        compiler, archiver = shutil.which("cc"), shutil.which("ar")
        is_native = platform.is_here and platform.system != "windows"
        if is_native and compiler and archiver:
            return Toolchain(platform, (compiler,), (archiver,))
        if not find_spec("ziglang"):
            other = "a C compiler as `cc`, or " if is_native else ""
            raise UnsupportedError(
                f"linking for {platform.name} needs {other}the extra 'export': "
                "pip install 'lanewise[export]'"
            )
        return Toolchain(platform, (*_ZIG, "cc", "-target", platform.zig_target), (*_ZIG, "ar"))

    def build(
        self, work: Path, name: str, functions: Mapping[str, str], objects: Sequence[ObjectFile]
    ) -> list[Path]:
        """Makes the libraries in `work`, which holds model.c and all that it includes.

        `functions` has the name that each function of model.c is to get.
        """
        own = (*_COMPILE, *(f"-D{old}={new}" for old, new in functions.items() if old != new))
        members = ["model.o"]
        for image in dict.fromkeys(x.image for x in objects):
            members.append(f"{len(members)}.o")
            (work / members[-1]).write_bytes(image)
        shared, system = self.platform.library.format(name), self.platform.system
        if system == "wasm":
            exports = (f"-Wl,--export={function}" for function in functions.values())
            _run(work, *self.compiler, *own, "-mbulk-memory", "model.c", "-o", "model.o")
            _run(work, *self.compiler, *members, *_MODULE, *exports, "-o", shared)
            return [work / shared]
        _run(work, *self.compiler, *own, "-fPIC", "model.c", "-o", "model.o")
        made = [shared, f"lib{name}.a"]
        _run(work, *self.archiver, "rcs", made[1], *members)
        if system == "windows":
            made.append(f"{name}.lib")
            flags = [
                *self._dll_parts(work, shared, functions.values()),
                f"-Wl,--out-implib,{made[2]}",
            ]
        elif system == "apple":
            flags = ["-mmacosx-version-min=11.0", f"-Wl,-install_name,@rpath/{shared}"]
        else:
            flags = ["-s", "-pthread", f"-Wl,-soname,{shared}"]
        _run(work, *self.compiler, "-shared", *members, *flags, "-o", shared)
        return [work / file for file in made]

    def _dll_parts(self, work: Path, dll: str, functions: Iterable[str]) -> list[str]:
        """What a DLL is linked with, in place of a C runtime."""
        (work / "entry.c").write_text("int DllMainCRTStartup(void) { return 1; }\n")
        _run(work, *self.compiler, *_COMPILE, "entry.c", "-o", "entry.o")
        _define(work / "exports.def", dll, functions)
        for system, names in _DLL_IMPORTS.items():
            _define(work / "imports.def", f"{system}.dll", names)
            _run(
                work,
                *_ZIG,
                "dlltool",
                "-m",
                "i386:x86-64",
                "-d",
                "imports.def",
                "-l",
                f"{system}.a",
            )
        imports = [f"{system}.a" for system in _DLL_IMPORTS]
        return ["-s", "-nostdlib", "entry.o", "exports.def", *imports, "-lkernel32"]


def _define(path: Path, dll: str, names: Iterable[str]) -> None:
    path.write_text("\n".join([f"LIBRARY {dll}", "EXPORTS", *names, ""]))


def _run(folder: Path, *command: str) -> None:
    done = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    if done.returncode != 0:
        said = (done.stderr + done.stdout).decode(errors="replace").strip()
        raise Error(f"{' '.join(command[:4])} has failed: {said[:2000]}")
