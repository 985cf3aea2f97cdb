import itertools
import weakref

import numpy as np
import pytest

import lanewise as lw
from lanewise.llvm.code import counts
from tests.api.operators.test_rows import ODD_LAYOUTS
from tests.support import TARGETS, guarded

X = np.arange(24, dtype=np.float32).reshape(4, 6)


def assert_is_split(parts, x, sizes, axis):
    expected = np.split(x, np.cumsum(sizes)[:-1], axis)
    for part, piece in zip(parts, expected, strict=True):
        np.testing.assert_array_equal(part, piece)
        assert (part.shape, part.dtype.str[1:]) == (piece.shape, piece.dtype.str[1:])


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_parts_are_views(axis):
    x = np.arange(216).reshape(6, 6, 6)
    parts = lw.split_v(x, [1, -1, 2], axis)
    assert_is_split(parts, x, [1, 3, 2], axis)
    assert all(np.shares_memory(part, x) for part in parts)


@pytest.mark.parametrize("copy", [False, True])
def test_the_rest_may_be_nothing(copy):
    assert [len(part) for part in lw.split_v(np.arange(4), np.array([4, -1]), copy=copy)] == [4, 0]
    assert lw.split_v(np.arange(0), [], copy=copy) == []


@pytest.mark.parametrize("target", [*TARGETS, "reference"])
def test_copies_of_every_length_stay_inside_their_arrays(target):
    rng = np.random.default_rng(0)
    cases = [(1, range(140)), (3, range(140)), (700, [1, 0, 9, 70]), (2, [3, 7_000_001, 0, 5000])]
    for at_start, (rows, sizes) in itertools.product([False, True], cases):
        x = guarded(rng.integers(0, 256, (rows, sum(sizes)), np.uint8), at_start=at_start)
        out = [guarded(np.zeros((rows, size), np.uint8), at_start=at_start) for size in sizes]
        with lw.configure(target=target, threads=2):
            assert lw.split_v(x, sizes, 1, copy=True, out=out) is out
            parts = lw.split_v(x, sizes, 1, copy=True)
        assert_is_split(out, x, sizes, 1)
        assert_is_split(parts, x, sizes, 1)
        assert all(y.flags.c_contiguous and not np.shares_memory(y, x) for y in parts)


@pytest.mark.parametrize("dtype", [bool, "f2", "c16", ">i4", "U3", "M8[s]", "i2,f4", object, "T"])
@pytest.mark.parametrize("axis", [0, 1])
def test_any_type(dtype, axis):
    x = np.arange(16).reshape(4, 4).astype(dtype)
    assert_is_split(lw.split_v(x, [1, 3], axis, copy=True), x, [1, 3], axis)


@pytest.mark.parametrize("layout", ODD_LAYOUTS.values(), ids=ODD_LAYOUTS)
def test_odd_arrays(layout):
    out = [layout(np.zeros((4, size), np.float32)) for size in (2, 4)]
    lw.split_v(layout(X), [2, 4], 1, out=out)
    assert_is_split(out, X, [2, 4], 1)


def test_out_may_be_the_input_in_another_order():
    x = np.arange(200)
    lw.split_v(x, [150, 50], copy=True, out=[x[50:], x[:50]])
    np.testing.assert_array_equal(x, np.roll(np.arange(200), 50))


def test_out_may_interleave():
    y = np.zeros_like(X)
    lw.split_v(X, [3, 3], 1, out=[y[:, ::2], y[:, 1::2]])
    np.testing.assert_array_equal(y, X[:, [0, 3, 1, 4, 2, 5]])


@pytest.mark.parametrize("copy", [False, True])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_prepared_split_reads_the_array_as_it_is_now(order, copy):
    x = np.zeros(X.shape, X.dtype, order)
    run = lw.prepare(lw.split_v, x, [2, -1], axis=1, copy=copy)
    x[...] = X
    assert_is_split(run(), X, [2, 4], 1)


def test_a_prepared_split_keeps_its_parts_alive():
    out = [np.zeros(1 << 20, np.uint8)]
    run = lw.prepare(lw.split_v, np.ones(1 << 20, np.uint8), [-1], copy=True, out=out)
    part = weakref.ref(out.pop())
    run()
    assert part().all()


def test_a_traced_split():
    assert_is_split(lw.jit(lambda x: lw.split_v(x, [2, -1], -1))(X), X, [2, 4], 1)


def test_new_sizes_and_types_compile_nothing():
    lw.split_v(X, [1, 3], copy=True)
    before = counts.compiled
    lw.split_v(np.zeros((5, 9, 2), np.int8), [4, 1, -1], 1, copy=True)
    assert counts.compiled == before


@pytest.mark.parametrize(
    ("sizes", "axis", "message"),
    [
        ([1, 2], 0, "add up to 3"),
        ([5, -1], 0, "add up to 5"),
        ([2**70, 1], 0, "add up to"),
        ([-1, -1], 0, "only one may be negative"),
        ([6, -2], 0, "only one may be negative"),
        ([1.0, 3], 0, "must be an integer"),
        ([[1, 3]], 0, "must be an integer"),
        (2, 0, "list of integers"),
        ([1, 3], 2, "out of range"),
    ],
)
def test_bad_sizes(sizes, axis, message):
    with pytest.raises(lw.ArgumentError, match=message):
        lw.split_v(X, sizes, axis)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (lambda y: [], "out holds 1"),
        (lambda y: [y[3:]], r"out\[1\] has shape"),
        (lambda y: [y[2:].astype(float)], r"out\[1\] is float64"),
        (lambda y: [np.frombuffer(bytes(48), np.float32).reshape(2, 6)], "read-only"),
        (lambda y: [np.broadcast_to(y[3], (2, 6))], "overlaps itself"),
        (lambda y: [y[1:3]], r"out\[0\] and out\[1\] overlap"),
        (lambda y: [y[1::2]], r"out\[0\] and out\[1\] overlap"),
    ],
)
def test_a_bad_out_is_untouched(second, message):
    y = np.full_like(X, -1)
    with pytest.raises(lw.ArgumentError, match=message):
        lw.split_v(X, [2, 2], copy=True, out=[y[:2], *second(y)])
    assert (y == -1).all()


@pytest.mark.parametrize("layout", [*ODD_LAYOUTS.values(), lambda x: np.broadcast_to(x, x.shape)])
@pytest.mark.parametrize("dtype", ["f4", object, "T"])
def test_views_are_just_what_numpy_makes(layout, dtype):
    x = layout(X) if dtype == "f4" else X.astype(dtype)
    for axis, sizes in ((0, [1, 0, 3]), (1, [5, 1])):
        expected = np.split(x, np.cumsum(sizes[:-1]), axis)
        for part, piece in zip(lw.split_v(x, sizes, axis), expected, strict=True):
            np.testing.assert_array_equal(part, piece, strict=True)
            assert (part.strides, part.flags, part.base is piece.base) == (
                *(piece.strides, piece.flags, True),
            )
