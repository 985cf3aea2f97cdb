"""Products with a low-bit matrix, and look-ups of its rows. The matrix stays as small as it is."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lanewise.graph import Checks, Dim, NDArray, Op, Tensor
from lanewise.graph.tensor import F32
from lanewise.ops.encodings import Encoding
from lanewise.ops.indexing import Gather, Indexing


@dataclass(frozen=True)
class LowBitMatMul(Op):
    """`(x, *parts)`: (…, rows, depth) by the transpose of the matrix that the parts encode."""

    encoding: Encoding
    #: Whether a kernel may round `x` to int8, with a scale for each 32 numbers or fewer.
    may_round: bool = False

    name = "narrow_matmul"

    def infer(self, check: Checks, x: Tensor, *parts: Tensor) -> Tensor:
        check.that(x.rank >= 2, f"the shape {x.shape} is not that of a matrix")
        depth = self.encoding.depth(check, *parts)
        check.equal(x.shape[-1], depth, "the depths of the input and the weights")
        return Tensor((*x.shape[:-1], parts[0].shape[0]), check.same_type(x, kinds="f"))

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return 2 * outputs[0].size * inputs[0].shape[-1]

    def reference(self, x: NDArray, *parts: NDArray) -> NDArray:
        return np.asarray(x @ self.encoding.real(*parts).T)


@dataclass(frozen=True)
class LowBitRows(Indexing):
    """`(indices, *parts)`: those rows of the matrix that the parts encode, in float32."""

    encoding: Encoding
    #: Whether a negative index counts from the end.
    wraps: bool = False

    def infer(self, check: Checks, indices: Tensor, *parts: Tensor) -> Tensor:
        check.same_type(indices, kinds="iu")
        return Tensor((*indices.shape, self.encoding.depth(check, *parts)), F32)

    def reference(self, indices: NDArray, *parts: NDArray) -> NDArray:
        rows = Gather(0, wraps=self.wraps).reference(np.arange(len(parts[0])), indices)
        # With the first row added, there is one to decode even if none is asked for.
        real = self.encoding.real(*(part[np.append(rows, 0)] for part in parts))
        return real[:-1].reshape(*rows.shape, real.shape[1])
