"""A loaded or traced model."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.api import display
from lanewise.api.backends import adapter_of
from lanewise.api.cached_source import CachedSource, checksum, source_of
from lanewise.api.engine import NO_CHOICE, Choice, Engine, Wanted
from lanewise.api.feeding import check_shape, checked_inputs, in_order
from lanewise.api.places import are_on_device
from lanewise.api.results import finisher
from lanewise.base import limits
from lanewise.base.errors import ArgumentError, ModelError, needing_memory
from lanewise.base.forking import Turns, no_fork
from lanewise.base.precision import Precision, Recipe
from lanewise.base.settings import Settings
from lanewise.graph import Graph, NDArray, Source, TensorInfo
from lanewise.graph.containers import unboxed
from lanewise.graph.nodes import as_sequence
from lanewise.graph.source import StateValues
from lanewise.lang.host import find_target
from lanewise.runtime.cpython.calls import dense
from lanewise.runtime.executable import Executable
from lanewise.runtime.machine import Machine
from lanewise.runtime.named_targets import planned_target
from lanewise.runtime.specialiser import Found
from lanewise.runtime.states import state_arrays
from lanewise.runtime.steps import StepInfo
from lanewise.runtime.stepwise import Stepwise

if TYPE_CHECKING:
    from lanewise.api.profiling import Profile


PICKLE_VERSION = 2


class Model:
    """A model that is compiled for this CPU or GPU. `lanewise.load` and `lanewise.trace` make one.

    It can be called from many threads at once, and pickled. Results belong to the caller.

    >>> model = lw.load("mnist.onnx")
    >>> model(np.zeros((1, 1, 28, 28), np.float32)).shape
    (1, 10)
    """

    def __init__(self, source: Source, settings: Settings) -> None:
        if isinstance(settings.precision, Recipe):
            settings.precision.require_model(checksum(source))
        self._source = source
        self.settings = settings
        plans = target = None
        if isinstance(source, CachedSource):
            plans, target = source.plans(), planned_target(source.digests()[0], settings.target)
        self._engine = Engine(source, Machine.of(settings, target), plans)
        self._specialiser = self._engine.specialiser
        self._input_names = tuple(info.name for info in source.inputs)
        self._output_names = tuple(info.name for info in source.outputs)
        #: For the outputs that have one, by position.
        self._finishers = [(at, y) for at, x in enumerate(source.outputs) if (y := finisher(x))]
        self._forget_runs()

    def _forget_runs(self) -> None:
        self._values: StateValues = {}
        #: The keys and then the arrays of those that the last executable used.
        self._states: tuple[Any, ...] = ()
        self._turns = Turns()

    @property
    def source(self) -> Source:
        """The parsed file, which is internal. A model from the cache is parsed only here."""
        with self._own_limits():
            return self._source.parsed() if isinstance(self._source, CachedSource) else self._source

    @property
    def format(self) -> str:
        """Where the model came from: "tflite", "onnx" or "traced".

        >>> lw.load("mnist.onnx").format
        'onnx'
        """
        return self._source.format

    @property
    def inputs(self) -> list[TensorInfo]:
        """Each has a `name`, `shape`, `dtype` and `quant`. An open size is its name, or None.

        >>> [(x.name, x.shape) for x in lw.load("mnist.onnx").inputs]
        [('Input3', (1, 1, 28, 28))]
        """
        return list(self._source.inputs)

    @property
    def outputs(self) -> list[TensorInfo]:
        """Described as the inputs are.

        >>> lw.load("mnist.onnx").outputs[0].dtype
        dtype('float32')
        """
        return list(self._source.outputs)

    @property
    def threads(self) -> int:
        """The most that a run uses.

        >>> lw.load("mnist.onnx", threads=1).threads
        1
        """
        return self._engine.machine.threads

    @property
    def target(self) -> str:
        """The instruction set that it is compiled for.

        >>> lw.load("mnist.onnx", target="reference").target
        'reference'
        """
        return self._engine.machine.target.name

    @property
    def adapter(self) -> str | None:
        """The GPU that it runs on, if its target is "gpu".

        >>> lw.load("mnist.onnx", target="reference").adapter is None
        True
        """
        return adapter_of(self.target)

    @property
    def precision(self) -> str:
        """How narrow its arithmetic may be: "float32", "16-bit", "8-bit", or "tuned" by a recipe.

        >>> lw.load("mnist.onnx", precision="16-bit").precision
        '16-bit'
        """
        precision = self.settings.precision
        if isinstance(precision, str):
            return precision
        return "tuned" if precision.narrows else "float32"

    @property
    def recipe(self) -> Recipe | None:
        """Each layer's arithmetic, if it was tuned or loaded with a recipe.

        >>> lw.load("mnist.onnx").recipe is None
        True
        """
        precision = self.settings.precision
        return None if isinstance(precision, str) else precision

    def __call__(self, *inputs: Any) -> Any:
        """Runs on inputs in the model's order. Returns one array, or a tuple of several."""
        results = self._attempt(inputs) if self._states else self._specialiser.attempt(inputs, None)
        results = self._run(inputs, None) if results is None else results
        if not self._finishers:
            return results
        finished = self._finished(results)
        return tuple(finished) if len(finished) > 1 else finished[0]

    def run(
        self, inputs: Mapping[str, Any], outputs: Sequence[str] | None = None
    ) -> dict[str, Any]:
        """Runs on inputs by name. `outputs` may name any tensors of the file.

        >>> x = np.zeros((1, 1, 28, 28), np.float32)
        >>> lw.load("mnist.onnx").run({"Input3": x})["Plus214_Output_0"].shape
        (1, 10)
        """
        values, names = self._in_order(inputs), self._output_names
        if outputs is not None and (wanted := _checked_names(outputs)) and wanted != names:
            return self._by_name(wanted, self._run(values, wanted))
        # As `results_of`, but with no list: on the smallest models that is 5% of the time.
        results = self._attempt(values) if self._states else self._specialiser.attempt(values, None)
        results = self._run(values, None) if results is None else results
        if self._finishers:
            results = self._finished(results)
        elif len(names) == 1:
            return {names[0]: results}
        return dict(zip(names, results))  # noqa: B905 (a keyword takes as long as the call)

    def compile(
        self,
        shapes: Mapping[str, Sequence[int]] | None = None,
        outputs: Sequence[str] | None = None,
    ) -> None:
        """Does now the compiling that a run would do.

        >>> lw.load("mnist.onnx").compile(outputs=["ReLU32_Output_0"])
        """
        executable, _ = self._executable(shapes, outputs)
        if executable is None or isinstance(executable, Stepwise):  # Only a run finds its steps.
            self._engine.warn_of(self._source.on_reference)
        if shapes and executable and executable.whole:  # Refuses sizes past a limit.
            ordered = map(tuple, in_order(shapes, self._source.inputs))
            states = (x.shape for x in executable.initial_states.values())
            executable.whole.linked.bound([*ordered, *states])

    def steps(
        self,
        shapes: Mapping[str, Sequence[int]] | None = None,
        outputs: Sequence[str] | None = None,
    ) -> list[StepInfo]:
        """The steps of a run. The list is empty if they depend on shapes or values not given.

        >>> lw.load("mnist.onnx").steps()[-1].origin
        ("MatMul 'Times212'", "Add 'Plus214'")
        """
        executable, sizes = self._executable(shapes, outputs)
        return executable.steps(sizes) if executable else []

    def profile(
        self, inputs: Mapping[str, Any], outputs: Sequence[str] | None = None, repeats: int = 20
    ) -> Profile:
        """Each step with its median time over `repeats` runs. The model's state is left alone.

        >>> x = np.zeros((1, 1, 28, 28), np.float32)
        >>> last = lw.load("mnist.onnx").profile({"Input3": x})[-1]
        >>> last.flops, last.seconds > 0
        (5120, True)
        """
        from lanewise.api.profiling import Profile

        if type(repeats) is not int or repeats < 1:
            raise ArgumentError(f"repeats is {repeats!r}, but must be a positive number")
        arrays = checked_inputs(in_order(inputs, self._source.inputs), self._source.inputs)
        with self._own_limits():
            executable, _ = self._find(arrays, _checked_names(outputs))
            steps = executable.profile(
                [*map(np.asarray, arrays), *state_arrays({}, executable.initial_states)], repeats
            )
        return Profile(steps, self.target, self.threads)

    def reset(self) -> None:
        """Puts the state back to what it was when the model was loaded.

        >>> model, x = lw.load("micro_mnist_lstm_f32.tflite"), np.ones((1, 28, 28), np.float32)
        >>> first = model(x)
        >>> model.reset()
        >>> np.array_equal(model(x), first)
        True
        """
        with self._turns.lock:
            self._values, self._states = {}, ()

    def clone(self) -> Model:
        """Another model over the same weights and code, whose state starts afresh.

        >>> model, x = lw.load("micro_mnist_lstm_f32.tflite"), np.ones((1, 28, 28), np.float32)
        >>> first = model(x)
        >>> np.array_equal(model.clone()(x), first), np.array_equal(model(x), first)
        (True, False)
        """
        other = object.__new__(Model)
        vars(other).update(vars(self))
        other._forget_runs()
        return other

    @no_fork()
    def save(self, path: Any) -> None:
        """Writes the model as a .tflite file.

        >>> lw.trace(lw.relu, np.zeros(2, np.float32)).save("relu.tflite")
        >>> lw.load("relu.tflite")([-1, 2])
        array([0., 2.], dtype=float32)
        """
        from lanewise.api.saving import save

        with self._own_limits():
            save(self.source, path)

    def __reduce__(self) -> tuple[Any, ...]:
        with no_fork(), self._own_limits():
            data, external = self._source.stored()
        with self._turns.lock:
            states = copy.deepcopy(self._values)
        settings = asdict(self.settings)
        if self.recipe:
            settings["precision"] = self.recipe.as_json()
        stored = {
            "version": PICKLE_VERSION,
            "file": bytes(data),
            "external": external,
            "limits": settings.pop("limits"),
            "settings": settings,
            "states": states,
            "cache": isinstance(self._source, CachedSource),
        }
        return restore, (stored,)

    def __repr__(self) -> str:
        return display.as_text(self._source, self.target, self.threads)

    def _repr_html_(self) -> str:
        return display.as_html(self._source, self.target, self.threads)

    def _in_order(self, inputs: Mapping[str, Any]) -> tuple[Any, ...]:
        if type(inputs) is dict and tuple(inputs) == self._input_names:
            return tuple(inputs.values())
        return tuple(in_order(inputs, self._source.inputs))

    def _by_name(self, names: Sequence[str], results: Any) -> dict[str, Any]:
        finishers = {self._output_names[at]: finish for at, finish in self._finishers}
        pairs = zip(names, as_sequence(results), strict=True)
        return {name: finishers.get(name, unboxed)(y) for name, y in pairs}

    def _finished(self, results: Any) -> list[Any]:
        finished = [*results] if type(results) is tuple else [results]
        for at, finish in self._finishers:
            finished[at] = finish(finished[at])
        return finished

    def _own_limits(self) -> contextlib.AbstractContextManager[None]:
        return limits.applied(self.settings.limits)

    def _find(self, arrays: Sequence[NDArray], wanted: Wanted) -> Found:
        steering = [np.asarray(arrays[at]) for at in self._source.steering]
        return self._engine.find(tuple([x.shape for x in arrays]), wanted, steering)

    def _executable(
        self, shapes: Mapping[str, Sequence[int]] | None, outputs: Sequence[str] | None
    ) -> tuple[Executable | None, dict[str, int] | None]:
        wanted = _checked_names(outputs)
        if self._source.steering:
            return None, None
        if shapes is None:
            with self._own_limits():
                return self._engine.find_general(wanted), None
        ordered = tuple(map(tuple, in_order(shapes, self._source.inputs)))
        for shape, info in zip(ordered, self._source.inputs, strict=True):
            check_shape(shape, info)
        with self._own_limits():
            return self._engine.find(ordered, wanted)

    def _run(self, values: tuple[Any, ...], wanted: Wanted) -> Any:
        """One array, or else a tuple."""
        if (results := self._attempt(values, self._choice(values, wanted))) is not None:
            return results
        with needing_memory("for this run"), self._own_limits():
            if are_on_device(values):
                return self._run_on_device(values, wanted)
            arrays = tuple(dense(x, x.dtype) for x in checked_inputs(values, self._source.inputs))
            results = self._attempt(arrays, self._choice(arrays, wanted))
            return self._run_anew(arrays, wanted) if results is None else results

    def _run_on_device(self, values: Sequence[Any], wanted: Wanted) -> Any:
        if self.adapter is None:
            raise ArgumentError(
                f"the inputs are on the GPU, but the model's target is {self.target!r}: load it "
                "with target='gpu', or fetch them with numpy.asarray"
            )
        return self._run_anew(checked_inputs(values, self._source.inputs), wanted)

    def _choice(self, values: Sequence[Any], wanted: Wanted) -> Choice:
        return Choice.of(wanted, [values[at] for at in self._source.steering if at < len(values)])

    def _attempt(self, values: tuple[Any, ...], choice: Choice = NO_CHOICE) -> Any:
        """None unless native code has run on the like before, and takes these as they are."""
        if self._states:
            with self._turns.lock:
                return self._specialiser.attempt((*values, choice, *self._states), None)
        return self._specialiser.attempt((*values, choice) if choice else values, None)

    def _run_anew(self, arrays: Sequence[NDArray], wanted: Wanted) -> Any:
        executable, sizes = self._find(arrays, wanted)
        initial = executable.initial_states
        # Only a run shows whether a .tflite model without a graph has states.
        has_states = initial or (type(executable) is Stepwise and self.format == "tflite")
        with self._turns.lock if has_states else contextlib.nullcontext():
            states = state_arrays(self._values, initial)
            self._states = (executable.state_keys, *states) if states else ()
            results = executable.run([*arrays, *states], sizes, self._values)
        return results[0] if len(results) == 1 else tuple(results)


