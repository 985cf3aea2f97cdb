"""Strips of a row of outputs, and loops that keep a window's taps inside the input."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lanewise.cpu.output import Output
from lanewise.graph import Dim, Shape
from lanewise.graph.dims import ceil_div, product
from lanewise.lang import Array, Size, Span, Work
from lanewise.lang.control import loop, spans, when
from lanewise.lang.index import both, choose, least, most
from lanewise.lang.launch import unravel
from lanewise.ops.windows import Window


def rows_inside(
    windows: Sequence[Window], output: Sequence[Size], lengths: Sequence[Size]
) -> Iterator[tuple[tuple[Size, ...], tuple[Size, ...]]]:
    """Loops over the taps of several axes that lie inside the input: (taps, input position)."""
    if not windows:
        yield (), ()
        return
    for tap in loop(*windows[0].taps_inside(output[0], lengths[0])):
        for taps, source in rows_inside(windows[1:], output[1:], lengths[1:]):
            yield (tap, *taps), (windows[0].source(output[0], tap), *source)


@dataclass(frozen=True)
class Strip:
    """Neighbouring outputs of a row, which a kernel computes together."""

    pixels: Span
    window: Window
    #: The input's length, or None if every tap is known to lie inside it.
    length: Size | None = None

    def taps(self) -> Iterator[tuple[Size, dict[int, Size]]]:
        """Loops over the taps: (tap, the input column of each pixel for which it is inside)."""

        def columns(tap: Size) -> dict[int, Size]:
            return {i: self.window.source(pixel, tap) for i, pixel in enumerate(self.pixels)}

        if self.length is None:
            yield from ((tap, columns(tap)) for tap in loop(self.window.size))
        elif self.pixels.count == 1:
            inside = self.window.taps_inside(self.pixels.start, self.length)
            yield from ((tap, columns(tap)) for tap in loop(*inside))
        else:
            for tap in range(self.window.size):
                kept = {i: at for i, at in columns(tap).items() if self._holds(at) is True}
                if kept:
                    yield tap, kept

    def columns(self) -> Iterator[tuple[Size, list[tuple[int, int]]]]:
        """Unrolls the input columns that are read: (column, each (pixel, tap) that reads it)."""
        readers: dict[int, list[tuple[int, int]]] = {}
        for pixel in range(self.pixels.count):
            for tap in range(self.window.size):
                offset = pixel * self.window.stride + tap * self.window.dilation
                readers.setdefault(offset, []).append((pixel, tap))
        for offset in sorted(readers):
            column = self.window.source(self.pixels.start) + offset
            if (inside := self._holds(column)) is not False:
                with when(inside):
                    yield column, readers[offset]

    def _holds(self, column: Size) -> Any:
        return True if self.length is None else both(column >= 0, column < self.length)


#: Each tap of each strip at an edge is code of its own. Past these, edges go a pixel at a time.
_MOST_EDGE_STRIPS, _MOST_EDGE_TAPS = 3, 32


def _inside(window: Window, length: Any) -> tuple[Any, Any]:
    """The range of the outputs that have all their taps inside an input of `length`."""
    inner = ceil_div(most(window.before, 0), window.stride)
    return inner, most(length + window.before - window.extent + window.stride, 0) // window.stride


def plain_strips(window: Window, length: Any, outputs: Any, size: int) -> range | None:
    """The strips between those at the edges, if each of the latter can be traced with just the
    taps that it has. Otherwise None, and strips need not start at multiples of their size."""
    if not all(isinstance(n, int) for n in (length, outputs, window.before)):
        return None
    inner, outer = _inside(window, length)
    count = ceil_div(outputs, size)
    first = min(ceil_div(inner, size), count)
    plain = range(first, max(min(outer, outputs) // size, first))
    is_short = window.size <= _MOST_EDGE_TAPS or not window.is_padded
    return plain if is_short and count - len(plain) <= _MOST_EDGE_STRIPS else None


def strips(window: Window, length: Size, outputs: Size, size: int, part: Work) -> Iterator[Strip]:
    """Cuts a row of `outputs` into strips of `size`, and loops over those that `part` counts.
    `length` is the input's."""
    inner, outer = _inside(window, length)
    if (plain := plain_strips(window, length, outputs, size)) is not None:
        assert isinstance(outputs, int)

        def edges(numbers: range) -> Iterator[Strip]:
            for at in (number * size for number in numbers):
                pixels = Span(at, min(size, outputs - at))
                is_inside = inner <= at and at + pixels.count <= outer
                with when(part.holds(at // size)):
                    yield Strip(pixels, window, None if is_inside else length)

        yield from edges(range(plain.start))
        if plain:
            for number in loop(most(part.start, plain.start), least(part.stop, plain.stop)):
                yield Strip(Span(number * size, size), window)
        yield from edges(range(plain.stop, ceil_div(outputs, size)))
        return

    start, end = part.start * size, least(part.stop * size, outputs)
    if not window.is_padded:
        yield from (Strip(pixels, window) for pixels in spans(start, end, size))
        return
    inner = least(most(inner, start), end)
    outer = least(most(outer, inner), end)
    yield from (Strip(pixels, window) for pixels in spans(inner, outer, size))
    for edge in loop(start, end - (outer - inner)):
        yield Strip(Span(choose(edge < inner, edge, edge + outer - inner), 1), window, length)


def strips_of(
    work: Work, x: Array | Output[Array], y: Output[Array], window: Window, size: int
) -> Iterator[tuple[tuple[Size, ...], Strip]]:
    """Loops over the work as strips of `y`, which is (…, width, channels): (row, strip)."""
    *rows, width, _ = y.shape
    for row, part in work.runs(ceil_div(width, size)):
        position = unravel(row, tuple(rows))
        for strip in strips(window, x.shape[-2], width, size, part):
            yield position, strip


def strip_count(shape: Shape, size: int) -> Dim:
    """The items of work that `strips_of` takes for an output of this shape."""
    count: Dim = product(shape[:-2]) * ceil_div(shape[-2], size)
    return count
