"""Operators, nodes and graphs."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from lanewise.base.lazy import cached_property
from lanewise.graph.checks import Requirement
from lanewise.graph.dims import Dim, OpenSizeError, symbols_in
from lanewise.graph.tensor import NDArray, Tensor
from lanewise.graph.views import View


class Op(ABC):
    """What a node computes. Each operator is a frozen dataclass of its attributes.

    Operands are positional, and optional ones come last. The two methods that take them are
    declared loosely here so that each operator can name its own.
    """

    #: False keeps a node with constant operands in the graph, for a pass to find or because it
    #: gives another result on every run.
    folds_when_built: ClassVar[bool] = True
    #: Whether the result is made of its operands, which are then best made in place.
    assembles: ClassVar[bool] = False

    @property
    def is_update(self) -> bool:
        """Whether the result is the first operand with a part replaced, so that it may be made in
        that operand's memory."""
        return False

    @property
    def name(self) -> str:
        return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(self).__name__).lower()

    @property
    def is_fallback(self) -> bool:
        """Whether any of its work is left to `onnx.reference`."""
        return False

    @abstractmethod
    def infer(self, *args: Any, **kwargs: Any) -> Tensor | Sequence[Tensor]:
        """`(check, *tensors)`: checks the operands, and gives each result's shape and type."""

    @abstractmethod
    def reference(self, *args: Any, **kwargs: Any) -> NDArray | Sequence[NDArray]:
        """`(*arrays)`: the definition, in float64 or exact integers, sharing no code with a kernel.

        Several results are a tuple or list. The caller rounds each to its tensor's type.
        """

    def on_sizes(self, *operands: NDArray) -> NDArray | Sequence[NDArray]:
        """The result for object arrays of dimensions, with which shape arithmetic folds away."""
        raise OpenSizeError(f"{self.name} does not compute on open sizes")

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        """The arithmetic in one run, with a multiply-add as two."""
        return outputs[0].size

    def transposed(self, order: tuple[int, ...]) -> Op | None:
        """What does this work on operands that have been transposed by `order`, and gives the
        result transposed likewise. None makes a transpose stop at this operator."""
        return None

    def alias(self, *inputs: View) -> View | None:
        """The result as a view of an operand, if no step is needed to make it."""
        return None

    def place(self, out: View, *inputs: Tensor) -> Sequence[View | None]:
        """For each operand, where it could be made so that it needs no copy to be part of `out`."""
        return [None] * len(inputs)

    if TYPE_CHECKING:
        __dataclass_fields__: ClassVar[dict[str, Any]]


def as_sequence(results: Any) -> Sequence[Any]:
    return results if isinstance(results, tuple | list) else (results,)


@dataclass(frozen=True, eq=False)
class Node:
    op: Op
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    #: The file's operators that this node stands for, for messages and profiles.
    origin: tuple[str, ...] = ()
    #: Symbols in the outputs' shapes that are known only once this node has run.
    unknowns: tuple[str, ...] = ()

    @property
    def output(self) -> Tensor:
        (only,) = self.outputs
        return only

    @cached_property
    def symbols(self) -> frozenset[str]:
        """The open sizes that the node mentions."""
        tensors = self.inputs + self.outputs
        return self.op_symbols.union(*map(_symbols_of, tensors))

    @cached_property
    def op_symbols(self) -> frozenset[str]:
        return symbols_in(self.op)


def run_reference(op: Op, operands: Sequence[NDArray], outputs: Sequence[Tensor]) -> list[NDArray]:
    """The results of `op`'s definition, rounded to the types of `outputs`."""
    with np.errstate(all="ignore"):
        results = as_sequence(op.reference(*operands))
        return [np.asarray(r, t.dtype) for r, t in zip(results, outputs, strict=True)]


@dataclass(frozen=True, eq=False)
class State:
    """A value that a model keeps between runs: each run reads `before` and leaves `after`."""

    before: Tensor
    after: Tensor
    initial: NDArray
    #: Which variable it is, the same in all the graphs of a model and in every process.
    key: Hashable


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order in which they can run. Names belong to the model, not to its graph."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    requirements: tuple[Requirement, ...] = ()
    states: tuple[State, ...] = ()

    @property
    def results(self) -> tuple[Tensor, ...]:
        """Everything that outlives a run."""
        return self.outputs + tuple(state.after for state in self.states)

    @cached_property
    def reader_counts(self) -> Counter[Tensor]:
        """How many nodes read each tensor. Being a result counts as one more."""
        counts = Counter(tensor for node in self.nodes for tensor in set(node.inputs))
        counts.update(set(self.results))
        return counts

    @property
    def symbols(self) -> frozenset[str]:
        """The open sizes that the nodes and results mention."""
        mentioned = (*(node.symbols for node in self.nodes), *map(_symbols_of, self.results))
        return frozenset().union(*mentioned)

    def pruned(self) -> Graph:
        """Without the nodes that no result depends on, for its data or for a size.

        Shapes are right only where the guesses hold, so the sizes of a guess are always found.
        Any other requirement only guards the nodes that mention its sizes, and goes with them.
        """
        unknowns = {name for node in self.nodes for name in node.unknowns}
        needed = set(self.results)
        guessed = (x.excess.symbols for x in self.requirements if x.is_guess)
        sizes = set[str]().union(*map(_symbols_of, needed), *guessed)
        kept = []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs) or sizes.intersection(node.unknowns):
                kept.append(node)
                needed.update(node.inputs)
                if unknowns:
                    sizes |= node.symbols
        lost = unknowns.difference(*(node.unknowns for node in kept))
        requirements = tuple(r for r in self.requirements if not r.excess.symbols & lost)
        return replace(self, nodes=tuple(kept[::-1]), requirements=requirements)


def _symbols_of(tensor: Tensor) -> frozenset[str]:
    held = tuple(tensor.value.flat) if tensor.holds_sizes and tensor.value is not None else ()
    return symbols_in(tensor.shape + held)
