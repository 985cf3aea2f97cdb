import numpy as np
import pytest
from flatbuffers import flexbuffers

import lanewise as lw
from tests.formats.tflite.models import (
    ORDINARY,
    OneOperator,
    assert_close,
    check,
    const,
    given,
    given_ints,
    ints,
    litert,
    ours,
)  # fmt: skip


def test_complex_numbers(draw):
    z = given(draw.floats(3, 8).view(np.complex64))
    for kind in ("REAL", "IMAG", "COMPLEX_ABS"):
        check(kind, [z], ["float32"])
    check("RFFT2D", [draw.operand((2, 5, 7)), ints([4, 8])], ["complex64"], kernels=ORDINARY)


def test_rearranging(draw):
    check("BITCAST", [draw.operand((3, 2))], ["uint8"], kernels=ORDINARY)
    check("BITCAST", [draw.operand((3, 2), "int32")], ["int64"], kernels=ORDINARY)
    check("BUCKETIZE", [given(np.float32([-1, 0, 1, 2]))], ["int32"], boundaries=(0, 0.5, 2))
    inputs = [draw.operand((5, 2, 3)), given_ints([5, 0, 3])]
    check("REVERSE_SEQUENCE", inputs, ["float32"], seq_dim=0, batch_dim=2)


def test_segments(draw):
    x = draw.operand((5, 3))
    check("SEGMENT_SUM", [x, given_ints([0, 0, 1, 2, 2])], ["float32"])
    for how in ("SUM", "PROD", "MAX", "MIN"):
        inputs = [x, given_ints([2, -1, 0, 2, 1]), ints(3)]
        check(f"UNSORTED_SEGMENT_{how}", inputs, ["float32"], kernels=ORDINARY)


@pytest.mark.parametrize("combiner", [0, 1, 2])
def test_embedding_lookup_sparse(draw, combiner):
    ids, indices = given_ints([1, 3, 0]), given_ints([[0, 0], [2, 0], [2, 1]])
    inputs = [ids, indices, given_ints([3, 2]), draw.operand((3,), low=1), draw.operand((4, 3, 2))]
    check("EMBEDDING_LOOKUP_SPARSE", inputs, ["float32"], combiner=combiner)


@pytest.mark.parametrize(
    ("kind", "operands", "message"),
    [
        ("UNSORTED_SEGMENT_SUM", [given_ints([0, 3]), ints(3)], "out of range"),
        ("SEGMENT_SUM", [given_ints([0, 2])], "rise by at most 1"),
        ("SEGMENT_SUM", [given_ints([-1, 0])], "start at 0"),
    ],
)
def test_a_segment_that_is_not_there_is_an_error(draw, kind, operands, message):
    model = OneOperator(kind, [draw.operand((2, 3)), *operands], ["float32"])
    with pytest.raises(lw.ArgumentError, match=message):
        ours(model.to_bytes(), model.feeds)


@pytest.mark.parametrize(("row", "bag"), [(4, 0), (-1, 0), (0, 3), (0, -1)])
def test_a_sparse_embedding_out_of_range_is_an_error(draw, row, bag):
    inputs = [
        given_ints([row]),
        given_ints([[bag, 0]]),
        ints([3, 2]),
        *map(draw.operand, [(1,), (4, 3)]),
    ]
    model = OneOperator("EMBEDDING_LOOKUP_SPARSE", inputs, ["float32"])
    with pytest.raises(lw.ArgumentError, match="out of range"):
        ours(model.to_bytes(), model.feeds)


@pytest.mark.parametrize(
    ("count", "most", "overlap"), [(0, 3, 0.5), (9, 0, 0.5), (9, 12, 0.5), (9, 4, 0)]
)
def test_suppression_of_few_boxes_with_nan_and_an_overlap_at_the_limit(count, most, overlap):
    boxes = np.float32([[0, 0, 2, 2], [2, 2, 0, 1], [5, 5, 6, 6]] * 3)[:count]
    scores = np.float32([9, 8, np.nan, 6, 5, 4, 3, 2, -np.inf])[:count]
    limits = [given(np.float32(limit)) for limit in (overlap, 0)]
    check(
        "NON_MAX_SUPPRESSION_V4", [given(boxes), given(scores), ints(most), *limits], ["int32"] * 2
    )


