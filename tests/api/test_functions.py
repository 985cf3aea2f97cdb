import numpy as np
import pytest

import lanewise as lw
from lanewise.llvm.code import counts
from tests.api.catalogue import BIAS, CALLS, FILTERS, IMAGE, INTS, WEIGHTS, X, floats
from tests.support import assert_close, guarded, poisoned


@pytest.mark.parametrize("name", CALLS)
def test_a_call_gives_what_numpy_does(name):
    ours, theirs, arrays = CALLS[name]
    expected = np.asarray(theirs(*arrays))
    for at_start in (False, True):
        assert_close(ours(*(guarded(x, at_start=at_start) for x in arrays)), expected)
    swapped = [np.asfortranarray(x.astype(x.dtype.newbyteorder(">"))) for x in arrays]
    assert_close(ours(*swapped), expected)
    with lw.configure(target="reference"):
        assert_close(ours(*arrays), expected)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x: lw.clip(x, float(len(x)), 9.5), [(5,), (1,), (0,), (4099,)]),
        (lambda x: lw.add(x, x[0]), [(3, 5), (4, 4), (9, 70)]),
        (lambda x: lw.matmul(x, x.T), [(3, 5), (4, 4), (1, 70)]),
        (lambda x: lw.sum(x, axis=1), [(3, 5), (1, 1), (9, 70)]),
        (lambda x: lw.concat([x, x[1:]]), [(3, 5), (4, 4), (1, 70)]),
        (lambda x: lw.conv2d(x, FILTERS, padding="same"), [(1, 5, 5, 4), (2, 9, 30, 4)]),
        (lambda x: lw.max_pool2d(x, 2), [(1, 5, 5, 4), (2, 9, 30, 4)]),
        (lambda x: lw.quantize(x, lw.Quant(1 / len(x), len(x))), [(5,), (100,)]),
    ],
)
def test_a_new_size_or_number_compiles_nothing(function, shapes):
    function(floats(*shapes[0]))
    before = (counts.compiled, counts.read)
    results = [function(floats(*shape)) for shape in shapes]
    assert (counts.compiled, counts.read) == before
    with lw.configure(target="reference"):
        for shape, result in zip(shapes, results, strict=True):
            assert_close(result, function(floats(*shape)))


@pytest.mark.parametrize(
    ("function", "shape", "result"),
    [
        (lambda x: lw.matmul(x, WEIGHTS), (0, 5), (0, 4)),
        (lambda x: lw.conv2d(x, FILTERS), (0, 5, 5, 4), (0, 3, 3, 8)),
        (lambda x: lw.avg_pool2d(x, 2), (0, 4, 4, 4), (0, 2, 2, 4)),
        (lambda x: lw.max(x, axis=1), (0, 5), (0,)),
        (lambda x: lw.gather(x, []), (3, 5), (0, 5)),
        (lambda x: lw.add(x, 1), (), ()),
    ],
)
def test_an_empty_batch_gives_an_empty_result(function, shape, result):
    assert function(np.zeros(shape, np.float32)).shape == result


def test_a_product_over_no_depth_is_zero():
    assert_close(lw.matmul(floats(2, 0), floats(0, 3)), np.zeros((2, 3), np.float32))


def test_float64_is_computed_in_float64():
    x = np.array([[1 + 2.0**-40]])
    assert lw.matmul(x, x)[0, 0] == lw.multiply(x, x)[0, 0] == x[0, 0] ** 2


def test_top_k():
    values, indices = lw.top_k(X, 2, axis=0)
    np.testing.assert_array_equal(indices, np.argsort(-X, axis=0)[:2])
    np.testing.assert_array_equal(values, -np.sort(-X, axis=0)[:2])


