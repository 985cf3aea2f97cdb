"""`tune`: the quickest arithmetic for each layer that keeps a model's error within a tolerance."""

import math
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from lanewise.api.cached_source import checksum
from lanewise.api.loading import load
from lanewise.api.model import Model, with_precision
from lanewise.api.results import as_arrays
from lanewise.api.tuning.errors import error_of
from lanewise.api.tuning.search import Move, after, cheapest_first, expected_error, most_moves
from lanewise.api.tuning.survey import Allowances, Sample, Survey
from lanewise.base.errors import ArgumentError, UnsupportedError, needing_memory
from lanewise.base.precision import Allowance, Recipe

#: One sample in so many has no part in the choice, and only checks it.
_HELD_OUT = 4
#: The part of its moves that a choice keeps if the finished model turns out too far off.
_RETREAT = 0.9
#: If the expected error is only this part of the measured one, the layers are ranked again.
_SURPRISE = 0.5
_TIMINGS = 5


@needing_memory("to tune the model")
def tune(
    model: Model | str | os.PathLike[str] | bytes,
    samples: Iterable[Mapping[str, Any]],
    tolerance: float = 0.01,
) -> Model:
    """The model with as much 16- and 8-bit arithmetic as keeps its error within `tolerance`.

    Each sample is a dict of real inputs by name, and eight are usually enough. The error is the
    largest, over outputs and samples, of ‖y − y₃₂‖ / ‖y₃₂‖. The result's `recipe` says what was
    chosen, and can be saved for `load(path, precision=...)`.

    >>> import numpy as np, lanewise as lw
    >>> pictures = np.random.default_rng(0).random((8, 1, 1, 28, 28), np.float32)
    >>> fast = lw.tune(lw.load("mnist.onnx"), [{"Input3": x} for x in pictures], tolerance=0.02)
    >>> fast.recipe.error <= 0.02
    True
    """
    if (
        isinstance(tolerance, bool)
        or not isinstance(tolerance, Real)
        or not 0 < tolerance < math.inf
    ):
        raise ArgumentError(f"tolerance is {tolerance!r}, but must be a positive number")
    given, plain = _checked_samples(samples), _in_float32(model)
    if plain.adapter:
        raise UnsupportedError("target 'gpu' computes only in float32: tune on a target of the CPU")
    truths = [_truth(plain, sample, at) for at, sample in enumerate(given)]
    names, moves = _choose(plain, given, truths, float(tolerance))
    while True:
        chosen = after(moves)
        layers = tuple((name, chosen.get(name, Allowance())) for name in names)
        recipe = Recipe(checksum(plain.source), layers, float(tolerance), 0.0, 1.0, plain.target)
        fast = with_precision(plain, recipe)
        if not moves:
            return fast
        # Fused steps round a little otherwise than probes do, so the finished model decides.
        error = max(error_of(_run(fast, x), truth) for x, truth in zip(given, truths, strict=True))
        if error <= tolerance:
            recipe = replace(recipe, error=error, gain=_gain(plain, fast, given[0]))
            fast.settings = replace(fast.settings, precision=recipe)
            fast.reset()
            return fast
        moves = moves[: int(len(moves) * _RETREAT)]


def _choose(
    model: Model, samples: Sequence[Sample], truths: Sequence[Sample], tolerance: float
) -> tuple[list[str], list[Move]]:
    """The layers' names, and what becomes of them."""
    fitted = len(samples) - math.ceil((len(samples) - 1) / _HELD_OUT)
    survey, order = Survey(model, samples[:fitted]), list(range(fitted))
    # The fewer the samples, the likelier it is that another input fares worse than all of them.
    aim = tolerance * len(samples) / (len(samples) + 0.5)

    def passes(allowed: Allowances) -> bool:
        for at in order:
            if error_of(survey.run(samples[at], allowed), truths[at]) > aim:
                order.sort(key=lambda other: other != at)  # It is the likeliest to fail again.
                return False
        return True

    while True:
        ways = survey.ways()
        moves = most_moves(offered := cheapest_first(ways), passes)
        # One sample may be far touchier than those that the layers were tried on.
        is_surprise = len(moves) < len(offered) and expected_error(moves) < _SURPRISE * aim
        if not (is_surprise and survey.follow(order[0], ways)):
            break
    order[:0] = range(fitted, len(samples))
    return list(ways), most_moves(moves, passes)


def _checked_samples(samples: Any) -> list[Sample]:
    is_list = isinstance(samples, Iterable) and not isinstance(samples, Mapping | str | bytes)
    given = list(samples) if is_list else [samples]
    if not given:
        raise ArgumentError("there are no samples: give a few dicts of real inputs, by name")
    for sample in given:
        if not is_list or not isinstance(sample, Mapping):
            raise ArgumentError(
                f"samples must be a list of dicts of inputs, but got {type(sample).__name__}"
                f"{' among them' * is_list}: write [{{name: array}}, ...]"
            )
    return given


def _in_float32(model: Any) -> Model:
    """A model of its own, so that the caller's keeps its state."""
    if not isinstance(model, Model):
        return load(model, precision="float32")
    if model.format == "traced":  # A recipe belongs to a file.
        model = load(
            model.source.stored()[0],
            threads=model.threads,
            target=model.target,
            precision="float32",
        )
    return (
        model.clone() if model.settings.precision == "float32" else with_precision(model, "float32")
    )


def _run(model: Model, sample: Sample) -> dict[str, Any]:
    model.reset()
    return model.run(sample)


def _truth(model: Model, sample: Sample, position: int) -> dict[str, Any]:
    try:
        results = _run(model, sample)
    except ArgumentError as error:
        raise ArgumentError(f"sample {position}: {error}") from None
    floats = [y for y in as_arrays(results).values() if y.dtype.kind == "f" and y.size]
    if floats and not any(np.isfinite(y).any() for y in floats):
        raise ArgumentError(f"sample {position} gives only NaN or infinities, which show no error")
    return results


def _gain(plain: Model, fast: Model, sample: Sample) -> float:
    def seconds(model: Model) -> float:
        start = time.perf_counter()
        model.run(sample)
        return time.perf_counter() - start

    before, now = np.min([(seconds(plain), seconds(fast)) for _ in range(_TIMINGS)], axis=0)
    return float(before / now)