def test_hashtable_lookup(draw):
    inputs = [given_ints([9, 4, -1]), ints([-1, 3, 9]), draw.operand((3, 2))]
    check("HASHTABLE_LOOKUP", inputs, ["float32", "uint8"])


@pytest.mark.parametrize("function", [1, 2, 3, 4])
def test_reduce_window(draw, function):
    windows = (ints(each, "int64") for each in ([2, 3], [2, 1], [1, 2]))
    inputs = [draw.operand((5, 8)), const(np.float32(0.5)), *windows]
    check("REDUCE_WINDOW", inputs, ["float32"], kernels=ORDINARY, reduce_function=function)


@pytest.mark.parametrize("item_bytes", [1, 4, 12, 20, 40, 61, 124, 200])
def test_lsh_projection(draw, item_bytes):
    seeds, x = draw.weights((3, 8)), given(draw.operand((5, item_bytes), "uint8").value)
    check("LSH_PROJECTION", [seeds, x], ["int32"], type=1)
    check("LSH_PROJECTION", [seeds, x, draw.operand((5,))], ["int32"], type=2)


@pytest.mark.parametrize("runs", [1, 3])
def test_a_seed_gives_litert_s_random_numbers(draw, runs):
    options = {"seed": -(2**40) + 5, "seed2": 2**33 + 9, "kernels": ORDINARY, "runs": runs}
    check("RANDOM_UNIFORM", [ints([3, 7])], ["float32"], **options)
    check("RANDOM_STANDARD_NORMAL", [ints([3, 7])], ["float32"], **options)
    check("MULTINOMIAL", [draw.operand((1, 6)), ints(9)], ["int64"], **options)
    check("MULTINOMIAL", [draw.operand((3, 6)), ints(9)], ["int64"], **options)


def test_without_a_seed_each_load_draws_other_numbers():
    data = OneOperator("RANDOM_UNIFORM", [ints([16])], ["float32"]).to_bytes()
    assert not np.array_equal(ours(data, []), ours(data, []))


@pytest.mark.parametrize("sigma", [None, 0.0, 0.5])
def test_non_max_suppression(draw, sigma):
    corners = draw.floats(30, 2, low=0, high=1)
    boxes = given(np.concatenate([corners, corners + draw.floats(30, 2, low=0.3, high=0.6)], 1))
    limits = [const(np.float32(limit)) for limit in (0.3, 0.2, sigma) if limit is not None]
    inputs = [boxes, draw.operand((30,), low=0, high=1), ints(25), *limits]
    if sigma is None:
        check("NON_MAX_SUPPRESSION_V4", inputs, ["int32", "int32"])
    else:
        check("NON_MAX_SUPPRESSION_V5", inputs, ["int32", "float32", "int32"])


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("float32", {}),
        ("uint8", {}),
        ("float32", {"nms_score_threshold": 0.97, "num_classes": 5}),
        ("float32", {"max_classes_per_detection": 2}),
        ("float32", {"use_regular_nms": True, "detections_per_class": 2}),
        ("uint8", {"use_regular_nms": True}),
    ],
)
def test_detection_post_process(draw, dtype, options):
    defaults = {"max_detections": 12, "max_classes_per_detection": 1, "num_classes": 4}
    defaults |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.4}
    options = defaults | {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0} | options
    inputs = [
        draw.operand((1, 37, 4), dtype),
        draw.operand((1, 37, 5), dtype, low=0, high=1),
        draw.operand((37, 4), dtype, low=0.2, high=0.8, role="constant"),
    ]
    custom = bytes(flexbuffers.Dumps(options))
    data = OneOperator(
        "TFLite_Detection_PostProcess", inputs, ["float32"] * 4, {}, custom
    ).to_bytes()
    feeds = [x.value for x in inputs[:2]]
    found, expected = ours(data, feeds), litert(data, feeds, kernels=ORDINARY)
    for unwritten in expected[:3]:  # LiteRT leaves what it found in memory there.
        unwritten[:, int(expected[3][0]) * options["max_classes_per_detection"] :] = 0
    assert_close(found, expected)
