"""`lanewise run`: a model on the user's own files."""

import time
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, BinaryIO

import numpy as np
from typer import Argument, Context, Option

import lanewise as lw
from lanewise.api.results import as_arrays
from lanewise.cli.batch.job import Job
from lanewise.cli.batch.runner import add_row, run_batch
from lanewise.cli.files import check_output, read_bytes, writing
from lanewise.cli.inputs.bundles import one_model_at
from lanewise.cli.inputs.feeds import Feeds
from lanewise.cli.inputs.labels import read_labels
from lanewise.cli.inputs.preparation import Preparation, normalization_from, size_from
from lanewise.cli.options import (
    AsJson,
    Bgr,
    Mean,
    ModelPath,
    Precision,
    Rate,
    Size,
    Std,
    Target,
    Threads,
    ValueRange,
)
from lanewise.cli.results.drawing import drawn
from lanewise.cli.results.findings import Reading, show_findings
from lanewise.cli.results.interpretation import interpret
from lanewise.cli.terminal import counted, remark, say, show_json
from lanewise.graph import NDArray


def command(
    context: Context,
    model: ModelPath,
    inputs: Annotated[
        list[str] | None,
        Argument(
            metavar="[INPUT]...",
            help="A picture, sound, .npy, .npz or folder; or NAME=FILE, NAME=NUMBER or NAME=zeros.",
        ),
    ] = None,
    labels: Annotated[Path | None, Option(help="Class names: lines, CSV or JSON.")] = None,
    encoding: Annotated[
        str | None,
        Option(metavar="NAME", help="That of --labels, if it is no UTF: cp1252, gbk, ..."),
    ] = None,
    top: Annotated[int | None, Option(min=1, help="How many classes or boxes to show.")] = None,
    threshold: Annotated[float, Option(help="The least score of a box or a mask's pixel.")] = 0.5,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .npz, .png or .jsonl file to write.")
    ] = None,
    value_range: ValueRange = None,
    mean: Mean = None,
    std: Std = None,
    size: Size = None,
    bgr: Bgr = False,
    rate: Rate = 16_000,
    dask: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run a folder on this Dask scheduler.")
    ] = None,
    threads: Threads = None,
    target: Target = None,
    precision: Precision = None,
    as_json: AsJson = False,
) -> None:
    """Run a model on files, and show what it found."""
    suffix = output.suffix.lower() if output else None
    if suffix not in (None, ".npz", ".png", ".jsonl"):
        raise lw.ArgumentError(f"-o is {output}, but must end in .npz, .png or .jsonl")
    check_output(output, [model, labels, precision, *(inputs or ())])
    normalization = normalization_from(value_range, mean, std)
    preparation = Preparation(normalization, size_from(size), bgr, rate)
    reading = Reading(read_labels(labels, encoding) if labels else None, top, threshold)
    # A cluster's workers bring their own threads.
    threads = threads or (1 if dask else None)
    loaded = one_model_at(model).load(threads=threads, target=target, precision=precision)
    feeds = Feeds(loaded, preparation)
    files = feeds.add_named(inputs or ())
    imported = tuple(read_bytes(Path(x)) for x in context.find_root().params["sources"] or ())
    job = Job(loaded, dict(feeds.arrays), preparation, reading, imported)

    if dask or any(map(Path.is_dir, files)) or len(files) > len(feeds.missing) == 1:
        _run_many(job, files, output, dask, as_json)
        return

    contents = [feeds.add_file(file) for file in files]
    outputs = as_arrays(loaded.run(feeds.complete()))
    findings = interpret(outputs, feeds, reading)
    if output and suffix == ".jsonl":
        name = " ".join(inputs or ())
        add_row(job, name, job.digest(*contents), findings.as_json(outputs), output)
    elif output:
        with writing(output) as stream:
            if suffix == ".npz":
                _write_arrays(stream, outputs)
            elif feeds.picture is None or findings.kind == "arrays":
                raise lw.ArgumentError(
                    "only the classes, boxes or mask of a picture can be drawn: write .npz instead"
                )
            else:
                drawn(feeds.picture, findings).save(stream, "PNG")

    assumed = [*feeds.assumed, *filter(None, [findings.assumed])]
    if as_json:
        show_json({"model": str(model), "assumed": assumed, **findings.as_json(outputs)})
        return
    for note in assumed:
        say(f"assumed: {note}")
    show_findings(findings, outputs, reading)
    if output:
        say(f"wrote {output}")


def _run_many(
    job: Job, sources: list[Path], output: Path | None, dask: str | None, as_json: bool
) -> None:
    if output and output.suffix.lower() != ".jsonl":
        raise lw.ArgumentError(f"-o is {output}, but the results of many files go in a .jsonl file")
    if not sources:
        raise lw.ArgumentError("--dask needs a folder, or files without an input's name")
    start = time.perf_counter()
    counts = run_batch(job, sources, output, dask)
    seconds = time.perf_counter() - start
    if as_json and output:
        show_json({"output": str(output), **asdict(counts), "seconds": seconds})
    else:
        earlier = f", {counts.resumed:,} done before" if counts.resumed else ""
        line = f"{counted(counts.files, 'file')}: {counts.done:,} done, {counts.failed:,} failed"
        (say if output else remark)(f"{line}{earlier}, in {seconds:.1f} s")
    if counts.failed == counts.files:
        raise lw.ArgumentError("not one of the files could be used")


def _write_arrays(stream: BinaryIO, outputs: dict[str, NDArray]) -> None:
    # Not np.savez, which can't take an output named `file` or `allow_pickle`.
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in outputs.items():
            plain = array.astype(str) if array.dtype == object else array
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, plain, allow_pickle=False)
