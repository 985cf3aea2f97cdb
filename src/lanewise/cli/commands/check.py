"""`lanewise check`: compiled results beside their NumPy definitions."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import lanewise as lw
from lanewise import arena
from lanewise.api.backends import adapter_of
from lanewise.cli.inputs.bundles import one_model_at
from lanewise.cli.inputs.made_up import feeds_for_timing
from lanewise.cli.options import AsJson, Shapes, Threads
from lanewise.cli.results.steps import brief
from lanewise.cli.terminal import counted, progress, remark, say, show_json, show_table

_ERRORS = ("absolute", "relative", "ulp")


def command(
    subjects: Annotated[
        list[str] | None,
        Argument(metavar="[OPERATOR... | MODEL [INPUT...]]", help="By default, all the operators."),
    ] = None,
    targets: Annotated[
        list[str] | None,
        Option("--target", help="By default all of this CPU, or for a model the best."),
    ] = None,
    shapes: Shapes = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Hold operators, or a model's steps, to their definitions."""
    known = arena.operator_names()
    first = subjects[0] if subjects else ""
    # An operator's name has neither a dot nor a slash.
    is_model = first not in ("", *known) and (not first.isidentifier() or Path(first).is_file())
    with lw.configure(threads=threads):
        if subjects and is_model:
            findings = _of_model(Path(first), subjects[1:], shapes or [], targets)
        else:
            findings = _of_operators(subjects or known, targets, skips=not subjects)

    failed = [finding for finding in findings if not finding.passed]
    adapter = next(filter(None, (adapter_of(x.target) for x in findings)), None)
    if as_json:
        described = [asdict(finding) | {"passed": finding.passed} for finding in findings]
        show_json({"passed": not failed, "adapter": adapter, "findings": described})
    else:
        _show(findings, is_model)
        if adapter:
            say(f"gpu is {adapter}")
        say(f"{len(findings) - len(failed)} of {counted(len(findings), 'check')} passed")
    if failed:
        first_failed = failed[0]
        covers = f" ({', '.join(first_failed.origin)})" if first_failed.origin else ""
        raise lw.Error(
            f"the first that strays is {first_failed.name}{covers}, {first_failed.dtype} on "
            f"{first_failed.target}: {first_failed.failure}"
        )


def _of_operators(
    names: list[str], targets: list[str] | None, *, skips: bool
) -> list[arena.Finding]:
    arena.check_operators(names, targets)  # Refuses a wrong name before any work is done.
    findings: list[arena.Finding] = []
    with progress(len(names)) as advance:
        for name in names:
            advance(name)
            try:
                findings += arena.check_operators([name], targets)
            except lw.UnsupportedError as error:
                if not skips:
                    raise
                remark(f"left out: {error}")
    return findings


def _of_model(
    path: Path, files: list[str], shapes: list[str], targets: list[str] | None
) -> list[arena.Finding]:
    file = one_model_at(path)
    models = [file.load(target=target) for target in targets] if targets else [file.load()]
    feeds = feeds_for_timing(models[0], files, shapes)
    for note in feeds.assumed:
        remark(f"assumed: {note}")
    return [finding for model in models for finding in arena.check_model(model, feeds.arrays)]


def _show(findings: list[arena.Finding], is_model: bool) -> None:
    def error(worst: arena.Worst) -> str:
        cause = "" if worst.input is None or not worst.error else f" at {worst.input:.9g}"
        return f"{worst.error:.3g}{cause}"

    titles = ["step" if is_model else "operator", "target", "type", "result", *_ERRORS]
    show_table(
        [*titles, "covers" if is_model else ">cases"],
        (
            [
                *(brief(x.name), x.target, x.dtype, "ok" if x.passed else "FAILED"),
                *(error(getattr(x, kind)) for kind in _ERRORS),
                ", ".join(x.origin) if is_model else x.cases,
            ]
            for x in findings
        ),
    )
    say()
    for finding in findings:
        if not finding.passed:
            say(f"{finding.name}, {finding.dtype} on {finding.target}: {finding.failure}")
