"""A file's settings by name, with their types and ranges checked."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from lanewise.base.errors import ModelError

Value = TypeVar("Value")
_MOST_COUNT, _LARGEST = 2**31 - 1, 1e30


class Fields:
    """A field that is absent or null takes the default. Without one, that is a `ModelError`."""

    def __init__(self, values: Mapping[str, Any], prefix: str = "") -> None:
        self.values, self._prefix = values, prefix

    @staticmethod
    def of_json(text: bytes, name: str) -> "Fields":
        try:
            values = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ModelError(f"{name} is not JSON: {error}") from None
        if not isinstance(values, dict):
            raise ModelError(f"{name} is not a JSON object")
        return Fields(values)

    @staticmethod
    def of_file(path: Path) -> "Fields":
        """With no fields, if there is no such file."""
        return Fields.of_json(path.read_bytes(), path.name) if path.is_file() else Fields({})

    def __contains__(self, name: str) -> bool:
        return self.raw(name) is not None

    def raw(self, name: str, default: Any = None) -> Any:
        value = self.values.get(self._prefix + name)
        return default if value is None else value

    def get(self, name: str, kind: type[Value], default: Value | None = None) -> Value:
        value: Value = self.raw(name, default)
        self._require(type(value) is kind, name, f"a {kind.__name__}")
        return value

    def count(self, name: str, default: int | None = None, least: int = 1) -> int:
        value: int = self.raw(name, default)
        fits = type(value) is int and least <= value <= _MOST_COUNT
        self._require(fits, name, f"a whole number from {least} to {_MOST_COUNT:,}")
        return value

    def number(self, name: str, default: float | None = None) -> float:
        """A positive one. GGUF writes 0 for one that is left out."""
        value: float = self.raw(name) or default  # type: ignore[assignment]
        fits = type(value) in (int, float) and (value == 0 or 1 / _LARGEST <= value <= _LARGEST)
        self._require(fits, name, f"a number from {1 / _LARGEST:.0e} to {_LARGEST:.0e}")
        return float(value)

    def list_of(self, name: str, *kinds: type, default: list[Any] | None = None) -> list[Any]:
        values: list[Any] = self.raw(name, default)
        fits = type(values) is list and set(map(type, values)) <= set(kinds)
        self._require(fits, name, f"a list of {kinds[0].__name__}")
        return values

    def section(self, name: str) -> "Fields":
        return Fields(self.get(name, dict, {}))

    def _require(self, holds: bool, name: str, expected: str) -> None:
        if not holds:
            found = f"{self.raw(name)!r:.60}" if name in self else "missing"
            raise ModelError(f"{self._prefix}{name} is {found}, but must be {expected}")
