"""Finds the loops that PyTorch's exporters write for `nn.EmbeddingBag`.

Each trip of such a loop slices by data, so it could run only step by step, in Python. The loop is
replaced by one call of our own `lanewise.EmbeddingBag`, which gives the same result for any input.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lanewise.formats.onnx.structure import Attribute, Body, Call
from lanewise.graph import NDArray

#: A pattern is one of the classes below, the name of a hole, or a constant's value.
Pattern = Any
#: What stands in each hole.
Holes = dict[str, str]

_DEFAULTS = {"axis": 0, "keepdims": 1, "noop_with_empty_axes": 0, "allowzero": 0, "start": 0}
#: The inputs of `lanewise.EmbeddingBag`.
_OPERANDS = ("table", "ids", "weights", "starts", "stops", "count", "end", "listed")


class _Node:
    """The result of a call. For an `If`, the attributes are patterns of its arms' results."""

    def __init__(self, operator: str, *inputs: Pattern, **attributes: Any) -> None:
        self.operator, self.inputs, self.attributes = operator, inputs, attributes


class _Any(tuple[Pattern, ...]):
    """Alternatives."""


@dataclass(frozen=True)
class _Constant:
    """One that passes a test, and fills a hole if that is named."""

    fits: Callable[[NDArray], bool]
    hole: str = ""


@dataclass(frozen=True)
class _Scope:
    body: Body
    outer: _Scope | None = None

    def maker(self, name: str) -> tuple[Call | NDArray | None, _Scope]:
        """The call that makes `name` or its value, and where it is."""
        if name not in self.body.defined and self.outer:
            return self.outer.maker(name)
        call = next((call for call in self.body.calls if name in call.outputs), None)
        if call and call.operator == "Constant" and "value" in call.attributes:
            return call.attributes["value"].value, self
        return call or self.body.constants.get(name), self

    def match(self, pattern: Pattern, name: str, holes: Holes) -> Holes | None:
        """`holes` with those of `pattern` added, if `name` has that form."""
        if isinstance(pattern, _Any):
            found = (self.match(each, name, holes) for each in pattern)
            return next((each for each in found if each is not None), None)
        if isinstance(pattern, str):
            if pattern in holes:
                return holes if holes[pattern] == name else None
            return {**holes, pattern: name} if self._is_outside(name) else None
        made, scope = self.maker(name)
        if isinstance(pattern, _Node):
            return scope._match_call(pattern, made, holes) if isinstance(made, Call) else None
        if not isinstance(made, np.ndarray):
            return None
        if isinstance(pattern, _Constant):
            return {**holes, pattern.hole: name} if pattern.fits(made) else None
        return holes if made.size == 1 and made.tolist() == pattern else None

    def _is_outside(self, name: str) -> bool:
        return self.outer is None or (
            name not in self.body.defined and self.outer._is_outside(name)
        )

    def _match_call(self, pattern: _Node, call: Call, holes: Holes) -> Holes | None:
        given = {name: x.value for name, x in call.attributes.items()}
        given = {
            name: x for name, x in given.items() if name not in _DEFAULTS or x != _DEFAULTS[name]
        }
        if (call.operator, len(call.inputs)) != (pattern.operator, len(pattern.inputs)):
            return None
        if given.keys() != pattern.attributes.keys():
            return None
        parts = [(self, *pair) for pair in zip(pattern.inputs, call.inputs, strict=True)]
        for name, value in given.items():
            if isinstance(value, Body) and len(value.outputs) == 1:
                parts.append((_Scope(value, self), pattern.attributes[name], value.outputs[0].name))
            elif isinstance(value, np.ndarray) or value != pattern.attributes[name]:
                return None
        return _match_all(parts, holes)


def _match_all(parts: Iterable[tuple[_Scope, Pattern, str]], holes: Holes) -> Holes | None:
    for scope, pattern, name in parts:
        if (found := scope.match(pattern, name, holes)) is None:
            return None
        holes = found
    return holes


def _on_first_axis(operator: str, x: Pattern, axis: int = 0, **attributes: int) -> _Any:
    """In the forms of old and new opsets."""
    return _Any(
        (_Node(operator, x, [axis], **attributes), _Node(operator, x, axes=(axis,), **attributes))
    )


def _weighted(rows: Pattern, weights: Pattern) -> _Any:
    return _Any((_Node("Mul", rows, _on_first_axis("Unsqueeze", weights, 1)), rows))


def _if(condition: Pattern, then: Pattern, otherwise: Pattern) -> _Node:
    return _Node("If", condition, then_branch=then, else_branch=otherwise)


def _plus(x: Pattern, number: int) -> _Node:
    return _Node("Add", x, _number(number, x))


def _number(number: int, like: Pattern) -> _Any:
    return _Any((number, _Node("CastLike", number, like)))


def _scripted_rows() -> Iterator[tuple[str, Pattern]]:
    """One bag, as the TorchScript exporter writes it."""
    ends = [_on_first_axis("Unsqueeze", _Node("Gather", x, "trip")) for x in ("starts", "stops")]
    ids, weights = (_Node("Slice", x, *ends, [0]) for x in ("ids", "weights"))
    rows = _weighted(_Node("Gather", "table", ids), weights)
    for mode in ("Sum", "Mean", "Max"):
        yield mode.lower(), _on_first_axis(f"Reduce{mode}", rows, keepdims=0)


