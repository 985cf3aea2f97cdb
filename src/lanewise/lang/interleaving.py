"""Unroll and jam: one function of several vectors, with their instructions interleaved.

A CPU can't look far enough ahead to overlap long dependent sequences that come one after another.
"""

from collections.abc import Callable, Sequence

from lanewise.lang.shuffles import join, part
from lanewise.lang.vec import Vec


def interleaved(function: Callable[..., Vec], *operands: Sequence[Vec], at_once: int) -> list[Vec]:
    """As `map`, on vectors of one width. Up to `at_once` go through joined into a wider one."""
    count, width = len(operands[0]), operands[0][0].width
    results: list[Vec] = []
    while (start := len(results)) < count:
        while start + at_once > count:
            at_once //= 2
        wide = function(*(join(vectors[start : start + at_once]) for vectors in operands))
        results += [part(wide, at, width) for at in range(0, wide.width, width)]
    return results
