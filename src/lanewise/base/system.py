"""What the operating system says of the machine, and how many cores this process may use."""

import ctypes
import math
import os
import sys
from pathlib import Path


def read_setting(path: Path) -> str:
    """One of the files in which Linux describes the machine. Empty if there is none."""
    try:
        return path.read_text()
    except OSError:
        return ""


def sysctl(name: str) -> int | None:
    """One of the numbers by which macOS describes the machine."""
    if sys.platform != "darwin":
        return None
    value, size = ctypes.c_uint64(), ctypes.c_size_t(8)  # A narrower number fills its low end.
    failed = ctypes.CDLL(None).sysctlbyname(
        name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0)
    )
    return None if failed else value.value


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that the affinity mask allows, cut to the container's quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(int(min([allowed or 1, *_quotas(cgroups)])), 1)


def _quotas(root: Path) -> list[float]:
    """Each limit, in cores, on the way from this process's cgroup up to the root."""
    folders = {root, root / "cpu"}
    for line in read_setting(Path("/proc/self/cgroup")).splitlines():
        _, controllers, own = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            below = Path(own.lstrip("/"))
            top = root / "cpu" if controllers else root
            folders.update(top / part for part in (below, *below.parents))
    return [_quota(folder) for folder in folders]


def _quota(folder: Path) -> float:
    version_1 = (folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us")
    fields = read_setting(folder / "cpu.max").split() or [
        read_setting(path).strip() for path in version_1
    ]
    if len(fields) == 2 and all(map(str.isdecimal, fields)) and int(fields[1]):
        return int(fields[0]) / int(fields[1])
    return math.inf
