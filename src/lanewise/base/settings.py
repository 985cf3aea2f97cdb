"""What `configure` has set, and what the environment says."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lanewise.base import scopes
from lanewise.base.errors import ArgumentError
from lanewise.base.limits import Limits
from lanewise.base.precision import Precision, checked_precision

MOST_THREADS = 1024
_CACHE_MEGABYTES = 4096


@dataclass(frozen=True)
class Settings:
    """None leaves the choice to the machine."""

    threads: int | None = None
    power_mode: str = "no_bind"
    target: str | None = None
    limits: Limits = field(default_factory=Limits)
    precision: Precision = "float32"

    def overridden(self, **changes: Any) -> "Settings":
        return replace(self, **{name: x for name, x in changes.items() if x is not None})


def current() -> Settings:
    return of(scopes.current())


def of(scope: scopes.Scope) -> Settings:
    """What `configure` has set, and otherwise what the environment says."""
    values = scope.values()
    given = {name: values.get(name) for name in ("threads", "power_mode", "target", "precision")}
    settings = Settings(limits=Limits.among(values)).overridden(**given)
    if settings.target is None and (target := os.environ.get("LANEWISE_TARGET", "").strip()):
        settings = replace(settings, target=target.lower())
    if settings.threads is None and (threads := os.environ.get("LANEWISE_THREADS", "").strip()):
        count = int(threads) if threads.isdecimal() else threads
        settings = replace(settings, threads=checked_threads(count, "LANEWISE_THREADS"))
    if given["precision"] is None and (word := os.environ.get("LANEWISE_PRECISION", "").strip()):
        settings = replace(settings, precision=checked_precision(word, "LANEWISE_PRECISION"))
    return settings


def checked_threads(count: Any, name: str = "threads") -> int:
    if isinstance(count, bool) or not hasattr(count, "__index__") or not 0 < count <= MOST_THREADS:
        raise ArgumentError(f"{name} is {count!r}, but must be a number from 1 to {MOST_THREADS}")
    return int(count)


def cache_folder() -> Path | None:
    """None for a user without a home, unless LANEWISE_CACHE names a folder."""
    if named := os.environ.get("LANEWISE_CACHE"):
        folder = os.path.expanduser(named)  # noqa: PTH111 - Path's raises without a home.
        return None if folder.startswith("~") else Path(folder)
    import platformdirs

    try:
        usual = platformdirs.user_cache_path("lanewise", appauthor=False)
    except (OSError, RuntimeError):
        return None
    return usual if usual.is_absolute() else None


def cache_limit() -> int:
    """The bytes that the cache may take."""
    given = os.environ.get("LANEWISE_CACHE_MB", "").strip() or str(_CACHE_MEGABYTES)
    if not given.isdecimal():
        raise ArgumentError(f"LANEWISE_CACHE_MB is {given!r}, but must be a whole number")
    return int(given) << 20


def dump(name: str, text: Callable[[], str]) -> None:
    """Writes a graph, IR or assembly into the folder that LANEWISE_DUMP names, if it is set."""
    if folder := os.environ.get("LANEWISE_DUMP"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text(), encoding="utf-8")


def is_dumping() -> bool:
    return bool(os.environ.get("LANEWISE_DUMP"))
