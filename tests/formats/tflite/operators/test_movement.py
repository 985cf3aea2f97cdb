import numpy as np
import pytest

from tests.formats.tflite.models import (
    ORDINARY,
    OneOperator,
    as_uint8,
    assert_close,
    check,
    const,
    given,
    given_ints,
    ints,
    like,
    litert,
    ours,
)  # fmt: skip

# (operator, the input's shape, further inputs, options)
MOVES = [
    ("RESHAPE", (2, 3, 4), [[4, -1]], {}),
    ("RESHAPE", (2, 3, 4), [], {"new_shape": (-1, 2)}),
    ("SQUEEZE", (1, 3, 1, 2), [], {}),
    ("SQUEEZE", (1, 3, 1, 2), [], {"squeeze_dims": (-2,)}),
    ("EXPAND_DIMS", (3, 2), [-2], {}),
    ("TRANSPOSE", (2, 3, 4, 5), [[2, 0, 3, 1]], {}),
    ("BROADCAST_TO", (3, 1), [[2, 3, 4]], {}),
    ("TILE", (2, 3), [[2, 3]], {}),
    ("REVERSE_V2", (2, 3, 4), [[1]], {}),
    ("SLICE", (4, 5, 6), [[1, 0, 2], [2, -1, 3]], {}),
    ("PAD", (2, 3, 4, 2), [[[0, 1], [2, 0], [1, 1], [0, 3]]], {}),
    ("MIRROR_PAD", (3, 4), [[[2, 1], [0, 3]]], {"mode": 0}),
    ("MIRROR_PAD", (3, 4), [[[3, 1], [0, 3]]], {"mode": 1}),
    ("DEPTH_TO_SPACE", (2, 2, 3, 8), [], {"block_size": 2}),
    ("SPACE_TO_DEPTH", (2, 6, 3, 2), [], {"block_size": 3}),
    ("SPACE_TO_BATCH_ND", (2, 5, 4, 3), [[2, 3], [[1, 0], [1, 1]]], {}),
    ("SPACE_TO_BATCH_ND", (2, 5, 3), [[2], [[1, 0]]], {}),
    ("BATCH_TO_SPACE_ND", (12, 3, 2, 3), [[2, 3], [[1, 0], [1, 1]]], {}),
    ("GATHER", (3, 4, 5), [[[3, 0], [1, 1]]], {"axis": -2}),
    ("GATHER", (2, 4, 5), [[[3, 0], [1, 4]]], {"axis": 2, "batch_dims": 1}),
    ("GATHER_ND", (3, 4, 5), [[[2, 3], [0, 1]]], {}),
    ("MATRIX_DIAG", (2, 3), [], {}),
]
#: The operators whose further inputs may come from data.
OF_DATA = {
    "RESHAPE", "BROADCAST_TO", "TILE", "SLICE", "PAD", "MIRROR_PAD", "GATHER", "GATHER_ND",
}  # fmt: skip


def named(cases):
    return [pytest.param(*case, id=f"{case[0]}-{at}") for at, case in enumerate(cases)]


@pytest.mark.parametrize(("kind", "shape", "others", "options"), named(MOVES))
def test_move(draw, kind, shape, others, options):
    for dtype in ("float32", "int8"):
        x = draw.operand(shape, dtype)
        if kind == "MATRIX_DIAG":  # LiteRT fills it with the integer 0, whatever that stands for.
            x.quant = None
        check(kind, [x, *map(ints, others)], [like(x)], **options)


@pytest.mark.parametrize(
    ("kind", "shape", "others", "options"), named(m for m in MOVES if m[0] in OF_DATA and m[2])
)
def test_move_by_sizes_from_data(draw, kind, shape, others, options):
    check(kind, [draw.operand(shape), *map(given_ints, others)], ["float32"], **options)


@pytest.mark.parametrize("positions", [ints, given_ints])
@pytest.mark.parametrize(
    ("begin", "end", "steps", "options"),
    [
        ([1, -4, 0], [3, 9, -1], [1, 2, 3], {}),
        ([3, 4, -1], [0, -9, 1], [-1, -2, -3], {}),
        ([1, 2, 3], [2, 3, 4], [1, -1, 1], {"begin_mask": 3, "end_mask": 6}),
        ([-1, 2], [0, 4], [1, 1], {"shrink_axis_mask": 1}),
        ([0, 1], [0, 4], [1, 2], {"ellipsis_mask": 1}),
        ([1, 0, 0, 2], [3, 0, 0, 3], [1, 1, 1, 1], {"new_axis_mask": 2, "ellipsis_mask": 4}),
        ([1, 2, 0], [2, 2, 3], [1, 1, 1], {"offset": True}),
        ([2, 0, 0], [1, 5, 6], [1, 1, 1], {}),
    ],
)
def test_strided_slice(draw, positions, begin, end, steps, options):
    x = draw.operand((4, 5, 6))
    tested, constant = (
        OneOperator("STRIDED_SLICE", [x, at(begin), at(end), ints(steps)], ["float32"], options)
        for at in (positions, ints)
    )
    # With positions from data, some of these crash LiteRT.
    assert_close(ours(tested.to_bytes(), tested.feeds), litert(constant.to_bytes(), [x.value]))


