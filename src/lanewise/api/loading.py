"""Models from files, bytes and pickles."""

import os
from pathlib import Path

from lanewise.api.cached_source import source_of
from lanewise.api.model import Model, compiled_model
from lanewise.api.model import restore as restore  # Release 0.1.0 pickled it by this name.
from lanewise.api.settings import checked_settings
from lanewise.base import settings
from lanewise.base.errors import ArgumentError, ModelError, UnsupportedError, needing_memory
from lanewise.base.forking import no_fork
from lanewise.base.precision import Recipe


@no_fork()
@needing_memory("to load the model")
def load(
    model: str | os.PathLike[str] | bytes | bytearray | memoryview,
    *,
    threads: int | None = None,
    power_mode: str | int | None = None,
    target: str | None = None,
    precision: str | os.PathLike[str] | Recipe | None = None,
    fallback: bool = True,
    cache: bool = True,
) -> Model:
    """Reads a .tflite or .onnx model, from a path or from bytes, and compiles it.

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
    if isinstance(model, bytes | bytearray | memoryview):
        return compiled_model(source_of(bytes(model), fallback=fallback, cache=cache), chosen)
    if not isinstance(model, str | os.PathLike):
        raise ArgumentError(f"a model is a path or bytes, but got {type(model).__name__}")
    path = Path(os.fsdecode(model))
    try:
        return compiled_model(source_of(None, path, fallback=fallback, cache=cache), chosen)
    except (ModelError, UnsupportedError) as error:
        raise type(error)(f"{path}: {error}") from None
