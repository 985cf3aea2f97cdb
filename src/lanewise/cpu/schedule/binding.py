"""What the binder is to compute for a program, in order: that the inputs fit, the ports' shapes,
the steps' work and words, the layout of memory, and how threads share the run."""

from collections.abc import Sequence

from lanewise.base.memory import ALIGNMENT
from lanewise.cpu.costs import Costs
from lanewise.cpu.schedule.formulas import Cell, Formulas, Value
from lanewise.cpu.schedule.workspace import Slots, Stacking
from lanewise.graph import Buffer, Dim, DType, Expr, Requirement, Tensor
from lanewise.graph.dims import bounds, round_up
from lanewise.runtime.binder import Operation
from lanewise.runtime.program import FIRST_PORT_BASE, STEP, WORKSPACE

#: More pieces than threads, so that a slow thread can be helped out.
_UNITS_A_THREAD = 16


class Binding(Formulas):
    """The tables of a program with these ports. Its methods are called in their order."""

    def __init__(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], needs: Sequence[Requirement]
    ) -> None:
        super().__init__()
        self.reserve(WORKSPACE.itemsize // 8 + FIRST_PORT_BASE + len(inputs) + len(outputs))
        self.shapes = tuple(self.reserve(port.rank) for port in (*inputs, *outputs))
        self._threads, self._limit = (Cell(self, _at(x)) for x in ("threads", "tensor_limit"))
        given = [
            (dim, Cell(self, at))
            for port, first in zip(inputs, self.shapes, strict=False)
            for at, dim in enumerate(port.shape, first)
        ]
        for dim, size in given:
            if isinstance(dim, Expr) and dim.name:
                self.sizes.setdefault(dim.name, size)
        for dim, size in given:
            if (expected := self.of(dim)) is not size:
                self.require(size, expected, expected)
        for need in needs:
            if need.excess.symbols <= self.sizes.keys():
                self.require(self.of(need.excess), *(0, 0) if need.exact else (0,))
        for port in (*inputs, *outputs):
            shape = list(map(self.of, port.shape))
            for length in shape:
                self.require(length, 0)
            # An empty axis counts as one element, since the others still make strides and loops.
            span = self.product(self.most(length, 1) for length in shape)
            self.require(span * port.dtype.itemsize, 0, self._limit)
        for port, first in zip(outputs, self.shapes[len(inputs) :], strict=True):
            self.fill(first, map(self.of, port.shape))

    def add_steps(self, rows: Sequence[dict[str, Dim]], words: Sequence[Dim]) -> None:
        """Each row has fields of `STEP`, whose `words` are a position in `words`."""
        self._steps = [self.reserve(STEP.itemsize // 8) for _ in rows]
        self._words = self.reserve(len(words))
        self._rows = [{name: self.of(dim) for name, dim in row.items()} for row in rows]
        for first, row in zip(self._steps, self._rows, strict=True):
            row["words"] += self._words
            self.fill(first, (row.get(name, 0) for name in STEP.names or ()))
        self.fill(_at("steps"), (self._words - len(rows) * STEP.itemsize // 8, len(rows)))
        self._offsets = list(map(self.of, words))
        self.fill(self._words, self._offsets)

    def lay_out(
        self, buffers: Sequence[Buffer], uses: Sequence[tuple[int, int]], stacking: Stacking
    ) -> None:
        """`uses` are pairs of a word that holds an offset into a buffer, and that buffer."""
        exact = [self.of(x.size) for x in buffers]
        largest = self.most(0, *exact)
        self.fill(_at("largest"), [largest])
        self.require(largest, 0, self._limit)
        pairs = zip(buffers, exact, strict=True)
        sizes = (size if bounds(x.size)[0] >= 0 else self.most(size, 0) for x, size in pairs)
        self._sizes: list[Value] = [round_up(size, ALIGNMENT) for size in sizes]
        self._buffers, self._uses = buffers, uses
        for word, buffer in uses:
            if buffers[buffer].per_thread:
                self.fill(self._words + word + 1, [self._sizes[buffer]])
        self._place(*stacking.offsets(self, self._sizes))

    def share(self, grains: Sequence[int], slots: Slots, costs: Costs, releasable: int) -> None:
        """A long run does its first `releasable` steps outside the host, and may be shared."""
        threads, total = self._threads, sum(row["cycles"] for row in self._rows)
        may_loop = any(row["jump"] != -1 for row in self._rows)
        is_long = 1 if may_loop else total - (costs.leaving_host - 1)
        self.fill(_at("released"), [self.if_positive(is_long, releasable, 0)])
        self.store(_at("is_shared"), 0)
        self.stop_if_below(total, costs.waking_workers)
        self.stop_if_below(threads, 2)
        gain: Value = 0
        for first, row, grain in zip(self._steps, self._rows, grains, strict=True):
            items, cycles = row["items"], row["cycles"]
            # With n units a step takes cycles / n plus n times a unit's cost: least at this root.
            best = self.apply(Operation.ROOT, cycles // costs.unit)
            most = self.least(threads * _UNITS_A_THREAD, self.most(items // grain, threads))
            units = self.least(best, items, most)
            gain += self.if_positive(units - 1, cycles - costs.meeting, 0)
            is_even = self.least(units - threads, items - units)
            units = self.if_positive(is_even, units // threads * threads, units)
            self.store(first + _at("units", STEP), units)
        self.stop_if_below(gain, costs.waking_workers)
        self.store(_at("is_shared"), 1)
        pairs = zip(self._buffers, self._sizes, strict=True)
        self._place(*slots.offsets(self, [n * threads if x.per_thread else n for x, n in pairs]))

    def tables(self) -> list[int]:
        self.fill(_at("formula_count"), [len(self.rows)])
        return self.cells

    def _place(self, starts: Sequence[Value], end: Value) -> None:
        for word, buffer in self._uses:
            self.store(self._words + word, starts[buffer], plus=self._offsets[word])
        self.store(_at("memory_bytes"), end)


def _at(field: str, record: DType = WORKSPACE) -> int:
    return (record.names or ()).index(field)
