"""Traces a Python function: finds the arrays among its arguments, and records a call of it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.graph import Builder, Tensor
from lanewise.graph.dims import fixed, typical
from lanewise.tracing.aliasing import Memory, Region
from lanewise.tracing.arrays import as_array, is_array
from lanewise.tracing.recording import Recording
from lanewise.tracing.snapshots import Snapshot, bound_arguments, can_change
from lanewise.tracing.traced import Traced

is_tracing: ContextVar[bool] = ContextVar("is_tracing", default=False)


@dataclass(frozen=True)
class Nest:
    """Tuples, lists and dicts within each other, with the arrays taken out."""

    #: The container's type, `Traced` for an array's place, or None for any other value.
    kind: type | None
    parts: tuple[Nest, ...] = ()
    keys: tuple[Hashable, ...] = ()
    value: Any = None
    #: Tells apart values that compare equal, such as 1 and 1.0, or 0.0 and −0.0.
    spelling: str = ""

    @staticmethod
    def of(value: Any, is_leaf: Callable[[Any], bool], leaves: list[Any]) -> Nest:
        """Appends the values that `is_leaf` picks to `leaves`."""
        if _is_container(value):
            keys = tuple(value) if isinstance(value, dict) else ()
            items = value.values() if isinstance(value, dict) else value
            return Nest(type(value), tuple([Nest.of(x, is_leaf, leaves) for x in items]), keys)
        if is_leaf(value):
            leaves.append(value)
            return _PLACE
        is_number = isinstance(value, int | float | complex | np.generic)
        return Nest(None, value=value, spelling=repr(value) if is_number else "")

    def filled(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None or self.kind is Traced:
            return self.value if self.kind is None else next(leaves)
        items = [part.filled(leaves) for part in self.parts]
        if self.kind is dict:
            return dict(zip(self.keys, items, strict=True))
        return getattr(self.kind, "_make", self.kind)(items)

    def constants(self) -> list[Any]:
        inner = [x for part in self.parts for x in part.constants()]
        return [*self.keys, *inner] if self.kind else [self.value]

    def names(self, own: str) -> list[str]:
        """A name for each array: its key in a dict, or else its position after `own`."""
        if self.kind is Traced:
            return [own]
        numbered = tuple(f"{own}_{at}" for at in range(len(self.parts)))
        labels = map(str, self.keys or getattr(self.kind, "_fields", numbered))
        return [x for names in map(Nest.names, self.parts, labels) for x in names]

    @property
    def is_single(self) -> bool:
        return self.kind is Traced

    @property
    def is_flat(self) -> bool:
        """Whether this is a tuple of just arrays."""
        return self.kind is tuple and all(part.is_single for part in self.parts)


_PLACE = Nest(Traced)


def _is_container(value: Any) -> bool:
    is_named_tuple = isinstance(value, tuple) and hasattr(value, "_make")
    return is_named_tuple or type(value) in (tuple, list, dict)


def _contents(value: Any) -> list[Any]:
    """`value`, and every container, key and item within it."""
    if not _is_container(value):
        return [value]
    items = [*value, *value.values()] if type(value) is dict else value
    return [value, *(x for item in items for x in _contents(item))]


@dataclass(frozen=True, eq=False)
class Trace:
    recording: Recording
    #: How the function returned the recording's outputs.
    results: Nest
    #: What the objects among the arguments held before the call, and whether it changed that.
    snapshot: Snapshot
    changes_objects: bool

    def build(self, b: Builder, *inputs: Tensor) -> Tensor | Sequence[Tensor]:
        outputs = self.recording.replay(b, *inputs)
        return outputs[0] if self.results.is_single else outputs


def split_arguments(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Nest, list[Any]]:
    """The arrays among a call's arguments, and all the rest."""
    arrays: list[Any] = []
    return Nest.of((tuple(args), kwargs), is_array, arrays), arrays


def objects_among(function: Callable[..., Any], arguments: Nest) -> list[Any]:
    """The constants of a call that may come to hold something else."""
    return [x for x in (*bound_arguments(function), *arguments.constants()) if can_change(x)]


def trace_call(function: Callable[..., Any], arguments: Nest, inputs: Sequence[Any]) -> Trace:
    """Calls `function` with a traced value for each of `inputs`, which have a shape and a type."""
    recording = Recording([Tensor(x.shape, x.dtype) for x in inputs])
    args, kwargs = given = arguments.filled(
        Traced(recording, x, Region(Memory(x.shape, is_argument=True))) for x in recording.inputs
    )
    objects, contents = objects_among(function, arguments), _contents(given)
    snapshot = Snapshot(function, objects)
    values: list[Any] = []
    token = is_tracing.set(True)
    try:
        with snapshot.keeping_out_traced_values(objects) as stored:
            results = Nest.of(function(*args, **kwargs), lambda _: True, values)
        if stored or list(map(id, contents)) != list(map(id, _contents(given))):
            raise ArgumentError(
                "the traced function writes to an attribute or item of an argument, which its "
                "compiled code can't do: return the new value, and store it outside the function"
            )
        if not values:
            raise ArgumentError("the traced function returns no array")
        recording.outputs = tuple(_as_output(recording, value) for value in values)
    finally:
        recording.is_finished = True
        is_tracing.reset(token)
    return Trace(recording, results, snapshot, not snapshot.matches(objects))


def inline(
    b: Builder, function: Callable[..., Any], tensors: Sequence[Tensor], /, **options: Any
) -> list[Tensor]:
    """Adds to `b` what `function(*tensors, **options)` does. Their sizes may be open."""
    arguments = Nest.of((tuple(tensors), options), lambda x: isinstance(x, Tensor), [])
    likely = [Tensor(tuple(map(typical, x.shape)), x.dtype) for x in tensors]
    try:
        recording = trace_call(function, arguments, likely).recording
    except ArgumentError:
        _require_fixed(tensors)
        raise
    if recording.depends_on_sizes:
        _require_fixed(tensors)
    return recording.replay(b, *tensors)


def _require_fixed(tensors: Sequence[Tensor]) -> None:
    """Raises `OpenSizeError`, on which a model's graph is built again with its sizes known."""
    for tensor in tensors:
        fixed(tensor.shape)


def _as_output(recording: Recording, value: Any) -> Tensor:
    if not isinstance(value, Traced):
        return recording.capture(as_array(value, "a result of the traced function"))
    if value.recording is not recording:
        raise ArgumentError("the traced function returns a traced value of another call")
    return value.read()
