"""Loops over an axis in blocks, such that a last, shorter block has a known size too."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lanewise.graph.dims import ceil_div
from lanewise.lang import Lanes, Size, Work, target
from lanewise.lang.control import loop, when
from lanewise.lang.index import least, same, volume
from lanewise.lang.lanes import unrolled_vectors, vectors


@dataclass(frozen=True)
class Passes:
    """The strips of pixels pass over a few blocks at a time, which then stay in the cache."""

    #: Blocks in a pass, or None for all.
    blocks: int | None = None
    #: Whether an item of work is a strip of one pass, and not a strip of all of them.
    are_items: bool = False
    #: Whether a pass fetches the next one's weights, because it is too short to wait for them.
    look_ahead: bool = False

    def items(self, shape: tuple[Any, ...], rows: int, columns: int) -> Any:
        """The items of work for an output of `shape`, in dimensions or in indices."""
        strips = volume(shape[:-2]) * ceil_div(shape[-2], rows)
        return (
            strips * ceil_div(shape[-1], columns * (self.blocks or 1)) if self.are_items else strips
        )

    def over(
        self, work: Work, shape: tuple[Size, ...], rows: int, columns: int
    ) -> Iterator[tuple[Work, Work]]:
        """For tiles of `rows` by `columns`, loops over the passes: (its blocks, its strips)."""
        blocks = ceil_div(shape[-1], columns)
        if self.blocks is None:
            yield Work(0, blocks), work
            return
        strips = volume(shape[:-2]) * ceil_div(shape[-2], rows)
        count = ceil_div(blocks, self.blocks)
        numbered = work.runs(strips) if self.are_items else ((n, work) for n in loop(count))
        for number, part in numbered:
            first = number * self.blocks
            yield Work(first, least(first + self.blocks, blocks)), part


def blocks_of(channels: Size, size: int, part: Work) -> Iterator[tuple[Size, Size, list[Lanes]]]:
    """Loops over blocks of channels: (block, first column in it, the lanes of the channels).

    A last block of open size comes one vector at a time.
    """
    whole = channels // size
    for block in loop(part.start, least(part.stop, whole)) if whole != 0 else ():
        yield block, 0, unrolled_vectors(block * size, size)
    left = channels % size
    if left != 0:
        with when(part.holds(whole)):
            if isinstance(left, int):
                yield whole, 0, unrolled_vectors(whole * size, left)
            else:
                yield from ((whole, x.start, [x + whole * size]) for x in vectors(left))


def block_vectors(block: Size, length: Size, count: int) -> Iterator[list[Lanes]]:
    """The vectors of block number `block`, when `length` is cut into blocks of `count` of them."""
    for start, stop in block_range(block, length, count * target().lanes):
        elements = stop - start
        if isinstance(elements, int):
            yield unrolled_vectors(start, elements)
        else:
            yield from ([lanes] for lanes in vectors(start, stop))


def block_range(block: Size, length: Size, size: int) -> Iterator[tuple[Size, Size]]:
    """The block's start and stop. The caller's body is traced again for a shorter, last one."""
    whole = length // size
    if isinstance(length, int) and (length < size or length % size == 0):
        yield block * size, block * size + min(size, length)
        return
    with when(block < whole):
        yield block * size, block * size + size
    with when(same(block, whole)):
        yield whole * size, length
