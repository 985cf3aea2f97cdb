"""Runs a body that no one graph describes, by breaking it into sections that graphs do.

A section starts as the whole body. Where a call needs data to know its form, or an assumption of
its own fails, the section is broken around that call for good. Such a call is translated anew on
each run, with its operands as constants. Branches, loops and sequences then resolve as they do for
any constants, and the long stretches between the breaks stay compiled.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from weakref import WeakKeyDictionary

from lanewise.base.errors import LimitError, ModelError
from lanewise.base.forking import no_fork
from lanewise.formats.onnx.containers import entered, left
from lanewise.formats.onnx.float16 import WideningBuilder, WideningEvaluator
from lanewise.formats.onnx.signatures import TRANSLATIONS, Subgraph, Value
from lanewise.formats.onnx.structure import Body, Call, Declared
from lanewise.formats.onnx.translating import Scope, Translator, bound
from lanewise.graph import Builder, Checks, DType, NDArray, OpenSizeError, Shape, Tensor
from lanewise.graph.checks import SizeError
from lanewise.graph.interpreter import Evaluator, known
from lanewise.graph.source import Compile, GeneralPath, Run, StateValues
from lanewise.ops.casts import cast

#: A section with fewer calls and elements than these is as quick on NumPy.
_FEW_CALLS, _FEW_ELEMENTS = 8, 1 << 14

#: Gives the results of a section for its operands.
_Code = Callable[[Sequence[Tensor]], list[Value]]


def stepwise(
    main: Body, outputs: Sequence[str] | None, compile: Compile, fallback: bool
) -> GeneralPath:
    names = [x.name for x in main.outputs] if outputs is None else outputs
    whole = _Section(_part(main.calls, names, main.constants), _Context(main, compile, fallback))

    def run(arrays: Sequence[NDArray], _: StateValues) -> list[NDArray]:
        given = zip(main.inputs, arrays, strict=True)
        results = whole.run({x.name: entered(known(y), x) for x, y in given})
        return _arrays([left(Evaluator(), x) for x in results])

    return run


@dataclass(frozen=True)
class _Context:
    main: Body
    compile: Compile
    fallback: bool
    #: The float32 value behind each float16 one, which is what passes between sections.
    unrounded: MutableMapping[Tensor, Tensor] = field(default_factory=WeakKeyDictionary)


@dataclass(frozen=True)
class _Plan:
    """A section's code, for operands whose sizes are open where they have been seen to change."""

    shapes: list[Shape]
    #: None for a break that needs its operands' values.
    run: _Code | None


