"""Attention in 16 bits, against float64."""

import numpy as np
import pytest

from lanewise.graph.dims import symbol
from lanewise.graph.interpreter import interpret
from lanewise.ops.attention import Attention
from tests.cpu.product.test_narrow import ERRORS, WAYS, error
from tests.support import compiled, graph_of, noise, run_guarded

HALVES = [way for way in WAYS if way.values[1].depth == 2]


def results(op, target, *arrays, shapes=None):
    graph = graph_of(lambda b, *operands: b.apply(op, *operands), *arrays, shapes=shapes)
    with np.errstate(invalid="ignore"):
        return *run_guarded(compiled(graph, target), *arrays), *interpret(graph, arrays)


@pytest.mark.parametrize(("target", "dot"), HALVES)
def test_odd_sizes_and_shared_keys(target, dot):
    q, k, v, keys = noise(2, 13, 19), noise(1, 131, 19), noise(1, 131, 9) * 1e20, symbol("keys")
    q[1, 12, 18] = np.nan
    shapes = [q.shape, (1, keys, 19), (1, keys, 9)]
    got, expected = results(Attention(0.25, dot=dot), target, q, k, v, shapes=shapes)
    assert np.isnan(got[1, 12]).all()
    assert 0 < error(got[:, :12], expected[:, :12]) < 1.5 * ERRORS[dot.name]


@pytest.mark.parametrize(("target", "dot"), HALVES[:2])
def test_a_hidden_key_has_no_effect(target, dot):
    q, k, v, seen = noise(13, 8), noise(21, 8), noise(21, 8) + 1, np.arange(21) % 5 != 3
    k[3], v[8], v[13] = np.nan, np.inf, 1e30
    got, expected = results(Attention(0.25, causal=True, past=6, dot=dot), target, q, k, v, seen)
    assert error(got, expected) < ERRORS[dot.name]


@pytest.mark.parametrize(("target", "dot"), HALVES[:2])
def test_a_value_behind_a_low_score_spoils_no_others(target, dot):
    q, k, v, mask = noise(13, 8), noise(21, 8), noise(21, 8) + 1, np.zeros(21, "f4")
    v[13], mask[13] = 1e6, -1e9
    got, expected = results(Attention(0.25, dot=dot), target, q, k, v, mask)
    assert error(got, expected) < ERRORS[dot.name]
