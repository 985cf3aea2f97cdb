"""A loaded or traced model."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.api import display
from lanewise.api.cached_source import CachedSource
from lanewise.api.engine import Engine, Wanted
from lanewise.api.feeding import check_shape, checked_inputs, in_order
from lanewise.base import limits
from lanewise.base.errors import ArgumentError, needing_memory
from lanewise.base.forking import Turns, no_fork
from lanewise.base.settings import Settings
from lanewise.graph import NDArray, Source, TensorInfo
from lanewise.runtime.executable import Executable
from lanewise.runtime.machine import Machine
from lanewise.runtime.steps import StepInfo

if TYPE_CHECKING:
    from lanewise.api.profiling import Profile


def _decline(*arrays: object) -> None:
    return None


class Model:
    """A model that is compiled for this CPU. `lanewise.load` and `lanewise.trace` make one.

    It can be called from many threads at once, and pickled. Results belong to the caller.

    >>> model = lw.load("mnist.onnx")
    >>> model(np.zeros((1, 1, 28, 28), np.float32)).shape
    (1, 10)
    """

    def __init__(self, source: Source, settings: Settings) -> None:
        self._source = source
        self.settings = settings
        plans = source.plans() if isinstance(source, CachedSource) else None
        self._engine = Engine(source, Machine.of(settings), plans)
        self._input_names = tuple(info.name for info in source.inputs)
        self._output_names = tuple(info.name for info in source.outputs)
        self._forget_runs()

    def _forget_runs(self) -> None:
        self._states: list[NDArray] = []
        self._turns = Turns()
        #: The native call of the last run. It declines arrays that differ from that run's.
        self._repeat: Callable[..., Any] = _decline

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

    def __call__(self, *inputs: Any) -> Any:
        """Runs on inputs in the model's order. Returns one array, or a tuple of several."""
        if len(inputs) == len(self._input_names) and (result := self._repeat(*inputs)) is not None:
            return result
        results = self._run(inputs, None)
        return results[0] if len(results) == 1 else tuple(results)

    def run(
        self, inputs: Mapping[str, Any], outputs: Sequence[str] | None = None
    ) -> dict[str, NDArray]:
        """Runs on inputs by name. `outputs` may name any tensors of the file.

        >>> x = np.zeros((1, 1, 28, 28), np.float32)
        >>> lw.load("mnist.onnx").run({"Input3": x})["Plus214_Output_0"].shape
        (1, 10)
        """
        if type(inputs) is dict and tuple(inputs) == self._input_names:
            values: Any = inputs.values()
        else:
            values = in_order(inputs, self._source.inputs)
        if (names := _checked_names(outputs)) is None:
            names, results = self._output_names, self._repeat(*values)
            if type(results) is np.ndarray:
                return {names[0]: results}
            results = results or self._run(list(values), None)
        else:
            results = self._run(list(values), None if names == self._output_names else names)
        return dict(zip(names, results, strict=True))

    def compile(
        self,
        shapes: Mapping[str, Sequence[int]] | None = None,
        outputs: Sequence[str] | None = None,
    ) -> None:
        """Does now the compiling that a run would do.

        >>> lw.load("mnist.onnx").compile(outputs=["ReLU32_Output_0"])
        """
        self._executable(shapes, outputs)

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
            steps = executable.profile([*arrays, *_fresh_states(executable)], repeats)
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
            self._states, self._repeat = [], _decline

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
            from lanewise.api.loading import PICKLE_VERSION, restore

            data, external = self._source.stored()
        with self._turns.lock:
            states = copy.deepcopy(self._states)
        settings = asdict(self.settings)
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

    def _own_limits(self) -> contextlib.AbstractContextManager[None]:
        return limits.applied(self.settings.limits)

    def _find(self, arrays: Sequence[NDArray], wanted: Any) -> tuple[Executable, dict[str, int]]:
        steering = [arrays[at] for at in self._source.steering]
        return self._engine.find(tuple([x.shape for x in arrays]), wanted, steering)

    def _executable(
        self, shapes: Mapping[str, Sequence[int]] | None, outputs: Sequence[str] | None
    ) -> tuple[Executable | None, dict[str, int] | None]:
        wanted = _checked_names(outputs)
        if self._source.steering:
            return None, None
        if shapes is None:
            with self._own_limits():
                return self._engine.general(wanted), None
        ordered = tuple(map(tuple, in_order(shapes, self._source.inputs)))
        for shape, info in zip(ordered, self._source.inputs, strict=True):
            check_shape(shape, info)
        with self._own_limits():
            return self._engine.find(ordered, wanted)

    @needing_memory("for this run")
    def _run(self, values: Sequence[Any], wanted: Wanted) -> list[NDArray]:
        with self._own_limits():
            return self._run_checked(checked_inputs(values, self._source.inputs), wanted)

    def _run_checked(self, arrays: Sequence[NDArray], wanted: Wanted) -> list[NDArray]:
        executable, sizes = self._find(arrays, wanted)
        with self._turns.lock if executable.initial_states else contextlib.nullcontext():
            initial = executable.initial_states
            if [x.shape for x in self._states] != [x.shape for x in initial]:
                self._states = _fresh_states(executable)
            results = executable.run([*arrays, *self._states], sizes)
            call = executable.call(sizes)
            if call and wanted is None:
                steering = {at: arrays[at].tobytes() for at in self._source.steering}
                self._repeat = _if_steered(
                    _with_state(call.run, self._states, self._turns), steering
                )
        return results


def _with_state(run: Callable[..., Any], states: list[NDArray], turns: Turns) -> Callable[..., Any]:
    def run_in_turn(*arrays: object) -> Any:
        with turns.lock:
            return run(*arrays, *states)

    return run_in_turn if states else run


def _if_steered(run: Callable[..., Any], steering: Mapping[int, bytes]) -> Callable[..., Any]:
    """`run`, which is right only for these contents of some inputs."""

    def run_if_alike(*arrays: Any) -> Any:
        for at, contents in steering.items():
            if type(arrays[at]) is not np.ndarray or arrays[at].tobytes() != contents:
                return None
        return run(*arrays)

    return run_if_alike if steering else run


def _fresh_states(executable: Executable) -> list[NDArray]:
    return [np.array(x, x.dtype.str, order="C") for x in executable.initial_states]


def _checked_names(names: Any) -> Wanted:
    if names is None:
        return None
    listed = (names,) if isinstance(names, str) else names
    if not isinstance(listed, Sequence) or not listed or any(type(x) is not str for x in listed):
        raise ArgumentError(f"outputs is {names!r}, but must be a list of tensor names")
    return tuple(listed)
