"""Sequences, maps and optionals at a model's edges, where each travels in a box: one object, as an
array without axes.

A step in Python would take a small classifier several times as long as its kernels. So where labels
or maps are an output, the graph ends at the numbers behind them, and the caller adds the labels.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from lanewise.formats.onnx.signatures import Maps, TensorList, Value
from lanewise.formats.onnx.structure import Body, Call, Declared
from lanewise.graph import Builder, NDArray, OpenSizeError, Tensor, TensorInfo
from lanewise.graph.containers import OBJECT, boxed
from lanewise.graph.interpreter import known
from lanewise.graph.tensor import F32, I64, Container
from lanewise.ops.long_tail import OnNumpy

_ZIP = "ai.onnx.ml.ZipMap"
#: How many outputs the format gives these. Their translations add one, for the first's numbers.
_LABELLING = {
    "ai.onnx.ml.LinearClassifier": 2,
    "ai.onnx.ml.SVMClassifier": 2,
    "ai.onnx.ml.TreeEnsembleClassifier": 2,
    _ZIP: 1,
}


@dataclass(frozen=True)
class Boxing(OnNumpy):
    """Each run makes its own container, which then belongs to the caller."""

    folds_when_built: ClassVar[bool] = False
    results: tuple[tuple[tuple[()], Any], ...] = (((), OBJECT),)


def entered(x: Tensor, declared: Declared | TensorInfo) -> Value:
    """What an input stands for."""
    if (container := declared.container) is None:
        return x
    if container.kind == "map":
        return Maps(x, container.element.dtype)
    if x.value is None:
        raise OpenSizeError(f"the {container.kind} {declared.name!r} depends on data")
    content, element = x.value[()], container.element
    if container.kind == "optional":
        return None if content is None else entered(known(content), element)
    return Maps(x, OBJECT) if element.container else TensorList(tuple(map(known, content)))


def left(b: Builder, value: Value) -> Tensor:
    """The output that stands for a value."""
    if isinstance(value, Tensor | Maps):
        return value if isinstance(value, Tensor) else value.box
    if value is None:
        return known(boxed(None))
    return b.apply(Boxing("sequence", _listed), *value.items)


def _listed(*items: NDArray) -> NDArray:
    return boxed([x.copy() for x in items])


@dataclass(frozen=True)
class Labelled:
    """The name of the numbers behind an output, and their labels."""

    numbers: str
    labels: tuple[int | str, ...]
    container: Container | None


def with_numbers_named(main: Body) -> tuple[Body, Mapping[str, Labelled]]:
    """The body with names for the numbers behind its outputs, and those by the outputs' names."""
    makers = {call.outputs[0]: call for call in main.calls if call.outputs}
    found: dict[str, Labelled] = {}
    changed: dict[Call, Call] = {}
    for output in main.outputs:
        call = makers.get(output.name)
        while call and call.operator == "Identity" and call.inputs:
            call = makers.get(call.inputs[0])
        if call and len(call.outputs) <= _LABELLING.get(call.operator, 0):
            name = f"the numbers of {call.outputs[0]}"
            if (labels := _labels_of(call)) and name not in main.defined:
                spare = [""] * (_LABELLING[call.operator] - len(call.outputs))
                changed[call] = replace(call, outputs=(*call.outputs, *spare, name))
                found[output.name] = Labelled(name, labels, _maps(output.name, call, labels))
    calls = tuple(changed.get(call, call) for call in main.calls)
    return replace(main, calls=calls) if changed else main, found


def _labels_of(call: Call) -> tuple[int | str, ...]:
    """A classifier's if they are strings, or the keys of maps."""
    is_zip = call.operator == _ZIP
    for name in ("classlabels_strings", "classlabels_int64s")[: 1 + is_zip]:
        labels = name in call.attributes and call.attributes[name].value
        if labels and isinstance(labels, tuple):
            return tuple(sorted(labels)) if is_zip else labels
    return ()


def _maps(name: str, call: Call, keys: tuple[int | str, ...]) -> Container | None:
    if call.operator != _ZIP:
        return None
    one = Container("map", TensorInfo(name, (), F32), OBJECT if type(keys[0]) is str else I64)
    return Container("sequence", TensorInfo(name, (), OBJECT, container=one))
