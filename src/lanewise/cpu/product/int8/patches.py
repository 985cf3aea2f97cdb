"""Patches of an 8-bit image: bringing their inputs together, and going through their outputs."""

from collections.abc import Iterator

from lanewise.cpu.product.int8.sums import as_inputs
from lanewise.lang import Array, Lanes, Size, Span, Vec, target
from lanewise.lang.control import loop, spans, when
from lanewise.lang.dots import Dot
from lanewise.lang.index import both, choose, least, most


def gather(
    buffer: Array,
    image: Array,
    corner: tuple[Size, Size],
    sizes: tuple[Size, Size],
    padding: Vec,
    row_step: int,
    dot: Dot,
) -> None:
    """Copies (rows, columns) of the image from `corner` on, with `padding` where it has none."""
    (top, left), (rows, columns), (height, width, channels) = corner, sizes, image.shape
    vector = target().lanes * dot.depth
    filler = as_inputs(padding, dot).spread(vector)
    for row in loop(rows):
        line, at = buffer.at(row), top + row * row_step
        start = least(most(-left, 0), columns)
        stop = choose(both(at >= 0, at < height), most(least(width - left, columns), start), start)
        # Whole vectors of padding spill to the right, over what is written next.
        for element in loop(0, start * channels, vector):
            line.flat(columns * channels)[Lanes.whole(element, vector)] = filler
        source = image.at(at, slice(left + start, left + stop))
        _copy_pixels(source, line.at(slice(start, stop)), dot)
        for element in loop(stop * channels, columns * channels, vector):
            line.flat(columns * channels)[Lanes.whole(element, vector)] = filler


def _copy_pixels(source: Array, destination: Array, dot: Dot) -> None:
    (pixels, channels), vector = source.shape, target().lanes * dot.depth
    if source.strides[0] != channels:
        for pixel in loop(pixels):
            for lanes in source.vectors(vector):
                destination[pixel, lanes] = as_inputs(source[pixel, lanes], dot)
        return
    count = pixels * channels
    source, destination = source.flat(count), destination.flat(count)

    def copy(start: Size, width: int) -> None:
        destination[Lanes.whole(start, width)] = as_inputs(source[Lanes.whole(start, width)], dot)

    # Few targets can mask bytes, so the last vector overlaps the one before it instead.
    for width, limit in ((2 * vector, None), (8, 2 * vector), (1, 8)):
        with when(both(count >= width, limit is None or count < limit)):
            for element in loop(0, count - width, width):
                copy(element, width)
            copy(count - width, width)


def extent(start: Size, size: int, length: Size) -> Size:
    """The length of the piece at `start`, when `length` is cut into pieces of `size`."""
    return size if length % size == 0 else least(length - start, size)


def pixel_spans(count: Size, width: Size, size: int) -> Iterator[Span]:
    """`spans` over a piece of a row of `width`, all of whose other pieces are whole spans."""
    if isinstance(count, int) or not isinstance(width, int):
        yield from spans(0, count, size)
        return
    yield from (Span(start, size) for start in loop(0, count - size + 1, size))
    if left := width % size:
        with when(count % size > 0):
            yield Span(count - left, left)


def vector_starts(block: Lanes) -> list[Size]:
    assert isinstance(block.count, int)
    return [block.start + at for at in range(0, block.count, target().lanes)]
