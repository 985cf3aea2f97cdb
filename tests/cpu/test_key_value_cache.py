"""Attention over a cache, which is updated in place."""

from dataclasses import replace

import numpy as np
import pytest

from lanewise.base.errors import ArgumentError
from lanewise.graph import Builder, State, Tensor
from lanewise.graph.dims import symbol
from lanewise.graph.interpreter import interpret
from lanewise.ops.arithmetic import add
from lanewise.ops.attention import Attention
from lanewise.ops.indexing import DynamicUpdate
from lanewise.ops.key_value_cache import CachedAttention, WriteCache
from tests.support import TARGETS, assert_close, check, compiled, examples, noise

ALL_TARGETS = [*TARGETS, "simulated-neon"]


@pytest.mark.parametrize("seed", range(examples(12)))
def test_the_kernels_match_the_definition(seed):
    rng = np.random.default_rng(seed)
    groups, group, depth = (int(rng.choice(x)) for x in ([1, 2], [1, 3, 7], [6, 16, 72]))
    queries, capacity = (1, 1, 2, 70)[seed % 4], 330
    dtype = ("f4", "f2", "i1", "f2", "u1")[seed % 5]
    starts = rng.integers(0, capacity - queries, 2).astype(rng.choice(["i4", "i8"]))
    starts[0] *= rng.integers(2)
    ends = starts + queries - rng.integers(0, queries + 1, 2, starts.dtype)
    has_ends, has_sinks, has_bias, is_capped = (bool(x) for x in rng.random(4) < 0.4)
    window, causal = [(0, True), (5, True), (100, True), (0, False)][rng.integers(4)]
    shape = (2, groups, capacity, depth // 2 if dtype == "u1" else depth)
    if dtype[0] == "f":
        k, v = (rng.normal(size=shape).astype(dtype) for _ in "kv")
        for at, end in enumerate(ends if has_ends else starts + queries):
            first = max(starts[at] + 1 - window, 0) if window else 0
            k[at, :, end:] = v[at, :, end:] = k[at, :, :first] = v[at, :, :first] = np.nan
    else:
        k, v = (rng.integers(256, size=shape).astype(dtype) for _ in "kv")
    scale = {"i1": 0.003, "u1": 0.05}.get(dtype, 0.3)
    op = CachedAttention(scale, window, 2.0 * is_capped, causal, has_ends, has_sinks)
    more = [ends] * has_ends + [noise(groups * group)] * has_sinks
    more += [noise(1, groups * group, queries, capacity - 1)] * has_bias
    arrays = noise(2, groups * group, queries, depth), k, v, starts, *more
    settings = {"target": ALL_TARGETS[seed // 3 % len(ALL_TARGETS)]}
    one, three = (
        check(lambda b, *x: b.apply(op, *x), *arrays, threads=n, **settings) for n in (1, 3)
    )
    np.testing.assert_array_equal(one, three)


def decoder(dtype):
    """One layer, whose keys are its values."""
    b, tokens = Builder(), symbol("tokens")
    q, new = (Tensor((1, heads, tokens, 16), np.dtype("f4")) for heads in (4, 2))
    start, before = (
        Tensor((1,), np.dtype("i4")),
        Tensor((1, 2, symbol("room"), 16), np.dtype(dtype)),
    )
    after = b.apply(WriteCache(), before, new, start)
    y = b.apply(CachedAttention(0.25), q, after, after, start)
    return b.finish([q, new, start], [y], [State(before, after, np.zeros(0), "cache")])


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_a_state_is_updated_in_place_and_any_chunks_give_causal_attention(dtype):
    executable, q, new = compiled(decoder(dtype)), noise(1, 4, 90, 16), noise(1, 2, 90, 16)
    cache, parts = np.full((1, 2, 100, 16), np.nan, dtype), []
    for start, stop in [(0, 60), (60, 61), (61, 64), (64, 64), (64, 90)]:
        chunk = [x[:, :, start:stop] for x in (q, new)]
        parts += executable.run([*chunk, np.int32([start]), cache])
        assert np.isnan(cache[:, :, stop:]).all()
    whole = new.astype(dtype).repeat(2, 1)
    expected = Attention(0.25, causal=True).reference(q, whole, whole)
    assert_close(np.concatenate(parts, 2), expected.astype("f4"))
    assert not [step for step in executable.steps() if step.kernel.startswith("map")]

    for start in (-1, 98, 2**31 - 1):
        with pytest.raises(ArgumentError, match="don't fit the cache"):
            executable.run([q[:, :, :3], new[:, :, :3], np.int32([start]), cache])


@pytest.mark.parametrize("dtype", ["f4", "f2", "i1"])
@pytest.mark.parametrize("room", [0, 3])
def test_a_cache_that_is_not_overwritten_is_copied(dtype, room):
    arrays = (9 * noise(2, 2, 7, 20)).astype(dtype), (9 * noise(2, 2, 2, 20)).astype(dtype)
    check(lambda b, *x: b.apply(WriteCache(room), *x), *arrays, np.int64([1, 5 + room]))


@pytest.mark.parametrize("is_read_later", [False, True])
def test_a_state_is_overwritten_only_if_nothing_else_reads_it(is_read_later):
    b, arrays = Builder(), (noise(1, 4), np.int32([2, 0]), noise(5, 4))
    row, at, before = (Tensor(x.shape, x.dtype) for x in arrays)
    after = b.apply(
        DynamicUpdate(), b.apply(DynamicUpdate(), before, row, at), row, np.int32([0, 0])
    )
    total = b.apply(add, after, before if is_read_later else after)
    graph = b.finish([row, at], [total], [State(before, after, arrays[2], "rows")])
    stateless = replace(graph, inputs=(row, at, before), outputs=graph.results, states=())
    executable, state = compiled(graph), arrays[2].copy()
    results = [*executable.run([*arrays[:2], state]), state]
    np.testing.assert_array_equal(results, interpret(stateless, arrays))
    assert len(executable.steps()) == (5 if is_read_later else 3)
