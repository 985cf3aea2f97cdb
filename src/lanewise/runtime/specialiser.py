"""The specialiser: the executables behind one front door, and the builtin that picks among them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from lanewise.base.lazy import cached_property
from lanewise.base.scopes import Scope
from lanewise.graph.checks import SizeError
from lanewise.runtime.cpython.calls import Builtin, Call, Form, builtin_of
from lanewise.runtime.executable import Executable
from lanewise.runtime.machine import Machine

Built = TypeVar("Built", bound=Executable | None)
#: An executable, and its open sizes.
Found: TypeAlias = tuple[Executable, dict[str, int]]


@dataclass(eq=False)
class _Variant:
    executable: Executable | None
    #: When Python last asked for it. Each call notes its own last run.
    asked: int
    calls: dict[Form, Call] = field(default_factory=dict)

    def last_use(self) -> int:
        return max([self.asked, *(int(x.record["used"][0]) for x in list(self.calls.values()))])


class Specialiser:
    """`attempt(operands, out)` runs the oldest executable that has been admitted for arguments of
    that form and takes their sizes, without any Python. It gives None if there is none, while
    `run(*operands, out)` then calls `fallback`. See `builtin_of`. Until it is told to `follow` a
    scope it serves any caller, and is bare.

    Past `most` executables, the least recently used goes. Threads may share a specialiser: a race
    at worst leaves a call out of the builtins until it is admitted again.
    """

    def __init__(self, most: int, fallback: Builtin | None = None) -> None:
        self._most, self._fallback = most, fallback
        self._variants: dict[Hashable, _Variant] = {}
        self._clock = np.zeros(1, np.int64)
        self._in_force: tuple[Scope | None, Machine | None] = (None, None)
        self.attempt: Builtin = _decline
        self.run: Builtin = fallback or _decline

    def follow(self, scope: Scope, machine: Machine) -> None:
        """Serves callers in `scope`, and no others, with the executables for its `machine`."""
        if scope != self._in_force[0]:
            self._in_force = scope, machine
            self._publish()

    def get(self, key: Hashable, build: Callable[[], Built]) -> Built:
        """The executable for `key`, or None if `build` has found that there is none."""
        variants = self._variants
        variant = variants.get(key) or variants.setdefault(key, _Variant(build(), 0))
        variant.asked = self._clock[0] = int(self._clock[0]) + 1
        if len(variants) > self._most:
            by_use = sorted(variants.copy().items(), key=lambda item: item[1].last_use())
            for unused, _ in by_use[: -self._most]:
                variants.pop(unused, None)
            self._publish()
        return cast("Built", variant.executable)

    def admit(self, executable: Executable, form: Form) -> None:
        """Has the builtins call it in this form from now on, if it is one program."""
        if whole := executable.whole:
            for variant in list(self._variants.values()):
                if variant.executable is executable and form not in variant.calls:
                    variant.calls[form] = Call(whole.linked, form)
            self._publish()

    @cached_property
    def write(self) -> Builtin:
        """As a bare `attempt`, but it takes an `out`. It is compiled only if it is needed."""
        return builtin_of(self._calls(), self._clock)

    def _calls(self) -> list[Call]:
        machine = self._in_force[1]
        return [
            call
            for variant in list(self._variants.values())
            if variant.executable and machine in (None, variant.executable.machine)
            for call in list(variant.calls.values())
        ]

    def _publish(self) -> None:
        scope, calls = self._in_force[0], self._calls()
        vars(self).pop("write", None)
        is_bare = scope is None
        self.attempt = builtin_of(calls, self._clock, scope, is_bare=is_bare) if calls else _decline
        if fallback := self._fallback:
            self.run = builtin_of(calls, self._clock, scope, fallback) if calls else fallback


def fitting(executable: Executable | None, shapes: Sequence[tuple[int, ...]]) -> Found | None:
    """The executable with its open sizes, unless inputs of these shapes break its assumptions."""
    try:
        return (executable, executable.sizes_of(shapes)) if executable else None
    except SizeError:
        return None


def _decline(*arguments: Any) -> None:
    return None
