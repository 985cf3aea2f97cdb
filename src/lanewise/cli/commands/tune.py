"""`lanewise tune`: each layer's arithmetic, from the user's own files."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import lanewise as lw
from lanewise.cli.files import check_output, files_at, writing
from lanewise.cli.inputs.bundles import one_model_at
from lanewise.cli.inputs.feeds import Feeds
from lanewise.cli.inputs.preparation import Preparation, normalization_from, size_from
from lanewise.cli.options import (
    AsJson,
    Bgr,
    Mean,
    ModelPath,
    Rate,
    Size,
    Std,
    Target,
    Threads,
    ValueRange,
)
from lanewise.cli.terminal import counted, say, show_json


def command(
    model: ModelPath,
    samples: Annotated[
        list[str] | None,
        Argument(
            metavar="SAMPLE...",
            help="Pictures, sounds, .npy, .npz or folders. A NAME=... holds for all of them.",
        ),
    ] = None,
    tolerance: Annotated[float, Option(help="The largest error, beside float32's result.")] = 0.01,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write the recipe, for --precision.")
    ] = None,
    value_range: ValueRange = None,
    mean: Mean = None,
    std: Std = None,
    size: Size = None,
    bgr: Bgr = False,
    rate: Rate = 16_000,
    threads: Threads = None,
    target: Target = None,
    as_json: AsJson = False,
) -> None:
    """Choose each layer's arithmetic: the quickest within a tolerance."""
    check_output(output, [model, *(samples or ())], (".json",), b'{\n  "version"')
    preparation = Preparation(
        normalization_from(value_range, mean, std), size_from(size), bgr, rate
    )
    loaded = one_model_at(model).load(threads=threads, target=target, precision="float32")
    shared = Feeds(loaded, preparation)
    paths = shared.add_named(samples or ())
    files = [Path(file) for path in paths for file in sorted(files_at(str(path), output))]
    each = [Feeds(loaded, preparation, dict(shared.arrays)) for _ in files]
    for feeds, file in zip(each, files, strict=True):
        feeds.add_file(file)
    if not each and shared.arrays:
        each = [shared]
    if not each:
        raise lw.ArgumentError("there are no samples: give a few files of real inputs, or a folder")
    recipe = lw.tune(loaded, [feeds.complete() for feeds in each], tolerance).recipe
    assert recipe is not None
    if output:
        with writing(output) as stream:
            stream.write(recipe.as_text().encode())

    assumed = list(dict.fromkeys(note for feeds in (shared, *each) for note in feeds.assumed))
    if as_json:
        show_json({"samples": len(each), "assumed": assumed, **recipe.as_json()})
        return
    for line in (*(f"assumed: {note}" for note in assumed), *str(recipe).splitlines()):
        say(line)
    say(f"from {counted(len(each), 'sample')}" + (f"; wrote {output}" if output else ""))
