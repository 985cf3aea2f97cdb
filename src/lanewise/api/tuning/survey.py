"""Measures what each arithmetic of each layer saves in time, and adds to the model's error."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, TypeAlias

from lanewise.api.model import Model, instrumented
from lanewise.api.tuning.errors import error_of, squared_distance
from lanewise.api.tuning.outliers import can_smooth, fourth_powers, smoothings
from lanewise.api.tuning.probes import FLOAT32, Call, Layer, Switchboard, Watch
from lanewise.base.precision import Allowance
from lanewise.base.progress import progress
from lanewise.graph import NDArray
from lanewise.runtime.machine import Machine

Sample: TypeAlias = Mapping[str, Any]
Allowances: TypeAlias = Mapping[str, Allowance]

#: Each layer is tried alone on this many samples.
_TRIED_SAMPLES = 3
#: An error that says only that the result is lost.
_HOPELESS = 1e3


@dataclass(frozen=True)
class Way:
    allowed: Allowance
    cycles: float
    #: What it adds to the square of the model's error. Rounding errors are independent.
    variance: float


@dataclass
class _Findings:
    layers: dict[Layer, None] = field(default_factory=dict)
    cycles: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    powers: dict[Layer, NDArray] = field(default_factory=dict)
    #: The squared error of its own results, for each way of computing them.
    own_errors: dict[Allowance, float] = field(default_factory=lambda: defaultdict(float))
    #: That of the model on some samples, when this layer alone takes its quickest way.
    model_errors: list[float] = field(default_factory=list)

    def candidates(self) -> list[Allowance]:
        layer = next(iter(self.layers))
        *finer, quickest = (Allowance(x.arithmetic) for x in layer.options[1:])
        if layer in self.powers and quickest.arithmetic.endswith("int8"):
            return [*finer, *smoothings(layer.node, quickest.arithmetic, self.powers[layer])]
        return [*finer, quickest]

    def best(self) -> list[Allowance]:
        """One for each arithmetic, the quickest last."""
        by_error = sorted(self.own_errors, key=self.own_errors.__getitem__)
        chosen = {x.arithmetic: x for x in reversed(by_error)}
        return sorted(chosen.values(), key=lambda x: -self.cycles[x.arithmetic])

    def ways(self) -> list[Way]:
        """The layers after it are taken to magnify every error of its results alike."""
        ways = [(FLOAT32, 0.0)]
        if best := self.best():
            gain = fmean(self.model_errors or [_HOPELESS]) / (self.own_errors[best[-1]] or 1)
            ways += [(x, gain * self.own_errors[x]) for x in best]
        return [Way(x, self.cycles[x.arithmetic], variance) for x, variance in ways]


class Survey:
    def __init__(self, model: Model, samples: Sequence[Sample]) -> None:
        self._board = Switchboard(Machine.of(model.settings))
        self._model = instrumented(model, self._board.with_probes)
        self._found: dict[str, _Findings] = defaultdict(_Findings)
        self._samples, self._followed = samples, set[tuple[int, str]]()
        self._look()

    def run(
        self,
        sample: Sample,
        allowed: Allowances | None = None,
        watch: Watch | None = None,
        known: Sequence[NDArray] = (),
    ) -> dict[str, Any]:
        self._board.allowed, self._board.watch, self._board.known = allowed or {}, watch, [*known]
        self._model.reset()
        return self._model.run(sample)

    def ways(self) -> dict[str, list[Way]]:
        """For each layer that the samples reach: float32, and then ever quicker ways."""
        return {name: found.ways() for name, found in self._found.items()}

    def follow(self, at: int, names: Collection[str]) -> bool:
        """Finds the error on one sample when each of these layers alone takes its quickest way.
        False if all that was known."""
        results: list[NDArray] = []
        firsts: dict[str, int] = {}

        def keep(call: Call) -> None:
            if call.shows_rounding and self._found[call.layer.name].own_errors:
                firsts.setdefault(call.layer.name, len(results))
            results.append(call.result)

        sample = self._samples[at]
        truth = self.run(sample, watch=keep)
        new = [name for name in firsts if name in names and (at, name) not in self._followed]
        with progress(f"following each layer's error on sample {at}", len(new)) as advance:
            for name in new:
                found = self._found[name]
                got = self.run(sample, {name: found.best()[-1]}, known=results[: firsts[name]])
                found.model_errors.append(min(error_of(got, truth), _HOPELESS) ** 2)
                self._followed.add((at, name))
                advance()
        return bool(new)

    def _look(self) -> None:
        samples, users = self._samples, list[set[str]]()
        with progress("looking for outliers", len(samples)) as advance:
            for sample in samples:
                users.append(set())
                self.run(sample, watch=lambda call: self._note(call, users[-1]))
                advance()
        trials = _trials(users)
        with progress("rounding each layer", len(trials)) as advance:
            for at, names in trials.items():
                self._compare(samples[at], names)
                advance()
        for found in self._found.values():
            for layer in found.layers:
                layer.forget_all_but([FLOAT32, *found.best()])
        for at, names in trials.items():
            self.follow(at, names)

    def _note(self, call: Call, users: set[str]) -> None:
        layer, found = call.layer, self._found[call.layer.name]
        found.layers[layer] = None
        for arithmetic, cycles in call.cycles().items():
            found.cycles[arithmetic] += cycles
        if can_smooth(layer.node):
            found.powers[layer] = found.powers.get(layer, 0) + fourth_powers(call.operands[0])
        if call.shows_rounding:
            users.add(layer.name)

    def _compare(self, sample: Sample, names: set[str]) -> None:
        def compare(call: Call) -> None:
            found = self._found[call.layer.name]
            if call.layer.name in names:
                for x in list(found.own_errors) or found.candidates():
                    found.own_errors[x] += squared_distance(call.result_with(x), call.result)

        self.run(sample, watch=compare)


def _trials(users: Sequence[set[str]]) -> dict[int, set[str]]:
    """By sample, the layers to try on it. Branches or zeros may keep some from the first ones."""
    times, trials = Counter[str](), {}
    for at, names in enumerate(users):
        if wanted := {name for name in names if times[name] < _TRIED_SAMPLES}:
            trials[at] = wanted
            times.update(wanted)
    return trials
