"""Operators on strings, against ONNX Runtime."""

import numpy as np
import pytest

import lanewise as lw
from tests.formats.onnx.models import Fed, check_with_peer, integers, one_node

F = np.float32


def strings(*texts):
    return np.array(texts, object)


TEXTS = strings("a b", "", " x  y\tz ", "É,c,,d", "The", "the", "a\n")


def check(operator, *operands, **attributes):
    check_with_peer(*one_node(operator, *operands, **attributes), target="reference")


def test_concat_broadcasts():
    check("StringConcat", TEXTS, Fed(strings(["é"], [""])))


@pytest.mark.parametrize("delimiter", [None, "", ",", " ", "  "])
@pytest.mark.parametrize("maxsplit", [None, 1])
def test_split(delimiter, maxsplit):
    check("StringSplit", TEXTS, outputs=("y", "n"), delimiter=delimiter, maxsplit=maxsplit)


@pytest.mark.parametrize("pattern", [r"\w+", r"\w,c.*", ".,c.*", "(?i)the", "a$", ""])
def test_full_match(pattern):
    check("RegexFullMatch", TEXTS, pattern=pattern)


@pytest.mark.parametrize("pattern", ["[[:alpha:]]+", r"\pL+", "(?i)é", "("])
def test_a_pattern_that_python_would_read_otherwise_is_refused(pattern):
    with pytest.raises(lw.UnsupportedError, match="RegexFullMatch with pattern="):
        lw.load(one_node("RegexFullMatch", TEXTS, pattern=pattern)[0])


@pytest.mark.parametrize("action", ["NONE", "LOWER", "UPPER"])
@pytest.mark.parametrize(("sensitive", "stopwords"), [(0, None), (0, ["the"]), (1, ["the", "b"])])
def test_normalizer(action, sensitive, stopwords):
    how = {"case_change_action": action, "is_case_sensitive": sensitive, "stopwords": stopwords}
    for x in (TEXTS, strings(["the", "the"])):
        check("StringNormalizer", x, locale="C.UTF-8", **how)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shortest", "skip", "weights"), [(1, 2, None), (2, 0, [*F(range(2, 8))])])
def test_tf_idf(mode, shortest, skip, weights):
    tokens, pool = integers(np.int64, 2, 20, low=1, high=3), [1, 2, 1, 2, 2, 3, 3, 3, 1, 2, 3]
    how = {
        "mode": mode, "min_gram_length": shortest, "max_gram_length": 3, "max_skip_count": skip,
        "ngram_counts": [0, 2, 8], "ngram_indexes": [5, 0, 1, 3, 2, 7], "weights": weights,
    }  # fmt: skip
    check("TfIdfVectorizer", tokens, pool_int64s=pool, **how)
    check(
        "TfIdfVectorizer",
        tokens[0].astype(str).astype(object),
        pool_strings=[*map(str, pool)],
        **how,
    )


@pytest.mark.parametrize(
    "x",
    [
        F([1, 0.1, 1e10, np.nan, -np.inf, 1e-5, 123456.789]),
        np.float64([1 / 3]),
        np.float16([0.1]),
        np.int64([1, -(2**62) - 1]),
        np.array([True, False]),
    ],
)
def test_numbers_are_spelled(x):
    check("Cast", x, to=8)


@pytest.mark.parametrize(
    ("x", "to"),
    [
        (strings("1.5", "1e3", " 7", "NaN", "-INF", "+inf"), 1),
        (strings("0.1"), 10),
        (strings("-2", "1.9", "9007199254740993"), 7),
        (strings("0", "1", "-3"), 9),
    ],
)
def test_numbers_are_read(x, to):
    check("Cast", x, to=to)


def test_a_string_that_is_no_number_is_an_error():
    data, feeds = one_node("Cast", strings("one"), to=1)
    with pytest.raises(lw.ArgumentError, match=r"Cast.*'one'"):
        lw.load(data).run(feeds)
