"""Branches and loops: operators that hold graphs. `ops.subgraphs` builds them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NoReturn

import numpy as np

from lanewise.base import limits
from lanewise.base.errors import ArgumentError, LimitError
from lanewise.graph import (
    Checks,
    Dim,
    Graph,
    NDArray,
    Op,
    Shape,
    Tensor,
)
from lanewise.graph.checks import SizeError
from lanewise.graph.dims import fixed, symbols_in
from lanewise.graph.interpreter import interpret
from lanewise.graph.tensor import BOOL, I64


def endless() -> str:
    return f"the loop has not ended, and is {limits.past('loop_trips')}"


class Body:
    """A graph inside an operator. It is no dataclass, so that walks over attributes stay outside.

    Its first inputs are empty tensors that only tell it the outer graph's open sizes.
    """

    def __init__(
        self,
        graph: Graph,
        *,
        optimised: Graph | None = None,
        run: Callable[[Sequence[NDArray]], Sequence[NDArray]] | None = None,
    ) -> None:
        self.graph = graph
        self.optimised = optimised
        self._run = run or partial(interpret, graph)

    def __call__(self, operands: Sequence[NDArray], sizes: Shape) -> Sequence[NDArray]:
        return self._run([*(np.empty((size, 0), BOOL) for size in fixed(sizes)), *operands])


@dataclass(frozen=True)
class ControlFlow(Op):
    bodies: tuple[Body, ...]
    #: The outer graph's open sizes that the bodies use.
    sizes: Shape

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return 0

    @property
    def is_fallback(self) -> bool:
        return any(node.op.is_fallback for body in self.bodies for node in body.graph.nodes)

    def shared_shape(self, check: Checks, *shapes: Shape) -> Shape:
        """The sizes on which all agree and which mean something outside. The rest are unknown."""
        outer = symbols_in(self.sizes)
        return tuple(
            dims[0] if len(set(dims)) == 1 and symbols_in(dims) <= outer else check.unknown()
            for dims in zip(*shapes, strict=True)
        )


@dataclass(frozen=True)
class If(ControlFlow):
    """`(condition, *operands)`: the first body's results if it holds, else the second's."""

    def infer(self, check: Checks, condition: Tensor, *operands: Tensor) -> list[Tensor]:
        pairs = zip(*(body.graph.outputs for body in self.bodies), strict=True)
        return [
            Tensor(self.shared_shape(check, a.shape, b.shape), check.same_type(a, b))
            for a, b in pairs
        ]

    def reference(self, condition: NDArray, *operands: NDArray) -> Sequence[NDArray]:
        return self.bodies[0 if condition else 1](operands, self.sizes)


@dataclass(frozen=True)
class While(ControlFlow):
    """`(limit, condition, *carried, *others)`: the last carried values, then the stacked ones.

    The body takes `(trip, *carried, *others)` and gives `(condition, *carried, *to stack)`.
    """

    folds_when_built: ClassVar[bool] = False

    carried: int
    #: The number of trips, if it does not depend on data.
    trips: Dim | None = None
    #: The shape of each stacked value when there is no trip.
    empty_shapes: tuple[Shape, ...] = ()
    #: The carried values to which a trip only appends. The body is given them without their rows,
    #: and the parts are joined once, where copying all on each trip would take quadratic time.
    growing: tuple[int, ...] = ()

    def infer(self, check: Checks, *inputs: Tensor) -> list[Tensor]:
        graph = self.bodies[0].graph
        carried = graph.inputs[len(self.sizes) + 1 :][: self.carried]
        stacked = graph.outputs[1 + self.carried :]
        results = [Tensor(self.shared_shape(check, x.shape), x.dtype) for x in carried]
        if stacked:
            trips = check.unknown() if self.trips is None else self.trips
            results += [
                Tensor((trips, *self.shared_shape(check, x.shape)), x.dtype) for x in stacked
            ]
        return results

    def reference(self, limit: NDArray, condition: NDArray, *operands: NDArray) -> list[NDArray]:
        carried, others = operands[: self.carried], operands[self.carried :]
        stacks: list[list[NDArray]] = [[] for _ in self.empty_shapes]
        parts = {at: [carried[at]] for at in self.growing}
        trip = 0
        while condition and trip < limit:
            if trip >= limits.current().loop_trips:
                raise LimitError(endless())
            index = np.array(trip, I64)
            carried = tuple(x[:0] if at in parts else x for at, x in enumerate(carried))
            condition, *results = self.bodies[0]((index, *carried, *others), self.sizes)
            carried = tuple(results[: self.carried])
            for at, earlier in parts.items():
                earlier.append(carried[at])
            for stack, value in zip(stacks, results[self.carried :], strict=True):
                if stack and value.shape != stack[0].shape:
                    raise ArgumentError(f"can't stack shapes {stack[0].shape} and {value.shape}")
                stack.append(value)
            trip += 1
        pairs = zip(stacks, self.empty_shapes, strict=True)
        stacked = [np.stack(x) if x else np.empty((0, *fixed(shape))) for x, shape in pairs]
        last = (np.concatenate(parts[at]) if at in parts else x for at, x in enumerate(carried))
        return [*last, *stacked]


@dataclass(frozen=True)
class Failure(Op):
    """Stands for an arm that could not be built for the shapes that were assumed."""

    folds_when_built: ClassVar[bool] = False

    message: str
    results: tuple[Tensor, ...]

    def infer(self, check: Checks) -> Sequence[Tensor]:
        return self.results

    def reference(self) -> NoReturn:
        raise SizeError(self.message)
