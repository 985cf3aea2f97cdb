"""`configure`, and the checks of its arguments."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from lanewise.base import scopes, settings
from lanewise.base.errors import ArgumentError
from lanewise.base.limits import checked as checked_limits
from lanewise.base.precision import Recipe, checked_precision
from lanewise.lang.host import find_target

POWER_MODES = ("high", "low", "full", "no_bind", "rand_high", "rand_low")


def configure(
    *,
    threads: int | None = None,
    power_mode: str | int | None = None,
    target: str | None = None,
    precision: str | os.PathLike[str] | Recipe | None = None,
    limits: Mapping[str, int] | None = None,
) -> AbstractContextManager[object]:
    """Sets the process's defaults, or in a `with` block only those of its own thread or task.

    `limits` changes, by name, how much a model may ask for. A model keeps the settings and limits
    that it was loaded with.

    >>> import lanewise as lw
    >>> with lw.configure(threads=1, target="reference"):
    ...     pass
    >>> with lw.configure(limits={"tensor_bytes": 2**30, "loop_trips": 1000}):
    ...     pass
    """
    changes = checked_settings(threads, power_mode, target, precision)
    return scopes.Change(changes if limits is None else changes | checked_limits(limits))


def checked_settings(
    threads: Any, power_mode: Any, target: Any, precision: Any = None
) -> dict[str, Any]:
    """The settings that are given, as the fields of `Settings`."""
    given: dict[str, Any] = {}
    if threads is not None:
        given["threads"] = settings.checked_threads(threads)
    if power_mode is not None:
        is_number = type(power_mode) is int and 0 <= power_mode < len(POWER_MODES)
        if not is_number and power_mode not in POWER_MODES:
            raise ArgumentError(
                f"power_mode is {power_mode!r}, but must be one of {', '.join(POWER_MODES)}, "
                f"or its number from 0 to {len(POWER_MODES) - 1}"
            )
        given["power_mode"] = POWER_MODES[power_mode] if is_number else power_mode
    if target is not None:
        given["target"] = find_target(str(target)).name
    if precision is not None:
        given["precision"] = checked_precision(precision)
    return given
