"""Linear attention. A state's columns never meet, so a few stay in the cache for all tokens."""

import numpy as np

from lanewise.cpu.accumulators import Accumulators
from lanewise.cpu.blocks import block_vectors
from lanewise.cpu.elementwise.maps import copy
from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.graph import View
from lanewise.graph.backend import Tensors
from lanewise.graph.dims import ceil_div, is_fixed, product
from lanewise.graph.tensor import F32
from lanewise.lang import Array, Work, fma, kernel, target
from lanewise.lang.control import loop
from lanewise.ops.linear_attention import LinearAttention

#: The vectors of columns in an item.
_VECTORS = 4


@kernel
def attend_linearly(
    work: Work,
    q: Array,
    k: Array,
    v: Array,
    decay: Array,
    beta: Array | None,
    scale: Array,
    state: Array,
    y: Array,
) -> None:
    (*heads, group, tokens, depth), width = q.shape, v.shape[-1]
    assert isinstance(group, int)
    for *head, block in work.over(*heads, ceil_div(width, _VECTORS * target().lanes)):
        rows = state.at(*head)
        for columns in block_vectors(block, width, _VECTORS):
            for token in loop(tokens):
                key, factors = k.at(*head, token), decay.at(*head, token)
                update = [v[*head, token, lanes] for lanes in columns]
                if beta:
                    recalled = Accumulators.zeros(1, len(columns))
                    for row in loop(depth):
                        recalled.add_row(
                            0, key[row] * factors[row], [rows[row, x] for x in columns]
                        )
                    pairs = zip(update, recalled.values()[0], strict=True)
                    update = [(new - old) * beta[*head, token, 0] for new, old in pairs]
                sums = Accumulators.zeros(group, len(columns))
                for row in loop(depth):
                    line = [
                        fma(key[row], u, rows[row, lanes] * factors[row])
                        for lanes, u in zip(columns, update, strict=True)
                    ]
                    for lanes, value in zip(columns, line, strict=True):
                        rows[row, lanes] = value
                    sums.add_outer((q[*head, own, token, row] for own in range(group)), line)
                for own, values in enumerate(sums.values()):
                    for lanes, value in zip(columns, values, strict=True):
                        y[*head, own, token, lanes] = value * scale[()]


def _has_kernel(op: LinearAttention, inputs: Tensors, outputs: Tensors) -> bool:
    return inputs[0].dtype == F32 and is_fixed(inputs[0].shape[2:3]) and inputs[0].size != 0


@CPU.lowers(LinearAttention, when=_has_kernel)
def lower_linear(
    op: LinearAttention,
    plan: Plan,
    q: View,
    k: View,
    v: View,
    state: View,
    decay: View,
    beta: View | None = None,
    *,
    out: tuple[Output[View], ...],
) -> None:
    (y, after), lanes, width = (x.array for x in out), plan.target.lanes, v.shape[-1]
    copy(plan, state, after)
    launch = attend_linearly(
        q=q, k=k, v=v, decay=decay.broadcast_to(k.shape),
        beta=beta and beta.broadcast_to((*k.shape[:3], 1)),
        scale=View.of(np.array(op.scale, F32)), state=after, y=y,
    )  # fmt: skip
    items = product(k.shape[:2]) * ceil_div(width, _VECTORS * lanes)
    plan.run(launch, items=items, cycles=(q.size + 2 * k.size) * width // lanes)
