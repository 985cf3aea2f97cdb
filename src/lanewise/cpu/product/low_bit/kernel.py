"""A matrix product with weights of a few bits, which become floats only as they are used."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic

from lanewise.cpu.accumulators import Accumulators
from lanewise.cpu.blocks import blocks_of
from lanewise.cpu.output import Memory, Output
from lanewise.cpu.product.direct.kernel import add_products, store_tile
from lanewise.graph.dims import ceil_div
from lanewise.graph.tensor import F32, I32
from lanewise.lang import Array, Callee, Size, Span, Vec, Work, convert, fma, kernel
from lanewise.lang.control import loop, spans
from lanewise.lang.index import least
from lanewise.lang.lanes import unrolled_vectors
from lanewise.lang.launch import unravel


@dataclass(frozen=True)
class LowBitWeights(Generic[Memory]):
    """In panels of columns. Each group of a column's weights has a scale and a zero point."""

    bits: int
    #: Whether each zero point times its scale is exact, so that one multiply-add makes a weight.
    has_exact_offsets: bool
    #: (panel, group, word, column) of uint32, with the first weight in the lowest bits.
    fields: Memory
    #: Both (panel, group, column).
    scales: Memory
    zero_points: Memory

    @property
    def width(self) -> int:
        width = self.fields.shape[-1]
        assert isinstance(width, int)
        return width

    def rows(
        self: "LowBitWeights[Array]", panel: Size, count: int
    ) -> Iterator[tuple[Size, list[Vec]]]:
        """Loops over the depth, with the real weights in the panel's first `count` vectors."""
        _, groups, length, _ = self.fields.shape
        columns, in_word = unrolled_vectors(0, self.width)[:count], 32 // self.bits
        for group in loop(groups):
            scales = [self.scales[panel, group, lanes] for lanes in columns]
            zeros = [convert(self.zero_points[panel, group, lanes], F32) for lanes in columns]
            offsets = [-zero * scale for zero, scale in zip(zeros, scales, strict=True)]
            for at in loop(length):
                fields = [self.fields[panel, group, at, lanes] for lanes in columns]
                for field in range(in_word):
                    levels = [self._field(word, field) for word in fields]
                    if self.has_exact_offsets:
                        row = list(map(fma, levels, scales, offsets))
                    else:
                        row = [(q - z) * s for q, z, s in zip(levels, zeros, scales, strict=True)]
                    yield (group * length + at) * in_word + field, row

    def _field(self, word: Vec, number: int) -> Vec:
        return convert((word >> number * self.bits & (1 << self.bits) - 1).bits_as(I32), F32)


@kernel
def low_bit_row(work: Work, x: Array, weights: LowBitWeights[Array], y: Output[Array]) -> None:
    """An item is one row by one panel."""
    *outer, rows, columns = y.shape
    for number, panels in work.runs(ceil_div(columns, weights.width)):
        *at, line = unravel(number, (*outer, rows))
        for panel, _, block in blocks_of(columns, weights.width, panels):
            sums = Accumulators.zeros(1, len(block))
            for step, row in weights.rows(panel, len(block)):
                sums.add_row(0, x[*at, line, step], row)
            store_tile(sums, y.at(*at), Span(line, 1), block)


@kernel
def unpack_panel(work: Work, weights: LowBitWeights[Array], floats: Array) -> None:
    """A kernel of its own, or its constants would keep registers that the sums need."""
    columns = unrolled_vectors(0, weights.width)
    for step, row in weights.rows(work.start, len(columns)):
        for lanes, value in zip(columns, row, strict=True):
            floats[step, lanes] = value


@kernel
def low_bit_rows(
    work: Work, x: Array, unpack: Callee, floats: Array, y: Output[Array], tile_rows: int, band: int
) -> None:
    """An item is a `band` of rows by one panel, which is first unpacked into `floats`."""
    (*outer, rows, columns), (depth, width) = y.shape, floats.shape
    assert isinstance(width, int)
    for number, panels in work.runs(ceil_div(columns, width)):
        *at, index = unravel(number, (*outer, ceil_div(rows, band)))
        for panel, _, block in blocks_of(columns, width, panels):
            unpack(panel, panel + 1)
            for span in spans(index * band, least((index + 1) * band, rows), tile_rows):
                sums = Accumulators.zeros(span.count, len(block))
                inputs = {pixel: x.at(*at, line) for pixel, line in enumerate(span)}
                add_products(sums, inputs, floats, depth)
                store_tile(sums, y.at(*at), span, block)
