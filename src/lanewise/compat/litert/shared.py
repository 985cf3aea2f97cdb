"""The file, settings and state behind an `Interpreter` or a `CompiledModel`."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from lanewise.api.originals import read_file
from lanewise.base.errors import ArgumentError, Error, ModelError
from lanewise.base.settings import Settings
from lanewise.formats.tflite.file import File
from lanewise.formats.tflite.validation import validate
from lanewise.graph.source import StateValues


class InterpreterError(Error, RuntimeError):
    """Raised where LiteRT raises a `RuntimeError`."""


@dataclass
class Shared:
    """What the signatures of one interpreter have in common."""

    file: File
    settings: Settings
    preserves_all: bool
    states: StateValues = field(default_factory=dict)
    #: The subgraphs that a CALL_ONCE has run.
    initialised: set[int] = field(default_factory=set)


def open_file(path: str | os.PathLike[str] | None, content: bytes | None) -> File:
    if bool(path) == bool(content):
        raise ArgumentError("exactly one of `model_path` and `model_content` must be specified")
    try:
        file = File(
            read_file(Path(os.fsdecode(path))) if path else bytes(memoryview(content or b""))
        )
        validate(file)
    except ModelError as error:
        raise ModelError(
            f"Could not open {os.fspath(path) if path else 'the model'}: {error}"
        ) from None
    return file
