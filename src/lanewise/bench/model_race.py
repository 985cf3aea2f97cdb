"""Whole models, raced from NumPy arrays in to NumPy arrays out."""

from collections.abc import Callable, Sequence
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

    def judged(call: Callable[[], object], first: list[NDArray], precision: str) -> Contender:
        if judge is None:
            return Contender(call, precision=precision)
        return Contender(
            call, judge.objection(first, precision), True, precision, judge.error(first)
        )

    ours = partial(model.run, inputs, outputs)
    contenders[OURS] = judged(ours, list(ours().values()), model.precision)
    # No peer can be tuned, and a recipe has at least its 16 bits.
    precision = "16-bit" if model.precision == "tuned" else model.precision
    usual = peers.USUAL_PEERS[model_format]
    if precision == "8-bit" and model_format == "onnx":
        usual = (*usual, "onnxruntime-matmul")
    if model.adapter and model_format == "tflite":
        usual = ("litert-gpu", *usual)
    for peer in usual if conditions.against is None else conditions.against:
        if not peers.reads(peer, model_format):
            if group == "model":
                contenders[peer] = Contender(None, f"it doesn't read .{model_format} files")
            continue
        try:
            session, first = peers.start(peer, file, inputs, conditions.threads, outputs, precision)
            contenders[peer] = judged(session.run, first, session.precision)
        except peers.PeerError as error:
            contenders[peer] = Contender(None, str(error))
    return run_race(name, group, contenders, conditions)


def race_zoo_model(file: str, conditions: Conditions, group: str | None = None) -> Race:
    """A model that can't be had or run is a race without a lead, and the suite goes on."""
    entry = zoo.entry(file)
    group = group or entry.group
    try:
        path, inputs = zoo.fetch(file), sample_inputs(file)
    except zoo.UnavailableError as error:
        return Race(entry.name, group, {}, {"zoo": str(error)}, ())
    try:
        model = load(path, **conditions.settings)
        return race_model(entry.name, model, path, inputs, conditions, entry.outputs, group)
    except Error as error:
        return Race(entry.name, group, {}, {OURS: str(error)}, ())
