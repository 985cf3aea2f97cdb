"""A subgraph as LiteRT's interpreter shows it: tensors by index, which keep their values."""

from __future__ import annotations

import copy
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.api.cached_source import source_of
from lanewise.api.model import Model, with_states
from lanewise.base import limits
from lanewise.base.errors import ArgumentError, needing_memory
from lanewise.base.recent import Recent
from lanewise.compat.litert.shared import InterpreterError, Shared
from lanewise.formats.tflite import schema
from lanewise.formats.tflite.reader import TfliteSource
from lanewise.formats.tflite.tensors import value_of
from lanewise.formats.tflite.variables import zeros_like
from lanewise.graph import NDArray, OpenSizeError, Source, Tensor
from lanewise.graph.dims import is_fixed
from lanewise.runtime.states import state_arrays

#: Inner tensors that a program reads become outputs of later runs, up to this many. One that reads
#: more is taken to want them all, and gets them from a second run.
_MOST_WATCHED = 4
#: That run needs the state from before the first, which is worth copying only while it is small.
_MOST_STATE_BYTES = 1 << 18


class Subgraph:
    def __init__(self, shared: Shared, index: int) -> None:
        self._shared, self._index, self._states, file = shared, index, shared.states, shared.file
        self.tables = file.model.subgraphs[index]
        # Without a second signature, nothing can assign a variable before its initialiser does.
        self._initialisers = file.initialisers(index) if len(file.entry_points) > 1 else []
        self._input_at = {tensor: at for at, tensor in enumerate(self.tables.inputs)}
        outputs = enumerate(self.tables.outputs)
        self._output_at = {tensor: at for at, tensor in outputs if tensor not in self._input_at}
        self._shapes: list[Sequence[int]] = [
            self.tables.tensors[i].shape for i in self.tables.inputs
        ]
        #: The shapes that other tensors than inputs have been given, until they are allocated.
        self._resized: dict[int, Sequence[int]] = {}
        self._source: Source | None = None
        self._reader: TfliteSource | None = None
        self._inner_shapes: Recent[dict[int, Any]] = Recent(256)
        self._watched: list[int] = []
        self._state_count, self._can_replay = 0, True
        # A run's inputs stay as they were until the next, so each has a spare to be written.
        self._inputs: list[NDArray] = []
        self._spares: list[NDArray] = []
        self._deallocate()

    def _deallocate(self) -> None:
        self._is_allocated = False
        self._last_inputs: Sequence[NDArray] = ()
        #: The states as the last run found them, unless they were too large to copy.
        self._last_states: list[bytes] | None = []
        self._outputs: Sequence[NDArray] = ()
        #: The values of other tensors than inputs and outputs, until the next run.
        self._inner: dict[int, NDArray] = {}

    @property  # A `cached_property` would slow down every attribute of the object.
    def _parsed(self) -> TfliteSource:
        with limits.applied(self._shared.settings.limits):
            self._reader = self._reader or TfliteSource(self._shared.file, self._index)
        return self._reader

    def checked(self, index: int) -> int:
        if not 0 <= operator.index(index) < len(self.tables.tensors):
            count = len(self.tables.tensors)
            raise ArgumentError(f"Invalid tensor index {index} exceeds max tensor index {count}")
        return int(index)

    def resize(self, index: int, shape: tuple[int, ...], strict: bool) -> None:
        if not 0 <= index < (count := len(self.tables.tensors)) or min(shape, default=0) < 0:
            raise InterpreterError(f"Cannot resize tensor {index} of {count} to {shape}")
        stored = self.tables.tensors[index]
        declared = stored.shape_signature or stored.shape
        fits = all(size in (-1, new) for size, new in zip(declared, shape, strict=False))
        if strict and not (fits and len(shape) == len(declared)):
            raise InterpreterError(
                f"Attempting to resize tensor {index} of shape {declared} to {shape}: a strict "
                "resize changes only the dimensions that are -1"
            )
        if index not in self._input_at:
            self._resize_other(index, shape)
        elif shape != self._shapes[self._input_at[index]]:
            self._shapes[self._input_at[index]] = shape
            self._deallocate()

    def _resize_other(self, index: int, shape: tuple[int, ...]) -> None:
        """Programs resize a result too, although its shape will follow from those of the inputs."""
        stored = self.tables.tensors[index]
        if shape == tuple(self.shape(index)):
            return
        if stored.is_variable or self._shared.file.buffer(stored.buffer) is not None:
            raise InterpreterError(f"Cannot resize tensor {index}: it is a constant or a variable")
        self._resized[index] = shape
        self._deallocate()

    def allocate(self) -> None:
        if self._is_allocated:
            return
        try:
            with needing_memory("for the tensors"), limits.applied(self._shared.settings.limits):
                self._open_model()
                pairs = list(zip(self._model.inputs, self._shapes, strict=True))
                self._model.compile({x.name: shape for x, shape in pairs})
                typed = [(shape, x.dtype) for x, shape in pairs]
                if [(x.shape, x.dtype) for x in self._inputs] != typed:
                    self._inputs, self._spares = ([np.zeros(*x) for x in typed] for _ in range(2))
        except ValueError as error:
            raise InterpreterError(str(error)) from None
        self._is_allocated, self._resized = True, {}
        self.reset_variables()

    def is_on_kernels(self) -> bool:
        self.allocate()
        shapes = {x.name: shape for x, shape in zip(self._model.inputs, self._shapes, strict=True)}
        return all(step.runs_on == "kernel" for step in self._model.steps(shapes))

    def _open_model(self) -> None:
        """A dimension stays open once it has been resized, so that later sizes compile nothing."""
        source = self._source or source_of(self._shared.file.data, subgraph=self._index, cache=True)
        pairs = zip(source.inputs, self._shapes, strict=True)
        inputs = tuple(replace(x, shape=_opened(x.shape, shape)) for x, shape in pairs)
        if self._source is None or inputs != source.inputs:
            source = copy.copy(source)
            source.inputs = inputs
            self._model = with_states(Model(source, self._shared.settings), self._states)
            self._source = source

    def invoke(self) -> None:
        if not self._is_allocated:
            raise InterpreterError(
                "Invoke called on model that is not ready: call allocate_tensors() first"
            )
        if self._initialisers:
            self._initialise()
        if self._states:
            if len(self._states) != self._state_count:  # They are only ever added to.
                self._state_count, size = (
                    len(self._states),
                    sum(x.nbytes for x in self._states.values()),
                )
                self._can_replay = size <= _MOST_STATE_BYTES or self._shared.preserves_all
            self._last_states = (
                [*map(np.ndarray.tobytes, self._states.values())] if self._can_replay else None
            )
        inputs, inner = (*self._inputs,), {}
        try:
            if self._watched:
                inner = self._run(self._model, inputs, [*self.tables.outputs, *self._watched])
                outputs = [inner[index] for index in self.tables.outputs]
            elif (outputs := self._model._attempt(inputs)) is None:
                outputs = self._model(*inputs)
        except ValueError as error:
            raise InterpreterError(str(error)) from None
        self._outputs = (outputs,) if isinstance(outputs, np.ndarray) else outputs
        self._last_inputs, self._inner = inputs, inner

    def _run(
        self, model: Model, inputs: Sequence[NDArray], wanted: list[int]
    ) -> dict[int, NDArray]:
        names = (self._reader or self._parsed).names
        feeds = {names[index]: x for index, x in zip(self.tables.inputs, inputs, strict=True)}
        results = model.run(feeds, [names[index] for index in wanted])
        return {index: results[names[index]] for index in wanted}

    def _initialise(self) -> None:
        """An initialiser runs at the first call that asks for it, and overwrites what is there."""
        for index in self._initialisers:
            if index not in self._shared.initialised:
                with limits.applied(self._shared.settings.limits):
                    values = self._parsed.initialised_by(index)
                for array, value in zip(
                    state_arrays(self._states, values), values.values(), strict=True
                ):
                    array[...] = value
                self._shared.initialised.add(index)
        self._initialisers = []

    def reset_variables(self) -> None:
        """As in LiteRT, this leaves resource variables alone."""
        file = self._shared.file
        for subgraph in file.reached_from(self._index) if self._states else ():
            for index, stored in enumerate(file.model.subgraphs[subgraph].tensors):
                if stored.is_variable and (subgraph, index) in self._states:
                    self._states[subgraph, index][...] = zeros_like(stored)

    def set(self, index: int, value: Any) -> None:
        at = self._input_at.get(index)
        if at is None or not self._is_allocated:
            target = self.value(index)
            if not target.flags.writeable:
                raise ArgumentError(f"Cannot set tensor: tensor {index} is a constant")
            target[...] = self._fitting(np.asarray(value), target, index)
            return
        target = self._inputs[at]
        if (
            type(value) is not np.ndarray
            or value.dtype is not target.dtype
            or value.shape != target.shape
        ):
            value = self._fitting(np.asarray(value), target, index)
        if self._last_inputs and target is self._last_inputs[at]:
            self._inputs[at], self._spares[at] = self._spares[at], target
        self._inputs[at][...] = value

    def live(self, index: int) -> NDArray:
        """The tensor's own array, to be written as well as read."""
        at = self._input_at.get(index)
        if at is None or not self._is_allocated:
            return self.value(index)
        if self._last_inputs and self._inputs[at] is self._last_inputs[at]:
            self.set(index, self._inputs[at])
        return self._inputs[at]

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
        if self._outputs and (at := self._output_at.get(index)) is not None:
            return self._outputs[at]
        stored = self.tables.tensors[self.checked(index)]
        if stored.type not in schema.DTYPES:
            raise ArgumentError(f"tensor {index}, {stored.name!r}, does not hold numbers")
        raw = None if index in self._input_at else self._shared.file.buffer(stored.buffer)
        if raw is not None and not stored.is_variable:
            return value_of(stored, raw)
        if not self._is_allocated:
            raise ArgumentError("Tensor data is null. Run allocate_tensors() first")
        if index in self._input_at:
            return self._inputs[self._input_at[index]]
        if stored.is_variable:
            return self._states.setdefault((self._index, index), zeros_like(stored))
        if self._outputs and index not in self._inner and index in self._computed():
            self._compute(index)
        if index not in self._inner:
            self._inner[index] = np.zeros(self.shape(index), schema.outer_dtype(stored.type))
        return self._inner[index]

    def copy_of(self, index: int) -> Any:
        """As in LiteRT, a tensor without axes is a scalar."""
        value = self.value(index)
        return value.copy() if value.ndim else value[()]

    def _computed(self) -> list[int]:
        made = (index for each in self.tables.operators for index in each.outputs)
        return [index for index in made if self.tables.tensors[index].type in schema.DTYPES]

    def _compute(self, index: int) -> None:
        """Runs the last run again, for tensors that it did not keep."""
        if self._last_states is None:
            raise ArgumentError(
                f"tensor {index} was not kept, and the model's state is too large to go back: "
                "pass experimental_preserve_all_tensors=True"
            )
        pairs = zip(self._states.items(), self._last_states, strict=False)  # Some may be newer.
        states = {k: np.frombuffer(raw, x.dtype).reshape(x.shape).copy() for (k, x), raw in pairs}
        watches = len(self._watched) < _MOST_WATCHED and not self._shared.preserves_all
        wanted = [*self.tables.outputs, *self._watched, index] if watches else self._computed()
        model = with_states(self._model.clone(), states)
        self._inner = self._run(model, self._last_inputs, wanted) | self._inner
        if watches:
            self._watched.append(index)

    def shape(self, index: int) -> Sequence[int]:
        if index in self._input_at:
            return self._shapes[self._input_at[index]]
        if index in self._inner or (self._outputs and index in self._output_at):
            return tuple(self.value(index).shape)
        stored = self._resized.get(index, self.tables.tensors[index].shape)
        if not self._is_allocated or self._parsed.steering:
            return stored
        shapes = self._inner_shapes.get(tuple(self._shapes), self._infer_shapes)
        return tuple(shapes.get(index, stored))

    def _infer_shapes(self) -> dict[int, Any]:
        try:
            with limits.applied(self._shared.settings.limits):
                scope = self._parsed.translated([Tensor(x.shape, x.dtype) for x in self._inputs])
        except OpenSizeError:  # Only a run can tell.
            return {}
        tensors = {index: x for index, x in scope.values.items() if isinstance(x, Tensor)}
        return {index: x.shape for index, x in tensors.items() if is_fixed(x.shape)}


def _opened(old: Sequence[Any], new: Sequence[int]) -> tuple[int | None, ...]:
    if len(old) != len(new):
        return tuple(new)
    return tuple(a if a == b else None for a, b in zip(old, new, strict=True))
