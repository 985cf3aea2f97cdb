"""Embedding bags: sums over lists of a table's rows. A resampling filter is one too."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.graph import Checks, NDArray, Op, Tensor
from lanewise.graph.tensor import F64
from lanewise.ops.indexing import Gather


@dataclass(frozen=True)
class Bags(Op):
    """`(x, ids, starts, stops[, weights])`: bag i combines the slices of `x` along `axis` that
    `ids[starts[i]:stops[i]]` name, each times its weight. A negative id counts from the end."""

    axis: int
    #: An empty bag is 0 for a sum, and −∞ for a maximum.
    kind: Literal["sum", "max"] = "sum"

    def infer(
        self, check: Checks, x: Tensor, ids: Tensor, starts: Tensor, stops: Tensor, *weights: Tensor
    ) -> Tensor:
        check.axis(self.axis, x)
        check.that(ids.rank == starts.rank == 1, "the ids and the bags' ends must be lists")
        (bags,) = check.same_shape(starts.shape, stops.shape, "the bags' starts and stops")
        for each in weights:
            check.same_shape(each.shape, ids.shape, "the weights and the ids")
        for each in (ids, starts, stops):
            check.same_type(each, kinds="i")
        shape = (*x.shape[: self.axis], bags, *x.shape[self.axis + 1 :])
        return Tensor(shape, check.same_type(x, *weights, kinds="f"))

    def reference(
        self, x: NDArray, ids: NDArray, starts: NDArray, stops: NDArray, *weights: NDArray
    ) -> NDArray:
        if np.any((starts < 0) | (stops > len(ids))):
            raise ArgumentError(f"a bag reaches outside the list of {len(ids)} ids")
        table = np.moveaxis(x, self.axis, -1)
        y = np.empty((*table.shape[:-1], len(starts)))
        for at, (start, stop) in enumerate(zip(starts, np.maximum(stops, 0), strict=True)):
            terms = Gather(x.ndim - 1, wraps=True).reference(table, ids[start:stop]).astype(F64)
            terms *= weights[0][start:stop] if weights else 1
            y[..., at] = terms.sum(-1) if self.kind == "sum" else terms.max(-1, initial=-np.inf)
        return np.moveaxis(y, -1, self.axis)
