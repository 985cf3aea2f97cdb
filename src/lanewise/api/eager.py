"""How one definition over a `Builder` becomes a function of arrays and of traced values."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from types import NoneType
from typing import Any, TypeAlias

from lanewise.api.compiled import attempted, exact, general, gpu_machine, in_force, results_of
from lanewise.api.places import are_on_device
from lanewise.api.size_patterns import templates
from lanewise.base.errors import ArgumentError
from lanewise.graph import Builder, NDArray, Tensor
from lanewise.runtime.cpython.calls import Form, as_passed, dense
from lanewise.runtime.machine import Machine
from lanewise.runtime.specialiser import Found, Specialiser, fitting
from lanewise.tracing.numbers import Typing, as_arrays
from lanewise.tracing.recording import Build
from lanewise.tracing.traced import Traced, record

_KEPT_OPERATORS = 64
_KEPT_EXECUTABLES = 128

#: One pattern for each operand, as `api.size_patterns` describes, of which the last stands for any
#: further ones. Or a function of the operands' shapes that returns them.
Patterns: TypeAlias = Sequence[str] | Callable[..., Sequence[str]]


class Operator(Specialiser):
    """`run(*operands, out)` applies `build(builder, *tensors)` to arrays or to traced values.

    Operands are arrays, lists and numbers, whose values never reach the code. The last `optional`
    of them may be None, and so may `out`. `typing` turns them into arrays.
    """

    #: Whether `_run_checked` refuses numbers that are not finite.
    _is_finite = False

    def __init__(
        self,
        build: Build,
        patterns: Patterns = ("...",),
        optional: int = 0,
        typing: Typing = as_arrays,
    ) -> None:
        super().__init__(_KEPT_EXECUTABLES, self._run_checked)
        self._build, self._patterns, self._optional = build, patterns, optional
        self._typing = typing

    def _run_checked(self, *arguments: Any) -> Any:
        *operands, out = arguments
        types = [type(x) for x in operands]
        if NoneType in types[: len(types) - self._optional]:
            raise ArgumentError("an operand is None, but must be an array of numbers")
        if Traced in types:
            refuse_out(out)
            return record(self._build, *operands, typing=self._typing)
        if are_on_device(operands):
            arrays = self._typing(operands)
            return _results(self._find(arrays, gpu_machine()), arrays, out)
        arrays = [x if x is None else dense(x, x.dtype) for x in self._typing(operands)]
        plain = as_passed(operands, arrays)
        scope, machine = in_force()
        self.follow(scope, machine)
        if (result := attempted(self, plain, out)) is not None:
            return result
        executable, _ = found = self._find(arrays, machine)
        self.admit(
            executable, Form(tuple(x if x is None else type(x) for x in plain), self._is_finite)
        )
        return _results(found, arrays, out)

    def _find(self, operands: Sequence[NDArray | None], machine: Machine) -> Found:
        places = tuple(at for at, x in enumerate(operands) if x is not None)
        arrays = [x for x in operands if x is not None]
        shapes = [x.shape for x in arrays]
        build = partial(_with_gaps, self._build, places, len(operands))
        patterns = self._patterns
        if callable(patterns):
            patterns = patterns(*(x if x is None else x.shape for x in operands))
        wished = templates([patterns[min(at, len(patterns) - 1)] for at in places], shapes)
        key = (machine, places, *(x.dtype for x in arrays))
        wide = self.get((general, *key, *wished), lambda: general(build, wished, arrays, machine))
        if found := fitting(wide, shapes):
            return found
        return self.get((exact, *key, *shapes), lambda: exact(build, arrays, machine)), {}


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


def _results(found: Found, operands: Sequence[NDArray | None], out: Any) -> Any:
    given = [x for x in operands if x is not None]
    return results_of(found, given, out, is_single=len(found[0].outputs) == 1)


def _with_gaps(build: Build, places: Sequence[int], count: int, b: Builder, *given: Tensor) -> Any:
    by_place = dict(zip(places, given, strict=True))
    return build(b, *(by_place.get(at) for at in range(count)))
