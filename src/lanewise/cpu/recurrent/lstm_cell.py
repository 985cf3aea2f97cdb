"""The LSTM's cell, with its peepholes, projection and layer norm."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lanewise.cpu.recurrent.kernel import Curve, TimeStep, limited, unmasked
from lanewise.graph.dims import round_up
from lanewise.lang import Array, Lanes, Running, Size, Vec, fma, sqrt, target
from lanewise.lang.control import loop
from lanewise.lang.lanes import vectors
from lanewise.ops.recurrent import NORM_EPSILON


@dataclass(frozen=True)
class LSTMCell:
    weights: Any
    units: int
    peepholes: Any
    projection: Any
    projection_bias: Any
    derived: str | None
    cell_clip: float
    projection_clip: float
    gate: Curve
    candidate: Curve
    squash: Curve
    #: The scale and the bias of each gate's layer norm, if it has one.
    norm: tuple[Any, Any] | None = None

    def advance(self, step: TimeStep) -> None:
        for row, lanes, own in step.products(step.before, self.weights, self.units):
            sums = [x + step.given(row, gate, self.units, lanes) for gate, x in enumerate(own)]
            cell = step.cell[row, unmasked(lanes)]
            sums[:2] = (self._peep(sums[gate], gate, cell, lanes) for gate in (0, 1))
            if self.norm is None:
                step.cell[row, unmasked(lanes)] = cell = self._next_cell(sums[:3], cell)
                self._emit(step, row, lanes, self._peep(sums[3], 2, cell, lanes), cell)
            else:
                for gate, total in enumerate(sums):
                    self._held(step, row, gate)[unmasked(lanes)] = total
        if self.norm is not None:
            for row in loop(step.sequence.shape[0]):
                self._finish_normalised(step, row)
        if self.projection is not None:
            outputs = step.sequence.shape[1]
            for row, lanes, (x,) in step.products(step.spare, self.projection, outputs):
                output = x if self.projection_bias is None else x + self.projection_bias[lanes]
                step.output(row, lanes, limited(output, self.projection_clip))

    def _finish_normalised(self, step: TimeStep, row: Size) -> None:
        """A layer norm needs all of a gate's units, so these gates are stored."""
        gates = [self._normalised(step, row, gate) for gate in range(3)]
        last = self._held(step, row, 3)
        for lanes in vectors(self.units):
            cell = self._next_cell([gate(lanes) for gate in gates], step.cell[row, unmasked(lanes)])
            step.cell[row, unmasked(lanes)] = cell
            last[unmasked(lanes)] = self._peep(last[unmasked(lanes)], 2, cell, lanes)
        gate = self._normalised(step, row, 3)
        for lanes in vectors(self.units):
            self._emit(step, row, lanes, gate(lanes), step.cell[row, unmasked(lanes)])

    def _held(self, step: TimeStep, row: Size, gate: int) -> Array:
        return step.spare.at(row).from_column(gate * round_up(self.units, target().lanes))

    def _normalised(self, step: TimeStep, row: Size, gate: int) -> Callable[[Lanes], Vec]:
        assert self.norm is not None
        held, (scale, bias) = self._held(step, row, gate), self.norm

        def mean_of(term: Callable[[Vec], Vec]) -> Vec:
            total = Running(operator.add, 0)
            for lanes in vectors(self.units):
                total.take(term(held[unmasked(lanes)]), lanes)
            return total.across_lanes() / self.units

        mean = mean_of(lambda x: x)
        factor = 1 / sqrt(mean_of(lambda x: (x - mean) * (x - mean)) + NORM_EPSILON)

        def value(lanes: Lanes) -> Vec:
            own = lanes + gate * self.units
            return fma((held[unmasked(lanes)] - mean) * factor, scale[own], bias[own])

        return value

    def _peep(self, total: Vec, peephole: int, cell: Vec, lanes: Lanes) -> Vec:
        return (
            total if self.peepholes is None else fma(self.peepholes[peephole, lanes], cell, total)
        )

    def _next_cell(self, sums: list[Vec], cell: Vec) -> Vec:
        admit, keep = self.gate(sums[0]), self.gate(sums[1])
        admit = 1 - keep if self.derived == "input" else admit
        keep = 1 - admit if self.derived == "forget" else keep
        return limited(fma(keep, cell, admit * self.candidate(sums[2])), self.cell_clip)

    def _emit(self, step: TimeStep, row: Size, lanes: Lanes, total: Vec, cell: Vec) -> None:
        output = self.gate(total) * self.squash(cell)
        if self.projection is None:
            step.output(row, lanes, output)
        else:
            step.spare[row, unmasked(lanes)] = output
