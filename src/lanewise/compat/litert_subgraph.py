"""A subgraph as LiteRT's interpreter shows it: tensors by index, which keep their values."""

from __future__ import annotations

import copy
import hashlib
import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from lanewise.api.cached_source import may_cache
from lanewise.api.engine import Engine
from lanewise.base import limits
from lanewise.base.errors import ArgumentError, Error, ModelError, OutOfMemoryError
from lanewise.base.recent import Recent
from lanewise.formats.tflite import schema
from lanewise.formats.tflite.file import File
from lanewise.formats.tflite.reader import TfliteSource
from lanewise.formats.tflite.tensors import value_of
from lanewise.formats.tflite.validation import require_supported
from lanewise.formats.tflite.variables import Key
from lanewise.graph import NDArray, OpenSizeError, Tensor
from lanewise.graph.dims import is_fixed
from lanewise.runtime.executable import Executable
from lanewise.runtime.machine import Machine
from lanewise.runtime.plans import PlanCache

#: Inner tensors that a program reads become outputs of later runs, up to this many. One that reads
#: more is taken to want them all, and gets them from a second run.
_MOST_WATCHED = 4
#: That run needs the state from before the first, which is worth copying only while it is small.
_MOST_STATE_BYTES = 1 << 18


class InterpreterError(Error, RuntimeError):
    """Raised where LiteRT raises a `RuntimeError`."""


def _not_ready(*arrays: NDArray) -> None:
    raise InterpreterError(
        "Invoke called on model that is not ready: call allocate_tensors() first"
    )


@dataclass
class Shared:
    """What the signatures of one interpreter have in common."""

    variables: dict[Key, NDArray] = field(default_factory=dict)
    #: The subgraphs that a CALL_ONCE has run.
    initialisers: set[int] = field(default_factory=set)


