"""Whole models, raced from NumPy arrays in to NumPy arrays out."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from lanewise.api.loading import load
from lanewise.api.model import Model
from lanewise.base.errors import Error
from lanewise.bench import peers, zoo
from lanewise.bench.agreement import Oracle, oracle
from lanewise.bench.race import OURS, Conditions, Contender, Race, run_race
from lanewise.bench.samples import sample_inputs
from lanewise.graph import NDArray


def race_model(
    name: str,
    model: Model,
    file: Path | bytes,
    inputs: dict[str, NDArray],
    conditions: Conditions,
    outputs: Sequence[str] | None = None,
    group: str = "model",
) -> Race:
    """`model` is `file` as lanewise has loaded it. Only a right result counts, ours too."""
    model_format = model.format
    judge: Oracle | None = None
    contenders = {}
    if conditions.check:
        try:
            judge = oracle(file, inputs, outputs)
        except peers.PeerError as error:
            contenders["check"] = Contender(None, f"results are not compared: {error}")

    ours = partial(model.run, inputs, outputs)
    first = list(ours().values())
    contenders[OURS] = Contender(ours, judge.objection(first) if judge else None)
    usual = peers.USUAL_PEERS[model_format]
    if model.adapter and model_format == "tflite":
        usual = ("litert-gpu", *usual)
    for peer in usual if conditions.against is None else conditions.against:
        if not peers.reads(peer, model_format):
            if group == "model":
                contenders[peer] = Contender(None, f"it doesn't read .{model_format} files")
            continue
        try:
            session, first = peers.start(peer, file, inputs, conditions.threads, outputs)
            contenders[peer] = Contender(session.run, judge.objection(first) if judge else None)
        except peers.PeerError as error:
            contenders[peer] = Contender(None, str(error))
    return run_race(name, group, contenders, conditions)


def race_zoo_model(file: str, conditions: Conditions) -> Race:
    """A model that can't be had or run is a race without a lead, and the suite goes on."""
    entry = zoo.entry(file)
    try:
        path, inputs = zoo.fetch(file), sample_inputs(file)
    except zoo.UnavailableError as error:
        return Race(entry.name, entry.group, {}, {"zoo": str(error)}, ())
    try:
        model = load(path, **conditions.settings)
        return race_model(entry.name, model, path, inputs, conditions, entry.outputs, entry.group)
    except Error as error:
        return Race(entry.name, entry.group, {}, {OURS: str(error)}, ())
