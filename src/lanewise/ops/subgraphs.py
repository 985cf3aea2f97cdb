"""Builds branches and loops from functions, whose bodies use outer tensors freely."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lanewise.base import limits
from lanewise.base.errors import ArgumentError, Error, LimitError, ModelError
from lanewise.graph import (
    Builder,
    Checks,
    Graph,
    Node,
    Shape,
    Tensor,
    constant,
)
from lanewise.graph.checks import depends_on_data
from lanewise.graph.dims import OpenSizeError, is_fixed, larger, symbol, symbols_in
from lanewise.graph.tensor import BOOL, I64
from lanewise.ops.control import Body, Failure, If, While, endless
from lanewise.ops.movement import Concat
from lanewise.ops.shapes import reshape, stack

#: A graph holds no more trips than this of a loop that is written out.
_MOST_UNROLLED_TRIPS = 1024


def branch(
    b: Builder,
    condition: Tensor,
    then: Callable[[Builder], Sequence[Tensor]],
    otherwise: Callable[[Builder], Sequence[Tensor]],
) -> Sequence[Tensor]:
    """Each function builds its arm with the builder that it is given. For a constant condition
    only one is called, and with `b`."""
    condition = _scalar(b, condition, "b")
    if condition.data is not None:
        return then(b) if condition.data else otherwise(b)
    arms = _arms(b, then, otherwise)
    ranks = [[x.rank for x in arm.outputs] for arm in arms]
    if ranks[0] != ranks[1]:
        raise OpenSizeError(f"a branch's results have ranks {ranks[0]} in one arm and {ranks[1]}")
    bodies, operands, sizes = _closed(b, arms, frozenset())
    return b.apply_all(If(bodies, sizes), condition, *operands)


def _arms(b: Builder, *builds: Callable[[Builder], Sequence[Tensor]]) -> list[Graph]:
    """An arm may not suit the shapes at hand, which is an error only once it is taken."""
    built: list[Graph | Error] = []
    for build in builds:
        inner = _inner_builder(b)
        try:
            built.append(inner.finish((), build(inner)))
        except LimitError:
            raise
        except (ArgumentError, ModelError) as error:
            built.append(error)
    sound = [arm for arm in built if isinstance(arm, Graph)]
    if not sound:
        assert isinstance(built[0], Error)
        raise built[0]
    b.check.that(len({len(x.outputs) for x in sound}) == 1, "the arms must give as many results")
    return [x if isinstance(x, Graph) else _failing(x, sound[0]) for x in built]


def _failing(error: Error, like: Graph) -> Graph:
    shapes = (x.shape if is_fixed(x.shape) else (0,) * x.rank for x in like.outputs)
    results = tuple(Tensor(shape, x.dtype) for shape, x in zip(shapes, like.outputs, strict=True))
    return Graph((), results, (Node(Failure(str(error), results), (), results),))


class Trip(NamedTuple):
    """What one trip through a loop gives."""

    #: Tensors, or in a loop that is unrolled, anything.
    carried: Sequence[Any]
    #: Whether to go on. None means yes.
    condition: Tensor | None = None
    #: Values to be stacked along a new first axis.
    stacked: Sequence[Tensor] = ()


def repeat(
    b: Builder,
    body: Callable[[Builder, Tensor, Sequence[Tensor]], Trip],
    carried: Sequence[Tensor],
    *,
    condition: Tensor | None = None,
    limit: Tensor | None = None,
) -> Sequence[Tensor]:
    """A loop of at most `limit` trips, while its condition holds: the last carried values, then
    the stacked ones. `body(builder, trip number, carried)` is called again, with open sizes, if it
    turns out to change a carried shape."""
    if b.is_eager:
        return unroll(b, body, carried, condition=condition, limit=limit)
    condition = _scalar(b, condition or constant(True), "b")
    bounded = limit is not None
    limit = _scalar(b, limit or constant(np.iinfo(I64).max, I64), "iu")
    graph, changing = _settled_body(b, body, carried)
    (closed,), operands, sizes = _closed(b, [graph], changing)
    counted = bounded and all(x.data is not None and x.data for x in (condition, graph.outputs[0]))
    trips = larger(limit.value.item(), 0) if counted and limit.value is not None else None
    if isinstance(trips, int):
        limits.require("loop_trips", trips, "a loop has {} trips")
    outer = symbols_in(sizes)
    empty_shapes = tuple(
        tuple(dim if symbols_in(dim) <= outer else 0 for dim in x.shape)
        for x in graph.outputs[1 + len(carried) :]
    )
    growing = tuple(at for at in range(len(carried)) if _only_grows(graph, 1 + at, changing))
    op = While((closed,), sizes, len(carried), trips, empty_shapes, growing)
    return b.apply_all(op, limit, condition, *carried, *operands)


def _only_grows(body: Graph, at: int, changing: frozenset[str]) -> bool:
    """Whether all that the body does with a carried value, or its length, is to append to it."""
    before, after = body.inputs[at], body.outputs[at]
    join = next((x for x in body.nodes if x.outputs == (after,) and x.op == Concat(0)), None)
    if join is None or join.inputs[0] is not before or before in join.inputs[1:]:
        return False
    others = Graph((), (*body.outputs[:at], *body.outputs[at + 1 :], *join.inputs[1:]), ())
    mentioned = others.symbols.union(
        symbols_in(body.requirements), *(x.symbols for x in body.nodes if x is not join)
    )
    length = symbols_in(before.shape[:1])
    return bool(length & changing) and not length & mentioned


def unroll(
    b: Builder,
    body: Callable[[Builder, Tensor, Sequence[Any]], Trip],
    carried: Sequence[Any],
    *,
    condition: Tensor | None = None,
    limit: Tensor | None = None,
) -> list[Any]:
    """As `repeat`, with each trip written out. If there is no trip, nothing is stacked."""
    most = _number(_scalar(b, limit, "iu")) if limit else math.inf
    if most > _MOST_UNROLLED_TRIPS and not b.is_eager:
        raise OpenSizeError("the loop has too many trips to be written out")
    rows: list[Sequence[Tensor]] = []
    unknowns = len(b.check.unknowns)
    while len(rows) < most and (condition is None or _number(_scalar(b, condition, "b"))):
        if len(rows) >= limits.current().loop_trips:
            raise LimitError(endless())
        carried, condition, row = body(b, constant(len(rows), I64), carried)
        rows.append(row)
        if len(b.check.unknowns) > unknowns:
            raise OpenSizeError("each trip would need stages of its own")
    return [*carried, *(stack(b, parts, 0) for parts in zip(*rows, strict=True))]


def _number(x: Tensor) -> int:
    if x.value is None:
        raise OpenSizeError("the number of trips depends on data")
    return int(x.value.item())


def _settled_body(
    b: Builder, body: Callable[[Builder, Tensor, Sequence[Tensor]], Trip], carried: Sequence[Tensor]
) -> tuple[Graph, frozenset[str]]:
    """The body's graph, and the symbols in it that stand for sizes which change between trips."""
    shapes = [list(x.shape) for x in carried]
    changing = Checks()
    while True:
        inner, index = _inner_builder(b), Tensor((), I64)
        before = [Tensor(tuple(shape), x.dtype) for shape, x in zip(shapes, carried, strict=True)]
        trip = body(inner, index, before)
        known = len(changing.unknowns)
        b.check.that(len(trip.carried) == len(before), f"a loop must carry {len(before)} values")
        for shape, old, new in zip(shapes, before, trip.carried, strict=True):
            b.check.same_type(old, new)
            if old.rank != new.rank:
                raise OpenSizeError(f"a loop changes a value's rank: {old.shape} to {new.shape}")
            for axis, dim in enumerate(old.shape):
                if dim != new.shape[axis] and repr(dim) not in changing.unknowns:
                    shape[axis] = changing.unknown()
        if len(changing.unknowns) == known:
            goes_on = _scalar(inner, trip.condition or constant(True), "b")
            graph = inner.finish((index, *before), (goes_on, *trip.carried, *trip.stacked))
            return graph, frozenset(changing.unknowns)


