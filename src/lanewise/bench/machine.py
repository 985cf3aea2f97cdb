"""What the machine at hand is, for the readers of a benchmark."""

import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

from lanewise.base.system import read_setting, usable_cores
from lanewise.bench import peers


def version() -> str:
    try:
        return metadata.version("lanewise")
    except metadata.PackageNotFoundError:
        return "unknown"


def description() -> dict[str, Any]:
    """What a reader of timings needs to know."""
    cpuinfo = read_setting(Path("/proc/cpuinfo"))
    name = re.search(r"^model name\s*: (.+)", cpuinfo, re.MULTILINE)
    megahertz = re.search(r"^cpu MHz\s*: ([0-9.]+)", cpuinfo, re.MULTILINE)
    return {
        "cpu": name[1] if name else platform.processor() or platform.machine(),
        "megahertz": round(float(megahertz[1])) if megahertz else None,
        "cores": usable_cores(),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {
            "lanewise": version(),
            "python": platform.python_version(),
            "numpy": metadata.version("numpy"),
            **peers.versions(),
        },
    }
