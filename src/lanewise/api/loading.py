"""Models from files, bytes and pickles."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lanewise.api.cached_source import CachedSource, may_cache
from lanewise.api.model import Model
from lanewise.api.settings import checked_settings
from lanewise.base import limits, settings
from lanewise.base.errors import ArgumentError, ModelError, UnsupportedError, needing_memory
from lanewise.base.forking import no_fork
from lanewise.formats.detection import read_model
from lanewise.graph import Source
from lanewise.lang.host import find_target

PICKLE_VERSION = 1


@no_fork()
@needing_memory("to load the model")
def load(
    model: str | os.PathLike[str] | bytes | bytearray | memoryview,
    *,
    threads: int | None = None,
    power_mode: str | int | None = None,
    target: str | None = None,
    fallback: bool = True,
    cache: bool = True,
) -> Model:
    """Reads a .tflite or .onnx model, from a path or from bytes, and compiles it.

    Settings that are not given are the process's defaults. `fallback=False` refuses a model that
    needs `onnx.reference` for an operator. `cache=False` keeps the model's weights off the disk,
    at the cost of planning it in every process.

    >>> import numpy as np, lanewise as lw, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     lw.trace(lw.relu, np.zeros(2, np.float32)).save(f"{folder}/relu.tflite")
    ...     model = lw.load(f"{folder}/relu.tflite", threads=1)
    >>> model(np.array([-1, 2], np.float32))
    array([0., 2.], dtype=float32)
    """
    chosen = settings.current().overridden(**checked_settings(threads, power_mode, target))
    if isinstance(model, bytes | bytearray | memoryview):
        return _compiled(_source(bytes(model), fallback=fallback, cache=cache), chosen)
    if not isinstance(model, str | os.PathLike):
        raise ArgumentError(f"a model is a path or bytes, but got {type(model).__name__}")
    path = Path(os.fsdecode(model))
    try:
        return _compiled(_source(read_file(path), path, fallback=fallback, cache=cache), chosen)
    except (ModelError, UnsupportedError) as error:
        raise type(error)(f"{path}: {error}") from None


def read_file(path: Path) -> bytes:
    try:
        if path.is_char_device() or path.is_block_device():
            raise ModelError("it is a device, not a model file")
        return path.read_bytes()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ModelError(f"it can't be read: {cause}") from None


def _source(
    data: bytes,
    path: Path | None = None,
    external: Mapping[str, bytes] | None = None,
    *,
    fallback: bool = True,
    cache: bool,
) -> Source:
    if not (cache and may_cache(data)):
        return read_model(data, path=path, external=external, fallback=fallback)
    return CachedSource(data, path, external, fallback)


def _compiled(source: Source, chosen: settings.Settings) -> Model:
    model = Model(source, chosen)
    model.compile()
    if isinstance(source, CachedSource):
        source.release_files()
    return model


@no_fork()
@needing_memory("to load the model")
def restore(stored: Mapping[str, Any]) -> Model:
    """Opens a pickle. Pickles name this function, so it stays where it is."""
    if stored["version"] > PICKLE_VERSION:
        raise ModelError(
            f"the pickle has format {stored['version']}, and this lanewise reads up to "
            f"{PICKLE_VERSION}: upgrade it"
        )
    own = limits.Limits(**stored["limits"]) if "limits" in stored else limits.current()
    kept = settings.Settings(**stored["settings"], limits=own)
    try:
        find_target(kept.target)
    except ArgumentError:  # It was made on another kind of CPU.
        kept = replace(kept, target=None)
    with limits.applied(own):
        source = _source(
            stored["file"], external=stored["external"], cache=stored.get("cache", True)
        )
        model = _compiled(source, kept)
    model._states = [np.array(state, state.dtype.str, order="C") for state in stored["states"]]
    return model
