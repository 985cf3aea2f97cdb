"""ONNX Runtime's exception classes. What the drop-in raises is one of those, and lanewise's too."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from lanewise.base.errors import Error
from lanewise.compat.installing import EXTENSION

__all__ = [
    "DeviceReset", "EPFail", "EngineError", "Fail", "InvalidArgument", "InvalidGraph",
    "InvalidProtobuf", "ModelLoadCanceled", "ModelLoaded", "ModelRequiresCompilation", "NoModel",
    "NoSuchFile", "NotFound", "NotImplemented", "RuntimeException",
]  # fmt: skip


# ruff: noqa: N818 - The names are ONNX Runtime's.
# fmt: off
class DeviceReset(Error): ...
class EngineError(Error): ...
class EPFail(Error): ...
class Fail(Error): ...
class InvalidArgument(Error): ...
class InvalidGraph(Error): ...
class InvalidProtobuf(Error): ...
class ModelLoadCanceled(Error): ...
class ModelLoaded(Error): ...
class ModelRequiresCompilation(Error): ...
class NoModel(Error): ...
class NoSuchFile(Error): ...
class NotFound(Error): ...
class NotImplemented(Error): ...
class RuntimeException(Error): ...
# fmt: on


def as_kind(error: Error, *kinds: type[Exception]) -> Error:
    """The error, in a class that is also each of `kinds`, and is named after the first.

    A program that has changed just one import catches the real package's classes, so it is those
    as well, if they have been imported.
    """
    own: Any = getattr(error, "own_class", type(error))
    real = (getattr(sys.modules.get(EXTENSION), kind.__name__, kind) for kind in kinds)
    bases: Any = tuple(dict.fromkeys((*kinds, *real)))
    return _mixed_class(own, bases)(*error.args).with_traceback(error.__traceback__)


@contextmanager
def raising(*kinds: type[Exception]) -> Iterator[None]:
    """A block, or a decorator, whose errors are also of these kinds."""
    try:
        yield
    except Error as error:
        raise as_kind(error, *kinds) from None


@cache
def _mixed_class(own: type[Error], kinds: tuple[type[Exception], ...]) -> type[Error]:
    def reduced(error: Error) -> tuple[object, ...]:
        return as_kind, (own(*error.args), *kinds)  # Pools of processes pickle their errors.

    members = {"own_class": own, "__reduce__": reduced, "__module__": __name__}
    return type(kinds[0].__name__, (own, *kinds), members)