def test_join(draw):
    floats = [draw.operand((2, size, 3)) for size in (1, 0, 4)]
    check("CONCATENATION", floats, ["float32"], axis=-2)
    rescaled = [draw.operand((2, size), "uint8") for size in (3, 5)]
    check("CONCATENATION", rescaled, [like(rescaled[0])], steps=1, axis=1)
    check("PACK", [draw.operand((2, 3)) for _ in "abc"], ["float32"], values_count=3, axis=-1)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_cut(draw, dtype):
    x = draw.operand((2, 6, 3), dtype)
    check("UNPACK", [x], [like(x)] * 3, num=3, axis=-1)
    check("SPLIT", [ints(1), x], [like(x)] * 2, num_splits=2)
    check("SPLIT_V", [x, ints([1, -1, 0]), ints(-2)], [like(x)] * 3, num_splits=3)


def test_shapes_and_fills(draw):
    x = draw.operand((2, 6, 3))
    check("SHAPE", [x], ["int64"], out_type=4)
    check("RANK", [x], ["int32"])
    check("ZEROS_LIKE", [x], ["float32"])
    check("BROADCAST_ARGS", [ints([3, 1]), ints([2, 1, 4])], ["int32"])
    check("PADV2", [x, ints([[0, 1], [2, 0], [1, 1]]), draw.operand(())], ["float32"])
    for positions in (ints, given_ints):
        check("FILL", [positions([2, 3]), draw.operand(())], ["float32"])
        check("RANGE", [positions(7), positions(-2), positions(-3)], ["int32"])
    check("RANGE", [const(np.float32(x)) for x in (0.5, 3, 0.75)], ["float32"])
    check("DILATE", [x, ints([1, 3, 2]), draw.operand(())], ["float32"], kernels=ORDINARY)


def test_updates(draw):
    x, places = draw.operand((4, 5)), given_ints([[1], [3], [1]])
    inputs = [x, draw.operand((2, 2)), given_ints([3, -1])]
    check("DYNAMIC_UPDATE_SLICE", inputs, ["float32"], kernels=ORDINARY)
    check("SCATTER_ND", [places, draw.operand((3, 5)), ints([4, 5])], ["float32"])
    check("MATRIX_SET_DIAG", [x, draw.operand((4,))], ["float32"])
    check("MATRIX_SET_DIAG", [draw.operand((2, 5, 3)), draw.operand((2, 3))], ["float32"])
    for values in (draw.operand(()), draw.operand((2,))):
        inputs = [given_ints([[0, 1], [2, 2]]), ints([3, 4]), values, draw.operand(())]
        check("SPARSE_TO_DENSE", inputs, ["float32"])
    on, off = const(np.float32(2)), const(np.float32(-1))
    for axis in (-1, 0):
        check("ONE_HOT", [given_ints([[0, 3], [-1, 9]]), ints(4), on, off], ["float32"], axis=axis)


@pytest.mark.parametrize(("dtype", "axis"), [("float32", None), ("int8", None), ("int8", 0)])
def test_embedding_lookup(draw, dtype, axis):
    check(
        "EMBEDDING_LOOKUP", [given_ints([4, 0, 4]), draw.weights((5, 6), dtype, axis)], ["float32"]
    )


def test_selection(draw):
    for k in (ints(3), given_ints(2)):
        check("TOPK_V2", [draw.operand((2, 9), "int32", low=0, high=0.5), k], ["int32", "int32"])
    check("TOPK_V2", [draw.operand((2, 9)), ints(9)], ["float32", "int32"])
    check("WHERE", [draw.operand((3, 4), "bool")], ["int64"])
    check("WHERE", [given(np.float32([0, 2, 0, -1]))], ["int64"])
    check("UNIQUE", [given(np.float32([3, 1, 3, 2, 1]))], ["float32", "int32"])


@pytest.mark.parametrize("begins", [ints, given_ints])
@pytest.mark.parametrize(
    ("begin", "length", "step"), [(-3, 3, 1), (-7, 5, 2), (2, 0, 1), (-20, 3, 1), (-2, -4, -1)]
)
def test_an_offset_counts_from_the_resolved_begin(draw, begins, begin, length, step):
    inputs = [draw.operand((8, 2)), begins([begin, 0]), ints([length, 2]), ints([step, 1])]
    check("STRIDED_SLICE", inputs, ["float32"], offset=True)


@pytest.mark.parametrize("shape", [ints, given_ints])
def test_a_reshape_of_nothing_works_out_the_rest(draw, shape):
    check("RESHAPE", [draw.operand((0, 3, 2)), shape([-1, 0, 2])], ["float32"])


@pytest.mark.parametrize("role", [const, given])
@pytest.mark.parametrize("numbers", [(0, 0.3, 0.1), (2.2, 1, -0.2), (0, 100, 0.01)])
def test_a_range_of_floats_rounds_as_float32(role, numbers):
    check("RANGE", [role(np.float32(x)) for x in numbers], ["float32"], error=0)


@pytest.mark.parametrize("length", [9, 600])
@pytest.mark.parametrize("k", [-1, 1, 8])
def test_top_k_ranks_nan_last(draw, length, k):
    x = draw.rng.choice(np.float32([np.nan, np.nan, -np.inf, np.inf, 1, 2]), (6, length))
    x[0] = np.nan
    check("TOPK_V2", [given(x), ints(k)], ["float32", "int32"])


def test_a_uint8_table_of_floats_is_signed(draw):
    for axis in (None, 0):
        table = as_uint8(draw.weights((5, 4), "int8", axis))
        check("EMBEDDING_LOOKUP", [given_ints([4, 0]), table], ["float32"])
