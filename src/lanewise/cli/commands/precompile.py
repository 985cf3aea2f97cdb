"""`lanewise compile`: fills the cache ahead of time."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument

from lanewise.api.cached_source import source_of
from lanewise.api.model import Model, compiled_model
from lanewise.base.errors import Error
from lanewise.base.settings import cache_folder
from lanewise.cli.inputs.bundles import models_at
from lanewise.cli.inputs.made_up import feeds_for_timing, inputs_for
from lanewise.cli.options import AsJson, Precision, Shapes, Target, Threads
from lanewise.cli.terminal import counted, duration, progress, remark, say, show_json
from lanewise.graph import NDArray
from lanewise.llvm.cache import DiskCache
from lanewise.llvm.code import counts
from lanewise.runtime.cpython.calls import compile_runtime


def command(
    models: Annotated[list[Path], Argument(metavar="MODEL", help="Model files or bundles.")],
    shapes: Shapes = None,
    threads: Threads = None,
    target: Target = None,
    precision: Precision = None,
    as_json: AsJson = False,
) -> None:
    """Compile models into the cache ahead of time."""
    _require_cache()
    files = [file for path in models for file in models_at(path)]
    done = []
    with progress(len(files)) as advance:
        for file in files:
            advance(file.name)
            start, before = time.perf_counter(), counts.compiled
            model = file.load(threads=threads, target=target, precision=precision)
            if model.adapter:
                raise Error("target 'gpu' has nothing to cache: the GPU's driver keeps its shaders")
            _try_out(file.name, model, feeds_for_timing(model, (), shapes or ()).arrays)
            if model.format == "tflite":
                _compile_for_interpreter(file.name, model, shapes or ())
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


def _try_out(name: str, model: Model, inputs: Mapping[str, NDArray]) -> None:
    """A run also compiles what depends on shapes and values, and the code that calls it all."""
    try:
        model.run(inputs)
    except Error as error:
        remark(f"{name}: its first run may compile more, as a trial failed: {error}")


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
            except Error as error:  # A signature that saves a checkpoint, say.
                remark(f"{label} is left out: {error}")
                continue
            fitting = [text for text in shapes if inputs_for(text, model)]
            _try_out(label, model, feeds_for_timing(model, (), fitting).arrays)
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
