"""The operators of `com.microsoft` that skl2onnx writes, against ONNX Runtime."""

import numpy as np
import pytest

import lanewise as lw
from tests.formats.onnx.models import Fed, check_with_peer, floats, one_node

TEXTS = np.array([["It's 9 o'clock,  né?", ""], ["ab abc;x\n", "a"]], object)


def tokenizer(x=TEXTS, **attributes):
    defaults = {"mark": 0, "mincharnum": 1, "pad_value": "#"}
    return one_node("com.microsoft.Tokenizer", x, **defaults | attributes)


@pytest.mark.parametrize(
    "attributes",
    [
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": r"\b\w+\b", "mincharnum": 2, "mark": 1},
        {"tokenexp": "a|abc|[0-9]"},
        {"tokenexp": "."},
        {"tokenexp": "z", "mark": 1},
        {"separators": [" +", "[,;]"], "mincharnum": 2},
        {"separators": [""], "mark": 1},
    ],
)
def test_tokenizer(attributes):
    check_with_peer(*tokenizer(**attributes), target="reference")


def test_a_pattern_whose_longest_match_cannot_be_found_is_refused():
    with pytest.raises(lw.UnsupportedError, match="Tokenizer with pattern"):
        lw.load(tokenizer(tokenexp=r"a\b|ab")[0])


@pytest.mark.parametrize("x", [TEXTS, np.int32([0, -7]), np.int64([2**40]), floats(3)])
@pytest.mark.parametrize("attributes", [{}, {"positive": 0, "seed": 42}])
def test_hash(x, attributes):
    check_with_peer(*one_node("com.microsoft.MurmurHash3", x, **attributes), target="reference")


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean"])
def test_distances(metric):
    operands = floats(3, 5), Fed(floats(7, 5))
    check_with_peer(*one_node("com.microsoft.CDist", *operands, metric=metric))
