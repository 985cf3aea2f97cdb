"""The operators of `com.microsoft` that skl2onnx writes: for texts, hashes and distances."""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from lanewise.formats.onnx.operators.text import each, regex_of, require_text
from lanewise.formats.onnx.signatures import (
    AnyTensor,
    NoTranslationError,
    Texts,
    choice,
    translates,
)
from lanewise.formats.onnx.tensors import TEXT
from lanewise.graph import Builder, NDArray, Tensor
from lanewise.graph.tensor import I32, U32
from lanewise.ops.casts import cast
from lanewise.ops.elementary import sqrt
from lanewise.ops.long_tail import OnNumpy
from lanewise.ops.support_vectors import SquaredDistances

#: With these, Python's first match may not be the longest, which is what ONNX Runtime takes.
_HAS_CHOICES = re.compile(r"\||\)[*+?{]|[*+?}]\?")
_WORD = 0xFFFF_FFFF


@translates("com.microsoft.CDist")
def _distances(b: Builder, x: Tensor, points: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    squares = b.apply(SquaredDistances(), x, points)
    is_squared = choice("metric", metric, {"sqeuclidean": True, "euclidean": False})
    return squares if is_squared else b.apply(sqrt, squares)


@translates("com.microsoft.Tokenizer")
def _tokenize(
    b: Builder,
    x: AnyTensor,
    *,
    mark: bool,
    mincharnum: int,
    pad_value: str,
    separators: Texts = (),
    tokenexp: str = "",
) -> Tensor:
    """Tokens are what lies between the separators, or else what `tokenexp` matches."""
    require_text(b, x)
    b.check.that(bool(separators or tokenexp), "it has neither separators nor an expression")
    b.check.that(mincharnum > 0, f"a token can't have {mincharnum} characters")
    cut: Callable[[str], list[str]] = list
    if separators and separators != ("",):
        cut = partial(_between, [*map(_pattern, separators)], mincharnum)
    elif not separators and tokenexp != ".":
        cut = partial(_matching, _pattern(tokenexp), mincharnum)
    results = (((*x.shape, None), TEXT),)
    return b.apply(OnNumpy("tokenize", partial(_tokens, cut), results, (mark, pad_value)), x)


def _pattern(text: str) -> re.Pattern[str]:
    if _HAS_CHOICES.search(text) and re.search(r"\\[bB]|\$", text):
        raise NoTranslationError(f"pattern={text!r}")  # A shorter text would have other borders.
    return regex_of(text)


def _tokens(cut: Callable[[str], list[str]], x: NDArray, mark: bool, filling: str) -> NDArray:
    rows = [*map(cut, x.flat)]
    rows = [["\2", *row, "\3"] for row in rows] if mark and any(rows) else rows
    width = max(map(len, rows), default=0)
    filled = np.array([row + [filling] * (width - len(row)) for row in rows], TEXT)
    return filled.reshape(*x.shape, width)


def _spans(pattern: re.Pattern[str], text: str) -> Iterator[tuple[int, int]]:
    """Of each longest match."""
    at, has_choices = 0, _HAS_CHOICES.search(pattern.pattern)
    while at <= len(text) and (match := pattern.search(text, at)):
        start, end = match.span()
        longer = range(len(text), end, -1) if has_choices else ()
        end = next((x for x in longer if pattern.fullmatch(text, start, x)), end)
        yield start, end
        at = max(end, start + 1)


def _matching(pattern: re.Pattern[str], least: int, text: str) -> list[str]:
    return [text[start:end] for start, end in _spans(pattern, text) if end - start >= least]


def _between(patterns: Sequence[re.Pattern[str]], least: int, text: str) -> list[str]:
    tokens = [text]
    for pattern in patterns:
        pieces = []
        for token in tokens:
            ends = [0, *(at for span in _spans(pattern, token) for at in span), len(token)]
            pieces += [token[start:end] for start, end in zip(ends[::2], ends[1::2], strict=True)]
        tokens = [piece for piece in pieces if len(piece) >= least]
    return tokens


@translates("com.microsoft.MurmurHash3")
def _hash(b: Builder, x: AnyTensor, *, positive: bool = True, seed: int = 0) -> Tensor:
    """Of a string's UTF-8, or of a number's bytes."""
    hashes = each(b, "murmur_hash", partial(_murmur, seed & _WORD, x.dtype.str), U32, x)
    return hashes if positive else cast(b, hashes, I32)


def _murmur(seed: int, dtype: str, key: object) -> int:
    """Appleby's MurmurHash3, in its form of 32 bits."""
    data = key.encode() if isinstance(key, str) else np.array(key, dtype).tobytes()
    state = seed
    for at, (word,) in enumerate(struct.iter_unpack("<I", data + bytes(-len(data) % 4))):
        state ^= _rotated(word * 0xCC9E_2D51, 15) * 0x1B87_3593
        if at < len(data) // 4:
            state = _rotated(state, 13) * 5 + 0xE654_6B64
    state = (state ^ len(data)) & _WORD
    for shift, factor in ((16, 0x85EB_CA6B), (13, 0xC2B2_AE35), (16, 1)):
        state = (state ^ state >> shift) * factor & _WORD
    return state


def _rotated(x: int, count: int) -> int:
    return (x << count | (x & _WORD) >> 32 - count) & _WORD