class _Section:
    """Its operands are the names that `body` captures."""

    def __init__(self, body: Body, context: _Context, *, is_break: bool = False) -> None:
        self._body, self._context, self._is_break = body, context, is_break
        self._pieces: list[_Section] = []
        #: By the types and ranks of the operands.
        self._plans: dict[Hashable, _Plan] = {}
        self._subgraphs: dict[Body, _Section] = {}
        self._is_long = (
            len(body.calls) >= _FEW_CALLS
            or sum(x.size for x in body.constants.values()) >= _FEW_ELEMENTS
            or not all(map(_is_pure, body.calls))
        )

    def run(self, outer: Scope) -> list[Value]:
        scope, pending = ChainMap[str, Value]({}, outer), [self]
        while pending:
            section = pending.pop()
            results = None if section._pieces else section._results(scope)
            if results is None:
                pending += reversed(section._pieces)
            else:
                scope.update(zip((x.name for x in section._body.outputs), results, strict=True))
        return [scope[x.name] for x in self._body.outputs]

    def subgraph(
        self, body: Body, outer: Scope, _: Builder, inputs: Sequence[Value]
    ) -> list[Value]:
        """Runs an arm or a trip of one of the calls. Outer weights stay constants in it."""
        if body not in self._subgraphs:
            # A name that the subgraph defines hides the outer one.
            again = _recomputable(self._body, self._body.calls)
            calls = [x for x in again if body.defined.isdisjoint((*x.reads, *x.outputs))]
            weights = {k: x for k, x in self._body.constants.items() if k not in body.defined}
            names = [x.name for x in body.outputs]
            part = _part((*calls, *body.calls), names, {**weights, **body.constants})
            self._subgraphs[body] = _Section(part, self._context)
        return self._subgraphs[body].run(ChainMap(bound(body, inputs), outer))

    def _results(self, scope: Scope) -> list[Value] | None:
        """None if the section had to be broken."""
        operands = [scope[name] for name in self._body.captured]
        tensors = [x for x in operands if isinstance(x, Tensor)]
        is_large = sum(int(x.size) for x in tensors) >= _FEW_ELEMENTS
        if self._is_long or is_large:
            try:
                if len(tensors) < len(operands):
                    raise SizeError("an operand is no tensor", self._readers_of_others(scope))
                wide = [self._context.unrounded.get(x, x) for x in tensors]
                if run := self._plan_for(wide, [x.dtype for x in tensors]).run:
                    return run(wide)
            except SizeError as error:
                if not self._is_break and self._body.calls:
                    self._pieces = self._broken_at(error.origin)
            if self._pieces:
                return None
        b = WideningEvaluator(self._context.unrounded)
        return _EagerTranslator(self, self._context).translate(self._body, scope, b, ())

    def _plan_for(self, operands: Sequence[Tensor], types: Sequence[DType]) -> _Plan:
        key = tuple((x.dtype, x.rank) for x in operands)
        plan = self._plans.get(key)
        seen = plan.shapes if plan else [x.shape for x in operands]
        shapes = [_opened(old, x.shape) for old, x in zip(seen, operands, strict=True)]
        if plan and shapes == seen:
            return plan
        inputs = [Tensor(shape, x.dtype) for shape, x in zip(shapes, operands, strict=True)]
        try:
            plan = _Plan(shapes, self._compiled(inputs, types))
        except SizeError:
            if not self._is_break:
                raise
            plan = _Plan(shapes, None)
        self._plans[key] = plan
        return plan

    @no_fork()
    def _compiled(self, inputs: Sequence[Tensor], types: Sequence[DType]) -> _Code:
        """`types` are those that the file gives the inputs."""
        body, context, b = self._body, self._context, WideningBuilder()
        scope: Scope = dict(zip(body.captured, map(partial(cast, b), inputs, types), strict=True))
        try:
            results = Translator(context.main, context.fallback).translate(body, scope, b, ())
            tensors = [x for x in results if isinstance(x, Tensor)]
            if len(tensors) == len(results):
                run = context.compile(b.finish(inputs, [b.unrounded.get(x, x) for x in tensors]))
                return partial(self._computed, run, [x.dtype for x in tensors])
        except LimitError:
            raise
        except (OpenSizeError, ModelError) as error:
            raise SizeError(str(error), b.origin) from None
        others = {x.name for x, y in zip(body.outputs, results, strict=True) if y not in tensors}
        makers = (str(call) for call in body.calls if others.intersection(call.outputs))
        raise SizeError("a result is no tensor", tuple(makers))

    def _computed(self, run: Run, types: Sequence[DType], inputs: Sequence[Tensor]) -> list[Value]:
        b = WideningEvaluator(self._context.unrounded)
        return [cast(b, known(y), t) for y, t in zip(run(_arrays(inputs)), types, strict=True)]

    def _readers_of_others(self, scope: Scope) -> tuple[str, ...]:
        others = {name for name in self._body.captured if not isinstance(scope[name], Tensor)}
        return tuple(str(call) for call in self._body.calls if others.intersection(call.reads))

    def _broken_at(self, origin: Sequence[str]) -> list[_Section]:
        """The calls before the first that `origin` names, that one, and those after it."""
        body, calls = self._body, self._body.calls
        blamed = (at for at, call in enumerate(calls) if not _names(call).isdisjoint(origin))
        at = next(blamed, len(calls) // 2)
        again = _recomputable(body, calls[:at])
        wanted = dict.fromkeys(x.name for x in body.outputs)
        pieces = []
        for repeated, own in (
            (again, calls[at + 1 :]),
            (again, calls[at : at + 1]),
            ([], calls[:at]),
        ):
            made = {*body.constants, *(name for call in own for name in call.outputs)}
            part = _part((*repeated, *own), [x for x in wanted if x in made], body.constants)
            wanted = dict.fromkeys([*(x for x in wanted if x not in made), *part.captured])
            pieces.append(_Section(part, self._context, is_break=calls[at] in own))
        return [piece for piece in reversed(pieces) if piece._body.outputs]


class _EagerTranslator(Translator):
    def __init__(self, section: _Section, context: _Context) -> None:
        super().__init__(context.main, context.fallback)
        self._section = section

    def subgraph(self, body: Body, scope: Scope) -> Subgraph:
        return Subgraph(body, partial(self._section.subgraph, body, scope))

    def _shared(self, x: Tensor) -> Tensor:
        """Equal float16 values may stand for unequal float32 ones."""
        return x


def _part(calls: Sequence[Call], outputs: Sequence[str], constants: Mapping[str, NDArray]) -> Body:
    """What `outputs` need of `calls` and `constants`."""
    declared = tuple(map(Declared, outputs))
    body = Body((), declared, tuple(Body((), (), tuple(calls)).calls_for(outputs)))
    used = (name for name in body.captured if name in constants)
    return replace(body, constants={name: constants[name] for name in used})


def _recomputable(body: Body, calls: Sequence[Call]) -> list[Call]:
    """Those that follow from weights and shapes alone. Each section repeats the ones that it needs,
    since their results would reach it as mere data."""
    settled, found = set(body.constants), []
    for call in calls:
        if call.operator in ("Shape", "Size") or (
            _is_pure(call) and settled.issuperset(call.reads)
        ):
            settled.update(call.outputs)
            found.append(call)
    return found


def _is_pure(call: Call) -> bool:
    """Whether it is cheap to translate, and gives the same result each time."""
    translation = TRANSLATIONS.get(call.operator)
    return translation is not None and translation.repeatable and not call.bodies


def _names(call: Call) -> set[str]:
    return {str(call), *(str(inner) for body in call.bodies for inner in body.all_calls())}


def _opened(old: Shape, new: Shape) -> Shape:
    pairs = zip(old, new, strict=True)
    return tuple(Checks().unknown() if isinstance(a, int) and a != b else a for a, b in pairs)


def _arrays(tensors: Sequence[Tensor]) -> list[NDArray]:
    return [x.value for x in tensors if x.value is not None]
