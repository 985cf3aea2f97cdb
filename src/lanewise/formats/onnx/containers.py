"""Sequences, maps and optionals at a model's edges, where each travels in a box: one object, as an
array without axes.

A step in Python would take a small classifier several times as long as its kernels. So where labels
or maps are an output, the graph ends at the numbers behind them, and the caller adds the labels.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from lanewise.formats.onnx.signatures import Maps, TensorList, Value
from lanewise.formats.onnx.structure import Body, Call, Declared
from lanewise.graph import Builder, NDArray, OpenSizeError, Tensor, TensorInfo
from lanewise.graph.containers import OBJECT, boxed
from lanewise.graph.interpreter import known
from lanewise.graph.tensor import F32, I64, Container
from lanewise.ops.long_tail import OnNumpy

_ZIP = "ai.onnx.ml.ZipMap"
_MOVING = ("Identity", "Reshape", "ai.onnx.ml.ArrayFeatureExtractor")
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
    """The body with names for the numbers behind its outputs, and those by the outputs' names.

    Labels come from an operator or a constant. The calls that move them get twins for the numbers.
    """
    if any(name.startswith(_numbers("")) for name in main.defined):
        return main, {}
    makers = {x.outputs[0]: x for x in main.calls if x.inputs and any(x.outputs[:1])}
    calls: dict[object, Call] = {call: call for call in main.calls}
    constants, found = dict(main.constants), {}
    for output in main.outputs:
        name, moves = output.name, list[Call]()
        while (call := makers.get(name)) and call.operator in _MOVING:
            name, moves = call.inputs[0], [call, *moves]
        table, container = main.constants.get(name), None
        if call and (labels := _labels_of(call)):
            spare = [""] * (_LABELLING[call.operator] - len(call.outputs))
            calls[call] = replace(call, outputs=(*call.outputs, *spare, _numbers(name)))
            container = _maps(output.name, call, labels)
        elif table is not None and table.dtype == OBJECT and (labels := tuple(table.flat)):
            constants[_numbers(name)] = np.arange(table.size).reshape(table.shape)
        else:
            continue
        if not container or all(move.operator == "Identity" for move in moves):
            calls |= {move.outputs[0]: _on_numbers(move) for move in moves}
            found[output.name] = Labelled(_numbers(output.name), labels, container)
    return replace(main, calls=tuple(calls.values()), constants=constants) if found else main, found


def _numbers(name: str) -> str:
    return f"the numbers behind {name}"


def _on_numbers(move: Call) -> Call:
    """The twin of a call. Errors and steps show it by the name that the file gives."""
    (source, *others), result = move.inputs, move.outputs[0]
    inputs, outputs = (_numbers(source), *others), (_numbers(result),)
    return replace(move, name=move.name or result, inputs=inputs, outputs=outputs)


def _labels_of(call: Call) -> tuple[int | str, ...]:
    """A classifier's if they are strings, or the keys of maps."""
    if len(call.outputs) > _LABELLING.get(call.operator, 0):
        return ()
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
