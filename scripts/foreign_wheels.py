"""Installs wheels for another system into a folder, from the index that pip is set up with."""

import hashlib
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from scripts.debian_packages import TOOLS


def wheels(platforms: Sequence[str], python_version: str, *more: str) -> Path:
    """A folder with lanewise's dependencies and `more`, at the versions that are installed here."""
    needs = (Requirement(text) for text in metadata.requires("lanewise") or ())
    pins = [*map(_pinned, (*(need.name for need in needs if not need.marker), *more))]
    key = hashlib.sha256(f"{platforms}{python_version}{pins}".encode()).hexdigest()
    folder = TOOLS / f"wheels-{key[:12]}"
    if not folder.exists():
        print(f"installing wheels for {platforms[0]} into {folder}", flush=True)
        with tempfile.TemporaryDirectory(dir=TOOLS) as scratch:
            options = [f"--platform={name}" for name in platforms]
            options += [f"--python-version={python_version}", f"--target={scratch}/wheels"]
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:"]
            subprocess.run([*pip, "--disable-pip-version-check", *options, *pins], check=True)
            Path(scratch, "wheels").rename(folder)
    return folder


def _pinned(name: str) -> str:
    try:
        return f"{name}=={metadata.version(name)}"
    except metadata.PackageNotFoundError:  # Only the other system needs it.
        return name
