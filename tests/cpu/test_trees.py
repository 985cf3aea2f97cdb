"""The kernel of tree ensembles, against their definition."""

import numpy as np
import pytest

from lanewise.graph.dims import symbol
from lanewise.ops.trees import Forest, TreeEnsemble
from tests.support import TARGETS, compiled, graph_of, rng, run_guarded

EDGES = [0.0, -0.0, 1e-45, -1e-45, 1.0, np.nextafter(1, 2), -1.0, 3e38, np.inf, -np.inf, np.nan]


def random_forest(dtype, trees, targets):
    """Every set of outcomes is a test. Children are shared, and one tree is only a leaf."""
    nodes, leaves = 400, len(targets)
    later = np.arange(1, nodes + 1)[:, None] + rng.integers(0, 60, (nodes, 2))
    ends = (later >= nodes) | (rng.random((nodes, 2)) < 0.15)
    weights = rng.normal(size=targets.shape) * (rng.random(targets.shape) < 0.8)
    return Forest(
        np.append(rng.integers(0, nodes, trees - 1), ~0),
        rng.integers(0, 19, nodes),
        rng.choice(EDGES, nodes).astype(dtype),
        rng.integers(0, 16, nodes, np.uint8),
        np.where(ends, ~rng.integers(0, leaves, (nodes, 2)), later),
        targets,
        weights.astype(dtype),
    )


def check(op, forest, target=None, threads=1, counts=(0, 1, 7, 8, 21)):
    x = rng.choice(EDGES, (max(counts), 21)).astype(forest.weights.dtype)
    shapes = [(symbol("rows"), 21)]
    graph = graph_of(lambda b, rows: b.apply_all(op, rows, *forest), x, shapes=shapes)
    executable = compiled(graph, target, threads)
    assert executable.whole
    for count in counts:
        got, wanted = run_guarded(executable, x[:count]), op.reference(x[:count], *forest)
        for ours, theirs in zip(got, wanted, strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("target", TARGETS)
def test_every_test_on_every_kind_of_number(target):
    check(TreeEnsemble(1), random_forest(np.float32, 11, np.zeros((50, 1), int)), target)


@pytest.mark.parametrize(
    ("op", "dtype", "targets"),
    [
        (TreeEnsemble(5), np.float64, np.arange(50)[:, None] % 6 - 1),
        (TreeEnsemble(19, "min"), np.float32, np.tile(np.arange(17, -1, -1), (50, 1))),
        (TreeEnsemble(40, "max"), np.float32, np.arange(37)[:, None] + [0, 2]),
    ],
)
def test_leaves_weigh_some_targets_and_leave_others(op, dtype, targets):
    check(op, random_forest(dtype, 3, targets))


def test_blocks_of_rows_are_shared_among_threads():
    forest = random_forest(np.float32, 16, np.zeros((50, 1), int))
    check(TreeEnsemble(1), forest, threads=2, counts=[1003])
