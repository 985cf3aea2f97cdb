"""`jit`: a Python function of operators as one fused native call."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from lanewise.api.compiled import Compiled, Sized, in_force
from lanewise.api.patterns import Template, templates
from lanewise.base.errors import ArgumentError
from lanewise.base.recent import Recent
from lanewise.base.scopes import Scope
from lanewise.graph import NDArray
from lanewise.runtime.cpython.guards import guarded
from lanewise.runtime.machine import Machine
from lanewise.tracing.arrays import as_array
from lanewise.tracing.functions import Nest, is_tracing, objects_among, split_arguments, trace_call

_KEPT_GRAPHS = 32
_KEPT_SHAPES = 256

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
    jitted = _Jitted(function)

    @functools.wraps(function)
    def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        count, repeat = jitted.repeat
        if len(args) == count and not kwargs:
            result = repeat(*args) if out is None else repeat(*args, out)
            if result is not None:
                return result
        return jitted.call(args, kwargs, out)

    return call


def check_callable(function: Any, taker: str) -> None:
    if not callable(function):
        raise ArgumentError(f"{taker} takes a function, but got {type(function).__name__}")


class _Jitted:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        #: The list holds the family for what the objects among the arguments held last, if any.
        self._families: Recent[list[_Family]] = Recent(_KEPT_GRAPHS)
        self._repeats: Recent[Callable[..., Any]] = Recent(_KEPT_SHAPES)
        #: The number of arguments of the last call, and its native call.
        self.repeat: tuple[int, Callable[..., Any]] = (-1, _decline)

    def call(self, args: Sequence[Any], kwargs: dict[str, Any], out: Any) -> Any:
        if is_tracing.get():
            return self._function(*args, **kwargs, **({} if out is None else {"out": out}))
        arguments, given = split_arguments(args, kwargs)
        arrays = [as_array(x, "an argument") for x in given]
        key = (arguments, *((x.ndim, x.dtype) for x in arrays))
        try:
            hash(key)
        except TypeError as error:
            raise ArgumentError(
                f"an argument of a jit function must be an array or hashable: {error}"
            ) from None
        kept, (scope, machine) = self._families.get(key, list), in_force()
        if not (kept and (family := kept[0]).is_right_for(arguments)):
            kept[:] = [family := _Family(self._function, arguments, arrays)]
        sized, results = family.find(arguments, arrays, machine)
        if not kwargs and not family.has_objects and arguments.parts[0].is_flat:
            self._remember(len(args), sized, scope)
        if results.is_single:
            return sized.run(arrays, out)
        return results.filled(iter(sized.run(arrays, out)))

    def _remember(self, count: int, sized: Sized, scope: Scope) -> None:
        if run := sized.quick:
            self.repeat = (
                count,
                self._repeats.get((scope, sized), lambda: guarded(scope, run, _decline)),
            )


def _decline(*arrays: object) -> None:
    return None


class _Family:
    """The code for calls that differ only in the sizes of their arrays.

    The first shapes get code of their own, which is the fastest. Sizes that are then seen to vary
    become arguments, so that a further one compiles nothing. An elementwise function gains nothing
    from knowing its sizes, and has them all open from the start.
    """

    def __init__(
        self, function: Callable[..., Any], arguments: Nest, arrays: Sequence[NDArray]
    ) -> None:
        self._function, self._trace = function, trace_call(function, arguments, arrays)
        self.has_objects = bool(objects_among(function, arguments))
        #: Only calling the function again can repeat a change to its arguments.
        self._changes_objects = self._trace.changes_objects
        self._first = tuple(x.shape for x in arrays)
        self._varying: set[tuple[int, int]] = set()
        self._general: Recent[Compiled | None] = Recent(_KEPT_GRAPHS)
        self._sized: Recent[tuple[Sized, Nest]] = Recent(_KEPT_SHAPES)

    def is_right_for(self, arguments: Nest) -> bool:
        if not self.has_objects:
            return True
        objects = objects_among(self._function, arguments)
        return not self._changes_objects and self._trace.snapshot.matches(objects)

    def find(
        self, arguments: Nest, arrays: Sequence[NDArray], machine: Machine
    ) -> tuple[Sized, Nest]:
        shapes = tuple([x.shape for x in arrays])
        return self._sized.get((machine, shapes), lambda: self._compile(arguments, arrays, machine))

    def _compile(
        self, arguments: Nest, arrays: Sequence[NDArray], machine: Machine
    ) -> tuple[Sized, Nest]:
        trace, shapes = self._trace, tuple([x.shape for x in arrays])
        if trace.recording.depends_on_sizes:
            trace = (
                trace if shapes == self._first else trace_call(self._function, arguments, arrays)
            )
            self._changes_objects |= trace.changes_objects
        elif shapes != self._first or trace.recording.is_elementwise:
            wished = self._templates(shapes)
            general = self._general.get(
                (machine, *wished), lambda: Compiled.general(trace.build, wished, arrays, machine)
            )
            if general and (sized := general.sized(shapes)):
                return sized, trace.results
        return Sized.exact(trace.build, arrays, machine), trace.results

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
