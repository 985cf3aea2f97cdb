"""`lanewise export`: a model as a library that runs without Python."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import lanewise as lw
from lanewise.cli.inputs.arrays import converted, literal
from lanewise.cli.inputs.bundles import one_model_at
from lanewise.cli.inputs.made_up import shapes_from
from lanewise.cli.options import AsJson, ModelPath, Precision, Shapes
from lanewise.cli.terminal import amount, show_json, show_table

_PLATFORMS = "linux-x86_64, linux-arm64, macos-arm64, windows-x86_64 or wasm. [default: this one]"


def command(
    path: ModelPath,
    folder: Annotated[Path, Option("-o", "--output", metavar="FOLDER", help="Where to write.")],
    platform: Annotated[str | None, Option(metavar="P", help=_PLATFORMS)] = None,
    target: Annotated[
        str | None, Option(metavar="T,...", help="The targets to hold. [default: all]")
    ] = None,
    name: Annotated[str, Option(help="Of the files, and the prefix of names in C.")] = "model",
    shapes: Shapes = None,
    values: Annotated[
        list[str] | None,
        Option("--value", metavar="NAME=16000", help="Fix an input that chooses what runs."),
    ] = None,
    precision: Precision = None,
    as_json: AsJson = False,
) -> None:
    """Write a model as a small C library, or as WebAssembly."""
    model = one_model_at(path).load(target="reference", precision=precision, cache=False)
    files = lw.export(
        model,
        folder,
        platform=platform,
        target=target,
        name=name,
        shapes=shapes_from(shapes or (), model),
        values=dict(_value(text, model) for text in values or ()),
    )
    sizes = {str(file): file.stat().st_size for file in files}
    if as_json:
        show_json({"files": [{"path": file, "bytes": size} for file, size in sizes.items()]})
    else:
        show_table(["file", ">size"], [(file, amount(size, "B")) for file, size in sizes.items()])


def _value(text: str, model: lw.Model) -> tuple[str, Any]:
    name, _, spelled = text.rpartition("=")
    for info in model.inputs:
        if info.name == name and (value := literal(spelled, info)) is not None:
            return name, converted(value, info)
    names = [x.name for x in model.inputs]
    raise lw.ArgumentError(f"--value has {text!r}, but takes NAME=NUMBER with a name among {names}")
