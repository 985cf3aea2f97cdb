"""How one definition over a `Builder` becomes a function of arrays and of traced values."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, TypeAlias

from lanewise.api.compiled import Compiled, Sized, in_force
from lanewise.api.patterns import templates
from lanewise.base.errors import ArgumentError
from lanewise.base.recent import Recent
from lanewise.base.scopes import Scope
from lanewise.graph import Builder, NDArray, Tensor
from lanewise.graph.tensor import F32
from lanewise.runtime.cpython.guards import guarded
from lanewise.runtime.cpython.repeats import MOST_OPERANDS, OPERAND_TYPES, repeating_builtin
from lanewise.runtime.machine import Machine
from lanewise.tracing.numbers import Typing, as_arrays
from lanewise.tracing.recording import Build
from lanewise.tracing.traced import Traced, record

_KEPT_OPERATORS = 64
_KEPT_GRAPHS = 32
_KEPT_SHAPES = 128

#: One pattern for each operand, as `api.patterns` describes, of which the last stands for any
#: further ones. Or a function of the operands' shapes that returns them.
Patterns: TypeAlias = Sequence[str] | Callable[..., Sequence[str]]


class Operator:
    """`run(*operands, out)` applies `build(builder, *tensors)` to arrays or to traced values.

    Operands are arrays, lists and numbers, whose values never reach the code. The last `optional`
    of them may be None, and so may `out`. `typing` turns them into arrays.

    `run` starts as a method. Each call puts a builtin in front of it that repeats that call on
    other arrays of the same shapes under the same settings, and passes on all else.
    """

    def __init__(
        self,
        build: Build,
        patterns: Patterns = ("...",),
        optional: int = 0,
        typing: Typing = as_arrays,
    ) -> None:
        self._build, self._patterns, self._optional = build, patterns, optional
        self._typing = typing
        self._general: Recent[Compiled | None] = Recent(_KEPT_GRAPHS)
        self._sized: Recent[Sized] = Recent(_KEPT_SHAPES)
        self._calls: Recent[tuple[Sized, Callable[..., Any] | None]] = Recent(_KEPT_SHAPES)
        self.run: Callable[..., Any] = self._run_checked
        #: Whether `run` is a builtin.
        self.is_warm = False

    def _run_checked(self, *arguments: Any) -> Any:
        *operands, out = arguments
        types = [type(x) for x in operands]
        if type(None) in types[: len(types) - self._optional]:
            raise ArgumentError("an operand is None, but must be an array of numbers")
        if Traced in types:
            refuse_out(out)
            return record(self._build, *operands, typing=self._typing)
        arrays, (scope, machine) = self._typing(operands), in_force()
        forms = [None if x is None else (x.shape, x.dtype) for x in arrays]
        key: tuple[Any, ...] = (scope, *types, *forms)
        sized, repeat = self._calls.get(
            key, lambda: self._with_repeat(arrays, types, scope, machine)
        )
        if repeat:
            self.run, self.is_warm = repeat, True
        return sized.run([x for x in arrays if x is not None], out)

    def _with_repeat(
        self, arrays: Sequence[Any], types: Sequence[type], scope: Scope, machine: Machine
    ) -> tuple[Sized, Callable[..., Any] | None]:
        forms = [None if x is None else (x.shape, x.dtype) for x in arrays]
        sized = self._sized.get((machine, *forms), lambda: self._compile(arrays, machine))
        is_plain = len(types) <= MOST_OPERANDS and all(
            x.dtype == F32 if kind in (int, float) else kind in OPERAND_TYPES
            for x, kind in zip(arrays, types, strict=True)
        )
        if not (sized.quick and is_plain):
            return sized, None
        repeat = repeating_builtin(sized.quick, types, self._run_checked)
        return sized, guarded(scope, repeat, self._run_checked)

    def _compile(self, operands: Sequence[NDArray | None], machine: Machine) -> Sized:
        places = tuple(at for at, x in enumerate(operands) if x is not None)
        arrays = [x for x in operands if x is not None]
        shapes = [x.shape for x in arrays]
        build = partial(_with_gaps, self._build, places, len(operands))
        patterns = self._patterns
        if callable(patterns):
            patterns = patterns(*(x if x is None else x.shape for x in operands))
        wished = templates([patterns[min(at, len(patterns) - 1)] for at in places], shapes)
        key = (machine, places, *wished, *(x.dtype for x in arrays))
        general = self._general.get(key, lambda: Compiled.general(build, wished, arrays, machine))
        return (general and general.sized(shapes)) or Sized.exact(build, arrays, machine)


def operators(
    build: Build, patterns: Patterns = ("...",), optional: int = 0
) -> Callable[..., Operator]:
    """Gives the `Operator` for some attributes, which `build` and `patterns` get as keywords.

    The caller has checked them, and they are hashable. Each new value builds a graph.
    """

    @lru_cache(_KEPT_OPERATORS)
    def with_attributes(**attributes: Any) -> Operator:
        own = partial(patterns, **attributes) if callable(patterns) else patterns
        return Operator(partial(build, **attributes), own, optional)

    return with_attributes


def refuse_out(out: Any) -> None:
    if out is not None:
        raise ArgumentError("a traced operator takes no out: use what it returns")


def _with_gaps(build: Build, places: Sequence[int], count: int, b: Builder, *given: Tensor) -> Any:
    by_place = dict(zip(places, given, strict=True))
    return build(b, *(by_place.get(at) for at in range(count)))
