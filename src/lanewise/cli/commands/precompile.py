"""`lanewise compile`: fills the cache ahead of time."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument

from lanewise.base.errors import Error
from lanewise.base.settings import cache_folder
from lanewise.cli.inputs.bundles import models_at
from lanewise.cli.inputs.made_up import feeds_for_timing
from lanewise.cli.options import AsJson, Shapes, Target, Threads
from lanewise.cli.terminal import counted, duration, progress, remark, say, show_json
from lanewise.llvm.cache import DiskCache
from lanewise.llvm.code import counts
from lanewise.runtime.cpython.calls import compile_runtime


def command(
    models: Annotated[list[Path], Argument(metavar="MODEL", help="Model files or bundles.")],
    shapes: Shapes = None,
    threads: Threads = None,
    target: Target = None,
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
            model = file.load(threads=threads, target=target)
            # A run also compiles what depends on shapes and values, and the code that calls it all.
            inputs = feeds_for_timing(model, (), shapes or ()).arrays
            try:
                model.run(inputs)
            except Error as error:
                remark(f"{file.name}: its first run may compile more, as a trial failed: {error}")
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


def _require_cache() -> None:
    """Elsewhere a cache that can't be written is passed over in silence. Here it is the point."""
    if not (DiskCache("code").is_writable() and DiskCache("models").is_writable()):
        raise Error(
            f"the cache {cache_folder()} can't be used: name a folder in LANEWISE_CACHE that "
            "you own and can write to, and that others can't write to"
        )
