"""Runs the tests in the other set-ups that the package promises to work in. It needs `uv`.

    python scripts/check_environments.py                      # every set-up, every test
    python scripts/check_environments.py --only oldest -- tests/llvm -x

What follows `--` goes to pytest. The environments are kept, and reused by the next run.
"""

import argparse
import os
import re
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
_VERSIONS = """
import platform, llvmlite, numpy
packages = (f"{x.__name__} {x.__version__}" for x in (llvmlite, numpy))
print(f"Python {platform.python_version()}", *packages, sep=", ")
"""


@dataclass(frozen=True)
class Setup:
    python: str
    requirements: tuple[str, ...] = ()
    pytest_options: tuple[str, ...] = ()
    python_options: tuple[str, ...] = ()
    #: Peers that have no wheel there. The tests that need them are skipped.
    without: tuple[str, ...] = ()


def oldest(*names):
    """The lower bounds in pyproject.toml, as exact versions."""
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    bounds = dict(re.match(r"([\w-]+)>=([\d.]+)", each).groups() for each in listed)
    return tuple(f"{name}=={bounds[name]}" for name in names)


SETUPS = {
    "oldest": Setup("3.11", oldest("llvmlite", "numpy")),
    "newest": Setup("3.14+gil"),
    # OpenVINO would turn the GIL back on for all the tests that follow its import.
    "free-threaded": Setup("3.14t", python_options=("-X", "gil=0"), without=("ai-edge-litert",)),
    "neighbours": Setup("3.11", ("numba", "torch"), ("-p", "tests.neighbours")),
}


def prepared(setup, folder):
    """The environment's Python."""
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        subprocess.run(["uv", "venv", "--quiet", "--python", setup.python, folder], check=True)
    install = ["uv", "pip", "install", "--quiet", "--upgrade", "--python", python]
    wanted = ["--only-binary=:all:", "--editable", f"{ROOT}[test]", *setup.requirements]
    (excluded := folder / "excluded.txt").write_text("\n".join(setup.without))
    subprocess.run([*install, "--excludes", excluded, *wanted], check=True)
    return python


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=SETUPS, action="append", help="may be repeated")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "environments")
    parser.add_argument("pytest_arguments", nargs="*")
    arguments = parser.parse_args()
    failed = []
    for name in arguments.only or SETUPS:
        setup = SETUPS[name]
        python = prepared(setup, arguments.folder.resolve() / name)
        print(f"{name}: ", end="", flush=True)
        subprocess.run([python, "-c", _VERSIONS], check=True)
        options = ["-q", "-ra", *setup.pytest_options, *arguments.pytest_arguments]
        pytest = [python, *setup.python_options, "-m", "pytest"]
        if subprocess.run([*pytest, *options], cwd=ROOT).returncode:
            failed.append(name)
    return f"the tests failed in: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
