"""Writes models to files."""

import os
from pathlib import Path
from typing import Any

from lanewise.base.errors import ArgumentError
from lanewise.base.files import replacing
from lanewise.exporting.tflite import as_tflite
from lanewise.graph import Source


def save(source: Source, path: Any) -> None:
    """Writes a .tflite file. If that fails, a file that was at `path` stays as it was."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise ArgumentError(f"the path is a {type(path).__name__}, but must be a string or a Path")
    name = os.fsdecode(path)
    if name.lower().endswith(".onnx"):
        raise ArgumentError(f"the path is {name!r}, but save writes .tflite files")
    data = source.stored()[0] if source.format == "tflite" else as_tflite(source)
    try:
        with replacing(Path(name).resolve()) as stream:
            stream.write(data)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ArgumentError(f"{name!r} can't be written: {cause}") from None
