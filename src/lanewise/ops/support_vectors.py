"""What support vector machines need beyond matrix products."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lanewise.base import limits
from lanewise.graph import Checks, Dim, NDArray, Op, Tensor
from lanewise.graph.tensor import F64

#: LIBSVM's limits for pairwise coupling.
MOST_ROUNDS, SETTLED = 100, 0.005


@dataclass(frozen=True)
class SquaredDistances(Op):
    """`(x, vectors)`: from each row of x to each vector.

    It sums the differences' squares, since |x|² − 2x·v + |v|² loses the digits far from the origin.
    """

    def infer(self, check: Checks, x: Tensor, vectors: Tensor) -> Tensor:
        check.that(x.rank == vectors.rank == 2, f"{x.shape} and {vectors.shape} are not matrices")
        check.equal(x.shape[1], vectors.shape[1], "the features of the input and the vectors")
        return Tensor((x.shape[0], vectors.shape[0]), check.same_type(x, vectors, kinds="f"))

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return 3 * outputs[0].size * inputs[0].shape[1]

    def reference(self, x: NDArray, vectors: NDArray) -> NDArray:
        distances = np.empty((len(x), len(vectors)))
        for at, row in enumerate(x.astype(F64)):
            differences = vectors - row
            distances[at] = np.einsum("vf,vf->v", differences, differences)
        return distances


@dataclass(frozen=True)
class PairwiseCoupling(Op):
    """Each class's probability, from those of i against j for all pairs i < j in row order.

    This is the second method of Wu, Lin and Weng (2004). It stops where LIBSVM does, which is
    early enough to show in the third digit.
    """

    classes: int

    def infer(self, check: Checks, chances: Tensor) -> Tensor:
        check.that(chances.rank == 2, f"the shape {chances.shape} is not (rows, pairs)")
        pairs = self.classes * (self.classes - 1) // 2
        check.equal(chances.shape[1], pairs, "the columns and the pairs of classes")
        return Tensor((chances.shape[0], self.classes), check.same_type(chances, kinds="f"))

    def reference(self, chances: NDArray) -> NDArray:
        rows, k = len(chances), self.classes
        limits.require_tensor((rows, k, k), F64.itemsize)
        wins, (i, j) = np.zeros((rows, k, k)), np.triu_indices(k, 1)
        wins[:, i, j], wins[:, j, i] = chances, 1 - chances
        # The answer is the p of sum 1 with the least pᵀQp, where Qp is the same for every class.
        q = -wins * wins.swapaxes(1, 2)
        q[:, range(k), range(k)] = np.square(wins).sum(1)
        p = np.full((rows, k), 1 / k)

        def shortfalls() -> NDArray:
            qp = np.einsum("rij,rj->ri", q, p)
            return np.asarray((p * qp).sum(1, keepdims=True) - qp)

        for _ in range(MOST_ROUNDS):
            unsettled = ~(abs(shortfalls()).max(1) < SETTLED / k)
            if not unsettled.any():
                break
            for each in range(k):
                p[:, each] += np.where(unsettled, shortfalls()[:, each] / q[:, each, each], 0)
                p /= p.sum(1, keepdims=True)
        return p
