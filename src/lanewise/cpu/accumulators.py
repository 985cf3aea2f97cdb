"""The register tile: sums of products that stay in registers while a kernel's loop adds to them."""

import operator
from collections.abc import Iterable, Sequence

from lanewise.lang import Var, Vec, splat, target
from lanewise.lang.dots import FLOAT32, Dot
from lanewise.lang.reductions import pairwise
from lanewise.lang.shuffles import repeat


class Accumulators:
    """Rows by columns of vectors. A tile too small to hide the latency of its own results has
    several `copies`, which take turns and are added up at the end."""

    def __init__(
        self, starts: Sequence[Sequence[Vec]], dot: Dot = FLOAT32, copies: int = 1
    ) -> None:
        self.dot, self.rows, self.columns, self.copies = dot, len(starts), len(starts[0]), copies
        self._sums = [
            [[Var(splat(0, dot.sums) if copy else x) for copy in range(copies)] for x in row]
            for row in starts
        ]

    @staticmethod
    def zeros(rows: int, columns: int, dot: Dot = FLOAT32, copies: int = 1) -> "Accumulators":
        return Accumulators([[splat(0, dot.sums)] * columns] * rows, dot, copies)

    def at(self, row: int, column: int, turn: int = 0) -> Var:
        return self._sums[row][column][turn % self.copies]

    def add(self, row: int, column: int, x: Vec, weights: Vec, turn: int = 0) -> None:
        total = self.at(row, column, turn)
        total.value = self.dot.add(total.value, x, weights)

    def add_row(self, row: int, x: Vec, weights: Sequence[Vec], turn: int = 0) -> None:
        """Adds `x`, repeated over the lanes, times each column's weights."""
        for column, own in enumerate(weights):
            self.add(row, column, repeat(x, target().lanes), own, turn)

    def add_outer(self, inputs: Iterable[Vec], weights: Sequence[Vec], turn: int = 0) -> None:
        """Adds the outer product of an input for each row with the weights of each column."""
        for row, x in enumerate(inputs):
            self.add_row(row, x, weights, turn)

    def values(self) -> list[list[Vec]]:
        return [
            [pairwise(operator.add, [copy.value for copy in copies]) for copies in row]
            for row in self._sums
        ]
