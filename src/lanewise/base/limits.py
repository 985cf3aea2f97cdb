"""How much a model may ask for. A few bytes of a file could otherwise ask for anything."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields
from typing import Any

from lanewise.base import scopes
from lanewise.base.errors import ArgumentError, LimitError, MemoryLimitError


@dataclass(frozen=True)
class Limits:
    """Each is well above what real models need."""

    #: One tensor: a weight, an input, an output or anything between them.
    tensor_bytes: int = 16 << 30
    #: All the inner tensors that one run holds at a time.
    arena_bytes: int = 64 << 30
    #: All that a file stores in short: sparse weights, variables, and the members of a zip.
    unpacked_bytes: int = 2 << 30
    #: The axes of a tensor.
    rank: int = 32
    #: A file's operators. Those of a function or subgraph count each time that it is expanded.
    nodes: int = 200_000
    #: Subgraphs, functions or zips within one another.
    depth: int = 32
    #: The trips through one loop.
    loop_trips: int = 1 << 20
    #: The code that is generated for one kernel.
    kernel_instructions: int = 100_000

    @staticmethod
    def among(values: Mapping[str, Any]) -> "Limits":
        return Limits(**{x.name: values[x.name] for x in fields(Limits) if x.name in values})


#: NumPy's own limit.
MOST_AXES = 64
#: Past these, NumPy, Python's stack or a 64-bit address would give out first.
_CEILINGS = {"rank": MOST_AXES, "depth": 48}
_HIGHEST = 1 << 47

_configured = scopes.once_per_scope(lambda scope: Limits.among(scope.values()))
_applied: ContextVar[Limits | None] = ContextVar("lanewise.limits", default=None)


def current() -> Limits:
    return _applied.get() or _configured()


@contextmanager
def applied(limits: Limits) -> Iterator[None]:
    """For the work of a model, which keeps its limits whatever is configured by then."""
    token = _applied.set(limits)
    try:
        yield
    finally:
        _applied.reset(token)


def checked(changes: Any) -> dict[str, int]:
    """A caller's limits, by name."""
    names = [field.name for field in fields(Limits)]
    if not isinstance(changes, Mapping):
        raise ArgumentError(f"limits is {changes!r}, but must be a dict with keys among {names}")
    for name, value in changes.items():
        if name not in names:
            raise ArgumentError(f"there is no limit {name!r}; the limits are {', '.join(names)}")
        highest = _CEILINGS.get(name, _HIGHEST)
        if isinstance(value, bool) or not hasattr(value, "__index__") or not 0 < value <= highest:
            raise ArgumentError(
                f"the limit {name} is {value!r}, but must be a whole number from 1 to {highest:,}"
            )
    return {name: int(value) for name, value in changes.items()}


def require(name: str, amount: int, what: str) -> None:
    """Refuses an `amount` that is past the named limit. `what` has `{}` for the amount."""
    if amount > getattr(current(), name):
        error = MemoryLimitError if name.endswith("bytes") else LimitError
        raise error(f"{what.replace('{}', f'{amount:,}')}, {past(name)}")


def past(name: str) -> str:
    """How a message about the named limit ends."""
    return f"past the limit {name} = {getattr(current(), name):,} (see lanewise.configure)"


def require_tensor(shape: Sequence[int], itemsize: int) -> None:
    """An empty axis counts as one element, since the other axes still make strides and loops."""
    size = itemsize * math.prod([length or 1 for length in shape])
    if size > current().tensor_bytes:
        require("tensor_bytes", size, f"a tensor of shape {tuple(shape)} spans {{}} bytes")


class Tally:
    """A total that grows as a file is read, and is held to the named limit."""

    def __init__(self, name: str, what: str) -> None:
        self._name, self._what, self._total = name, what, 0

    def add(self, amount: int = 1) -> None:
        self._total += amount
        require(self._name, self._total, self._what)
