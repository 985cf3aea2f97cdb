"""Products with a low-bit matrix, and look-ups of its rows. The matrix stays as small as it is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lanewise.graph import Builder, Checks, Dim, NDArray, Op, Tensor
from lanewise.graph.dims import fixed
from lanewise.graph.tensor import F32
from lanewise.ops.casts import Dequantize
from lanewise.ops.encodings import Encoding, Packed, encoded
from lanewise.ops.indexing import Gather, Indexing
from lanewise.ops.shapes import unmoved

#: Kernels take blocks of weights that are a multiple of this.
SMALLEST_BLOCK = 16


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
class ExpertMatMul(Op):
    """`(x, picks, *parts)`: for each of a token's picks, its row by the matrix of that expert.

    `picks` is (tokens, k), and x is (tokens, k or 1, depth). The parts encode one expert's
    transposed matrix after the other.
    """

    encoding: Encoding
    experts: int
    #: As for `LowBitMatMul`.
    may_round: bool = False

    def infer(self, check: Checks, x: Tensor, picks: Tensor, *parts: Tensor) -> Tensor:
        check.same_type(picks, kinds="iu")
        check.that((x.rank, picks.rank) == (3, 2), f"{x.shape} and picks {picks.shape} do not fit")
        check.same_shape(check.broadcast(x.shape[:2], picks.shape), picks.shape, "rows and picks")
        y = LowBitMatMul(self.encoding).infer(check, x, *parts)
        return Tensor((*picks.shape, y.shape[2] // self.experts), y.dtype)

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return 2 * outputs[0].size * inputs[0].shape[-1]

    def reference(self, x: NDArray, picks: NDArray, *parts: NDArray) -> NDArray:
        picks = Gather(0).reference(np.arange(self.experts), picks)
        rows, count = np.broadcast_to(x, (*picks.shape, x.shape[2])), len(parts[0]) // self.experts
        y = np.zeros((*picks.shape, count))
        for expert in np.unique(picks):
            own = (part[expert * count : (expert + 1) * count] for part in parts)
            y[picks == expert] = rows[picks == expert] @ self.encoding.real(*own).T
        return y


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


def quantised_weights(b: Builder, weights: Tensor) -> tuple[Packed, list[NDArray]] | None:
    """The encoding and parts of a (depth, columns) matrix, if it is dequantised from constants
    with parameters for each column or each block of one."""
    source, view = unmoved(b, weights)
    node = b.producer(source)
    if not (view and node and isinstance(node.op, Dequantize)):
        return None
    operands = [x.data for x in node.inputs if x.data is not None]
    if weights.rank != 2 or weights.size == 0 or len(operands) < 3 or operands[0].itemsize > 1:
        return None

    # The dequantised tensor's first axes make one side of the matrix, and its others the other.
    shape, (depth, columns) = fixed(source.shape), fixed(weights.shape)
    sizes = [math.prod(shape[:axis]) for axis in range(len(shape))]
    if (first := depth if view.is_dense else columns) not in sizes:
        return None
    cut = sizes.index(first) if view.is_dense else 0
    order = [*range(cut, len(shape)), *range(cut)]
    q, *parameters = (np.broadcast_to(x, shape).transpose(order) for x in operands)
    size = 1
    while size < depth and all(x.strides[-1] == 0 or x.shape[-1] == 1 for x in parameters):
        size *= parameters[0].shape[-1]
        parameters = [x[..., 0] for x in parameters]
    if size % SMALLEST_BLOCK:
        return None
    return encoded(q.reshape(columns, -1, size), *(x.reshape(columns, -1) for x in parameters))
