"""Which sizes of an eager call's operands are arguments of its code, and which are constants.

A pattern names the axes of one operand:

| word | meaning |
|---|---|
| a name | an open size, the same wherever the name occurs |
| `?` | an open size of its own |
| `#` | a constant: another value compiles |
| `...` | first only: leading axes, open, that broadcast against the other operands' |
| `?...`, `#...` | first only: any number of `?` or `#` |

A pattern is a wish. Shapes that do not fit it get code of their own, or their error.
"""

from collections.abc import Sequence
from typing import TypeAlias

from lanewise.graph import Shape
from lanewise.graph.dims import symbol

#: A constant size, or the name of an open one, for each axis.
Template: TypeAlias = tuple[int | str, ...]


def templates(patterns: Sequence[str], shapes: Sequence[tuple[int, ...]]) -> list[Template]:
    words = [_words(pattern, len(shape)) for pattern, shape in zip(patterns, shapes, strict=True)]
    axes = [list(zip(*pair, strict=True)) for pair in zip(words, shapes, strict=True)]
    stretched = {word for pairs in axes for word, size in pairs if size != 1 and word[0] == "."}

    def entry(operand: int, axis: int, word: str, size: int) -> int | str:
        if word == "#" or (size == 1 and word in stretched):
            return size
        return f"size{operand}[{axis}]" if word == "?" else word.replace(".", "outer")

    return [
        tuple(entry(operand, axis, *pair) for axis, pair in enumerate(pairs))
        for operand, pairs in enumerate(axes)
    ]


def open_shape(template: Template) -> Shape:
    return tuple(symbol(x) if isinstance(x, str) else x for x in template)


def _words(pattern: str, rank: int) -> list[str]:
    words = pattern.split()
    if words and words[0].endswith("..."):
        leading = range(rank - len(words) + 1, 0, -1)
        words[:1] = [words[0].removesuffix("...") or f".{place}" for place in leading]
    return words if len(words) == rank else ["#"] * rank
