"""`lanewise bench`: a model or a suite, timed in turns with the other runtimes."""

import os
import re
from collections.abc import Callable, Sequence
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import lanewise as lw
from lanewise.api.settings import checked_settings
from lanewise.base import settings
from lanewise.bench import operator_cases as cases
from lanewise.bench import peers, zoo
from lanewise.bench.language_race import LANGUAGE_PEERS, is_decoder, race_language_model
from lanewise.bench.model_race import race_model, race_zoo_model
from lanewise.bench.operator_race import OPERATOR_PEERS, race_operator
from lanewise.bench.race import OURS, Conditions, Race
from lanewise.bench.start_race import USUAL_MODELS, race_zoo_start
from lanewise.cli.files import check_output, writing
from lanewise.cli.inputs.bundles import one_model_at
from lanewise.cli.inputs.made_up import feeds_for_timing, parse_shape
from lanewise.cli.options import AsJson, Precision, Shapes, Target, TimingInputs, Weights
from lanewise.cli.results.races import (
    races_json,
    show_conditions,
    show_race,
    show_races,
    show_token_rates,
)
from lanewise.cli.terminal import json_text, progress, remark, show_json
from lanewise.lang.host import find_target

#: Races that have yet to be run, by "group/name".
Entries = dict[str, Callable[[], Race]]


class Suite(StrEnum):
    MODELS = "models"
    LARGE = "large"
    OPERATORS = "operators"
    START = "start"


def command(
    model: Annotated[Path | None, Argument(metavar="[MODEL]", help="A model to time.")] = None,
    inputs: TimingInputs = None,
    suite: Annotated[Suite | None, Option(help="A whole suite to time.")] = None,
    pattern: Annotated[
        str, Option("--filter", metavar="REGEX", help="Only the cases whose GROUP/NAME matches.")
    ] = "",
    against: Annotated[
        str | None, Option(metavar="PEERS", help="Such as litert,onnxruntime,llama.cpp; or none.")
    ] = None,
    threads: Annotated[int, Option(min=1, help="Threads for every contender.")] = 1,
    power_mode: Annotated[str | None, Option(help="Where lanewise's threads run.")] = None,
    warmup: Annotated[int, Option(min=0, help="Calls before the timing starts.")] = 2,
    repeats: Annotated[
        int | None, Option(min=1, help="Timed turns for each contender. [default: 5 to 60]")
    ] = None,
    check: Annotated[bool, Option(help="Compare results first. A wrong one doesn't count.")] = True,
    operator: Annotated[
        str | None, Option(help="One case: gemv, softmax, split_v or an activation.")
    ] = None,
    shapes: Shapes = None,
    dtype: Annotated[str, Option(help="For softmax and the activations.")] = "float32",
    axis: Annotated[int | None, Option(help="For softmax and split_v.")] = None,
    parts: Annotated[int, Option(min=1, help="For split_v.")] = 5,
    m: Annotated[
        int | None, Option("-M", "--m", min=1, help="gemv's outputs. [default: 512]")
    ] = None,
    k: Annotated[
        int | None, Option("-K", "--k", min=1, help="gemv's inputs. [default: 512]")
    ] = None,
    trans: Annotated[bool, Option("--trans", help="gemv's matrix is K×M.")] = False,
    bias: Annotated[bool, Option("--bias", help="gemv adds a bias.")] = False,
    relu: Annotated[bool, Option("--relu", help="gemv ends in ReLU.")] = False,
    tokens: Annotated[
        list[int] | None,
        Option(min=1, help="A language model's length of prompt. [default: 128 and 1024]"),
    ] = None,
    weights: Weights = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Also write the JSON to this file.")
    ] = None,
    target: Target = None,
    precision: Precision = None,
    as_json: AsJson = False,
) -> None:
    """Time a model, an operator or a suite beside other runtimes.

    A lead is the fastest peer's median time over ours.
    """
    if m or k or trans or bias or relu:
        if operator not in (None, "gemv"):
            raise lw.ArgumentError(f"-M, -K, --trans, --bias and --relu are not for {operator}")
        operator = "gemv"
    if operator and suite is Suite.OPERATORS:
        suite = None
    if [model, suite, operator].count(None) != 2:
        raise lw.ArgumentError("give one of a MODEL, --suite and --operator")
    check_output(output, [model, *(inputs or ())], (".json",), b'{\n  "format"')
    mode = int(power_mode) if power_mode and power_mode.isdecimal() else power_mode
    chosen = checked_settings(threads, mode, target, precision)
    target = find_target(chosen.get("target") or settings.current().target).name
    is_language = bool(model) and is_decoder(str(model))
    if (tokens or weights) and not is_language:
        raise lw.ArgumentError("--tokens and --weights are for language models")
    of_operators = OPERATOR_PEERS if not model and suite in (None, Suite.OPERATORS) else ()
    precision = precision or os.environ.get("LANEWISE_PRECISION", "").strip() or "float32"
    if precision != "float32" and of_operators:
        raise lw.ArgumentError(
            f"operators are raced in float32, and not with precision {precision}"
        )
    conditions = Conditions(
        threads,
        target,
        chosen.get("power_mode"),
        warmup,
        repeats,
        check,
        _peers(against, LANGUAGE_PEERS if is_language else (*peers.PEERS, *of_operators)),
        precision,
    )
    if is_language:
        sources = [str(model), *(inputs or ())]
        races = race_language_model(sources, tokens or (128, 1024), weights, conditions)
    elif model:
        races = [_race_file(model, inputs or [], shapes or [], conditions)]
    elif operator:
        shape = parse_shape(shapes[-1]) if shapes else None
        if operator == "gemv":
            switches = {"trans": trans, "bias": bias, "relu": relu}
            name, case = _gemv_case(shape or (m or 512, k or 512), dtype, switches)
        else:
            case = _one_case(operator, shape, dtype, axis, parts)
            name = f"{operator} {dtype} {cases.shape_name(case.x.shape)}"
        races = [race_operator(operator, name, case, conditions)]
    elif suite is Suite.START:
        files = zoo.models() if pattern else USUAL_MODELS
        races = _run(_of_zoo(race_zoo_start, files, conditions), pattern)
    elif suite is Suite.MODELS:
        races = _run(_of_zoo(race_zoo_model, zoo.models(), conditions), pattern)
    elif suite is Suite.LARGE:
        files = [*zoo.models("large"), *zoo.ALSO_LARGE]
        race = partial(race_zoo_model, conditions=conditions, group="large")
        races = _run({f"large/{Path(x).stem}": partial(race, x) for x in files}, pattern)
    else:
        races = _run(_operators(conditions), pattern)

    if as_json:
        show_json(races_json(races, conditions))
    else:
        show_conditions(conditions)
        if is_language:
            show_token_rates(races)
        else:
            show_races(races) if suite else show_race(races[0])
    if output:
        with writing(output) as stream:
            stream.write(json_text(races_json(races, conditions)).encode())
    if failed := [race.name for race in races if OURS in race.problems]:
        raise lw.Error(f"lanewise failed or was wrong on {', '.join(failed)}")


