"""Models from files, bytes and pickles."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lanewise.api.cached_source import source_of
from lanewise.api.model import Model, compiled_model
from lanewise.api.model import restore as restore  # Release 0.1.0 pickled it by this name.
from lanewise.api.settings import checked_settings
from lanewise.base import settings
from lanewise.base.errors import ArgumentError, ModelError, UnsupportedError, needing_memory
from lanewise.base.forking import no_fork
from lanewise.base.precision import Recipe

if TYPE_CHECKING:
    from onnx import ModelProto


class WithData(NamedTuple):
    """An .onnx model's bytes, and those of the files that it refers to."""

    data: bytes
    external: Mapping[str, bytes]


@no_fork()
@needing_memory("to load the model")
def load(
    model: str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto | WithData,
    *,
    threads: int | None = None,
    power_mode: str | int | None = None,
    target: str | None = None,
    precision: str | os.PathLike[str] | Recipe | None = None,
    fallback: bool = True,
    cache: bool = True,
) -> Model:
    """Compiles a .tflite or .onnx model, from a path, bytes or an `onnx.ModelProto`.

    Settings that are not given are the process's defaults. `precision` is "float32", "16-bit",
    "8-bit" or the path of a recipe from `tune`. `fallback=False` refuses a model that needs
    `onnx.reference` for an operator. `cache=False` keeps the model's weights off the disk, at the
    cost of planning it in every process.

    >>> import numpy as np, lanewise as lw, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     lw.trace(lw.relu, np.zeros(2, np.float32)).save(f"{folder}/relu.tflite")
    ...     model = lw.load(f"{folder}/relu.tflite", threads=1)
    >>> model(np.array([-1, 2], np.float32))
    array([0., 2.], dtype=float32)
    """
    chosen = settings.current().overridden(
        **checked_settings(threads, power_mode, target, precision)
    )
    if type(model).__name__ == "ModelProto":  # To import `onnx` and ask would take a second.
        model = _serialised(model)
    if isinstance(model, bytes | bytearray | memoryview | WithData):
        data, external = model if isinstance(model, WithData) else (bytes(model), None)
        source = source_of(data, external=external, fallback=fallback, cache=cache)
        return compiled_model(source, chosen)
    if not isinstance(model, str | os.PathLike):
        given = type(model).__name__
        raise ArgumentError(f"a model is a ModelProto, a path or bytes, but got {given}")
    path = Path(os.fsdecode(model))
    try:
        return compiled_model(source_of(None, path, fallback=fallback, cache=cache), chosen)
    except (ModelError, UnsupportedError) as error:
        raise type(error)(f"{path}: {error}") from None


def _serialised(model: Any) -> bytes:
    from google.protobuf.message import EncodeError

    try:
        return bytes(model.SerializeToString())
    except (EncodeError, ValueError) as error:
        raise ModelError(
            f"the ModelProto can't be serialised ({error}): if it is over 2 GB, save it with "
            "external data, and load it by its path"
        ) from None