def _exported_rows() -> Iterator[tuple[str, Pattern]]:
    """One bag, as `torch.export`'s exporter writes it. The last one is a case apart."""
    at = _Node("Reshape", "trip", [-1])
    start = _Node("Slice", "starts", at, _plus(at, 1))
    stop = _Node("Slice", "starts", _plus(at, 1), _plus(at, 2))
    rows, rest = (_Node("Slice", "rows", start, end) for end in (stop, "end"))
    is_last = _Node("Equal", "trip", _Any((_Node("Sub", "count", 1), "last")))
    total = _Node("ReduceSum", rows, [0])
    left = _Node("Sub", _Any(("end", _Node("Shape", "listed", end=1))), start)
    share = _Node("Div", total, _Node("Cast", left, to=1))
    last_mean = _if(_Node("Greater", left, _number(0, left)), share, _Node("Identity", total))
    zeros = _Constant(lambda x: x.shape[:-1] == (1,) and not x.any())
    for mode, row in {
        "sum": total,
        "mean": _if(is_last, last_mean, _Node("ReduceMean", rows, [0])),
        "max": _Node("ReduceMax", _if(is_last, rest, rows), [0]),
    }.items():
        yield mode, _if(_Node("Equal", start, stop), zeros, row)


def _scripted(scope: _Scope, loop: Call) -> tuple[str, Holes] | None:
    """The mode and the operands, if this is the TorchScript exporter's loop."""
    (body,) = loop.bodies
    if (len(loop.inputs), len(body.inputs), len(body.outputs)) != (2, 2, 2) or not loop.inputs[0]:
        return None
    inner, holes = _Scope(body, scope), {"trip": body.inputs[0].name, "count": loop.inputs[0]}
    true = _Any((True, _Node("Cast", True, to=9), _Node("Identity", True)))
    goes_on, result = (x.name for x in body.outputs)
    for mode, row in _scripted_rows():
        parts = [(scope, true, loop.inputs[1]), (inner, true, goes_on), (inner, row, result)]
        if found := _match_all(parts, holes):
            return mode, found
    return None


def _exported(scope: _Scope, loop: Call) -> tuple[str, Holes] | None:
    """Likewise for the other exporter's. It carries a counter and a list, in either order."""
    (body,) = loop.bodies
    counts = tuple(map(len, (loop.inputs, body.inputs, body.outputs, loop.outputs)))
    if counts != (4, 4, 3, 2) or loop.inputs[0]:
        return None
    inner, following = _Scope(body, scope), _plus("trip", 1)
    for (mode, row), (counter, items) in itertools.product(_exported_rows(), [(0, 1), (1, 0)]):
        holes = {"trip": body.inputs[2 + counter].name, "list": body.inputs[2 + items].name}
        parts = [
            (inner, _Node("Less", following, "count"), body.outputs[0].name),
            (inner, following, body.outputs[1 + counter].name),
            (inner, _Node("SequenceInsert", "list", row), body.outputs[1 + items].name),
            (scope, _Any((_Node("Less", 0, "count"), True)), loop.inputs[1]),
            (scope, 0, loop.inputs[2 + counter]),
            (scope, _Node("SequenceEmpty"), loop.inputs[2 + items]),
        ]
        if (found := _match_all(parts, holes)) and _counts_agree(scope, found):
            rows = _Node("Gather", "table", "ids")
            folded = _Node("Mul", rows, _Constant(lambda x: x.shape[1:] == (1,), "weights"))
            found = scope.match(_Any((folded, _weighted(rows, "weights"))), found["rows"], found)
            return (mode, {**found, "list": loop.outputs[items]}) if found else None
    return None


def _counts_agree(scope: _Scope, holes: Mapping[str, str]) -> bool:
    """For fixed sizes, the exporter works out the number of the last bag."""
    if "last" not in holes:
        return True
    last, count = (scope.maker(holes[name])[0] for name in ("last", "count"))
    if not (isinstance(last, np.ndarray) and isinstance(count, np.ndarray)):
        return False
    return last.dtype.kind == "i" and np.array_equal(last + 1, count)


def with_embedding_bags(body: Body) -> Body:
    scope, calls = _Scope(body), list(body.calls)
    for loop in (x for x in body.calls if x.operator == "Loop" and len(x.bodies) == 1):
        if found := _scripted(scope, loop):
            result = loop
        elif found := _exported(scope, loop):
            result, *others = [x for x in body.calls if set(x.reads) & set(loop.outputs)] or [loop]
            joins = _Node("ConcatFromSequence", "list")
            is_joined = scope.match(joins, result.outputs[0], found[1])
            if others or not is_joined or any(x.name in loop.outputs for x in body.outputs):
                continue
            calls.remove(loop)
        else:
            continue
        mode, holes = found
        inputs = tuple(holes.get(name, "") for name in _OPERANDS)
        attributes = {"mode": Attribute(mode, memoryview(mode.encode()))}
        bag = Call("lanewise.EmbeddingBag", 1, loop.name, inputs, result.outputs[:1], attributes)
        calls[calls.index(result)] = bag
    return body if calls == list(body.calls) else replace(body, calls=tuple(calls))