def run_into(
    model: Model, inputs: Mapping[str, Any], destinations: Mapping[str, Any]
) -> dict[str, Any]:
    """As `model.run` for the outputs that are named. Where native code can, it writes those that
    aren't None in their destinations, and updates in place an input that is also one."""
    is_all = destinations.keys() == set(model._output_names)
    names = model._output_names if is_all else tuple(destinations)
    wanted, values = None if is_all else names, tuple(in_order(inputs, model._source.inputs))
    for at, _ in model._finishers:  # Native code has only the numbers behind these.
        destinations = {**destinations, model._output_names[at]: None}
    outs = tuple(map(destinations.get, names))

    def attempt() -> Any:
        choice = model._choice(values, wanted)
        operands = (*values, choice) if choice else values
        return model._specialiser.write(operands, outs if outs[1:] else outs[0])

    if (results := attempt()) is None:
        with needing_memory("for this run"), model._own_limits():
            model._find(checked_inputs(values, model._source.inputs), wanted)
        results = attempt()
    return model.run(inputs, names) if results is None else model._by_name(names, results)


def results_of(model: Model, inputs: Mapping[str, Any]) -> list[Any]:
    """All the outputs, in order. A small model takes a microsecond, so each call here shows."""
    values = model._in_order(inputs)
    results = model._attempt(values) if model._states else model._specialiser.attempt(values, None)
    return model._finished(model._run(values, None) if results is None else results)


