"""Random graphs, fused and planned, give their reference's results.

scripts/check_random_graphs.py runs many more.
"""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from lanewise.cpu.schedule import tables, workspace
from lanewise.passes import pipeline
from tests.random_graphs.cases import case_of
from tests.random_graphs.comparing import assert_within, compare
from tests.random_graphs.growing import FAMILY_SIZE
from tests.support import examples


@pytest.mark.parametrize("family", range(examples(6)))
def test_a_few_graphs(family):
    for seed in range(4):
        compare(family * FAMILY_SIZE + seed)


@pytest.mark.slow
def test_many_graphs_cover_the_kernels_with_bounds_that_are_sharp():
    seeds = (family * FAMILY_SIZE + seed for family in range(6, 46) for seed in range(4))
    counts = sum(map(compare, seeds), Counter())
    assert counts["graphs"] > 150
    assert counts["sharp"] > 0.9 * counts["elements"]
    assert {"chain", "convolve", "convolve_integers", "attend", "jump"} <= counts.keys()


def compare_those(suits):
    seeds = (family * FAMILY_SIZE + seed for family in range(20) for seed in range(4))
    for seed in seeds:
        if suits(case_of(seed).graph):
            compare(seed)


def is_weights(x):
    return x.data is not None and x.dtype == np.float32 and x.rank > 1


def test_a_planner_that_frees_memory_one_step_early_is_caught(monkeypatch):
    def stack(lifetimes, sizes):
        return workspace.stack([replace(x, last=x.last - 1) for x in lifetimes], sizes)

    monkeypatch.setattr(tables, "stack", stack)
    with pytest.raises(AssertionError):
        compare_those(lambda graph: len(graph.nodes) > 3)


def test_a_pass_that_is_wrong_in_the_fourth_digit_is_caught(monkeypatch):
    def nudged(x):
        return replace(x, value=x.data * np.float32(1.001)) if is_weights(x) else x

    def nudge(graph):
        nodes = (replace(node, inputs=tuple(map(nudged, node.inputs))) for node in graph.nodes)
        return replace(graph, nodes=tuple(nodes))

    monkeypatch.setattr(pipeline, "slice_early", nudge)
    with pytest.raises(AssertionError, match="are wrong"):
        compare_those(lambda graph: any(is_weights(x) for n in graph.nodes for x in n.inputs))


def test_nan_is_not_within_any_finite_bound():
    with pytest.raises(AssertionError, match="are wrong"):
        assert_within(np.array([np.nan]), np.array([1.0]), np.array([1e30]))
