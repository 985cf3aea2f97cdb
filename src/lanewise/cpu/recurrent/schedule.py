"""Chooses what the threads share of a recurrent layer: its sequences, or its units."""

import math
from dataclasses import dataclass

import numpy as np

from lanewise.cpu.control import jump, next_of
from lanewise.cpu.elementwise.maps import copy
from lanewise.cpu.lowering import Label, Plan
from lanewise.cpu.recurrent.kernel import MEMORY_PLANES, Cell, recur, recur_once
from lanewise.cpu.tiles import even_size
from lanewise.graph import Dim, View
from lanewise.graph.dims import ceil_div, round_up
from lanewise.graph.tensor import F32, I64


@dataclass(frozen=True)
class Recurrence:
    cell: Cell
    #: (gates, units, output size).
    weights_shape: tuple[int, ...]
    #: Whether each unit's next state needs nothing but the last step's results.
    is_one_product: bool
    #: Whether a row of the cell's memory must hold all the gates.
    stores_gates: bool
    reverse: bool
    projected: View
    first: tuple[View, ...]
    lengths: View | None
    sequence: View
    last: tuple[View, ...]

    def lower(self, plan: Plan) -> None:
        is_large = F32.itemsize * math.prod(self.weights_shape) > plan.target.l2_bytes // 2
        tile = self._tile(plan)
        if self.lengths:
            self._share_sequences(plan, tile=1, rows=1)
        elif is_large and self.is_one_product and self.sequence.dtype == F32:
            self._share_units(plan, tile)
        else:  # Large weights should serve several tiles while they are in the cache.
            self._share_sequences(plan, tile, rows=4 * tile if is_large else tile)

    def _tile(self, plan: Plan) -> int:
        """How many sequences have their sums in registers together."""
        gates, batch = self.weights_shape[0], self.projected.shape[1]
        most = min((plan.target.registers - gates - 2) // gates, 8)
        return even_size(batch, most) if isinstance(batch, int) else min(most, 4)

    def _memory(self, plan: Plan, rows: Dim, *, per_thread: bool) -> View:
        widest = round_up(max(self.weights_shape[1:]), plan.target.lanes)
        widest *= self.weights_shape[0] if self.stores_gates else 1
        return View.fresh((MEMORY_PLANES, rows, widest), F32, per_thread=per_thread)

    def _share_sequences(self, plan: Plan, tile: int, rows: int) -> None:
        """The whole time loop is one step."""
        time, batch, _ = self.projected.shape
        launch = recur(
            cell=self.cell,
            projected=self.projected,
            first=self.first,
            lengths=self.lengths,
            reverse=self.reverse,
            tile=tile,
            memory=self._memory(plan, rows, per_thread=True),
            sequence=self.sequence,
            last=self.last,
        )
        cycles = self.projected.size * (self.weights_shape[2] + 16) // plan.target.lanes
        fails = f"each sequence's length must be from 0 to {time}"
        plan.run(launch, items=ceil_div(batch, rows), cycles=cycles, fails=fails)

    def _share_units(self, plan: Plan, tile: int) -> None:
        """The walker loops over time, and each thread keeps its units' weights in its own cache."""
        (time, batch, _), units = self.projected.shape, self.weights_shape[1]
        memory, done = self._memory(plan, batch, per_thread=False), View.fresh((), I64)
        states = memory.slice(2, 0, units)
        copy(plan, View.of(np.zeros((), F32)), memory)
        for state, plane in zip(self.first, (0, 2), strict=False):
            copy(plan, state, states.pick(0, plane))
        copy(plan, View.of(np.array(-1, I64)), done)

        start, test = Label(), Label()
        plan.run(jump(unless=None), items=1, cycles=1, jumps=test)
        plan.mark(start)
        launch = recur_once(
            cell=self.cell,
            projected=self.projected,
            done=done,
            reverse=self.reverse,
            tile=tile,
            memory=memory,
            sequence=self.sequence,
        )
        cycles = math.prod(self.weights_shape) * (batch + 16) // (2 * plan.target.lanes)
        plan.run(launch, items=ceil_div(units, plan.target.lanes), cycles=cycles)
        plan.mark(test)
        plan.run(next_of(trip=done, count=time), items=1, cycles=1, jumps=start)

        planes: tuple[Dim, Dim] = (time % 2, 2)
        for state, final in zip(self.last, planes, strict=False):
            copy(plan, states.pick(0, final), state)
