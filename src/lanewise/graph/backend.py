"""A back end: the operators that it has kernels for, and how each is lowered to them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from lanewise.graph.nodes import Node, Op
from lanewise.graph.tensor import F16, F32, F64, Tensor

Tensors: TypeAlias = Sequence[Tensor]
Function = TypeVar("Function", bound=Callable[..., None])


def always(op: Op, inputs: Tensors, outputs: Tensors) -> bool:
    return True


def on_floats(op: Op, inputs: Tensors, outputs: Tensors) -> bool:
    return all(x.dtype in (F16, F32) for x in (*inputs, *outputs))


def on_numbers(op: Op, inputs: Tensors, outputs: Tensors) -> bool:
    return all(x.dtype.kind in "biu" or x.dtype in (F16, F32, F64) for x in (*inputs, *outputs))


@dataclass(frozen=True)
class Lowering:
    #: `(op, plan, *operands, out)`: adds the steps. The back end says what those are.
    lower: Callable[..., None]
    #: Whether these types and shapes have a kernel.
    when: Callable[[Any, Tensors, Tensors], bool] = on_floats
    #: Whether elementwise steps can run on each result before it is stored.
    takes_epilogue: bool = False
    #: Whether an operand of those steps may then have a shorter last axis, which goes on as zeros.
    takes_short_operands: Callable[[Any], bool] = lambda op: False
    #: `(op, *inputs)`: for images, the window of each operand's rows that a row of the result
    #: reads, with None for all. It is None itself unless the result can be made row by row.
    row_windows: Callable[..., Sequence[Any] | None] = lambda op, *inputs: None


class Backend:
    def __init__(self) -> None:
        self._lowerings: dict[type, Lowering] = {}

    def lowers(self, *kinds: type, **traits: Any) -> Callable[[Function], Function]:
        """Registers a function for these operators and their subclasses. `traits` are the other
        fields of `Lowering`."""

        def register(lower: Function) -> Function:
            self._lowerings.update(dict.fromkeys(kinds, Lowering(lower, **traits)))
            return lower

        return register

    def __getitem__(self, op: Op) -> Lowering:
        return next(self._lowerings[x] for x in type(op).__mro__ if x in self._lowerings)

    def knows(self, kind: type) -> bool:
        return not self._lowerings.keys().isdisjoint(kind.__mro__)

    def has_kernel(self, node: Node) -> bool:
        is_known = self.knows(type(node.op))
        return is_known and self[node.op].when(node.op, node.inputs, node.outputs)
