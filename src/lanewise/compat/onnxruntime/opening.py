"""A session's `Model`, as its options ask for it, and the variants that some feeds need."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from lanewise.api.cached_source import source_of
from lanewise.api.loading import load
from lanewise.api.model import Model, compiled_model
from lanewise.api.originals import read_file
from lanewise.api.settings import checked_settings
from lanewise.base import limits, settings
from lanewise.base.errors import ArgumentError, Error, ModelError, UnsupportedError, needing_memory
from lanewise.base.forking import no_fork
from lanewise.base.lazy import cached_property
from lanewise.base.recent import Recent
from lanewise.compat.onnxruntime import errors
from lanewise.compat.onnxruntime.editing import Edits, edited, overridable, parsed, save
from lanewise.compat.onnxruntime.options import PROCESS, SessionOptions
from lanewise.formats.onnx.structure import Metadata
from lanewise.formats.onnx.tensors import dtype_of
from lanewise.formats.onnx.wire import Message
from lanewise.graph import TensorInfo

Given: TypeAlias = str | bytes | os.PathLike[str]

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_SAVED_DATA = "session.optimized_model_external_initializers_file_name"
_LEAST_SAVED = "session.optimized_model_external_initializers_min_size_in_bytes"
_KEPT_VARIANTS = 4


def open_model(given: Given, options: SessionOptions) -> Model:
    try:
        model = _loaded(given, options)
    except Error as error:
        raise errors.as_kind(error, *_kinds_of(error, given)) from None
    if options._is_cancelled:
        cancelled = ArgumentError("the options' load cancellation flag is set")
        raise errors.as_kind(cancelled, errors.ModelLoadCanceled)
    if options.optimized_model_filepath:
        _save(model, Path(options.optimized_model_filepath), options._entries)
    return model


def files_of(model: Model) -> tuple[bytes, dict[str, bytes]]:
    """`model.source` would parse a model from the cache, and keep its weights a second time."""
    return model._source.stored()


def _loaded(given: Given, options: SessionOptions) -> Model:
    count = options.intra_op_num_threads if options.use_per_session_threads else PROCESS.threads
    threads = count if count > 0 else None
    edits, folder = replace(options._edits, seed=PROCESS.seed), options._entries.get(_DATA_FOLDER)
    if edits == Edits() and not folder:
        model = load(given, threads=threads)
    else:
        path = Path(given) if isinstance(given, str | os.PathLike) else None
        data = given if isinstance(given, bytes) else read_file(Path(given))
        chosen = settings.current().overridden(**checked_settings(threads, None, None))
        model = _edited(data, Path(folder, "model") if folder else path, edits, chosen)
    if model.format != "onnx":
        raise ModelError(f"expected an .onnx model, but it is .{model.format}")
    return model


@no_fork()
@needing_memory("to load the model")
def _edited(data: bytes, path: Path | None, edits: Edits, chosen: settings.Settings) -> Model:
    data, files = edited(data, path, edits)
    with limits.applied(chosen.limits):
        return compiled_model(source_of(data, external=files, cache=True), chosen)


def _kinds_of(error: Error, given: Any) -> tuple[type[Exception], ...]:
    """Where ONNX Runtime's class depends on which of its checks comes first, it is all of them."""
    if isinstance(error, UnsupportedError):
        return errors.NotImplemented, errors.InvalidGraph, errors.Fail
    if isinstance(given, str | os.PathLike):
        try:
            given = read_file(Path(given))
        except ModelError:
            return (errors.NoSuchFile,)
    if not isinstance(given, bytes):
        return (TypeError,)
    try:
        Message(memoryview(given))
    except ModelError:
        return (errors.InvalidProtobuf,)
    return errors.InvalidGraph, errors.InvalidArgument, errors.Fail


@errors.raising(errors.InvalidArgument, errors.Fail)
def _save(model: Model, path: Path, entries: Mapping[str, str]) -> None:
    """What lanewise makes of a graph can't be said in ONNX, so this is the model as it was read."""
    usual = "ORT" if path.suffix.lower() == ".ort" else "ONNX"
    if entries.get("session.save_model_format", usual) != "ONNX":
        raise UnsupportedError(f"lanewise writes .onnx files, but {path} is to be in ORT format")
    try:
        least = int(entries.get(_LEAST_SAVED, 1024))
        save(*files_of(model), path, entries.get(_SAVED_DATA, ""), least)
    except (OSError, ValueError) as error:
        raise ArgumentError(f"the model can't be written to {path}: {error}") from None


class Variants:
    """ONNX Runtime takes more than a file declares: values for the initialisers that are listed
    among its inputs, and any shape for a scalar. Each such feed gets a model that declares it."""

    def __init__(self, model: Model) -> None:
        self.plain = model
        self._names = {x.name for x in model.inputs}
        self._scalars = [x.name for x in model.inputs if not (x.shape or x.any_rank or x.container)]
        self._others: Recent[Model] = Recent(_KEPT_VARIANTS)
        self.are_in_use = False

    @cached_property
    def metadata(self) -> Metadata:
        from lanewise.formats.onnx.parsing import metadata_of

        return metadata_of(Message(memoryview(files_of(self.plain)[0])))

    @cached_property
    def overridable(self) -> list[TensorInfo]:
        tensors = overridable(parsed(files_of(self.plain)[0]))
        return [TensorInfo(x.name, tuple(x.dims), dtype_of(x.data_type)) for x in tensors]

    def taking(self, feed: Mapping[str, Any]) -> Model:
        fed: tuple[str, ...] = ()
        if not self._names.issuperset(feed):
            fed = tuple(x.name for x in self.overridable if x.name in feed)
        shapes = {}
        for name in self._scalars:
            if shape := np.shape(feed.get(name, 0)):
                shapes[name] = tuple(1 if size == 1 else None for size in shape)
        if not (fed or shapes):
            return self.plain
        return self._others.get((fed, *shapes.items()), lambda: self._made(fed, shapes))

    def _made(self, fed: tuple[str, ...], shapes: dict[str, tuple[int | None, ...]]) -> Model:
        self.are_in_use = True
        data, files = files_of(self.plain)
        return _edited(data, None, Edits(files=files, fed=fed, shapes=shapes), self.plain.settings)
