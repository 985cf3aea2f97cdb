"""Finding numbers or strings in a table."""

from dataclasses import dataclass

import numpy as np

from lanewise.graph import Checks, NDArray, Op, Tensor
from lanewise.graph.tensor import I64


@dataclass(frozen=True)
class Find(Op):
    """`(x, keys)`: the index of each element among the keys, or else their number.

    The keys are distinct and in rising order. NaN is the last, and equals itself.
    """

    def infer(self, check: Checks, x: Tensor, keys: Tensor) -> Tensor:
        check.same_type(x, keys)
        check.that(keys.rank == 1, f"the keys must be a list, but have the shape {keys.shape}")
        check.at_least(keys.size, 1, "the number of keys")
        return Tensor(x.shape, I64)

    def reference(self, x: NDArray, keys: NDArray) -> NDArray:
        places = np.minimum(np.searchsorted(keys, x), len(keys) - 1)
        found = keys[places]
        return np.where((found == x) | ((found != found) & (x != x)), places, len(keys))
