"""Runs an arm64 Python under qemu, with this checkout of lanewise.

    python scripts/arm_python.py cortex-a53 -m lanewise check softmax

The first run fetches qemu, Debian's Python and the arm64 wheels into the user's cache. With no
arguments it does just that.
"""

import compileall
import os
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(REPOSITORY))

from scripts.debian_packages import program, unpacked  # noqa: E402
from scripts.foreign_wheels import wheels  # noqa: E402

_PLATFORMS = ("manylinux2014_aarch64", *(f"manylinux_2_{n}_aarch64" for n in range(17, 37)))


def emulator(cpu: str) -> list[str]:
    """What comes before a program for arm64, to run it on one of qemu's CPUs."""
    qemu = program("qemu-aarch64-static", "qemu-user-static")
    return [*qemu, "-cpu", cpu, "-L", str(_system())]


def command(cpu: str) -> list[str]:
    """What stands for `python` on one of qemu's CPUs."""
    root = _system()
    python = (root / "usr/bin/python3").resolve()
    version = python.name.removeprefix("python")
    path = [REPOSITORY / "src", REPOSITORY, wheels(_PLATFORMS, version, "pytest")]
    settings = {
        "PYTHONHOME": root / "usr",
        "PYTHONPATH": os.pathsep.join(map(str, path)),
        "OPENBLAS_NUM_THREADS": 1,
    }
    environment = [x for name, value in settings.items() for x in ("-E", f"{name}={value}")]
    return [*emulator(cpu), *environment, str(python), "-s"]


def _system() -> Path:
    root = unpacked("python3", "libstdc++6", architecture="arm64")
    # Bytecode is the same for every CPU, and far quicker to make without emulation.
    library = root / "usr/lib/python{}.{}".format(*sys.version_info)
    if library.exists() and not (library / "__pycache__").exists():
        compileall.compile_dir(library, quiet=2)
    return root


if __name__ == "__main__":
    cpu, *arguments = sys.argv[1:] or ["cortex-a53", "-c", "pass"]
    sys.exit(subprocess.run([*command(cpu), *arguments], check=False).returncode)
