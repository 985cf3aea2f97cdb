"""Linear attention: a recurrence on a matrix, with a decay and the delta rule."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lanewise.graph import Checks, Dim, NDArray, Op, Tensor
from lanewise.graph.tensor import F64


@dataclass(frozen=True)
class LinearAttention(Op):
    """`(q, k, v, state, decay, beta?)`: each token's results, and the last state.

    A token makes the state S into decay · S + k uᵀ, and gives scale · qᵀ S. Its u is v, or with the
    delta rule beta · (v − kᵀ (decay · S)).

    k is (batch, heads, tokens, depth), v is (batch, heads, tokens, width), q has an axis after the
    heads for the queries that share one, and the state is (batch, heads, depth, width). The decay
    broadcasts to k, and beta to one column of it.
    """

    scale: float

    def infer(
        self, check: Checks, q: Tensor, k: Tensor, v: Tensor, state: Tensor, *factors: Tensor
    ) -> tuple[Tensor, Tensor]:
        check.that((q.rank, k.rank, v.rank) == (5, 4, 4), "the operands must have heads")
        check.same_shape((*q.shape[:2], *q.shape[3:]), k.shape, "the queries and the keys")
        check.same_shape(k.shape[:3], v.shape[:3], "the keys and the values")
        check.same_shape(state.shape, (*k.shape[:2], k.shape[3], v.shape[3]), "the state and k vᵀ")
        for factor, shape in zip(factors, (k.shape, (*k.shape[:3], 1)), strict=False):
            check.same_shape(check.broadcast(factor.shape, shape), shape, "a gate and the keys")
        dtype = check.same_type(q, k, v, state, *factors, kinds="f")
        return Tensor((*q.shape[:4], v.shape[3]), dtype), Tensor(state.shape, dtype)

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        q, k, v = inputs[:3]
        return (2 * q.size + 6 * k.size) * v.shape[3]

    def reference(
        self, q: NDArray, k: NDArray, v: NDArray, state: NDArray, decay: NDArray, *beta: NDArray
    ) -> tuple[NDArray, NDArray]:
        y, state = np.zeros((*q.shape[:4], v.shape[3])), state.astype(F64)
        for token in range(k.shape[2]):
            key, update = k[:, :, token, :, None], v[:, :, token, None].astype(F64)
            state = state * np.broadcast_to(decay, k.shape)[:, :, token, :, None]
            for rate in beta:
                error = update - key.swapaxes(2, 3) @ state
                update = error * np.broadcast_to(rate, (*k.shape[:3], 1))[:, :, token, None]
            state = state + key * update
            y[:, :, :, token] = self.scale * (q[:, :, :, token] @ state)
        return y, state