def _peers(text: str | None, known: Sequence[str]) -> tuple[str, ...] | None:
    if text is None:
        return None
    names = tuple(name for name in re.split(r"[,\s]+", text.lower()) if name not in ("", "none"))
    if unknown := [name for name in names if name not in known]:
        raise lw.ArgumentError(f"--against names {unknown[0]!r}, but knows {', '.join(known)}")
    return names


def _race_file(path: Path, files: list[str], shapes: list[str], conditions: Conditions) -> Race:
    file = one_model_at(path)
    model = file.load(**conditions.settings)
    feeds = feeds_for_timing(model, files, shapes)
    for note in feeds.assumed:
        remark(f"assumed: {note}")
    return race_model(path.name, model, file.content, feeds.arrays, conditions)


def _of_zoo(
    race: Callable[[str, Conditions], Race], files: Sequence[str], conditions: Conditions
) -> Entries:
    return {f"{x.group}/{x.name}": partial(race, x.file, conditions) for x in map(zoo.entry, files)}


def _operators(conditions: Conditions) -> Entries:
    def race(group: str, name: str, make: Callable[[], cases.Case]) -> Race:
        return race_operator(group, name, make(), conditions)

    return {f"{each[0]}/{each[1]}": partial(race, *each) for each in cases.suite()}


def _gemv_case(
    shape: tuple[int, ...], dtype: str, switches: dict[str, bool]
) -> tuple[str, cases.Case]:
    if len(shape) != 2 or not all(shape) or dtype != "float32":
        raise lw.ArgumentError("gemv takes float32, and two positive sizes: M and K")
    name = " ".join(["gemv", cases.shape_name(shape), *filter(switches.get, switches)])
    return name, cases.gemv(shape[0], shape[1], **switches)


def _one_case(
    operator: str, shape: tuple[int, ...] | None, dtype: str, axis: int | None, parts: int
) -> cases.Case:
    activations = (*cases.CORE_ACTIVATIONS, *cases.other_functions())
    types: dict[str, tuple[str, ...]] = dict.fromkeys(activations, ("float32", "float16"))
    types |= {"softmax": ("float32", "float16", "uint8", "int8"), "split_v": ("float32",)}
    if operator not in types:
        raise lw.ArgumentError(f"--operator is {operator!r}, but takes gemv, {', '.join(types)}")
    if dtype not in types[operator]:
        raise lw.ArgumentError(f"--dtype is {dtype!r}, but takes {', '.join(types[operator])}")
    if shape and not all(shape):
        raise lw.ArgumentError("--shape has a size of 0, which leaves nothing to time")
    if operator == "softmax":
        return cases.softmax(shape or (128, 1024), dtype, -1 if axis is None else axis)
    if operator == "split_v":
        return cases.split_v(parts, shape or (1_000_000,), axis or 0)
    return cases.activation(operator, shape or (49_920,), dtype)


def _run(entries: Entries, pattern: str) -> list[Race]:
    try:
        chosen = [name for name in entries if re.search(pattern, name)]
    except re.error as error:
        raise lw.ArgumentError(f"--filter {pattern!r} is no regular expression: {error}") from None
    if not chosen:
        raise lw.ArgumentError(f"--filter {pattern!r} matches no case, such as {min(entries)}")
    races = []
    with progress(len(chosen)) as advance:
        for name in chosen:
            advance(name)
            races.append(entries[name]())
    return races
