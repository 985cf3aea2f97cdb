"""An .onnx file as a source of graphs."""

import difflib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import lanewise.formats.onnx.operators  # noqa: F401  Registers the translations.
from lanewise.base.errors import ArgumentError, ModelError, UnsupportedError
from lanewise.formats.onnx.containers import entered, left, with_numbers_named
from lanewise.formats.onnx.embedding_bags import with_embedding_bags
from lanewise.formats.onnx.external import ExternalData
from lanewise.formats.onnx.float16 import WideningBuilder
from lanewise.formats.onnx.parsing import parse_model
from lanewise.formats.onnx.signatures import TRANSLATIONS
from lanewise.formats.onnx.steering import steering_inputs
from lanewise.formats.onnx.stepwise import stepwise
from lanewise.formats.onnx.structure import Declared
from lanewise.formats.onnx.translating import WITHOUT_FALLBACK, Translator
from lanewise.graph import Expr, Graph, OpenSizeError, Source, Tensor, TensorInfo
from lanewise.graph.containers import OBJECT
from lanewise.graph.dims import symbol
from lanewise.graph.source import Compile, GeneralPath


def read_onnx(
    data: bytes,
    *,
    path: Path | None = None,
    external: Mapping[str, bytes] | None = None,
    fallback: bool = True,
) -> "OnnxSource":
    """External data is taken from `external`, as `stored` gave it, or else from beside `path`.

    Without `fallback`, a model that needs `onnx.reference` is refused.
    """
    return OnnxSource(data, ExternalData(path, external), fallback)


class OnnxSource(Source):
    format = "onnx"

    def __init__(self, data: bytes, external: ExternalData, fallback: bool) -> None:
        self._data, self._external, self._fallback = data, external, fallback
        main, self.metadata = parse_model(data, external)
        self._main, self._labelled = with_numbers_named(with_embedding_bags(main))
        if not self._main.outputs:
            raise ModelError("the model has no outputs")
        self._refuse_what_is_missing()
        self.inputs = tuple(x.info() for x in self._main.inputs)
        self.steering = steering_inputs(self._main)
        self.outputs = self._output_infos()

    def graph(self, inputs: Sequence[Tensor], outputs: Sequence[str] | None = None) -> Graph:
        for name in outputs or ():
            if name not in self._main.defined:
                similar = difflib.get_close_matches(str(name), self._main.defined)
                hint = f"; did you mean {' or '.join(map(repr, similar))}?" if similar else ""
                raise ArgumentError(f"the model has no tensor named {name!r}{hint}")
        b = WideningBuilder()
        values = [entered(*pair) for pair in zip(inputs, self._main.inputs, strict=True)]
        results = Translator(self._main, self._fallback).translate(
            self._main, {}, b, values, self._computed(outputs)
        )
        return b.finish([x for x in inputs if x.value is None], [left(b, x) for x in results])

    def stepwise(self, outputs: Sequence[str] | None, compile: Compile) -> GeneralPath:
        return stepwise(self._main, self._computed(outputs), compile, self._fallback)

    def stored(self) -> tuple[bytes, dict[str, bytes]]:
        return self._data, dict(self._external.files)

    def _computed(self, outputs: Sequence[str] | None) -> list[str]:
        names = [x.name for x in self._main.outputs] if outputs is None else outputs
        return [self._labelled[x].numbers if x in self._labelled else x for x in names]

    def _refuse_what_is_missing(self) -> None:
        ends = [*self._main.inputs, *self._main.outputs]
        missing = [
            f"the {x.kind} {x.name!r} as input or output" for x in ends if x.kind != "tensor"
        ]
        others = {c.operator: c for c in self._main.all_calls() if c.operator not in TRANSLATIONS}
        slow: list[str] = []
        if others:
            from lanewise.formats.onnx import fallback

            for operator, call in others.items():
                (slow if fallback.can_run(call) else missing).append(operator)
        self.on_reference = tuple(str(c) for c in self._main.all_calls() if c.operator in slow)
        hint = ""
        if slow and not self._fallback:
            missing, hint = missing + slow, WITHOUT_FALLBACK.format(", ".join(slow))
        if missing:
            raise UnsupportedError(f"the model needs {', '.join(missing)}{hint}")

    def _output_infos(self) -> tuple[TensorInfo, ...]:
        """As the file declares them, or where it doesn't, as the graph gives them."""
        declared: Sequence[Declared] = [*map(self._with_labels, self._main.outputs)]
        is_vague = any(x.dtype is None or x.shape is None for x in declared)
        if is_vague and not any(x.any_rank for x in self.inputs):
            # A graph may need exact sizes or the steering inputs' values, which are not known yet.
            with suppress(OpenSizeError):
                graph = self.graph([*map(_open_tensor, self.inputs)])
                is_sure = not any(x.is_guess for x in graph.requirements)
                declared = [
                    x
                    if x.container
                    else replace(
                        x,
                        dtype=OBJECT if x.name in self._labelled else y.dtype,
                        shape=(x.shape or _without_symbols(y)) if is_sure else x.shape,
                    )
                    for x, y in zip(declared, graph.outputs, strict=True)
                ]
        if any(x.dtype is None for x in declared):
            from lanewise.formats.onnx.inferring import with_inferred_types

            declared = with_inferred_types(declared, self._data)
        labels = {name: x.labels for name, x in self._labelled.items()}
        return tuple(replace(x.info(), labels=labels.get(x.name, ())) for x in declared)

    def _with_labels(self, x: Declared) -> Declared:
        """What the operator that makes an output tells of its type."""
        if (labelled := self._labelled.get(x.name)) is None:
            return x
        shape = () if labelled.container else x.shape
        return replace(x, dtype=OBJECT, shape=shape, container=labelled.container)


def _open_tensor(x: TensorInfo) -> Tensor:
    sizes = (size if size is not None else f"{x.name}.{at}" for at, size in enumerate(x.shape))
    return Tensor(tuple(symbol(n) if isinstance(n, str) else n for n in sizes), x.dtype)


def _without_symbols(x: Tensor) -> tuple[int | None, ...]:
    return tuple(None if isinstance(size, Expr) else size for size in x.shape)
