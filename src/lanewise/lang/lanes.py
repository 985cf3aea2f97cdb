"""Strip mining: loops over neighbouring elements a vector at a time, with a masked tail."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lanewise.graph import DType
from lanewise.graph.tensor import BOOL, F32, I32, I64
from lanewise.lang.control import Var, forever, loop, when
from lanewise.lang.conversions import convert
from lanewise.lang.emitter import code, target
from lanewise.lang.index import Size, as_condition, as_index, as_scalar, least
from lanewise.lang.reductions import Combine, across_lanes
from lanewise.lang.vec import Operand, Vec, intrinsic, lanes_of, select, splat


@dataclass(frozen=True)
class Lanes:
    """An index that stands for `count` elements from `start`, in a vector of `width` lanes.

    The other lanes touch no memory. `count` lies between 0 and `width`.
    """

    start: Size
    count: Size
    width: int

    @staticmethod
    def whole(start: Size = 0, width: int | None = None) -> Lanes:
        width = width or target().lanes
        return Lanes(start, width, width)

    @property
    def is_whole(self) -> bool:
        return self.count == self.width

    def __add__(self, offset: Size) -> Lanes:
        return Lanes(self.start + offset, self.count, self.width)

    def mask(self) -> Vec:
        """Which lanes are in use."""
        if isinstance(self.count, int):
            return lanes_of([index < self.count for index in range(self.width)], BOOL)
        if target().masks_stores and 1 < self.width <= 32:  # Mask registers are made from bits.
            bits = code().pure(f"trunc {(1 << as_scalar(self.count)) - 1} to i{self.width}")
            name = code().pure(f"bitcast i{self.width} {bits} to <{self.width} x i1>")
            return Vec(name, BOOL, self.width)
        return lanes_of(range(self.width), I32) < convert(as_scalar(self.count), I32)

    def keep(self, x: Vec, others: Operand) -> Vec:
        """`x` in the lanes that are in use, and `others` in the rest."""
        return x if self.is_whole else select(self.mask(), x, others)

    def positions(self) -> Vec:
        """Each lane's index, as int32."""
        return lanes_of(range(self.width), I32) + convert(as_scalar(self.start), I32)


def vectors(start: Size, stop: Size | None = None, *, width: int | None = None) -> Iterator[Lanes]:
    """Loops over a range in vectors. The body is traced again for a last, partial one.

    Unlike `loop`, this and `spans` need a range that does not end before it starts.
    """
    for (lanes,) in vector_groups(start, stop, size=1, width=width):
        yield lanes


def vector_groups(
    start: Size, stop: Size | None = None, *, size: int, width: int | None = None
) -> Iterator[list[Lanes]]:
    """As `vectors`, `size` at a time. What is left over comes as one smaller group if its length
    is known, and otherwise as single vectors."""
    if stop is None:
        start, stop = 0, start
    width = width or target().lanes
    step = size * width
    for position in loop(start, stop - step + 1, step):
        yield unrolled_vectors(position, step, width)
    left = (stop - start) % step
    if isinstance(left, int):
        if left:
            yield unrolled_vectors(stop - left, left, width)
    elif size > 1 and target().masks_stores:
        for position in loop(stop - left, stop, width):
            yield [Lanes(position, least(stop - position, width), width)]
    else:
        if size > 1:
            for position in loop(stop - left, stop - width + 1, width):
                yield [Lanes.whole(position, width)]
        tail = (stop - start) % width
        with when(tail > 0):
            yield [Lanes(stop - tail, tail, width)]


def unrolled_vectors(start: Size, count: int, width: int | None = None) -> list[Lanes]:
    """The vectors that cover `count` elements, without a loop."""
    width = width or target().lanes
    return [Lanes(start + at, min(width, count - at), width) for at in range(0, count, width)]


def count_of(group: Sequence[Lanes]) -> int:
    """The elements in vectors whose sizes are known."""
    count = sum(lanes.count for lanes in group)
    assert isinstance(count, int)
    return count


def scan_width() -> int:
    """How many elements a search tests at once: as many as a register has bytes."""
    return target().vector_bytes


def true_lanes(mask: Vec, lanes: Lanes) -> Iterator[Size]:
    """Loops over the positions of those of up to 64 `lanes` for which `mask` holds, in order."""
    bits = code().pure(
        f"bitcast {mask if lanes.is_whole else mask & lanes.mask()} to i{mask.width}"
    )
    if mask.width < 64:
        bits = code().pure(f"zext i{mask.width} {bits} to i64")
    left = Var(Vec(bits, I64, 1))
    with forever() as leave_if:
        word = left.value
        leave_if(word.equals(0))
        yield lanes.start + as_index(intrinsic("cttz.i64", I64, 1, word, as_condition(True)))
        left.value = word & (word - 1)


class Running:
    """A reduction in progress, such as a sum or a maximum, with a partial result in each lane."""

    def __init__(
        self, combine: Combine, start: float, dtype: DType = F32, width: int | None = None
    ) -> None:
        self._combine = combine
        self._partial = Var(splat(start, dtype, width))

    @property
    def value(self) -> Vec:
        return self._partial.value

    def take(self, x: Vec, lanes: Lanes | None = None) -> None:
        """Takes in `x`, or just those of its `lanes` that are in use."""
        before = self.value
        after = self._combine(before, x)
        self._partial.value = after if lanes is None else lanes.keep(after, before)

    def across_lanes(self) -> Vec:
        return across_lanes(self._combine, self.value)
