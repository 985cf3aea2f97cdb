"""Rows that are reduced and then rewritten, as in a softmax or a normalisation.

Such a kernel is written once, on a `Bundle` of rows. A statistic of a bundle is a vector with one
lane for each row, so the rows share the latency of a division. The bundle's kind decides how
elements meet lanes.
"""

from __future__ import annotations

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Generic, TypeAlias

from lanewise.cpu.output import Memory, Output
from lanewise.graph.dims import ceil_div
from lanewise.graph.tensor import F32, F64
from lanewise.lang import Array, Lanes, Running, Size, Vec, Work, convert, maximum, target
from lanewise.lang.control import loop, spans
from lanewise.lang.index import choose, least, most
from lanewise.lang.lanes import unrolled_vectors, vector_groups, vectors
from lanewise.lang.reductions import Combine, across_each, pairwise
from lanewise.lang.shuffles import interleaved, join, lane, shuffle
from lanewise.lang.targets import CACHE_LINE

#: Vectors of a row in one turn of a loop. A row of no more than this stays in registers.
UNROLL = 8
#: A sum of more turns than this is kept in float64, or its error would grow with the row.
_FLOAT32_TURNS = 32
#: A row of up to this many elements leaves room in the L1 cache for the next.
_PREFETCHED_LENGTH = 2048
#: Vectors whose arithmetic is interleaved.
_INTERLEAVED = 4

#: A function of a vector of elements, and of their rows' statistics.
Term: TypeAlias = Callable[..., Vec]


class Layout(Enum):
    #: A vector holds neighbours in one row.
    ALONG = auto()
    #: A vector holds one element of each of several rows, which are neighbours in memory.
    ACROSS = auto()
    #: As `ACROSS`, for short rows that lie end to end, and are transposed in registers.
    TRANSPOSED = auto()


@dataclass(frozen=True)
class Rows(Generic[Memory]):
    """The arrays are (…, rows, length), but a `TRANSPOSED` `y` has those two axes as one."""

    x: Memory
    y: Output[Memory]
    layout: Layout
    #: Rows in a bundle.
    together: int
    #: Rows in an item of work: a size, which is open if the length is.
    block: Any
    #: (together, length) float32, for values between two passes if `y` can't hold them.
    spare: Memory | None = None

    def bundles(self: Rows[Array], work: Work) -> Iterator[Bundle]:
        *outer, count, _ = self.x.shape
        blocks = ceil_div(count, self.block)
        for *at, block in work.over(*outer, blocks):
            x, y = self.x.at(*at), self.y.at(*at)
            start = block * self.block
            stop = count if blocks == 1 else least(start + self.block, count)
            if self.layout is Layout.ALONG:
                yield from self._along(x, y, start, stop)
            else:
                kind = _Across if self.layout is Layout.ACROSS else _Transposed
                for lanes in vectors(start, stop):
                    yield kind(x, y, self.spare, lanes)

    def _along(
        self: Rows[Array], x: Array, y: Output[Array], start: Size, stop: Size
    ) -> Iterator[Bundle]:
        (count, length), lanes = x.shape, target().lanes
        if isinstance(length, int):
            kind, together, end = _Along, self.together, stop
        else:  # Only the rows' real length says whether they are worth taking together.
            kind, together = _OneVector, min(UNROLL, lanes)
            end = choose(length <= lanes, stop, start)
        for first in loop(start, end - together + 1, together):
            yield kind(x, y, self.spare, first, together)
        if kind is _OneVector or (together > 1 and count % together != 0):
            for first in loop(end - (end - start) % together, stop):
                yield _Along(x, y, self.spare, first, 1)


@dataclass(frozen=True)
class _Piece:
    """One vector's worth of a bundle."""

    position: tuple[Size | Lanes, Size | Lanes] = field(compare=False)
    #: Where it lies in the spare rows, which also tells it from the bundle's other pieces.
    spare: tuple[Size | Lanes, Size | Lanes]
    #: Its lanes that are inside the row, if some may not be.
    used: Lanes | None = None


