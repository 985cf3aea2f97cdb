"""What tells this installation from any other, so that they never share an entry of the cache."""

import hashlib
import sys
from functools import cache
from pathlib import Path

import llvmlite
import numpy as np

from lanewise.llvm.compiler import llvm_version

#: The packages whose source a kernel's code can depend on.
TRACED = ("base", "graph", "lang", "llvm", "cpu", "ops", "runtime")
#: And those that a model's plan can.
PLANNED = (*TRACED, "tracing", "passes", "formats", "api")


@cache
def build_of(packages: tuple[str, ...]) -> str:
    """A digest of the packages' source, and of the versions of what they stand on."""
    versions = (sys.version, np.__version__, llvmlite.__version__, llvm_version())
    return hashlib.sha256(repr((versions, *map(_source_of, packages))).encode()).hexdigest()


@cache
def _source_of(package: str) -> str:
    folder = Path(__file__).parent.parent / package
    paths = sorted(folder.rglob("*.py")) or sorted(folder.rglob("*.pyc"))
    digest = hashlib.sha256()
    for path in paths:
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest() if paths else _archive()


def _archive() -> str:
    """Stands for source that is in a zip file, or in a frozen program itself."""
    path = Path(getattr(globals().get("__loader__"), "archive", sys.executable))
    status = path.stat()
    return f"{path} {status.st_size} {status.st_mtime_ns}"
