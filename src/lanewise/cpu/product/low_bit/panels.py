"""Low-bit weights as kernels read them: in panels of columns, with one column in each lane.

A *quad* is a lane that holds the levels of four neighbouring weights, a byte each, as an integer
dot product takes them. A *run* is 16 or 32 neighbouring weights with one scale. Its quads are
stored in bit planes, so that 5 bits are a plane of 4 and a plane of 1, and no bit is wasted.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic

from lanewise.cpu.output import Memory
from lanewise.cpu.prefetching import Fetch
from lanewise.graph.tensor import F16, F32, I32, U16, U32
from lanewise.lang import Array, Lanes, Size, Vec, convert, fma
from lanewise.lang.control import loop, spans
from lanewise.lang.reductions import pairwise

EACH_BYTE = 0x0101_0101


def planes(bits: int) -> list[tuple[int, int]]:
    """The lowest bit and the size of each plane."""
    return [(bits & -2 * size, size) for size in (8, 4, 2, 1) if bits & size]


@dataclass(frozen=True)
class BitPlanes(Generic[Memory]):
    """Small integers. Each word of a plane of n bits has that plane of 8 / n quads."""

    #: (…, word, column) of uint32.
    words: Memory
    bits: int
    #: Whether they are int8, and not unsigned.
    is_signed: bool = False

    @property
    def quads(self) -> int:
        return _known(self.words.shape[-2]) * 8 // self.bits

    def quad(self: BitPlanes[Array], at: Sequence[Size], number: int, lanes: Lanes) -> Vec:
        parts = []
        for lowest, size in planes(self.bits):
            word, field = divmod(number, 8 // size)
            stored = self.words.load((*at, self.quads * lowest // 8 + word, lanes), unchanging=True)
            shift = field * size - lowest
            moved = stored >> shift if shift >= 0 else stored << -shift
            parts.append(moved & ((1 << size) - 1 << lowest) * EACH_BYTE)
        return pairwise(operator.or_, parts)

    def number(self: BitPlanes[Array], at: Sequence[Size], index: int, lanes: Lanes) -> Vec:
        """As float32."""
        quad, byte = self.quad(at, index // 4, lanes), index % 4
        if self.is_signed:
            return convert(quad.bits_as(I32) << 24 - 8 * byte >> 24, F32)
        return convert((quad >> 8 * byte & 255).bits_as(I32), F32)


@dataclass(frozen=True)
class Run:
    """For one vector of columns, (levels − zero point) · scale + offset."""

    #: Its place in the levels.
    at: tuple[Size, ...]
    lanes: Lanes
    scale: Vec
    #: None stands for that of all the panels.
    zero_point: Vec | None
    offset: Vec | None

    def constant_term(self) -> Vec | None:
        """The offset, with any zero point of its own made part of it."""
        return self.offset if self.zero_point is None else -self.zero_point * self.scale


@dataclass(frozen=True)
class Panels(Generic[Memory]):
    """A panel is one stretch of memory, with a record for each group of runs that share a scale."""

    #: (panel, group, run, word, column).
    levels: BitPlanes[Memory]
    #: No level has more bits than this, though it may be stored in more.
    bits: int
    zero_point: int
    #: Each (panel, group, column). There are never both zero points and offsets.
    scales: Memory
    zero_points: Memory | None = None
    offsets: Memory | None = None
    #: (panel, group, word, column): for each run the factor of its scale, then those of offsets.
    factors: BitPlanes[Memory] | None = None

    @property
    def origin(self) -> Memory:
        """What each panel starts with."""
        return self.scales

    @property
    def width(self) -> int:
        return _known(self.scales.shape[-1])

    @property
    def run(self) -> int:
        return 4 * self.levels.quads

    @property
    def has_constant_terms(self) -> bool:
        return self.zero_points is not None or self.offsets is not None

    def runs(
        self: Panels[Array], panel: Size, columns: Sequence[Lanes], fetch: Fetch
    ) -> Iterator[tuple[Size, list[Run]]]:
        """Loops over the depth: each run's number, and that run for each vector of columns."""
        words = self.levels.words
        groups, count = words.shape[1], _known(words.shape[2])
        run_bytes = _known(words.strides[1] // count or words.strides[2]) * U32.itemsize
        for group in loop(groups):
            parameters = [self._parameters((panel, group), lanes) for lanes in columns]
            for index in loop(count):
                at = (panel, group, index)
                fetch(words.at(*at), run_bytes)
                pairs = zip(columns, parameters, strict=True)
                yield group * count + index, [Run(at, lanes, *of(index)) for lanes, of in pairs]

    def _parameters(
        self: Panels[Array], group: tuple[Size, Size], lanes: Lanes
    ) -> Callable[[Size], tuple[Vec, Vec | None, Vec | None]]:
        """The scale, zero point and offset of each run in a group."""
        scale, optional = self.scales[*group, lanes], (self.zero_points, self.offsets)
        zero_point, offset = (None if x is None else x[*group, lanes] for x in optional)
        if self.factors is None:
            return lambda index: (scale, zero_point, offset)
        count, whole = _known(self.levels.words.shape[2]), Lanes.whole(0, lanes.width)
        products = Array.on_stack((2, count, lanes.width), F32)
        for kind, value in enumerate([scale] if offset is None else [scale, offset]):
            for index in range(count):
                factor = self.factors.number(group, kind * count + index, lanes)
                products[kind, index, whole] = value * factor
        return lambda index: (
            products[0, index, whole],
            zero_point,
            None if offset is None else products[1, index, whole],
        )

    def rows(
        self: Panels[Array], panel: Size, columns: Sequence[Lanes], fetch: Fetch
    ) -> Iterator[tuple[Size, int, list[Vec]]]:
        """Loops over the depth: the step, its place in an unrolled loop, and the real weights."""
        for number, runs in self.runs(panel, columns, fetch):
            for index in range(self.run):
                yield number * self.run + index, index, [self._real(x, index) for x in runs]

    def _real(self: Panels[Array], run: Run, index: int) -> Vec:
        level = self.levels.number(run.at, index, run.lanes)
        if run.offset is not None:
            return fma(level, run.scale, run.offset)
        zero = self.zero_point if run.zero_point is None else run.zero_point
        is_exact = self.zero_point.bit_count() <= 1
        if self.zero_points:
            is_exact = self.zero_points.dtype == self.scales.dtype == F16
        # One multiply-add does, if the zero point times the scale needs no rounding.
        return fma(level, run.scale, -zero * run.scale) if is_exact else (level - zero) * run.scale


@dataclass(frozen=True)
class FloatPanels(Generic[Memory]):
    #: (panel, depth, column) of floats, or of uint16 for bfloat16.
    values: Memory

    @property
    def origin(self) -> Memory:
        return self.values

    @property
    def width(self) -> int:
        return _known(self.values.shape[-1])

    def rows(
        self: FloatPanels[Array], panel: Size, columns: Sequence[Lanes], fetch: Fetch
    ) -> Iterator[tuple[Size, int, list[Vec]]]:
        """As `Panels.rows`."""
        row_bytes = self.width * self.values.dtype.itemsize
        for steps in spans(0, self.values.shape[1], 4):
            fetch(self.values.at(panel, steps.start), steps.count * row_bytes)
            for index, step in enumerate(steps):
                row = [self.values[panel, step, lanes] for lanes in columns]
                if self.values.dtype == U16:
                    row = [(convert(x, U32) << 16).bits_as(F32) for x in row]
                yield step, index, row


def _known(size: object) -> int:
    assert isinstance(size, int)
    return size
