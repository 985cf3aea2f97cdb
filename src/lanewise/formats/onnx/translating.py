"""Walks a file's graph, and builds ours."""

from collections import ChainMap
from collections.abc import Hashable, Mapping, MutableMapping, Sequence
from functools import partial
from typing import Any

from lanewise.base import limits
from lanewise.base.errors import ArgumentError, LimitError, ModelError, UnsupportedError
from lanewise.formats.blame import blaming
from lanewise.formats.onnx.signatures import TRANSLATIONS, NoTranslationError, Subgraph, Value
from lanewise.formats.onnx.structure import Body, Call
from lanewise.graph import Builder, OpenSizeError, Tensor
from lanewise.graph.tensor import require_within_limits

Scope = MutableMapping[str, Value]

WITHOUT_FALLBACK = " (with fallback=True, onnx.reference would run {})"
_LARGEST_SHARED_CONSTANT = 16


def bound(body: Body, inputs: Sequence[Value]) -> dict[str, Value]:
    if len(inputs) != len(body.inputs):
        raise ArgumentError(f"a subgraph takes {len(body.inputs)} inputs, not {len(inputs)}")
    return dict(zip((x.name for x in body.inputs), inputs, strict=True))


def only_tensors(outputs: Sequence[Value]) -> list[Tensor]:
    tensors = [x for x in outputs if isinstance(x, Tensor)]
    if len(tensors) < len(outputs):
        raise UnsupportedError("a sequence, a map or an empty optional is in a tensor's place")
    return tensors


class Translator:
    """Exporters repeat the same arithmetic in every layer, so equal calls are translated once."""

    def __init__(self, main: Body, fallback: bool) -> None:
        self._fallback = fallback
        self._declared = {x.name: x for x in main.outputs}
        #: The operators, or forms of them, that were left to `onnx.reference`.
        self.left_to_reference: dict[str, None] = {}
        self._results: dict[Hashable, Sequence[Value]] = {}
        self._nodes = limits.Tally("nodes", "subgraphs expand to {} nodes or more")
        self._constants: dict[Hashable, Tensor] = {}

    def translate(
        self,
        body: Body,
        outer: Scope,
        b: Builder,
        inputs: Sequence[Value],
        outputs: Sequence[str] | None = None,
    ) -> list[Value]:
        """`build`, for a body that is to be a whole graph."""
        try:
            results = self.build(body, outer, b, inputs, outputs)
        except LimitError:
            raise
        except ModelError as error:
            if any(x.is_guess for x in b.check.requirements.values()):
                raise OpenSizeError(f"a guess at a size may be at fault: {error}") from None
            raise
        if self.left_to_reference and not self._fallback:
            needed = ", ".join(self.left_to_reference)
            raise UnsupportedError(f"the model needs {needed}{WITHOUT_FALLBACK.format('that')}")
        return results

    def subgraph(self, body: Body, scope: Scope) -> Subgraph:
        return Subgraph(body, partial(self.build, body, scope))

    def build(
        self,
        body: Body,
        outer: Scope,
        b: Builder,
        inputs: Sequence[Value],
        outputs: Sequence[str] | None = None,
    ) -> list[Value]:
        names = [x.name for x in body.outputs] if outputs is None else outputs
        own: dict[str, Value] = {
            name: self._shared(Tensor(array.shape, array.dtype, array))
            for name, array in body.constants.items()
        }
        own.update(bound(body, inputs))
        scope: Scope = ChainMap(own, outer) if outer else own
        origin = b.origin
        self._nodes.add(len(body.calls) or 1)
        for call in body.calls_for(names):
            results = self._results_of(call, scope, b)
            if any(call.outputs[len(results) :]):
                raise ModelError(
                    f"{call} names {len(call.outputs)} outputs, but has {len(results)}"
                )
            own.update(zip(call.outputs, results, strict=False))
        b.origin = origin
        return [scope[name] for name in names]

    def _results_of(self, call: Call, scope: Scope, b: Builder) -> Sequence[Value]:
        inputs = tuple([scope[name] if name else None for name in call.inputs])
        translation = TRANSLATIONS.get(call.operator)
        if not inputs or call.bodies or translation is None or not translation.repeatable:
            return self._translated(call, inputs, scope, b)
        attributes = tuple((name, bytes(a.encoded)) for name, a in call.attributes.items())
        key = (b, call.operator, call.opset, inputs, attributes, tuple(map(bool, call.outputs)))
        if key not in self._results:
            self._results[key] = self._translated(call, inputs, scope, b)
        return self._results[key]

    def _translated(
        self, call: Call, inputs: Sequence[Value], scope: Scope, b: Builder
    ) -> list[Value]:
        b.origin = (str(call),)
        attributes = {
            name: self.subgraph(a.value, scope) if isinstance(a.value, Body) else a.value
            for name, a in call.attributes.items()
        }
        with blaming(str(call)):
            results = self._applied(b, call, attributes, inputs)
            for x in results:
                if isinstance(x, Tensor):
                    require_within_limits(x.shape, x.dtype)
        return [self._shared(x) if isinstance(x, Tensor) else x for x in results]

    def _applied(
        self, b: Builder, call: Call, attributes: Mapping[str, Any], inputs: Sequence[Value]
    ) -> Sequence[Value]:
        what = call.operator
        if call.operator in TRANSLATIONS:
            try:
                return TRANSLATIONS[call.operator].apply(b, call, inputs, attributes)
            except NoTranslationError as form:
                what += f" with {form}"
        from lanewise.formats.onnx import fallback, stand_ins

        if stand_ins.would_help(call, inputs):
            return stand_ins.apply(b, call, inputs, partial(self._applied, b, call, attributes))
        self.left_to_reference[what] = None
        fallback.check_attributes(call)
        if not fallback.can_run(call, inputs):
            raise UnsupportedError(f"the model needs {what}")
        return [*fallback.apply(b, call, inputs, self._declared)]

    def _shared(self, x: Tensor) -> Tensor:
        """One tensor for each small constant, so that equal calls are seen to be equal."""
        if x.value is None or x.value.size > _LARGEST_SHARED_CONSTANT:
            return x
        content = tuple(x.value.flat) if x.value.dtype == object else x.value.tobytes()
        return self._constants.setdefault((x.dtype, x.shape, content), x)
