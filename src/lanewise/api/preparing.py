"""`prepare`: check, compile and bind once, for many runs on the same arrays."""

import math
from collections.abc import Callable, Sequence
from itertools import count, repeat
from typing import Any, TypeAlias, TypeVar

import numpy as np

from lanewise.api.compiled import default_machine, exact, results_of
from lanewise.api.feeding import checked_inputs, in_order
from lanewise.api.jitting import check_callable
from lanewise.api.model import Model
from lanewise.api.outputs import as_returned, checked_outs
from lanewise.base import limits
from lanewise.base.errors import ArgumentError
from lanewise.base.memory import address_of, aligned_zeros
from lanewise.graph import DType, NDArray, Tensor
from lanewise.graph.nodes import as_sequence
from lanewise.runtime.machine import Machine
from lanewise.runtime.stages import NativeStage
from lanewise.tracing.arrays import as_array, is_array, view_of
from lanewise.tracing.functions import Nest, objects_among, split_arguments, trace_call
from lanewise.tracing.snapshots import Snapshot

Run: TypeAlias = Callable[[], Any]
Preparer = TypeVar("Preparer", bound=Callable[..., Run])

#: By the identity of the function, since a callable need not be hashable.
_PREPARERS: dict[int, Callable[..., Run]] = {}


def prepare(function: Callable[..., Any], /, *args: Any, out: Any = None, **kwargs: Any) -> Run:
    """Binds an operator, a function of operators or a model to its arguments.

    Each `run()` reads the arrays as they are then, writes `out` and returns it. Without `out`,
    every run returns the same arrays, which are made here. Nothing is written before the first run.

    >>> import numpy as np, lanewise as lw
    >>> x, y = np.zeros(2, np.float32), np.empty(2, np.float32)
    >>> run = lw.prepare(lw.maximum, x, 1.0, out=y)
    >>> x[:] = 0, 5
    >>> run()
    array([1., 5.], dtype=float32)
    """
    check_callable(function, "prepare")
    if isinstance(function, Model):
        return _prepare_model(function, args, kwargs, out)
    if own := _PREPARERS.get(id(function)):
        return own(*args, out=out, **kwargs)
    return prepare_by_tracing(function, *args, out=out, **kwargs)


def prepares(function: Callable[..., Any]) -> Callable[[Preparer], Preparer]:
    """Registers how to prepare an operator that has a better way than being traced."""

    def register(preparer: Preparer) -> Preparer:
        _PREPARERS[id(function)] = preparer
        return preparer

    return register


def prepare_by_tracing(
    function: Callable[..., Any], /, *args: Any, out: Any = None, **kwargs: Any
) -> Run:
    arguments, given = split_arguments(args, kwargs)
    # Views of our own, since the caller could give theirs another shape.
    live = [view_of(x, "an argument").view() for x in given]
    machine, objects = default_machine(), objects_among(function, arguments)
    snapshot, outs, run = _prepare_trace(function, arguments, live, out, machine)
    if not objects:
        return run

    def run_on_present_objects() -> Any:
        nonlocal snapshot, run
        if not snapshot.matches(objects):
            with limits.applied(machine.limits):
                snapshot, _, run = _prepare_trace(function, arguments, live, outs, machine)
        return run()

    return run_on_present_objects


def _prepare_trace(
    function: Callable[..., Any], arguments: Nest, live: list[NDArray], out: Any, machine: Machine
) -> tuple[Snapshot, Any, Run]:
    """What the objects among the arguments held, the arrays that a run writes, and the run."""
    arrays = [as_array(x, "an argument") for x in live]
    traced = trace_call(function, arguments, arrays)
    if traced.changes_objects:  # Perhaps only its first call does, to fill a cache.
        traced = trace_call(function, arguments, arrays)
    if traced.changes_objects:
        raise ArgumentError(
            "each call of the function changes an object among its arguments, which a prepared "
            "run would not do: make that change outside the function"
        )
    executable = exact(traced.build, arrays, machine)
    whole = executable.whole
    ports = whole.linked.results(arrays) if whole else traced.recording.outputs
    outs, returned = _destinations(out, ports, is_single=traced.results.is_single)
    result = traced.results.filled(iter(returned))

    def compute() -> Any:
        return results_of((executable, {}), [as_array(x) for x in live], None, is_single=False)

    if whole:
        run = _bound(whole, live, outs, result, stages_outputs=bool(whole.linked.program.failures))
    else:
        run = _copying(compute, outs, result)
    return traced.snapshot, result if traced.results.is_single else returned, run


