"""`export`: a model as a library that runs without Python."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lanewise.api.loading import load
from lanewise.api.model import Model
from lanewise.base import limits
from lanewise.base.errors import ArgumentError, needing_memory
from lanewise.base.forking import no_fork
from lanewise.base.precision import Recipe, checked_precision


@no_fork()
@needing_memory("to export the model")
def export(
    model: Any,
    folder: str | os.PathLike[str],
    *,
    platform: str | None = None,
    target: str | Sequence[str] | None = None,
    name: str = "model",
    shapes: Mapping[str, Sequence[int]] | None = None,
    values: Mapping[str, Any] | None = None,
    precision: str | os.PathLike[str] | Recipe | None = None,
) -> list[Path]:
    """Writes a `Model`, or whatever `load` takes, as a C library. Returns the files' paths.

    By default it is for this machine's `platform`, and holds every `target` of that. `shapes` fixes
    the open sizes of inputs, by name. `values` fixes inputs that choose what runs.

    >>> files = lw.export("mnist.onnx", "digits", name="digits")
    >>> sorted(file.name for file in files)
    ['digits.h', 'digits.py', 'digits.weights', 'libdigits.a', 'libdigits.so']
    """
    # These bring the compiler, which a program that only runs cached models never imports.
    from lanewise.api.networks import network_of
    from lanewise.exporting.library.building import Library
    from lanewise.exporting.library.folder import install
    from lanewise.exporting.library.platforms import find_platform

    if not isinstance(folder, str | os.PathLike) or "\0" in os.fsdecode(folder):
        raise ArgumentError(f"the folder is {folder!r:.80}, but must be a string or a Path")
    chosen = find_platform(platform)
    model = _opened(model, precision)
    targets = [x.strip() for x in target.split(",")] if isinstance(target, str) else target
    library = Library(name, chosen, targets, model.settings)
    try:
        with limits.applied(model.settings.limits), tempfile.TemporaryDirectory() as work:
            network = network_of(model.source, library.machine, shapes or {}, values or {})
            return install(library.build(network, Path(work)), Path(os.fsdecode(folder)))
    except OSError as error:
        raise ArgumentError(f"the export to {os.fsdecode(folder)} has failed: {error}") from None


def _opened(model: Any, precision: Any) -> Model:
    """The `reference` target compiles nothing."""
    if not isinstance(model, Model):
        return load(model, target="reference", precision=precision, cache=False)
    if precision is None:
        return model
    settings = replace(model.settings, target="reference", precision=checked_precision(precision))
    return Model(model.source, settings)
