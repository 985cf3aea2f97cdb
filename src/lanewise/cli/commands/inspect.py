"""`lanewise inspect`: what a model takes and gives, and how it will run."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import lanewise as lw
from lanewise.api.backends import target_title
from lanewise.api.display import quant_text
from lanewise.cli.inputs.bundles import ModelFile, models_at
from lanewise.cli.inputs.embedded import embedded_labels, metadata_of
from lanewise.cli.inputs.made_up import likely_shape, shapes_from
from lanewise.cli.options import AsJson, ModelPath, Precision, Shapes, Target
from lanewise.cli.results.steps import covered, number, step_json, step_title
from lanewise.cli.terminal import amount, counted, say, shape_text, show_json, show_table
from lanewise.graph import TensorInfo
from lanewise.runtime.steps import StepInfo


def command(
    model: ModelPath,
    shapes: Shapes = None,
    target: Target = None,
    precision: Precision = None,
    as_json: AsJson = False,
) -> None:
    """Show a model's inputs, outputs, metadata and steps."""
    documents, refusals = [], []
    for position, file in enumerate(models_at(model)):
        if position and not as_json:
            say()
        try:
            loaded = file.load(target=target, precision=precision)
            steps = _steps(loaded, shapes_from(shapes or (), loaded))
        except lw.UnsupportedError as refusal:
            refusals.append(refusal)
            documents.append(_refused(file, refusal, is_shown=not as_json))
            continue
        if as_json:
            documents.append(_document(file, loaded, steps))
        else:
            _show_edges(file, loaded)
            _show_steps(steps, target_title(loaded.target))
    if as_json:
        show_json(documents[0] if len(documents) == 1 else {"models": documents})
    if refusals:
        raise refusals[0]


def _refused(file: ModelFile, refusal: lw.UnsupportedError, is_shown: bool) -> dict[str, Any]:
    from lanewise.formats.survey import survey

    content = file.content
    found = survey(content.read_bytes(), content) if isinstance(content, Path) else survey(content)
    if is_shown:
        say(f"{file.name}: {found.model_format}, refused")
        say()
        sides = (("input", found.inputs), ("output", found.outputs))
        rows = [[role, x.name, x.dtype, shape_text(x.shape)] for role, ends in sides for x in ends]
        show_table(["", "name", "type", "shape"], rows)
        if found.missing:
            say()
            show_table([">uses", "missing"], [[uses, x] for x, uses in found.missing.items()])
    return {"model": file.name, **asdict(found), "error": str(refusal)}


def _steps(model: lw.Model, given: dict[str, tuple[int, ...]]) -> list[StepInfo]:
    """For a batch of one. Other open sizes stay open, unless they are given."""
    others = [info for info in model.inputs if info.name not in given]
    if all(isinstance(size, int) for info in others for size in info.shape[1:]) or given:
        return model.steps({info.name: likely_shape(info) for info in others} | given)
    return model.steps()


def _size(model: lw.Model) -> int:
    data, beside = model.source.stored()
    return len(data) + sum(map(len, beside.values()))


def _document(file: ModelFile, model: lw.Model, steps: list[StepInfo]) -> dict[str, Any]:
    def tensors(infos: list[TensorInfo]) -> list[dict[str, Any]]:
        return [
            asdict(x) | {"dtype": x.dtype.name, "container": x.container and x.type_name}
            for x in infos
        ]

    return {
        "model": file.name,
        "model_format": model.format,
        "bytes": _size(model),
        "target": model.target,
        "adapter": model.adapter,
        "inputs": tensors(model.inputs),
        "outputs": tensors(model.outputs),
        "metadata": asdict(metadata_of(model)),
        "steps": [step_json(step) for step in steps],
    }


def _show_edges(file: ModelFile, model: lw.Model) -> None:
    metadata = metadata_of(model)
    say(f"{file.name}: {model.format}, {amount(_size(model), 'B')}")
    if about := ": ".join(filter(None, (metadata.name, metadata.description))):
        say(about)
    scalings = metadata.normalizations.items()
    labels = [embedded_labels(model).get(info.name) for info in model.outputs]
    notes = {
        "input": {i: f"(pixel - {list(x.mean)}) / {list(x.std)}" for i, x in scalings},
        "output": {i: counted(len(x.names), "label") for i, x in enumerate(labels) if x},
    }
    rows = [
        [role, x.name, x.type_name, shape_text(x.shape), quant_text(x), notes[role].get(i, "")]
        for role, infos in (("input", model.inputs), ("output", model.outputs))
        for i, x in enumerate(infos)
    ]
    say()
    show_table(["", "name", "type", "shape", "quantisation", "metadata"], rows)
    say()


def _show_steps(steps: list[StepInfo], target: str) -> None:
    if not steps:
        say("The steps depend on the inputs: give --shape, or use `lanewise profile`.")
        return
    flops = [number(step.flops) for step in steps]
    show_table(
        [">step", "runs", "result", ">arithmetic", "covers"],
        (
            [
                i,
                step_title(x),
                shape_text(x.output_shape),
                amount(n, "FLOP") if n else "",
                covered(x),
            ]
            for i, (x, n) in enumerate(zip(steps, flops, strict=True))
        ),
    )
    slow = sum(step.runs_on != "kernel" for step in steps)
    work = "" if None in flops else f", {amount(sum(filter(None, flops)), 'FLOP')}"
    say()
    say(f"{counted(len(steps), 'step')} for {target}{work}, {slow or 'none'} on a slow path")
