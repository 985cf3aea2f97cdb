"""A bounded memo."""

import itertools
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")
_clock = itertools.count()


class Recent(Generic[Value]):
    """Values by key, of which the least recently used go when there are too many. Threads may
    share it."""

    def __init__(self, most: int) -> None:
        self._most = most
        #: Pairs of a time of last use and a value.
        self._entries: dict[Hashable, list[Any]] = {}

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Threads that ask for a new key at once may each make a value. All get the same one."""
        entries = self._entries
        entry = entries.get(key) or entries.setdefault(key, [0, make()])
        entry[0] = next(_clock)
        if len(entries) > self._most:
            by_use = sorted(entries.copy().items(), key=lambda item: item[1][0])
            for unused, _ in by_use[: -self._most]:
                entries.pop(unused, None)
        value: Value = entry[1]
        return value