def _closed(
    b: Builder, graphs: Sequence[Graph], own_symbols: frozenset[str]
) -> tuple[tuple[Body, ...], list[Tensor], Shape]:
    """Bodies whose inputs include what the graphs use from outside, and those tensors and sizes."""
    outer: dict[Tensor, None] = {}
    names: set[str] = set()
    for graph in graphs:
        made = {*graph.inputs, *(x for node in graph.nodes for x in node.outputs)}
        used = [*(x for node in graph.nodes for x in node.inputs), *graph.outputs]
        outer.update((x, None) for x in used if x not in made and x.value is None)
        ends = [*graph.inputs, *graph.outputs]
        held = [tuple(x.value.flat) for x in ends if x.holds_sizes and x.value is not None]
        mentioned = symbols_in((*(x.shape for x in ends), *held, graph.requirements))
        mentioned = mentioned.union(*(node.symbols for node in graph.nodes))
        names |= mentioned.difference(own_symbols, *(node.unknowns for node in graph.nodes))
    sizes = tuple(map(symbol, sorted(names)))
    empties = tuple(Tensor((size, 0), BOOL) for size in sizes)
    bodies = tuple(
        Body(replace(_hoisted(b, x), inputs=(*empties, *x.inputs, *outer))) for x in graphs
    )
    return bodies, list(outer), sizes


def _hoisted(b: Builder, graph: Graph) -> Graph:
    """Moves assumptions about the model's input sizes outside, where sizes that break one get
    another graph, and the body may run without checks."""
    kept = []
    for requirement in graph.requirements:
        if depends_on_data(requirement.excess):
            kept.append(requirement)
        else:
            b.check.note(requirement)
    return replace(graph, requirements=tuple(kept))


def _inner_builder(b: Builder) -> Builder:
    inner = type(b)()
    inner.origin = b.origin
    return inner


def _scalar(b: Builder, x: Tensor, kinds: str) -> Tensor:
    b.check.same_type(x, kinds=kinds)
    return reshape(b, x, ())
