"""The native pass behind `split_v`'s copies. In a graph, a split is only addressing."""

from dataclasses import dataclass
from typing import NoReturn

from lanewise.graph import Checks, NDArray, Op, Tensor
from lanewise.graph.tensor import U8


@dataclass(frozen=True)
class CopyParts(Op):
    """`(bytes, edges, addresses)`, as `split_rows` takes them. The caller vouches for the last two,
    so no model may hold this. Its result means nothing, but keeps it in its graph."""

    def infer(self, check: Checks, *inputs: Tensor) -> Tensor:
        return Tensor((), U8)

    def reference(self, *operands: NDArray) -> NoReturn:
        raise NotImplementedError("NumPy can't write to addresses")
