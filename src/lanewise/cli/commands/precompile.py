"""`lanewise compile`: fills the cache ahead of time."""

import contextlib
import hashlib
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from lanewise.api.cached_source import source_of
from lanewise.api.model import Model, compiled_model
from lanewise.api.settings import checked_settings
from lanewise.base import settings
from lanewise.base.disk_cache import DiskCache
from lanewise.base.errors import Error
from lanewise.base.settings import cache_folder
from lanewise.cli.inputs.bundles import ModelFile, models_at
from lanewise.cli.inputs.made_up import feeds_for_timing, inputs_for
from lanewise.cli.options import AsJson, Precision, Shapes, Target, Threads
from lanewise.cli.terminal import counted, duration, progress, remark, say, show_json
from lanewise.graph import NDArray
from lanewise.lang.families import common_name
from lanewise.llvm.code import counts
from lanewise.runtime.cpython.calls import compile_runtime
from lanewise.runtime.named_targets import offer


def command(
    models: Annotated[list[Path], Argument(metavar="MODEL", help="Model files or bundles.")],
    inputs: Annotated[
        list[str] | None,
        Option("--input", metavar="NAME=VALUE", help="As for `run`. The others are made up."),
    ] = None,
    shapes: Shapes = None,
    threads: Threads = None,
    target: Target = None,
    precision: Precision = None,
    as_json: AsJson = False,
) -> None:
    """Compile models into the cache ahead of time."""
    _require_cache()
    files = [file for path in models for file in models_at(path)]
    named = checked_settings(None, None, target).get("target") or settings.current().target
    done, lost = [], DiskCache.lost_writes
    with progress(len(files)) as advance:
        for file in files:
            advance(file.name)
            start, before = time.perf_counter(), counts.compiled
            build = partial(
                _compiled, file, inputs or (), shapes or (), threads=threads, precision=precision
            )
            if named:  # Other CPUs that have this target may have other optional features.
                data, _ = build(target=common_name(named)).source.stored()
                offer(hashlib.sha256(data).hexdigest(), named)
            model = build(target=named)
            if DiskCache.lost_writes > lost:
                raise Error(
                    f"{file.name} can't be kept in the cache {cache_folder()}: its disk is full, "
                    "or LANEWISE_CACHE_MB is too small"
                )
            compiled, seconds = counts.compiled - before, time.perf_counter() - start
            done.append(
                {
                    "model": file.name,
                    "target": model.target,
                    "compiled": compiled,
                    "seconds": seconds,
                }
            )
            if not as_json:
                work = f"compiled {counted(compiled, 'kernel')}" if compiled else "already cached"
                say(f"{file.name}: {work} for {model.target}, in {duration(seconds)}")
    compile_runtime()
    if as_json:
        show_json({"cache": str(cache_folder()), "models": done})
    else:
        say(f"the cache is {cache_folder()}")


def _compiled(file: ModelFile, given: Sequence[str], shapes: Sequence[str], **chosen: Any) -> Model:
    model = file.load(**chosen)
    if model.adapter:
        raise Error("target 'gpu' has nothing to cache: the GPU's driver keeps its shaders")
    _try_out(file.name, model, given, shapes)
    if model.format == "tflite":
        _compile_for_interpreter(file.name, model, shapes)
    return model


def _try_out(name: str, model: Model, given: Sequence[str], shapes: Sequence[str]) -> None:
    """A run also compiles what depends on shapes and values, and the code that calls it all."""
    inputs = feeds_for_timing(model, given, shapes).arrays
    try:
        model.run(inputs)
    except Error as error:
        if not _is_planned(model, inputs):
            raise Error(f"{name} can't be compiled (see --shape and --input): {error}") from None
        remark(f"{name}: its first run may compile more, as a trial failed: {error}")


def _is_planned(model: Model, inputs: Mapping[str, NDArray]) -> bool:
    """Whether only the values of the inputs can have been at fault."""
    with contextlib.suppress(Error):
        shapes = {x.name: () if x.container else inputs[x.name].shape for x in model.inputs}
        return bool(model.steps(shapes))
    return False


def _compile_for_interpreter(name: str, main: Model, shapes: Sequence[str]) -> None:
    """An `Interpreter` has the other signatures too, and starts at the sizes in the file."""
    from lanewise.formats.tflite.file import File

    file = File(main.source.stored()[0])
    for index in file.entry_points:
        model, subgraph = main, file.model.subgraphs[index]
        if index:
            label = f"{name}, subgraph {index}"
            try:
                source = source_of(file.data, subgraph=index, cache=True)
                model = compiled_model(source, main.settings)
                _try_out(label, model, (), [text for text in shapes if inputs_for(text, model)])
            except Error as error:  # A signature that saves a checkpoint, say.
                remark(f"{label} is left out: {error}")
                continue
        stored = (subgraph.tensors[at].shape for at in subgraph.inputs)
        with contextlib.suppress(Error):  # Those sizes may be mere placeholders.
            model.compile({x.name: shape for x, shape in zip(model.inputs, stored, strict=True)})


def _require_cache() -> None:
    """Elsewhere a cache that can't be written is passed over in silence. Here it is the point."""
    if not (DiskCache("code").is_writable() and DiskCache("models").is_writable()):
        raise Error(
            f"the cache {cache_folder()} can't be used: name a folder in LANEWISE_CACHE that "
            "you own and can write to, and that others can't write to"
        )
