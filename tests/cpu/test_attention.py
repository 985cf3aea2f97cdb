import numpy as np
import pytest

from lanewise.graph.dims import symbol
from lanewise.graph.interpreter import interpret
from lanewise.ops.attention import Attention, Zeros
from lanewise.ops.shapes import transpose
from tests.passes.spelling import normal
from tests.support import TARGETS, assert_close, check, compiled, graph_of, run_guarded


def attention(**attributes):
    return lambda b, *operands: b.apply(Attention(0.3, **attributes), *operands)


def test_the_reference_is_a_weighted_mean():
    q, k, v = np.array([[1.0], [1]]), np.log([[1.0], [3]]), np.array([[4.0], [8]])
    np.testing.assert_allclose(Attention(1).reference(q, k, v), [[7], [7]])
    np.testing.assert_allclose(Attention(1, causal=True).reference(q, k, v), [[4], [7]])


@pytest.mark.parametrize("target", TARGETS)
def test_open_lengths_with_heads_side_by_side(target):
    def build(b, q, k, v, mask):
        q, k, v = (transpose(b, x, (1, 0, 2)) for x in (q, k, v))
        return transpose(b, attention()(b, q, k, v, mask), (1, 0, 2))

    def shapes(queries, keys):
        return [(queries, 2, 15), (keys, 2, 15), (keys, 2, 18), (keys,)]

    graph = graph_of(build, *normal(*shapes(1, 1)), shapes=shapes(symbol("q"), symbol("k")))
    executable = compiled(graph, target)
    for sizes in [(1, 1), (1, 70), (2, 7), (17, 48), (33, 49), (100, 101), (0, 3), (1, 0), (3, 0)]:
        arrays = normal(*shapes(*sizes))
        assert_close(run_guarded(executable, *arrays)[0], interpret(graph, arrays)[0])


@pytest.mark.parametrize("target", TARGETS)
def test_causal_with_past_keys_and_a_mask_for_each_query(target):
    arrays = normal((2, 48, 4), (53, 4), (53, 4), (48, 53))
    check(attention(causal=True, past=5), *arrays, target=target)


def test_many_queries_over_shared_heads_that_lie_side_by_side():
    def build(b, q, k, v):
        return attention()(b, q, *(transpose(b, x, (1, 0, 2)) for x in (k, v)))

    check(build, *normal((3, 2, 100, 5), (70, 2, 5), (70, 2, 5)))


def test_one_causal_query():
    check(attention(causal=True, past=2), *normal((2, 1, 4), (2, 9, 4), (2, 9, 4)))


def test_float16():
    check(attention(), *normal((5, 4), (8, 4), (8, 4), dtype=np.float16))


def test_hidden_keys_weigh_nothing_even_if_they_fill_a_block():
    q, k, v = normal((4, 4), (192, 4), (192, 4))
    mask = np.zeros((4, 192), np.float32)
    mask[0, :100] = mask[1, 40:] = mask[2] = -np.inf
    mask[3] = np.finfo(np.float32).min
    (got,) = check(attention(), q, k, v, mask)
    assert np.isnan(got).any(-1).tolist() == [False, False, True, False]


def test_threads_change_no_bit():
    arrays = normal((3, 96, 16), (3, 192, 16), (3, 192, 16))
    one, three = (compiled(graph_of(attention(), *arrays), threads=n).run(arrays) for n in (1, 3))
    np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize("queries", [1, 4])
@pytest.mark.parametrize(
    ("zeros", "expected"), [(Zeros.IF_HIDDEN, [0, np.nan, 1]), (Zeros.IF_NAN, [0, 0, 1])]
)
def test_queries_that_give_zeros(queries, zeros, expected):
    mask = np.array([[[-np.inf]], [[np.nan]], [[0]]], np.float32)
    q, k = normal((3, queries, 4), (8, 4))
    (got,) = check(attention(zeros=zeros), q, k, np.ones((8, 4), np.float32), mask)
    np.testing.assert_allclose(got.mean((1, 2)), expected, 1e-6)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("queries", [1, 19])
def test_a_hidden_key_has_no_effect_whatever_it_holds(target, queries):
    q, k, v, noise = normal((2, queries, 4), (2, 70, 4), (2, 70, 9), (queries, 70))
    seen = (noise > 0) & (np.arange(70) % 3 > 0)
    expected = Attention(0.3).reference(q, k, v, np.where(seen, 0, -np.inf)).astype(np.float32)
    k[:, ::6], k[:, 3::6], v[0, ::3], v[1, 66, 8] = np.nan, np.inf, np.nan, -np.inf
    (got,) = check(attention(), q, k, v, seen, target=target)
    assert_close(got, expected)


def test_a_later_value_reaches_only_later_queries():
    q, k, v = normal((20, 4), (20, 4), (20, 3))
    v[7, 0], v[12, 1] = np.nan, np.inf
    (got,) = check(attention(causal=True), q, k, v)
    assert np.isfinite(got).sum(0).tolist() == [7, 12, 20]
