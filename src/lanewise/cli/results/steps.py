"""A model's steps as `inspect` and `profile` present them."""

from collections.abc import Sequence
from typing import Any

import lanewise as lw
from lanewise.api.profiling import Profile, TimedStep
from lanewise.cli.terminal import duration, figure
from lanewise.graph import NDArray, OpenSizeError, Tensor
from lanewise.runtime.steps import StepInfo

TIMING_TITLES = ("time", "share", "GFLOP/s", "GB/s", "of limit")
_MOST_ORIGINS = _MOST_FUSED = 4


def number(size: Any) -> int | None:
    """None for a size that is still open."""
    return size if isinstance(size, int) else None


def brief(name: str) -> str:
    """A long run of layers, or of fused operators, by its first ones."""
    layers = name.split(" > ")
    if len(layers) > 1:
        heads = [layer.partition("+")[0] for layer in layers]
        return " > ".join(heads) if len(heads) < _MOST_FUSED else f"{len(heads)} layers, row by row"
    links = name.split("+")
    return name if len(links) <= _MOST_FUSED else f"{'+'.join(links[:2])}+{len(links) - 2} more"


def step_title(step: StepInfo) -> str:
    name = brief(step.name)
    return name if step.runs_on == "kernel" else f"{name} (slow: {step.runs_on})"


def covered(step: StepInfo) -> str:
    more = len(step.origin) - _MOST_ORIGINS
    return ", ".join(step.origin[:_MOST_ORIGINS]) + (f" and {more} more" if more > 0 else "")


def step_json(step: StepInfo) -> dict[str, Any]:
    return {
        "name": step.name,
        "covers": list(step.origin),
        "runs_on": step.runs_on,
        "kernel": step.kernel or None,
        "output_shape": [n if isinstance(n, int) else str(n) for n in step.output_shape],
        "flops": number(step.flops),
        "bytes": number(step.bytes),
    }


def timed_step_json(step: TimedStep) -> dict[str, Any]:
    measured = ("seconds", "gflops", "gigabytes_per_second", "of_limit", "limit")
    return step_json(step) | {key: getattr(step, key) for key in measured}


def timing_cells(step: TimedStep, profile: Profile) -> list[str]:
    """What a table shows under `TIMING_TITLES`."""
    return [
        duration(step.seconds),
        f"{share(step.seconds, profile):.1%}",
        figure(step.gflops) if step.flops else "",
        figure(step.gigabytes_per_second),
        f"{step.of_limit:.0%}" if step.of_limit else "",
    ]


def share(seconds: float, profile: Profile) -> float:
    return seconds / profile.seconds if seconds else 0


def peaks(profile: Profile) -> dict[str, float]:
    """The roofs of arithmetic that matter to this model, in operations a second."""
    if (roofs := profile.limits) is None:
        return {}
    used = {"float32", *(step.arithmetic for step in profile)}
    return {kind: roofs.peak(kind) for kind in ("float32", "16-bit", "8-bit") if kind in used}


def kind_of(step: StepInfo) -> str:
    return step.kernel or f"{step.name} ({step.runs_on})"


def shares_by_kind(profile: Profile) -> dict[str, float]:
    """Each kernel's share of the time. The largest come first."""
    totals: dict[str, float] = {}
    for step in profile:
        totals[kind_of(step)] = totals.get(kind_of(step), 0) + step.seconds
    return {x: share(totals[x], profile) for x in sorted(totals, key=lambda x: -totals[x])}


def step_sources(
    model: lw.Model, inputs: dict[str, NDArray], steps: Sequence[StepInfo]
) -> list[set[int]]:
    """For each step, the earlier ones whose results it reads.

    A program knows only offsets in its workspace, so this follows the file's own operators, and
    passes through those that became no step, as a reshape does.
    """
    covering: dict[str, list[int]] = {}
    for position, step in enumerate(steps):
        for origin in step.origin:
            covering.setdefault(origin, []).append(position)
    arrays = [inputs[info.name] for info in model.inputs]
    tensors = [
        Tensor(x.shape, x.dtype, x if position in model.source.steering else None)
        for position, x in enumerate(arrays)
    ]
    sources: list[set[int]] = [set() for _ in steps]
    makers: dict[Tensor, set[int]] = {}
    try:
        nodes = model.source.graph(tensors).nodes
    except OpenSizeError:
        return sources
    for node in nodes:
        latest = set[int]().union(*(makers.get(x, ()) for x in node.inputs))
        for position in sorted({at for origin in node.origin for at in covering.get(origin, ())}):
            sources[position] |= {at for at in latest if at < position}
            latest = {position} | {at for at in latest if at > position}
        makers.update(dict.fromkeys(node.outputs, latest))
    return sources
