"""Top-k, non-zero and suppression on their kernels: against their definitions, and ONNX Runtime."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.graph import constant
from lanewise.graph.dims import symbol
from lanewise.ops.selection import NonZero
from lanewise.ops.sorting import TopK, top_k
from lanewise.ops.suppression import Suppress
from tests.formats.onnx.agreeing import agrees
from tests.formats.onnx.models import floats, from_text, integers
from tests.support import TARGETS, check, compiled, graph_of, rng, run_guarded

F = np.float32
AWKWARD = F([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -1e-45, 3e38, -3e38, 1, 1])


def boxes_of(*shape):
    corner = np.round(floats(*shape, 2) * 8)
    return np.concatenate([corner, corner + np.round(floats(*shape, 2) * 6)], -1)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("largest", [True, False])
def test_top_k_of_any_length_is_a_stable_sort(target, largest):
    n, k = symbol("n"), symbol("k")
    shapes = [(2, n), (k,)]
    graph = graph_of(
        lambda b, x, _: b.apply_all(TopK(k, 1, largest), x), F([]), F([]), shapes=shapes
    )
    executable = compiled(graph, target)
    for length in [*range(40), 63, 64, 65, 129, 1000, 2500]:
        x = np.stack([rng.choice(AWKWARD, length), np.sort(np.round(floats(length) * 99))])
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
        for count in {0, min(1, length), length // 7, length // 2, length}:
            values, indices = run_guarded(executable, x, np.zeros(count, F))
            expected = np.argsort(-ranks if largest else ranks, stable=True)[:, :count]
            np.testing.assert_array_equal(indices, expected)
            assert values.tobytes() == np.take_along_axis(x, expected, 1).tobytes()


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "u4", "i8", "f2"])
def test_top_k_of_other_types_along_an_inner_axis(dtype):
    x = floats(2, 150, 3).astype(dtype) if dtype == "f2" else integers(dtype, 2, 150, 3)
    x[:, ::3] = x[:, 1::3]
    x[1] = x[1] if dtype == "f2" else x[1] % 5 - np.array(2, dtype)
    check(lambda b, x: top_k(b, x, constant(9), 1, largest=dtype != "i4"), x)


@pytest.mark.parametrize(("largest", "expected"), [(True, [1, 0, 0, 0]), (False, [0, 1, 0, 0])])
def test_the_best_alone_is_ranked_as_among_several(largest, expected):
    x = F([[1, np.nan, np.nan], [np.nan, np.inf, np.inf], [np.nan] * 3, [-0.0, 0, -0.0]])
    _, indices = check(lambda b, x: top_k(b, x, constant(1), 1, largest), x)
    assert indices.ravel().tolist() == expected


def test_top_k_takes_its_k_from_data():
    text = "g (float[2, N] x, int64[1] k) => (float[2, K] y, int64[2, K] i) { y, i = TopK(x, k) }"
    sizes = [(300, 5), (7, 7), (9, 0), (90, 1), (90, 0)]
    feeds = [{"x": np.round(floats(2, n) * 9), "k": np.int64([k])} for n, k in sizes]
    model = agrees(from_text(text), *feeds)
    for k in (-1, 8):
        with pytest.raises(lw.ArgumentError, match=f"k is {k}"):
            model(floats(2, 7), np.int64([k]))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["?", "f4"])
def test_non_zero_reads_only_its_input(target, dtype):
    x = rng.choice(F([0, -0.0, 0, np.nan, 2]), (3, 5, 9)).astype(dtype)
    check(lambda b, y: b.apply(NonZero(int(np.count_nonzero(x))), y), x, target=target)


def test_non_zero_of_any_shape():
    text = "g (float[A, B] x) => (int64[2, N] y) { y = NonZero(x) }"
    arrays = [np.round(floats(*shape)) for shape in [(0, 3), (3, 0), (1, 1), (9, 70), (200, 1)]]
    arrays += [np.zeros((4, 40), F), np.full((4, 40), np.nan, F)]
    agrees(from_text(text), *({"x": x} for x in arrays))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("sigma", [[], [F(0.5)]])
def test_suppression_reads_only_its_inputs(target, sigma):
    boxes, scores = boxes_of(2, 75), floats(2, 3, 75)
    boxes[0, ::9, 1], scores[0, 0, ::5] = np.nan, np.nan
    operands = [boxes, scores, np.int64(40), F(0.4), F(-0.5), *sigma]
    check(lambda b, *x: b.apply_all(Suppress(50), *x), *operands, target=target)


@pytest.mark.parametrize("centred", [0, 1])
def test_suppression_with_ties_empty_boxes_and_nan(centred):
    text = f"""g (float[B, N, 4] boxes, float[B, C, N] scores, int64[1] most, float[1] overlap,
                  float[1] least) => (int64[K, 3] y)
        {{ y = NonMaxSuppression <center_point_box = {centred}>
               (boxes, scores, most, overlap, least) }}"""
    feeds = []
    for batch, classes, count, most, overlap in [
        (2, 3, 200, 2**63 - 1, 0.5), (1, 1, 300, 20, 0), (1, 2, 0, 5, 0.5), (1, 2, 9, 0, 0.5),
        (1, 2, 9, -3, 0.5), (1, 0, 9, 3, 0.5), (1, 1, 70, 99, 1), (1, 1, 1, 1, 0.25),
    ]:  # fmt: skip
        boxes, scores = boxes_of(batch, count), np.round(floats(batch, classes, count), 1)
        boxes[:, 3::17, 2], boxes[:, 4::23, 3], scores[..., 5::11] = np.nan, np.inf, np.nan
        limits = {"most": np.int64([most]), "overlap": F([overlap]), "least": F([-0.5])}
        feeds.append({"boxes": boxes, "scores": scores, **limits})
    agrees(from_text(text), *feeds)
