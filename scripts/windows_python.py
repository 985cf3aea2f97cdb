"""Runs a Windows Python under Wine, with this checkout of lanewise.

    python scripts/windows_python.py -m lanewise check softmax

The first run fetches Debian's Wine, conda-forge's Python (with `micromamba`) and the Windows wheels
into the user's cache.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(REPOSITORY))

from scripts.debian_packages import TOOLS, unpacked  # noqa: E402
from scripts.foreign_wheels import wheels  # noqa: E402

_VERSION = "{}.{}".format(*sys.version_info)
#: pip goes by this system's markers, so it would leave out colorama, which pytest needs there.
_FOR_TESTS = ("ai-edge-litert", "colorama", "hypothesis", "onnxruntime", "psutil", "pytest")
#: Microsoft's C and C++ runtime, which comes with that Python, in place of Wine's. No .NET and no
#: browser, which Wine would offer to download, and no entries in the user's menus.
_RUNTIME = "ucrtbase,msvcp140,msvcp140_1,vcruntime140,vcruntime140_1"
_LIBRARIES = f"{_RUNTIME}=n,b;mscoree,mshtml,winemenubuilder.exe="


def command() -> list[str]:
    """What stands for `python`."""
    wine = [installed] if (installed := shutil.which("wine")) else _unpacked_wine()
    python, packages = _python(), wheels(["win_amd64"], _VERSION, *_FOR_TESTS)
    (python.parent / "Lib/site-packages/wheels.pth").write_text(f"Z:{packages}\n")
    settings = {
        "WINEPREFIX": TOOLS / "wine-prefix",
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": _LIBRARIES,
        "DISPLAY": "",  # A crash must end the process, and not wait in a dialog.
        "PYTHONPATH": f"Z:{REPOSITORY / 'src'};Z:{REPOSITORY}",
        "PYTHONUTF8": 1,
    }
    return ["env", *(f"{name}={x}" for name, x in settings.items()), *wine, str(python)]


def _unpacked_wine() -> list[str]:
    root = unpacked("wine64")
    programs, libraries = root / "usr/lib/wine", root / "usr/lib/x86_64-linux-gnu"
    # Debian's script for starting the server knows only the installed one.
    (programs / "wineserver").unlink(missing_ok=True)
    # Installing would copy this library, with the mark by which Wine knows its own.
    zlib = bytearray((root / "usr/x86_64-w64-mingw32/lib/zlib1.dll").read_bytes())
    zlib[64:96] = b"Wine builtin DLL".ljust(32, b"\0")
    (libraries / "wine/x86_64-windows/zlib1.dll").write_bytes(zlib)
    server = programs / "wineserver64"
    return [f"WINESERVER={server}", f"LD_LIBRARY_PATH={libraries}", str(programs / "wine64")]


def _python() -> Path:
    folder = TOOLS / f"python-{_VERSION}-win-64"
    if not folder.exists():
        if not shutil.which("micromamba"):
            raise SystemExit("Python for Windows comes from conda-forge: install micromamba")
        print(f"installing Python for Windows into {folder}", flush=True)
        with tempfile.TemporaryDirectory(dir=TOOLS) as scratch:
            create = ["micromamba", "create", "--yes", "--quiet", f"--prefix={scratch}/python"]
            source = ["--platform=win-64", "--channel=conda-forge"]
            subprocess.run([*create, *source, f"python={_VERSION}"], check=True)
            Path(scratch, "python").rename(folder)
    return folder / "python.exe"


if __name__ == "__main__":
    TOOLS.mkdir(parents=True, exist_ok=True)
    # Under Wine, Python doesn't start if its output goes straight to a file.
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*command(), *sys.argv[1:]], **pipes) as process:
        for line in process.stdout:
            print(line.decode(errors="replace").rstrip(), flush=True)
    sys.exit(process.returncode)