def with_states(model: Model, values: StateValues) -> Model:
    """Has a model that has not run yet keep its states in `values`, which others may share."""
    model._values = values
    return model


def with_precision(model: Model, precision: Precision) -> Model:
    return Model(model._source, replace(model.settings, precision=precision))


def instrumented(model: Model, instrument: Callable[[Graph], Graph]) -> Model:
    """Its plans hold functions, so they come from the parsed file and stay out of the cache."""
    other = Model(model.source, model.settings)
    other._engine.machine = replace(other._engine.machine, instrument=instrument)
    return other


def compiled_model(source: Source, chosen: Settings) -> Model:
    model = Model(source, chosen)
    model.compile()
    if model.adapter and all(type(n) is int for x in source.inputs for n in x.shape[1:]):
        # The GPU needs exact shapes. With a batch of one, a missing kernel is told now.
        with contextlib.suppress(ArgumentError):
            model.compile(
                {x.name: [n if type(n) is int else 1 for n in x.shape] for x in source.inputs}
            )
    if isinstance(source, CachedSource):
        source.release_files()
    return model


@no_fork()
@needing_memory("to load the model")
def restore(stored: Mapping[str, Any]) -> Model:
    """Opens a pickle. Pickles name this function."""
    if stored["version"] > PICKLE_VERSION:
        raise ModelError(
            f"the pickle has format {stored['version']}, and this lanewise reads up to "
            f"{PICKLE_VERSION}: upgrade it"
        )
    own = limits.Limits(**stored["limits"]) if "limits" in stored else limits.current()
    kept = Settings(**stored["settings"], limits=own)
    if not isinstance(kept.precision, str):
        kept = replace(kept, precision=Recipe.from_json(kept.precision))
    try:
        find_target(kept.target)
    except ArgumentError:  # It was made on another kind of CPU.
        kept = replace(kept, target=None)
    with limits.applied(own):
        source = source_of(
            stored["file"], external=stored["external"], cache=stored.get("cache", True)
        )
        model = compiled_model(source, kept)
    states = stored["states"]
    keyed = states.items() if stored["version"] > 1 else enumerate(states)
    return with_states(model, {key: np.array(x, x.dtype.str, order="C") for key, x in keyed})


def _checked_names(names: Any) -> Wanted:
    if names is None:
        return None
    listed = (names,) if isinstance(names, str) else names
    if not isinstance(listed, Sequence) or not listed or any(type(x) is not str for x in listed):
        raise ArgumentError(f"outputs is {names!r}, but must be a list of tensor names")
    return tuple(listed)