class Subgraph:
    def __init__(
        self,
        file: File,
        index: int,
        machine: Machine,
        shared: Shared,
        preserves_all: bool,
    ) -> None:
        self.tables = file.model.subgraphs[index]
        self._file, self._index, self._machine = file, index, machine
        self._variables, self._initialised = shared.variables, shared.initialisers
        # Without a second signature, nothing can assign a variable before its initialiser does.
        signatures = {0, *(signature.subgraph_index for signature in file.model.signature_defs)}
        self._initialisers = file.initialisers(index) if len(signatures) > 1 else []
        self._preserves_all = preserves_all
        self._input_at = {tensor: at for at, tensor in enumerate(self.tables.inputs)}
        self._shapes = [self.tables.tensors[tensor].shape for tensor in self.tables.inputs]
        self._source: TfliteSource | None = None
        self._inner_shapes: Recent[dict[int, Any]] = Recent(256)
        self._watched: list[int] = []
        self._initial: dict[Key, NDArray] = {}
        # A run's inputs stay as they were until the next, so each has a spare to be written.
        self._inputs: list[NDArray] = []
        self._spares: list[NDArray] = []
        self._unready()

    def _unready(self) -> None:
        self._run: Callable[..., Any] = _not_ready
        self._states: list[NDArray] = []
        self._copied_states: list[NDArray] = []
        self._result_at: dict[int, int] = {}
        self._last_inputs: Sequence[NDArray] = ()
        self._last_states: list[bytes] = []
        self._results: Sequence[NDArray] = ()
        #: The values of other tensors than inputs and results, until the next run.
        self._others: dict[int, NDArray] = {}

    def checked(self, index: int) -> int:
        if not 0 <= operator.index(index) < len(self.tables.tensors):
            count = len(self.tables.tensors)
            raise ArgumentError(f"Invalid tensor index {index} exceeds max tensor index {count}")
        return int(index)

    def resize(self, index: int, shape: tuple[int, ...], strict: bool) -> None:
        if index not in self._input_at or min(shape, default=0) < 0:
            inputs = list(self.tables.inputs)
            raise InterpreterError(f"Cannot resize tensor {index} to {shape}: inputs are {inputs}")
        stored = self.tables.tensors[index]
        declared = stored.shape_signature or stored.shape
        fits = all(size in (-1, new) for size, new in zip(declared, shape, strict=False))
        if strict and not (fits and len(shape) == len(declared)):
            raise InterpreterError(
                f"Attempting to resize tensor {index} of shape {declared} to {shape}: a strict "
                "resize changes only the dimensions that are -1"
            )
        if shape != self._shapes[self._input_at[index]]:
            self._shapes[self._input_at[index]] = shape
            self._unready()

    def allocate(self) -> None:
        if self._run is not _not_ready:
            return
        try:
            with self._limited():
                source = self._opened_source()
            typed = [(shape, x.dtype) for shape, x in zip(self._shapes, source.inputs, strict=True)]
            if [(x.shape, x.dtype) for x in self._inputs] != typed:
                self._inputs, self._spares = ([np.zeros(*x) for x in typed] for _ in range(2))
            if source.steering:
                self._run = self._run_steered
            else:
                self._bind()
        except MemoryError as error:
            raise OutOfMemoryError(f"the tensors can't be allocated: {error}") from None
        except ValueError as error:
            raise InterpreterError(str(error)) from None
        self.reset_variables()

    def _opened_source(self) -> TfliteSource:
        """A dimension stays open once it has been resized, so that later sizes compile nothing."""
        if self._source is None:
            require_supported(self._file, self._index)
        source = self._source or TfliteSource(self._file, self._index)

        def opened(old: Sequence[Any], new: tuple[int, ...]) -> tuple[int | None, ...]:
            if len(old) != len(new):
                return new
            return tuple(a if a == b else None for a, b in zip(old, new, strict=True))

        pairs = zip(source.inputs, self._shapes, strict=True)
        inputs = tuple(replace(x, shape=opened(x.shape, shape)) for x, shape in pairs)
        if self._source is None or inputs != source.inputs:
            self._source = source = copy.copy(source)
            source.inputs = inputs
            self._engine = Engine(source, self._machine, _plans_of(source))
        return source

    def _find(
        self, tensors: Sequence[int], inputs: Sequence[NDArray]
    ) -> tuple[Executable, dict[str, int]]:
        assert self._source
        wanted = tuple(self._source.names[index] for index in tensors)
        steering = [inputs[at] for at in self._source.steering]
        with self._limited():
            return self._engine.find(tuple(self._shapes), wanted, steering)

    def _limited(self) -> AbstractContextManager[None]:
        """The limits are those with which the interpreter was made."""
        return limits.applied(self._machine.limits)

    def _execute(
        self, executable: Executable, sizes: dict[str, int], *arrays: NDArray
    ) -> Sequence[NDArray]:
        if executable.whole and (results := executable.whole.attempt(arrays, None)) is not None:
            return (results,) if type(results) is np.ndarray else results
        with self._limited():
            return executable.run(arrays, sizes)

    def _bind(self) -> None:
        """Chooses the code for the next run."""
        assert self._source
        tensors = [*self.tables.outputs, *self._watched]
        executable, sizes = self._find(tensors, self._inputs)
        self._initial = dict(zip(self._source.state_keys, executable.initial_states, strict=True))
        self._states = [self._variable(*item) for item in self._initial.items()]
        is_small = sum(state.nbytes for state in self._states) <= _MOST_STATE_BYTES
        self._copied_states = self._states if is_small or self._preserves_all else []
        self._result_at = {index: at for at, index in enumerate(tensors)}
        if whole := executable.whole:
            whole.linked.results([*self._inputs, *self._states])  # Refuses sizes past a limit.
        self._run = partial(self._execute, executable, sizes)

    def _variable(self, key: Key, initial: NDArray) -> NDArray:
        held = self._variables.setdefault(key, np.array(initial, initial.dtype.str, order="C"))
        if (held.shape, held.dtype) != (initial.shape, initial.dtype):
            raise ModelError(f"variable {key[1]!r} has two shapes or types")
        return held

    def _initialise(self) -> None:
        """An initialiser runs at the first call that asks for it, and overwrites what is there."""
        assert self._source
        for index in self._initialisers:
            if index not in self._initialised:
                with self._limited():
                    values = self._source.initialised_by(index)
                for key, value in values.items():
                    self._variable(key, value)[...] = value
                self._initialised.add(index)
        self._initialisers = []

    def _run_steered(self, *arrays: NDArray) -> Any:
        """For a model whose code depends on the values of inputs, such as an axis."""
        self._bind()
        run, self._run = self._run, self._run_steered
        return run(*self._inputs, *self._states)

    def invoke(self) -> None:
        if self._initialisers and self._run is not _not_ready:
            self._initialise()
        inputs = (*self._inputs,)
        if self._copied_states:
            self._last_states = [state.tobytes() for state in self._copied_states]
        try:
            results = self._run(*inputs, *self._states)
        except ValueError as error:
            raise InterpreterError(str(error)) from None
        self._results = results
        self._last_inputs, self._others = inputs, {}

    def reset_variables(self) -> None:
        """As in LiteRT, this leaves resource variables alone."""
        for key, initial in self._initial.items():
            subgraph, index = key
            tensors = self._file.model.subgraphs[subgraph].tensors if type(subgraph) is int else ()
            if tensors and tensors[int(index)].is_variable:
                self._variables[key][...] = initial

    def set(self, index: int, value: Any) -> None:
        at = self._input_at.get(index)
        if at is None or self._run is _not_ready:
            target = self.value(index)
            if not target.flags.writeable:
                raise ArgumentError(f"Cannot set tensor: tensor {index} is a constant")
            target[...] = self._fitting(np.asarray(value), target, index)
            return
        like = self._inputs[at]
        if type(value) is not np.ndarray or value.dtype != like.dtype or value.shape != like.shape:
            value = self._fitting(np.asarray(value), like, index)
        self._writable_input(at)[...] = value

    def live(self, index: int) -> NDArray:
        """The tensor's own array, to be written as well as read."""
        at = self._input_at.get(index)
        if at is None or self._run is _not_ready:
            return self.value(index)
        array, writable = self._inputs[at], self._writable_input(at)
        if writable is not array:
            writable[...] = array
        return writable

    def _writable_input(self, at: int) -> NDArray:
        inputs = self._inputs
        if self._last_inputs and inputs[at] is self._last_inputs[at]:
            inputs[at], self._spares[at] = self._spares[at], inputs[at]
        return inputs[at]

    def _fitting(self, value: NDArray, like: NDArray, index: int) -> NDArray:
        name = self.tables.tensors[index].name
        if value.dtype.newbyteorder("=") != like.dtype:
            raise ArgumentError(
                f"Cannot set tensor: Got value of type {value.dtype.name.upper()} but expected "
                f"type {like.dtype.name.upper()} for input {index}, name: {name}"
            )
        if value.shape != like.shape:
            raise ArgumentError(
                f"Cannot set tensor: Dimension mismatch. Got {value.shape} but expected "
                f"{like.shape} for input {index}, name: {name}"
            )
        return value

    def value(self, index: int) -> NDArray:
        """The tensor's own array."""
        at = self._result_at.get(index)
        if at is not None and at < len(self._results) and index not in self._input_at:
            return self._results[at]
        stored = self.tables.tensors[self.checked(index)]
        if stored.type not in schema.DTYPES:
            raise ArgumentError(f"tensor {index}, {stored.name!r}, does not hold numbers")
        raw = None if index in self._input_at else self._file.buffer(stored.buffer)
        if raw is not None and not stored.is_variable:
            return value_of(stored, raw)
        if self._run is _not_ready:
            raise ArgumentError("Tensor data is null. Run allocate_tensors() first")
        if index in self._input_at:
            return self._inputs[self._input_at[index]]
        if stored.is_variable and (self._index, index) in self._variables:
            return self._variables[self._index, index]
        if self._results and index not in self._others and index in self._computed():
            self._compute(index)
        if index not in self._others:
            self._others[index] = np.zeros(self.shape(index), schema.DTYPES[stored.type])
        return self._others[index]

    def _computed(self) -> list[int]:
        made = (index for each in self.tables.operators for index in each.outputs)
        return [index for index in made if self.tables.tensors[index].type in schema.DTYPES]

    def _compute(self, index: int) -> None:
        """Runs the last run again, for tensors that it did not keep."""
        if len(self._last_states) != len(self._states):
            raise ArgumentError(
                f"tensor {index} was not kept, and the model's state is too large to go back: "
                "pass experimental_preserve_all_tensors=True"
            )
        watches = len(self._watched) < _MOST_WATCHED and not self._preserves_all
        known = [*self.tables.outputs, *self._watched]
        tensors = [*known, index] if watches else self._computed()
        executable, sizes = self._find(tensors, self._last_inputs)
        pairs = zip(self._last_states, self._states, strict=True)
        states = [np.frombuffer(raw, x.dtype).reshape(x.shape).copy() for raw, x in pairs]
        results = self._execute(executable, sizes, *self._last_inputs, *states)
        self._others = dict(zip(tensors, results, strict=True)) | self._others
        if watches and self._run != self._run_steered:
            self._watched.append(index)
            self._bind()

    def shape(self, index: int) -> Sequence[int]:
        if index in self._input_at:
            return self._shapes[self._input_at[index]]
        at = self._result_at.get(index, len(self._results))
        if at < len(self._results):
            return tuple(self._results[at].shape)
        stored = self.tables.tensors[index].shape
        if self._run is _not_ready or not self._source or self._source.steering:
            return stored
        shapes = self._inner_shapes.get(tuple(self._shapes), self._infer_shapes)
        return tuple(shapes.get(index, stored))

    def _infer_shapes(self) -> dict[int, Any]:
        assert self._source
        inputs = [Tensor(x.shape, x.dtype) for x in self._inputs]
        try:
            with self._limited():
                values = self._source.translated(inputs).values
        except OpenSizeError:  # Only a run can tell.
            return {}
        tensors = {index: x for index, x in values.items() if isinstance(x, Tensor)}
        return {index: x.shape for index, x in tensors.items() if is_fixed(x.shape)}


def _plans_of(source: TfliteSource) -> PlanCache | None:
    """Only making a graph tells which variable each state is, so one with state is not kept."""
    data = source.file.data
    if not may_cache(data):
        return None
    identity = (hashlib.sha256(data).hexdigest(), source.index, [x.shape for x in source.inputs])
    return PlanCache(identity, lambda: not source.state_keys and may_cache(data))
