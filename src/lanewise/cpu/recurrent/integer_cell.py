"""The cell of the integer LSTM."""

from dataclasses import dataclass
from typing import Any

from lanewise.cpu.recurrent.kernel import TimeStep, unmasked
from lanewise.graph.tensor import BOOL, F32, I32, I64
from lanewise.lang import Array, Lanes, Vec, clamp, convert, splat
from lanewise.lang.shuffles import part, repeat
from lanewise.ops.integer_lstm import Arithmetic


@dataclass(frozen=True)
class IntegerCell:
    weights: Any
    rules: Arithmetic
    #: Tables with an entry for every int16.
    sigmoid: Any
    tanh: Any
    squash: Any

    def advance(self, step: TimeStep) -> None:
        rules, units = self.rules, step.sequence.shape[1]
        for row, lanes, own in step.products(step.before, self.weights, units):
            sums = [
                _saturated(_rescaled(step.given(row, gate, units, lanes), rules.given[gate]))
                + _rescaled(own[gate], rules.own[gate])
                for gate in range(4)
            ]
            keep = _looked_up(self.sigmoid, sums[1], lanes)
            admit = 32767 - keep if rules.coupled else _looked_up(self.sigmoid, sums[0], lanes)
            kept = _shifted_down(keep * convert(step.cell[row, unmasked(lanes)], I32), 15)
            candidate = _looked_up(self.tanh, sums[2], lanes)
            added = _shifted_down(admit * candidate, 15 + rules.cell_bits)
            cell = clamp(kept + added, *rules.cell_limits)
            step.cell[row, unmasked(lanes)] = convert(cell, F32)
            shown = _looked_up(self.sigmoid, sums[3], lanes) * _looked_up(self.squash, cell, lanes)
            output = _rescaled(shown, rules.output) + rules.output_offset
            step.output(row, lanes, convert(clamp(output, *rules.output_limits), F32))


def _saturated(x: Vec) -> Vec:
    return clamp(x, -32768, 32767)


def _shifted_down(x: Vec, bits: int) -> Vec:
    """Rounds halves away from zero."""
    return x + ((1 << bits - 1) + (x >> 31)) >> bits if bits else x


def _rescaled(x: Vec, multiplier: tuple[int, int]) -> Vec:
    digits, exponent = multiplier
    wide = convert(convert(x, I32) << max(exponent, 0), I64)
    return _shifted_down(convert(wide * digits + (1 << 30) >> 31, I32), max(-exponent, 0))


def _looked_up(table: Array, x: Vec, lanes: Lanes) -> Vec:
    assert isinstance(lanes.count, int)
    # A gather takes its time for every lane, but one lane would be no vector.
    used = max(1 << (lanes.count - 1).bit_length(), 2)
    narrow = part(_saturated(x) + 32768, 0, used)
    return repeat(table.gather(narrow, splat(True, BOOL, used)), x.width)