class Bundle(ABC):
    """Rows that are worked on together. Their elements are read as float32."""

    #: How many sets of partial results a reduction keeps.
    strands = 1

    def __init__(self, x: Array, y: Output[Array], spare: Array | None) -> None:
        self.length = x.shape[-1]
        self._x, self._y, self._spare = x, y, spare
        self._replaced = False
        self._registers: dict[_Piece, Vec] = {}

    def peak(self) -> Vec:
        """Each row's largest element. A NaN may be passed over."""
        return self._reduce(lambda a, b: maximum(a, b, nan=False), -math.inf, lambda x: x, ())

    def total(self, term: Term, *statistics: Vec, replace: bool = False) -> Vec:
        """Each row's sum of `term`. With `replace`, the terms take the elements' places."""
        total = self._reduce(operator.add, 0, term, statistics, replace)
        self._replaced |= replace
        return total

    def store(self, result: Term, *statistics: Vec) -> None:
        for turn in self._turns():
            for strand, pieces in enumerate(turn):
                own = [self._own(statistic, strand) for statistic in statistics]
                for piece in pieces:
                    self._y[piece.position] = result(self._read(piece), *own)

    @abstractmethod
    def _turns(self) -> Iterator[list[list[_Piece]]]:
        """Loops over the rows' length, and gives each strand's pieces."""

    def _turn_count(self) -> Size:
        count: Size = ceil_div(self.length, UNROLL)
        return count

    def _own(self, statistic: Vec, strand: int) -> Vec:
        return statistic

    def _statistic(self, combine: Combine, partials: Sequence[Vec]) -> Vec:
        return partials[0]

    def _read(self, piece: _Piece) -> Vec:
        if piece in self._registers:
            return self._registers[piece]
        if not self._replaced:
            return convert(self._x[piece.position], F32)
        return self._y.array[piece.position] if self._spare is None else self._spare[piece.spare]

    def _replace(self, piece: _Piece, value: Vec) -> None:
        if self._turn_count() == 1:
            self._registers[piece] = value
        elif self._spare is None:
            self._y.array[piece.position] = value
        else:
            self._spare[piece.spare] = value

    def _terms(
        self, turn: list[list[_Piece]], term: Term, statistics: Sequence[Vec]
    ) -> Iterator[tuple[int, _Piece, Vec]]:
        """Each piece's strand, the piece, and `term` of it."""
        places = [(strand, piece) for strand, pieces in enumerate(turn) for piece in pieces]
        for start in range(0, len(places), _INTERLEAVED):
            strands, pieces = zip(*places[start : start + _INTERLEAVED], strict=True)
            own = ([self._own(x, at).spread(target().lanes) for at in strands] for x in statistics)
            values = interleaved(term, [*map(self._read, pieces)], *own, at_once=_INTERLEAVED)
            yield from zip(strands, pieces, values, strict=True)

    def _reduce(
        self,
        combine: Combine,
        neutral: float,
        term: Term,
        statistics: Sequence[Vec],
        replace: bool = False,
    ) -> Vec:
        def combined(turn: list[list[_Piece]]) -> list[Vec]:
            terms: list[list[Vec]] = [[] for _ in turn]
            for strand, piece, value in self._terms(turn, term, statistics):
                if replace:
                    self._replace(piece, value)
                terms[strand].append(piece.used.keep(value, neutral) if piece.used else value)
            return [pairwise(combine, own) for own in terms]

        turns = self._turn_count()
        if turns == 1:
            return self._statistic(combine, [x for turn in self._turns() for x in combined(turn)])
        is_short = isinstance(turns, int) and turns <= _FLOAT32_TURNS
        dtype = F64 if combine is operator.add and not is_short else F32
        running = [Running(combine, neutral, dtype) for _ in range(self.strands)]
        for turn in self._turns():
            for partial, value in zip(running, combined(turn), strict=True):
                partial.take(convert(value, dtype))
        return self._statistic(combine, [convert(partial.value, F32) for partial in running])


class _Along(Bundle):
    def __init__(
        self, x: Array, y: Output[Array], spare: Array | None, first: Size, count: int
    ) -> None:
        super().__init__(x, y, spare)
        self._first, self.strands = first, count

    def _turn_count(self) -> Size:
        count: Size = ceil_div(self.length, UNROLL * target().lanes)
        return count

    def _groups(self) -> Iterator[list[Lanes]]:
        return vector_groups(self.length, size=UNROLL)

    def _turns(self) -> Iterator[list[list[_Piece]]]:
        for group in self._groups():
            yield [
                [_Piece((self._first + row, lanes), (row, lanes), lanes) for lanes in group]
                for row in range(self.strands)
            ]

    def _replace(self, piece: _Piece, value: Vec) -> None:
        super()._replace(piece, value)
        # This is the pass with the most arithmetic, which hides the wait for the next rows.
        row, lanes = piece.position
        assert isinstance(lanes, Lanes)
        place = lanes.start if isinstance(lanes.start, int) else lanes.start.number
        if place * self._x.dtype.itemsize % CACHE_LINE == 0:
            is_near = isinstance(self.length, int) and self.length <= _PREFETCHED_LENGTH
            self._x.prefetch((row + self.strands, lanes), level=1 if is_near else 2)

    def _own(self, statistic: Vec, strand: int) -> Vec:
        return lane(statistic, strand)

    def _statistic(self, combine: Combine, partials: Sequence[Vec]) -> Vec:
        return across_each(combine, partials)


class _OneVector(_Along):
    """Rows of an open length that is known to fit in one vector."""

    def _turn_count(self) -> Size:
        return 1

    def _groups(self) -> Iterator[list[Lanes]]:
        yield [Lanes(0, self.length, target().lanes)]


class _Across(Bundle):
    def __init__(self, x: Array, y: Output[Array], spare: Array | None, rows: Lanes) -> None:
        super().__init__(x, y, spare)
        self._rows = rows

    def _turns(self) -> Iterator[list[list[_Piece]]]:
        for span in spans(0, self.length, UNROLL):
            yield [[_Piece((self._rows, at), (Lanes.whole(), at)) for at in span]]


class _Transposed(_Across):
    def __init__(self, x: Array, y: Output[Array], spare: Array | None, rows: Lanes) -> None:
        super().__init__(x, y, spare, rows)
        length, width = self.length, rows.width
        assert isinstance(length, int)
        self._pieces = [piece for (pieces,) in self._turns() for piece in pieces]
        self._runs = _runs(rows, length)
        flat = x.flat(x.shape[0] * length)
        elements = join([convert(flat[run], F32) for run in self._runs])
        for at, piece in enumerate(self._pieces):
            self._registers[piece] = shuffle(elements, range(at, length * width, length))

    def store(self, result: Term, *statistics: Vec) -> None:
        columns = join([result(self._read(piece), *statistics) for piece in self._pieces])
        length, width = len(self._pieces), self._rows.width
        order = [at % length * width + at // length for at in range(length * width)]
        for index, run in enumerate(self._runs):
            self._y[run] = shuffle(columns, order[index * width : (index + 1) * width])


def _runs(rows: Lanes, length: int) -> list[Lanes]:
    """The `length` vectors that hold rows which lie end to end."""
    first, count = rows.start * length, rows.count * length
    return [
        Lanes(first + run.start, most(least(count - run.start, run.width), 0), run.width)
        for run in unrolled_vectors(0, length * rows.width)
    ]
