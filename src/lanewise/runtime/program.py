"""A planned graph: its kernels, packed constants and tables. It holds no addresses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lanewise.cpu.schedule.workspace import Slots, Stacking
from lanewise.graph import Dim, Expr, NDArray, Tensor
from lanewise.graph.dims import evaluate_all
from lanewise.llvm.code import ObjectFile, Unit
from lanewise.runtime.steps import StepInfo


@dataclass(frozen=True, eq=False)
class Formulas:
    """A table of dimensions, kept so that each distinct open one is evaluated just once."""

    fixed: NDArray
    open: tuple[Expr, ...]
    #: Rows of (position in the table, position in `open`).
    uses: NDArray

    @staticmethod
    def of(dims: Sequence[Dim]) -> Formulas:
        distinct: dict[Expr, int] = {}
        uses = [
            (at, distinct.setdefault(dim, len(distinct)))
            for at, dim in enumerate(dims)
            if isinstance(dim, Expr)
        ]
        fixed = np.array([0 if isinstance(dim, Expr) else dim for dim in dims], np.int64)
        return Formulas(fixed, tuple(distinct), np.array(uses, np.intp).reshape(-1, 2))

    def evaluate(self, sizes: Mapping[str, int]) -> NDArray:
        table = self.fixed.copy()
        if self.open:
            values = np.array(evaluate_all(self.open, sizes), np.int64)
            table[self.uses[:, 0]] = values[self.uses[:, 1]]
        return table


@dataclass(frozen=True, eq=False)
class Program:
    #: The graph's inputs and then its states, which a run updates in place.
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    kernels: tuple[Unit | ObjectFile, ...]
    constants: NDArray
    steps: NDArray
    #: The steps from here on store the states. They hold the GIL, so that neither a signal nor a
    #: fork finds some of them stored and others not.
    first_update: int
    items: Formulas
    cycles: Formulas
    grains: NDArray
    words: Formulas
    #: For the arena's buffers: their sizes, which have a copy for each thread, and their layouts.
    buffer_bytes: Formulas
    per_thread: NDArray
    stacking: Stacking
    slots: Slots
    #: Rows of (the word that holds an offset into the arena, its buffer).
    arena_words: NDArray
    failures: tuple[str, ...]
    infos: tuple[StepInfo, ...]
    #: Whether an output may be the very memory of an input.
    works_in_place: bool
    #: The open sizes that all this depends on.
    symbols: tuple[str, ...]
