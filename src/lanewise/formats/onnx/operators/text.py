"""Operators on strings. Each is a NumPy function."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from lanewise.formats.onnx.signatures import (
    AnyTensor,
    Floats,
    Ints,
    NoTranslationError,
    Texts,
    choice,
    translates,
)
from lanewise.formats.onnx.tensors import TEXT
from lanewise.graph import Builder, DType, NDArray, Tensor
from lanewise.graph.tensor import BOOL, F32, I64
from lanewise.ops.arithmetic import minimum, multiply
from lanewise.ops.long_tail import OnNumpy

_CASES = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
#: Python lacks RE2's named classes, and its own are ASCII only if it folds no other letters' case.
_NOT_IN_PYTHON = re.compile(r"\[:\^?[a-z]+:]|\\[pPQCz]|\(\?[a-zU]*i.*[^\0-\x7f]", re.DOTALL)


def require_text(b: Builder, *tensors: Tensor) -> None:
    for x in tensors:
        b.check.that(x.dtype == TEXT, f"the input must be strings, but is {x.dtype}")


def each(b: Builder, name: str, function: Callable[..., Any], dtype: DType, *xs: Tensor) -> Tensor:
    shape = b.check.broadcast(*(x.shape for x in xs))
    return b.apply(OnNumpy(name, partial(_mapped, function, dtype), ((shape, dtype),)), *xs)


def _mapped(function: Callable[..., Any], dtype: DType, *arrays: NDArray) -> NDArray:
    return np.array(np.frompyfunc(function, len(arrays), 1)(*arrays), dtype)


def cast_text(b: Builder, x: Tensor, dtype: DType) -> Tensor:
    """To or from strings, with numbers spelled as ONNX Runtime spells them."""
    if dtype == TEXT:
        return x if x.dtype == TEXT else each(b, "to_text", _spelled, TEXT, x)
    if dtype.kind in "iu":
        return each(b, "from_text", _whole_part, dtype, x)
    return each(b, "from_text", float, dtype, x)


def _spelled(number: float) -> str:
    if isinstance(number, int):
        return f"{number:d}"
    return f"{float(number):.8g}".replace("nan", "NaN").replace("inf", "INF")


def _whole_part(text: str) -> int:
    return int(text.partition(".")[0])


@translates("StringConcat")
def _concat(b: Builder, first: AnyTensor, second: AnyTensor) -> Tensor:
    require_text(b, first, second)
    return each(b, "string_concat", str.__add__, TEXT, first, second)


@translates("RegexFullMatch")
def _full_match(b: Builder, x: AnyTensor, *, pattern: str) -> Tensor:
    require_text(b, x)
    return each(b, "regex_full_match", regex_of(pattern).fullmatch, BOOL, x)


def regex_of(pattern: str) -> re.Pattern[str]:
    """From RE2's syntax."""
    try:
        if _NOT_IN_PYTHON.search(pattern):
            raise re.error(pattern)
        return re.compile(pattern, re.ASCII)
    except re.error:
        raise NoTranslationError(f"pattern={pattern!r}") from None


@translates("StringSplit")
def _split(
    b: Builder, x: AnyTensor, *, delimiter: str = "", maxsplit: int = -1
) -> tuple[Tensor, ...]:
    require_text(b, x)
    results = (((*x.shape, None), TEXT), (x.shape, I64))
    return b.apply_all(OnNumpy("string_split", _pieces, results, (delimiter, maxsplit)), x)


def _pieces(x: NDArray, delimiter: str, most: int) -> tuple[NDArray, NDArray]:
    """An empty string has none."""
    texts = (text if delimiter else text.strip(" ") for text in x.flat)
    split = re.compile(re.escape(delimiter) or " +").split
    rows = [[] if not text else split(text, max(most, 0)) if most else [text] for text in texts]
    counts = np.array([*map(len, rows)], I64).reshape(x.shape)
    width = counts.max(initial=0)
    filled = np.array([row + [""] * (width - len(row)) for row in rows], TEXT)
    return filled.reshape(*x.shape, width), counts


@translates("StringNormalizer")
def _normalize(
    b: Builder,
    x: AnyTensor,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: bool = False,
    locale: str = "",
    stopwords: Texts = (),
) -> Tensor:
    """Case changes by Unicode's rules, whatever the `locale`."""
    require_text(b, x)
    b.check.that(x.rank in (1, 2), f"the shape {x.shape} is not that of one row")
    b.check.equal(x.size, x.shape[-1], "the number of strings and the length of their row")
    if stopwords:
        fold: Callable[[str], str] = str if is_case_sensitive else str.lower
        kept = partial(_without, frozenset(map(fold, stopwords)), fold)
        x = b.apply(OnNumpy("drop_stopwords", kept, (((*x.shape[:-1], None), TEXT),)), x)
    return each(b, "change_case", choice("case_change_action", case_change_action, _CASES), TEXT, x)


def _without(stopwords: frozenset[str], fold: Callable[[str], str], x: NDArray) -> NDArray:
    kept = [text for text in x.flat if fold(text) not in stopwords] or [""]
    return np.array(kept, TEXT).reshape(*x.shape[:-1], -1)


@translates("TfIdfVectorizer")
def _vectorize(
    b: Builder,
    x: AnyTensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints = (),
    pool_strings: Texts = (),
    weights: Floats = (),
) -> Tensor:
    """The pool holds all the n-grams of length 1, then of 2, and `ngram_counts` their starts."""
    choice("mode", mode, dict.fromkeys(("TF", "IDF", "TFIDF")))
    b.check.that(x.rank in (1, 2), f"the shape {x.shape} is not (rows, tokens)")
    pool = pool_strings if x.dtype == TEXT else pool_int64s
    starts = (*ngram_counts, len(pool))
    b.check.that(list(starts) == sorted(starts) and starts[0] >= 0, "the pool has no such parts")
    spans = enumerate(pairwise(starts), 1)
    grams = [pool[at : at + length] for length, span in spans for at in range(*span, length)]
    b.check.equal(len(grams), len(ngram_indexes), "the numbers of n-grams and of their indices")
    b.check.that(min(ngram_indexes, default=-1) >= 0, "the n-grams' indices must be 0 or more")
    b.check.that(len(weights) in (0, len(grams)), "each n-gram must have a weight, or none")
    columns = {
        gram: column
        for gram, column in zip(grams, ngram_indexes, strict=True)
        if min_gram_length <= len(gram) <= max_gram_length
    }
    width = max(ngram_indexes) + 1
    count = partial(_count_grams, columns, width, max_skip_count)
    y = b.apply(OnNumpy("count_ngrams", count, (((*x.shape[:-1], width), F32),)), x)
    y = b.apply(minimum, y, 1) if mode == "IDF" else y
    if mode == "TF" or not weights:
        return y
    factors = np.zeros(width, F32)
    factors[list(ngram_indexes)] = weights
    return b.apply(multiply, y, factors)


def _count_grams(
    columns: Mapping[tuple[Any, ...], int], width: int, skip: int, x: NDArray
) -> NDArray:
    counts, lengths = np.zeros((*x.shape[:-1], width), F32), set(map(len, columns))
    for row in np.ndindex(x.shape[:-1]):
        tokens = x[row].tolist()
        for length in lengths:
            for step in range(1, 2 + (min(skip, len(tokens)) if length > 1 else 0)):
                for gram in zip(*(tokens[at * step :] for at in range(length)), strict=False):
                    if gram in columns:
                        counts[(*row, columns[gram])] += 1
    return counts
