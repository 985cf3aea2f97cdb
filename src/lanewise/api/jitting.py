"""`jit`: a Python function of operators as one fused native call."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from lanewise.api.compiled import attempted, exact, general, gpu_machine, in_force, results_of
from lanewise.api.places import are_on_device
from lanewise.api.size_patterns import Template, templates
from lanewise.base.errors import ArgumentError
from lanewise.base.recent import Recent
from lanewise.graph import NDArray
from lanewise.graph.nodes import as_sequence
from lanewise.runtime.cpython.calls import Form, dense
from lanewise.runtime.executable import Executable
from lanewise.runtime.machine import Machine
from lanewise.runtime.specialiser import Found, Specialiser, fitting
from lanewise.tracing.functions import Nest, is_tracing, objects_among, split_arguments, trace_call
from lanewise.tracing.traced import as_operand

_KEPT_FAMILIES = 32
_KEPT_EXECUTABLES = 256

Shapes = tuple[tuple[int, ...], ...]


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles a function of lanewise's operators, arithmetic, comparisons and slices.

    The function is traced on its first call. Arrays among the arguments are the inputs. Arrays
    that it captures are constants, read then and packed once. Any other argument is a constant
    too: a new value of it traces again, as does a change to what the function reads from it. The
    result also takes `out=`.

    >>> @lw.jit
    ... def scaled_relu(x):
    ...     return 2 * lw.maximum(x, 0)
    >>> scaled_relu(np.array([-1, 3], np.float32))
    array([0., 6.], dtype=float32)
    """
    check_callable(function, "jit")
    direct, families = Specialiser(_KEPT_EXECUTABLES), Recent[list[_Family]](_KEPT_FAMILIES)

    @functools.wraps(function)
    def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        if not kwargs and (result := direct.attempt(args, out)) is not None:
            return result
        if is_tracing.get():
            return function(*args, **kwargs, **({} if out is None else {"out": out}))
        arguments, given = split_arguments(args, kwargs)
        arrays = [as_operand(x, "an argument") for x in given]
        # The list holds the family for what the objects among the arguments held last, if any.
        kept = families.get(_key(arguments, arrays), list)
        if not (kept and (family := kept[0]).is_right_for(arguments)):
            kept[:] = [family := _Family(function, arguments, arrays, direct)]
        if are_on_device(given):
            return family.run(arguments, arrays, out, gpu_machine())
        return family.run(arguments, [dense(x, x.dtype) for x in arrays], out)

    return call


def check_callable(function: Any, taker: str) -> None:
    if not callable(function):
        raise ArgumentError(f"{taker} takes a function, but got {type(function).__name__}")


def _key(arguments: Nest, arrays: Sequence[NDArray]) -> Hashable:
    key = (arguments, *((x.ndim, x.dtype) for x in arrays))
    try:
        hash(key)
    except TypeError as error:
        raise ArgumentError(
            f"an argument of a jit function must be an array or hashable: {error}"
        ) from None
    return key


class _Family:
    """The code for calls that differ only in the sizes of their arrays.

    The first shapes get code of their own, which is the fastest. Sizes that are then seen to vary
    become arguments, so that a further one compiles nothing. An elementwise function gains nothing
    from knowing its sizes, and has them all open from the start.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Nest,
        arrays: Sequence[NDArray],
        direct: Specialiser,
    ) -> None:
        """`direct` is for calls that take and give just arrays, and so need no Python at all."""
        self._function, self._trace = function, trace_call(function, arguments, arrays)
        self._has_objects = bool(objects_among(function, arguments))
        #: Only calling the function again can repeat a change to its arguments.
        self._changes_objects = self._trace.changes_objects
        self._first = tuple(x.shape for x in arrays)
        self._varying: set[tuple[int, int]] = set()
        #: How the function returns its results, for the sizes where that is not as at first.
        self._other_results = WeakKeyDictionary[Executable, Nest]()
        (by_position, by_keyword), results = arguments.parts, self._trace.results
        takes_arrays = by_position.is_flat and not by_keyword.parts and not self._has_objects
        gives_arrays = results.is_single or (results.is_flat and len(results.parts) > 1)
        is_direct = takes_arrays and gives_arrays
        self._specialiser = direct if is_direct else Specialiser(_KEPT_EXECUTABLES)

    def is_right_for(self, arguments: Nest) -> bool:
        if not self._has_objects:
            return True
        objects = objects_among(self._function, arguments)
        return not self._changes_objects and self._trace.snapshot.matches(objects)

    def run(
        self, arguments: Nest, arrays: Sequence[NDArray], out: Any, on: Machine | None = None
    ) -> Any:
        (scope, machine), nest, results = in_force(), self._trace.results, None
        self._specialiser.follow(scope, machine)
        if out is None or nest.is_single:
            results = attempted(self._specialiser, tuple(arrays), out)
        if results is None:
            executable, _ = found = self._find(arguments, arrays, on or machine)
            if executable in self._other_results:
                nest = self._other_results[executable]
            else:
                self._specialiser.admit(executable, Form())
            results = results_of(found, arrays, out, is_single=nest.is_single)
        return results if nest.is_single else nest.filled(iter(as_sequence(results)))

    def _find(self, arguments: Nest, arrays: Sequence[NDArray], machine: Machine) -> Found:
        get, first, shapes = self._specialiser.get, self._trace, tuple(x.shape for x in arrays)
        is_sized = first.recording.depends_on_sizes
        if not is_sized and (shapes != self._first or first.recording.is_elementwise):
            wished = self._templates(shapes)
            build = functools.partial(general, first.build, wished, arrays, machine)
            if found := fitting(get((general, self, machine, *wished), build), shapes):
                return found

        def build_exactly() -> Executable:
            is_new = is_sized and shapes != self._first
            trace = trace_call(self._function, arguments, arrays) if is_new else first
            self._changes_objects |= trace.changes_objects
            executable = exact(trace.build, arrays, machine)
            if trace.results != first.results:
                self._other_results[executable] = trace.results
            return executable

        return get((exact, self, machine, shapes), build_exactly), {}

    def _templates(self, shapes: Shapes) -> list[Template]:
        if self._trace.recording.is_elementwise:
            return templates(["..."] * len(shapes), shapes)
        names: dict[tuple[int, int], str] = {}

        def entry(operand: int, axis: int, size: int) -> int | str:
            first = self._first[operand][axis]
            if size != first:
                self._varying.add((operand, axis))
            if (operand, axis) not in self._varying:
                return size
            # Sizes that have changed alike are taken to be one.
            return names.setdefault((first, size), f"size{len(names)}")

        return [tuple(entry(at, *x) for x in enumerate(shape)) for at, shape in enumerate(shapes)]