def _line(*values):
    return np.float32(values).reshape(1, 1, -1, 1)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: lw.quantize(_line(2.5, 2.6, 5.5, -129, 200), lw.Quant(1)), [2, 3, 6, -128, 127]),
        (lambda: lw.max(_line(1, np.nan, 2, 3)), [np.nan]),
        (lambda: lw.maximum(_line(1, np.nan), _line(np.nan, 3)), [np.nan, np.nan]),
        (lambda: lw.max_pool2d(_line(1, np.nan, 2, 3), (1, 4)), [np.nan]),
        (lambda: lw.matmul(np.uint8([255, 255]), np.int8([127, 127])), [64770]),
        (
            lambda: lw.conv2d(_line(1, 2, 3, 4, 5), _line(1, 1, 1), dilation=2, padding="SAME"),
            [4, 6, 9, 6, 8],
        ),
        (
            lambda: lw.avg_pool2d(_line(1, 2, 3, 4, 5), (1, 2), ceil_mode=True, count_padding=True),
            [1.5, 3.5, 5],
        ),
    ],
)
def test_inputs_that_break_other_runtimes(call, expected):
    np.testing.assert_array_equal(call().ravel(), expected)
    assert (np.float32([1e-40]) * 2)[0] > 1.9e-40


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda out: lw.gather(X[0, :3], [0, 1, 2, 1, 3], out=out), "index"),
        (lambda out: lw.gather(X, [0.5], out=out), "signed or unsigned"),
        (lambda out: lw.add(X, X.T, out=out), r"\(3, 5\) and \(5, 3\)"),
        (lambda out: lw.add(X, None, out=out), "None"),
        (lambda out: lw.add(X, "1", out=out), "array of numbers"),
        (lambda out: lw.add(X, [[1], [1, 2]], out=out), "can't be read"),
        (lambda out: lw.add(INTS.astype(np.uint8), 256, out=out), "256 does not fit uint8"),
        (lambda out: lw.matmul(X, X, out=out), "inner sizes"),
        (lambda out: lw.sum(X, axis=2, out=out), "axis 2 is out of range"),
        (lambda out: lw.sum(X, axis=(0, -2), out=out), "twice"),
        (lambda out: lw.sum(X, axis=True, out=out), "must be an integer"),
        (lambda out: lw.max(X[:0], axis=0, out=out), "at least 1"),
        (lambda out: lw.concat([], out=out), "empty"),
        (lambda out: lw.pad(X, -1, out=out), "at least 0"),
        (lambda out: lw.pad(INTS, 1, value=0.5, out=out), "fits int32"),
        (lambda out: lw.pad(X, 1, "mirror", out=out), "one of"),
        (lambda out: lw.conv2d(X, FILTERS, out=out), "batch, height, width, channels"),
        (lambda out: lw.conv2d(IMAGE[:, :2], FILTERS, out=out), "one window"),
        (lambda out: lw.conv2d(IMAGE, FILTERS, BIAS[:3], out=out), "bias"),
        (lambda out: lw.conv2d(IMAGE, FILTERS, stride=0, out=out), "stride"),
        (lambda out: lw.conv2d(IMAGE, FILTERS, dilation=2**40, out=out), "span"),
        (lambda out: lw.max_pool2d(IMAGE, 2, padding=2, out=out), "less than the size"),
        (lambda out: lw.quantize(X, lw.Quant(0.0), out=out), "positive"),
        (lambda out: lw.quantize(X, lw.Quant(1.0, 200), out=out), "fit int8"),
        (lambda out: lw.quantize(X, lw.Quant((1.0, 2.0), axis=0), out=out), "count of scales"),
    ],
)
def test_bad_arguments_are_refused_before_out_is_written(call, message):
    out = poisoned(5, np.float32)
    with pytest.raises(lw.ArgumentError, match=message):
        call(out)
    assert np.isnan(out).all()


def test_a_result_too_large_for_memory_is_an_error():
    with pytest.raises(lw.OutOfMemoryError):
        lw.broadcast_to(X, (2**40, 3, 5))
