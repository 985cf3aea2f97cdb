"""The LSTM of 8-bit weights and outputs and a 16-bit cell, bit for bit as LiteRT computes it.

Its integers travel as float32, in which their sums of products are exact, so that it shares the
float layer's matmul and time loop.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lanewise.graph import Builder, NDArray, Quant, Tensor, constant
from lanewise.graph.tensor import F32, I8, I16, I64
from lanewise.ops.arithmetic import add, subtract
from lanewise.ops.casts import cast
from lanewise.ops.fixed_point import (
    ONE,
    multiplier_of,
    rescaled,
    saturated,
    shifted_down,
    sigmoid_table,
    tanh_table,
)
from lanewise.ops.recurrent import Extras, Recurrent, States, recurrent_layer

#: The step of a gate before its activation.
_GATE_SCALE = 2.0**-12


@dataclass(frozen=True)
class Arithmetic:
    """A multiplier is a 31-bit fraction and an exponent."""

    #: Each gate's multipliers, for the input's sum and for the recurrent one.
    given: tuple[tuple[int, int], ...]
    own: tuple[tuple[int, int], ...]
    output: tuple[int, int]
    output_offset: int
    output_limits: tuple[int, int]
    #: The cell's bits before the point.
    cell_bits: int
    cell_limits: tuple[int, int]
    #: Whether the input gate is 1 less the forget gate.
    coupled: bool


@dataclass(frozen=True, kw_only=True)
class IntegerLSTM(Recurrent):
    """As `LSTM`, on whole numbers. The output is less the zero point that its weights expect."""

    gate_count: ClassVar[int] = 4
    state_count: ClassVar[int] = 2

    arithmetic: Arithmetic

    name = "integer_lstm"

    def step(self, x: NDArray, weights: NDArray, states: States, extra: Extras) -> States:
        rules = self.arithmetic
        given, own = (np.split(v.astype(I64), 4, -1) for v in (x, states[0] @ weights.T))

        def gate(index: int, table: NDArray) -> NDArray:
            total = saturated(rescaled(given[index], rules.given[index]))
            total = saturated(total + rescaled(own[index], rules.own[index]))
            return np.asarray(table[total + ONE + 1])

        keep = gate(1, sigmoid_table())
        admit = ONE - keep if rules.coupled else gate(0, sigmoid_table())
        kept = shifted_down(keep * states[1].astype(I64), 15)
        added = shifted_down(admit * gate(2, tanh_table(3)), 15 + rules.cell_bits)
        cell = np.clip(kept + added, *rules.cell_limits)
        squashed = tanh_table(rules.cell_bits).take(cell + ONE + 1)
        output = rescaled(gate(3, sigmoid_table()) * squashed, rules.output)
        return [np.clip(output + rules.output_offset, *rules.output_limits), cell]


@dataclass(frozen=True)
class Scales:
    x: Quant
    #: One for each gate.
    input_weights: Sequence[float]
    weights: Sequence[float]
    #: How the output is read when it comes back as the state, and how it is made.
    state: Quant
    output: Quant
    cell: float


def integer_lstm(
    b: Builder,
    x: Tensor,
    input_weights: NDArray,
    weights: NDArray,
    bias: NDArray,
    states: Sequence[Tensor],
    scales: Scales,
    *,
    cell_clip: float = 0.0,
    coupled: bool = False,
) -> tuple[Tensor, ...] | None:
    """As `recurrent_layer`, with results of int8, int8 and int16.

    None if the scales are out of this arithmetic's range, or the sums might not be exact.
    """
    rules = _arithmetic(scales, cell_clip, coupled)
    b.check.that(input_weights.ndim == weights.ndim == 2, "the weights must be matrices")
    sums = (255 * abs(w.astype(I64)).sum(1).max(initial=0) for w in (input_weights, weights))
    if rules is None or max(sums) + abs(bias.astype(I64)).max(initial=0) >= 2**24:
        return None

    def centred(q: Tensor, quant: Quant) -> Tensor:
        return b.apply(subtract, cast(b, q, F32), np.array(quant.zero_point, F32))

    first = centred(states[0], scales.state), cast(b, states[1], F32)
    given, own, offsets = (constant(array, F32) for array in (input_weights, weights, bias))
    *outputs, cell = recurrent_layer(
        b, IntegerLSTM(arithmetic=rules), centred(x, scales.x), given, own, offsets, first
    )
    zero_point = np.array(scales.state.zero_point, F32)
    return *(cast(b, b.apply(add, y, zero_point), I8) for y in outputs), cast(b, cell, I16)


def _arithmetic(scales: Scales, cell_clip: float, coupled: bool) -> Arithmetic | None:
    quants = (scales.x, scales.state, scales.output)
    steps = np.hstack(
        [*(x.scale for x in quants), scales.input_weights, scales.weights, scales.cell]
    )
    is_moderate = np.all((steps > 2.0**-29) & (steps < 2.0**29)) and abs(cell_clip) < 2.0**29
    if not is_moderate or any(x.axis is not None for x in quants):
        return None

    def multipliers(of_weights: Sequence[float], quant: Quant) -> tuple[tuple[int, int], ...]:
        products = np.array(of_weights, F32) * np.array(quant.scale, F32)
        return tuple(multiplier_of(float(product) / _GATE_SCALE) for product in products)

    state_zero, output_zero = (np.array(q.zero_point).item() for q in (scales.state, scales.output))
    limit = min(int(np.float32(cell_clip) / np.float32(scales.cell)), ONE)
    rules = Arithmetic(
        given=multipliers(scales.input_weights, scales.x),
        own=multipliers(scales.weights, scales.state),
        output=multiplier_of(float(2.0**-30 / np.array(scales.output.scale, F32))),
        output_offset=output_zero - state_zero,
        output_limits=(-128 - state_zero, 127 - state_zero),
        cell_bits=15 + round(math.log2(scales.cell)),
        cell_limits=(-limit, limit) if limit > 0 else (-ONE - 1, ONE),
        coupled=coupled,
    )
    exponents = [exponent for _, exponent in (*rules.given, *rules.own, rules.output)]
    is_in_range = 0 <= rules.cell_bits <= 6 and -31 <= min(exponents) <= max(exponents) <= 6
    return rules if is_in_range else None
