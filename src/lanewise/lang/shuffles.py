"""Shuffles: moves between lanes, and vectors that are split or joined."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce

from lanewise.graph.tensor import BOOL, I32
from lanewise.lang.emitter import code, target
from lanewise.lang.vec import Vec, intrinsic, ir_type, lanes_of


def shuffle(a: Vec, picks: Iterable[int], b: Vec | None = None) -> Vec:
    """The picked lanes of `a` followed by `b`, which is as wide."""
    order = list(picks)
    b = a if b is None else b
    vector = f"<{a.width} x {ir_type(a.dtype)}>"
    first, second = (
        code().pure(f"bitcast {x} to {vector}") if x.width == 1 else x.name for x in (a, b)
    )
    if len(order) == 1:
        source, lane = divmod(order[0], a.width)
        text = f"extractelement {vector} {(first, second)[source]}, i64 {lane}"
    else:
        text = f"shufflevector {vector} {first}, {vector} {second}, {lanes_of(order, I32)}"
    return Vec(code().pure(text), a.dtype, len(order))


def lane(x: Vec, index: int) -> Vec:
    return part(x, index, 1)


def part(x: Vec, start: int, count: int) -> Vec:
    return x if count == x.width else shuffle(x, range(start, start + count))


def registers_of(x: Vec) -> list[Vec]:
    lanes = target().lanes
    return [part(x, start, lanes) for start in range(0, x.width, lanes)]


def repeat(x: Vec, width: int) -> Vec:
    """All of `x`, again and again, over `width` lanes."""
    if x.width in (1, width):
        return x.spread(width)
    return shuffle(x, (index % x.width for index in range(width)))


def join(parts: Sequence[Vec]) -> Vec:
    """One vector with the lanes of all."""

    def append(a: Vec, b: Vec) -> Vec:
        width = max(a.width, b.width)
        picks = [*range(a.width), *range(width, width + b.width)]
        return shuffle(repeat(a, width), picks, repeat(b, width))

    if len(parts) <= 2:
        return reduce(append, parts)
    half = 1 << (len(parts) - 1).bit_length() - 1
    return append(join(parts[:half]), join(parts[half:]))


def interleave(a: Vec, b: Vec) -> tuple[Vec, Vec]:
    """a0 b0 a1 b1 …, as two vectors."""
    order = [index // 2 + index % 2 * a.width for index in range(2 * a.width)]
    return shuffle(a, order[: a.width], b), shuffle(a, order[a.width :], b)


def deinterleave(a: Vec, b: Vec) -> tuple[Vec, Vec]:
    """The even lanes of `a` then `b`, and the odd ones."""
    return shuffle(a, range(0, 2 * a.width, 2), b), shuffle(a, range(1, 2 * a.width, 2), b)


def transpose(rows: Sequence[Vec]) -> list[Vec]:
    """The columns of a square of vectors, whose number is a power of two."""
    result, half = list(rows), len(rows) // 2
    for _ in range(half.bit_length()):
        result = [x for i in range(half) for x in interleave(result[i], result[i + half])]
    return result


def any_lane(mask: Vec) -> Vec:
    return mask if mask.width == 1 else intrinsic(f"vector.reduce.or.{mask.suffix}", BOOL, 1, mask)


def interleaved(function: Callable[..., Vec], *operands: Sequence[Vec], at_once: int) -> list[Vec]:
    """Unroll and jam: as `map`, with up to `at_once` vectors of one width joined into a wider one.

    A CPU can't look far enough ahead to overlap long dependent sequences that follow each other.
    """
    count, width = len(operands[0]), operands[0][0].width
    results: list[Vec] = []
    while (start := len(results)) < count:
        while start + at_once > count:
            at_once //= 2
        wide = function(*(join(vectors[start : start + at_once]) for vectors in operands))
        results += [part(wide, at, width) for at in range(0, wide.width, width)]
    return results