def _prepare_model(model: Model, args: Sequence[Any], kwargs: dict[str, Any], out: Any) -> Run:
    if args and kwargs:
        raise ArgumentError("give a model's inputs all by position or all by name")
    named = args[0] if len(args) == 1 and isinstance(args[0], dict) else kwargs
    given = in_order(named, model.inputs) if named else args
    arrays = checked_inputs(given, model.inputs)
    live = [(view_of(x) if is_array(x) else y).view() for x, y in zip(given, arrays, strict=True)]
    with limits.applied(model.settings.limits):
        executable, _ = model._find(arrays, None)
    whole = None if executable.initial_states or model._source.steering else executable.whole
    # Only a run shows sizes that depend on the data. A clone leaves the model's state alone.
    shown = whole.linked.results(arrays) if whole else as_sequence(model.clone()(*arrays))
    is_single = len(shown) == 1
    outs, returned = _destinations(out, shown, is_single=is_single)
    result = returned[0] if is_single else tuple(returned)
    if whole:
        return _bound(whole, live, outs, result, stages_outputs=False)
    return _copying(lambda: model(*live), outs, result)


def _destinations(
    out: Any, ports: Sequence[Any], *, is_single: bool
) -> tuple[list[NDArray], list[NDArray]]:
    """The arrays to write, and those to return."""
    if out is None:
        arrays = [_new(x.shape, x.dtype) for x in ports]
        return [x.view() for x in arrays], arrays
    arrays = checked_outs(out, ports, is_single=is_single)
    return [x.view() for x in arrays], as_returned(out, arrays, is_single=is_single)


def _new(shape: tuple[int, ...], dtype: DType) -> NDArray:
    if dtype.kind not in "biufc":
        return np.empty(shape, dtype)
    return aligned_zeros(math.prod(shape) * dtype.itemsize).view(dtype.str).reshape(shape)


def _bound(
    whole: NativeStage,
    inputs: Sequence[NDArray],
    outputs: Sequence[NDArray],
    result: Any,
    *,
    stages_outputs: bool,
) -> Run:
    """The bare native call, with a copy before or after it for each array that it can't take."""
    program = whole.linked.program
    dense_inputs = list(map(_usable, inputs, program.inputs))
    dense_outputs = list(map(_usable, outputs, program.outputs))
    for at, output in enumerate(dense_outputs):
        in_place = (program.works_in_place or program.updates.get(at) == n for n in count())
        if stages_outputs or any(map(_clash, dense_inputs, repeat(output), in_place)):
            dense_outputs[at] = _new(output.shape, output.dtype)
    native = whole.call.prepared([*dense_inputs, *dense_outputs], result)
    before = [pair for pair in zip(dense_inputs, inputs, strict=True) if pair[0] is not pair[1]]
    after = [pair for pair in zip(outputs, dense_outputs, strict=True) if pair[0] is not pair[1]]
    if not before and not after:
        return native

    def run() -> Any:
        for destination, source in before:
            destination[...] = source
        native()
        for destination, source in after:
            destination[...] = source
        return result

    return run


def _usable(array: NDArray, port: Tensor) -> NDArray:
    is_usable = array.flags.c_contiguous and array.dtype == port.dtype
    return array if is_usable else _new(array.shape, port.dtype)


def _clash(read: NDArray, written: NDArray, in_place: bool) -> bool:
    """Whether the call could overwrite an element before it has read it."""
    places = {(address_of(x), x.nbytes, x.dtype) for x in (read, written)}
    return np.may_share_memory(read, written) and not (in_place and len(places) == 1)


def _copying(compute: Callable[[], Any], outputs: Sequence[NDArray], result: Any) -> Run:
    """For what is not one native call."""

    def run() -> Any:
        pairs = list(zip(outputs, as_sequence(compute()), strict=True))
        for destination, source in pairs:
            if source.shape != destination.shape:
                raise ArgumentError(
                    f"a result has shape {source.shape} on this data, but was prepared with "
                    f"{destination.shape}: call the model itself"
                )
        for destination, source in pairs:
            destination[...] = source
        return result

    return run
