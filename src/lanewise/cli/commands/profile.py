"""`lanewise profile`: where a model's time goes, and how far each step is from the limit."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from lanewise.api.backends import target_title
from lanewise.api.profiling import Profile
from lanewise.bench.machine import description
from lanewise.cli.files import check_output, writing
from lanewise.cli.inputs.bundles import one_model_at
from lanewise.cli.inputs.made_up import feeds_for_timing
from lanewise.cli.options import AsJson, ModelPath, Precision, Shapes, Target, Threads, TimingInputs
from lanewise.cli.results.page import profile_page
from lanewise.cli.results.steps import (
    TIMING_TITLES,
    covered,
    peaks,
    shares_by_kind,
    step_sources,
    step_title,
    timed_step_json,
    timing_cells,
)
from lanewise.cli.terminal import counted, duration, figure, say, shape_text, show_json, show_table


def command(
    model: ModelPath,
    inputs: TimingInputs = None,
    html: Annotated[Path | None, Option(help="Write a page with the graph and charts.")] = None,
    trace: Annotated[Path | None, Option(help="Write a trace that Perfetto opens.")] = None,
    top: Annotated[int | None, Option(min=1, help="Show just the slowest steps.")] = None,
    repeats: Annotated[int, Option(min=1, help="Times are the median of so many runs.")] = 20,
    shapes: Shapes = None,
    threads: Threads = None,
    target: Target = None,
    precision: Precision = None,
    as_json: AsJson = False,
) -> None:
    """Time each step of a model, beside the limits of this machine."""
    check_output(html, [model, trace, *(inputs or ())], (".html", ".htm"), b"<!doctype html>")
    check_output(trace, [model, precision, *(inputs or ())], (".json",), b'{"traceEvents"')
    loaded = one_model_at(model).load(threads=threads, target=target, precision=precision)
    feeds = feeds_for_timing(loaded, inputs or (), shapes or ())
    profile = loaded.profile(feeds.arrays, repeats=repeats)
    if html:
        sources = step_sources(loaded, feeds.arrays, profile)
        with writing(html) as stream:
            stream.write(
                profile_page(
                    model.name, profile, sources, profile.adapter or description()["cpu"]
                ).encode()
            )
    if trace:
        with writing(trace) as stream:
            stream.write(json.dumps(_trace(model.name, profile)).encode())

    if as_json:
        show_json({"model": str(model), "assumed": feeds.assumed, **_document(profile)})
        return
    for note in feeds.assumed:
        say(f"assumed: {note}")
    _show(profile, top)
    for path in filter(None, (html, trace)):
        say(f"wrote {path}")


def _document(profile: Profile) -> dict[str, Any]:
    return {
        "target": profile.target,
        "adapter": profile.adapter,
        "threads": profile.threads,
        "limits": profile.limits and asdict(profile.limits),
        "seconds": profile.seconds,
        "steps": [timed_step_json(step) for step in profile],
    }


def _show(profile: Profile, top: int | None) -> None:
    steps = list(enumerate(profile))
    if top:
        steps = sorted(steps, key=lambda item: -item[1].seconds)[:top]
    show_table(
        [">step", "runs", "result", *(f">{title}" for title in TIMING_TITLES), "limit", "covers"],
        (
            [
                *(position, step_title(step), shape_text(step.output_shape)),
                *(*timing_cells(step, profile), step.limit or "", covered(step)),
            ]
            for position, step in steps
        ),
    )
    say()
    kinds = list(shares_by_kind(profile).items())[:6]
    say("by kernel: " + ", ".join(f"{kind} {share:.0%}" for kind, share in kinds))
    peak = "".join(f", {kind} peak {figure(x / 1e9)}" for kind, x in peaks(profile).items())
    threads = "" if profile.adapter else f" with {counted(profile.threads, 'thread')}"
    say(
        f"{counted(len(profile), 'step')} in {duration(profile.seconds)} on "
        f"{target_title(profile.target)}{threads}: {figure(profile.gflops)} GFLOP/s{peak}"
    )


def _trace(name: str, profile: Profile) -> dict[str, Any]:
    """The Trace Event format, in microseconds: one run, with each step at its median time."""
    place = {"pid": 1, "tid": 1}
    events = [{"ph": "M", "name": "process_name", "args": {"name": name}, **place}]
    start = 0  # In whole nanoseconds, or rounding could make neighbours overlap.
    for step in profile:
        length = round(step.seconds * 1e9)
        event = {"ph": "X", "name": step.name, "cat": step.runs_on, "args": timed_step_json(step)}
        events.append({**event, "ts": start / 1000, "dur": length / 1000, **place})
        start += length
    return {"traceEvents": events, "displayTimeUnit": "ns"}
