import numpy as np
import pytest

from lanewise.base.errors import ArgumentError
from lanewise.graph import constant
from lanewise.ops.arithmetic import negative
from lanewise.ops.long_tail import OnNumpy
from lanewise.ops.selection import non_zero, unique
from lanewise.ops.sorting import top_k
from lanewise.ops.suppression import non_max_suppression, suppress_overlaps
from tests.support import compiled, graph_of

BOXES = np.array([[0, 0, 2, 2], [2, 2, 0, 1], [5, 5, 6, 6], [9, 9, 9, 9]], "f4")
SCORES = np.array([0.9, 0.8, 0.7, 0.1], "f4")


def run(build, *arrays):
    arrays = [np.asarray(x) for x in arrays]
    return [y.tolist() for y in compiled(graph_of(build, *arrays)).run(arrays)]


def test_top_k_breaks_ties_by_index():
    x = np.array([5, -128, 5, 7, -128], "i1")
    assert run(lambda b, x, k: top_k(b, x, k, 0), x, 3) == [[7, 5, 5], [3, 0, 2]]
    assert run(lambda b, x: top_k(b, x, constant(2), 0, largest=False), x)[1] == [1, 4]
    with pytest.raises(ArgumentError, match="k is 6"):
        run(lambda b, x, k: top_k(b, x, k, 0), x, 6)


def test_kernels_go_on_from_a_size_that_depends_on_data():
    assert run(lambda b, x: b.apply(negative, non_zero(b, x)), [[0, 3], [4, 0]]) == [
        [[0, -1], [-1, 0]]
    ]


def test_unique_in_both_orders():
    x = [2, 1, 1, 3, 2, 2]
    first_seen = [[2, 1, 3], [0, 1, 3], [0, 1, 1, 2, 0, 0], [3, 2, 1]]
    assert run(lambda b, x: unique(b, x, 0, ascending=False), x) == first_seen
    assert run(lambda b, x: unique(b, x, 0, ascending=True), x)[0] == [1, 2, 3]


def test_suppression_drops_or_softens_overlaps():
    assert suppress_overlaps(BOXES, SCORES, 9, 0.5, 0.1 + 1e-6)[0].tolist() == [0, 1, 2]
    kept, scores = suppress_overlaps(BOXES, SCORES, 3, 1.0, sigma=0.5)
    assert kept.tolist() == [0, 2, 1]
    np.testing.assert_allclose(scores[2], 0.8 * np.exp(-0.25), rtol=1e-6)
    rows = run(non_max_suppression, BOXES[None], [[SCORES, SCORES[::-1]]], 2, 0.4, 0.0)
    assert rows == [[[0, 0, 0], [0, 0, 2], [0, 1, 3], [0, 1, 2]]]


@pytest.mark.parametrize(
    ("function", "message"), [(lambda x: x[:2], "has shape"), (lambda x: x[7], "out of bounds")]
)
def test_a_numpy_step_that_goes_wrong_is_an_error(function, message):
    op = OnNumpy("rare", function, (((3,), np.dtype("i8")),))
    with pytest.raises(ArgumentError, match=f"rare: .*{message}"):
        run(lambda b, x: b.apply(op, x), [1, 2, 3])


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("k", [1, 40, 700])
def test_top_k_of_long_rows_with_ties_and_nan(largest, k):
    x = np.random.default_rng(0).integers(50, size=(700, 2)).astype("f4")
    keys = np.where(x == 49, np.inf, x)
    x[x == 49] = np.nan
    _, indices = run(lambda b, x: top_k(b, x, constant(k), 0, largest), x)
    assert indices == np.argsort(-keys if largest else keys, 0, stable=True)[:k].tolist()
