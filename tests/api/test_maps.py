"""Calls of the activations with odd arrays, bad arguments and changing settings."""

import array
import ctypes
import mmap
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import lanewise as lw
from lanewise.llvm import code
from tests.support import TARGETS, OnlyDLPack, guarded, poisoned

MAP_FIXED = 0x10


def values(*shape):
    return np.random.default_rng(0).uniform(-5, 5, shape).astype(np.float32)


def unaligned(x):
    copy = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


LAYOUTS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.transpose(2, 0, 1),
    "reversed": lambda x: x[::-1, :, ::-1],
    "gaps": lambda x: x[:, ::2, 1:],
    "unaligned": unaligned,
    "big-endian": lambda x: x.astype(">f4"),
    "empty": lambda x: x[:0],
    "rank 0": lambda x: x[0, 0, 0, ...],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_odd_arrays(layout):
    x = LAYOUTS[layout](values(3, 4, 5))
    expected = np.where(x > 0, x, x * np.float32(0.5))
    fresh, dense = LAYOUTS[layout](poisoned((3, 4, 5), "f4")), poisoned(x.shape, "f4")
    np.testing.assert_array_equal(lw.leaky_relu(x, 0.5), expected, strict=True)
    for given, out in ((x, fresh), (x, dense), (x.astype("f4", order="C"), fresh), (x, x)):
        assert lw.leaky_relu(given, 0.5, out=out) is out
        np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    "given",
    [
        array.array("f", [-1, 2]),
        memoryview(np.float32([-1, 2])),
        OnlyDLPack(np.float32([-1, 2])),
        np.broadcast_to(np.float32([-1, 2]), (3, 2)),
        [-1.0, 2.0],
    ],
    ids=lambda given: type(given).__name__,
)
def test_other_holders_of_floats(given):
    result = lw.relu(given)
    assert type(result) is np.ndarray
    assert (result == [0, 2]).all()


@pytest.mark.parametrize(
    "kind", [float, int, np.float16, np.float32, np.float64, np.int8, np.array]
)
def test_a_parameter_may_be_any_kind_of_number(kind):
    for alpha in (-1, 2, -1):
        assert lw.leaky_relu(np.float32([-3, 3]), kind(alpha)).tolist() == [-3 * alpha, 3]


@pytest.mark.parametrize("shift", [-1, 1, 40])
def test_out_that_overlaps_the_input(shift):
    memory = values(300)
    x, out = memory[100:200], memory[100 + shift : 200 + shift]
    expected = np.maximum(x, 0)
    np.testing.assert_array_equal(lw.relu(x, out=out), expected)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_every_length_and_parameter_runs_on_one_kernel(target, dtype):
    with lw.configure(target=target):
        lw.leaky_relu(np.ones(1, dtype))
        before = (code.counts.compiled, code.counts.read)
        for length in [*range(150), 5000, 5001]:
            x, out = guarded(values(length).astype(dtype)), guarded(poisoned(length, dtype))
            expected = np.where(x > 0, x, x.astype("f4") * length).astype(dtype)
            np.testing.assert_array_equal(lw.leaky_relu(x, length, out=out), expected)
        assert (code.counts.compiled, code.counts.read) == before


@pytest.mark.skipif(sys.platform != "linux", reason="it lays out memory with Linux calls")
def test_more_elements_than_32_bits_count():
    """Every 16 MB of the arrays is the same memory, but for the end of the result."""
    piece, count = 1 << 24, 2**31 + 37
    size = 2 * count // piece * piece + piece
    with tempfile.TemporaryFile() as file:
        file.truncate(piece)
        region = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
        libc = ctypes.CDLL(None)
        libc.mmap.restype = ctypes.c_ssize_t
        for start in range(region.ctypes.data, region.ctypes.data + size - piece, piece):
            flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | MAP_FIXED
            where = ctypes.c_void_p(start), ctypes.c_size_t(piece)
            assert libc.mmap(*where, *flags, file.fileno(), ctypes.c_size_t(0)) == start
    x = region.view(np.float16)
    x[2**31 : count + 1] = -1
    lw.relu(x[:count], out=x[:count])
    assert x[2**31 : count + 1].tolist() == [0] * 37 + [-1]


def test_results_are_the_same_for_any_threads():
    x = values(400_005)
    with lw.configure(threads=1):
        alone = lw.sigmoid(x)

    def shared(x):
        with lw.configure(threads=3):
            return lw.sigmoid(x)

    with ThreadPoolExecutor(3) as callers:
        for result in callers.map(shared, [x] * 6):
            np.testing.assert_array_equal(result, alone)


def test_a_change_of_target_takes_effect():
    x = values(1000)
    compiled = lw.tanh(x)
    with lw.configure(target="reference"):
        np.testing.assert_array_equal(lw.tanh(x), np.tanh(x.astype(float)).astype("f4"))
        assert not np.array_equal(lw.tanh(x), compiled)
    np.testing.assert_array_equal(lw.tanh(x), compiled)


def test_calls_leave_reference_counts_as_they_were():
    x, out, alpha = values(16), values(16), 0.125
    lw.leaky_relu(x)
    before = list(map(sys.getrefcount, (x, out, alpha)))
    for _ in range(10):
        lw.leaky_relu(x, alpha, out=out)
        lw.leaky_relu(x, alpha)
    assert list(map(sys.getrefcount, (x, out, alpha))) == before


X = values(2, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda out: lw.relu(X.astype(int), out=out), "x is int64, but must be float16"),
        (lambda out: lw.exp(X.astype("c8"), out=out), "x is complex64"),
        (lambda out: lw.relu("text", out=out), "must be an array of numbers"),
        (lambda out: lw.relu(None, out=out), "must be an array of numbers"),
        (lambda out: lw.relu(X.T, out=out), r"out has shape \(2, 3\)"),
        (lambda out: lw.relu(X.ravel(), out=out), r"out has shape \(2, 3\)"),
        (lambda out: lw.relu(X.astype("f2"), out=out), "out is float32"),
        (lambda out: lw.relu(X, out=as_strided(out, writeable=False)), "read-only"),
        (lambda out: lw.relu(X.T, out=as_strided(out, writeable=False).T), "read-only"),
        (lambda out: lw.relu(X, out=as_strided(out, strides=(4, 4))), "overlaps itself"),
        (lambda out: lw.relu(X, out=out.tolist()), "out is a list"),
        (lambda out: lw.leaky_relu(X, np.nan, out=out), "alpha is nan"),
        (lambda out: lw.leaky_relu(X, -np.inf, out=out), "alpha is -inf"),
        (lambda out: lw.leaky_relu(X, 1e39, out=out), "finite as a float32"),
        (lambda out: lw.leaky_relu(X, 10**400, out=out), "must be a finite number"),
        (lambda out: lw.swish(X, "1", out=out), "beta is '1'"),
        (lambda out: lw.relu_clipped(X, np.nan, out=out), "coef is nan"),
        (lambda out: lw.gelu(X, "tanh", out=out), "approximate is 'tanh'"),
        (lambda out: lw.prelu(X, X[0], "row", out=out), "mode is 'row'"),
        (lambda out: lw.prelu(X, X[0], ["all"], out=out), "mode is"),
        (lambda out: lw.prelu(X, X[0], "all", out=out), "takes one value"),
        (lambda out: lw.prelu(X, X[:, 0], out=out), r"alpha has shape \(2,\)"),
        (lambda out: lw.prelu(X[0], X[0], out=out[0]), r"an x of shape \(N, C"),
        (lambda out: lw.prelu(X, X.T, "element", out=out), r"\(2, 3\) or \(3,\)"),
        (lambda out: lw.prelu(X, np.float32([1, np.inf, 1]), out=out), "alpha holds inf"),
        (lambda out: lw.prelu(X, [1, 1e39, 1], out=out), "alpha holds 1e"),
        (lambda out: lw.prelu(X, X[0] * 1j, out=out), "alpha is complex"),
    ],
)
def test_bad_arguments_leave_out_untouched(call, message):
    lw.relu(X), lw.leaky_relu(X), lw.swish(X), lw.relu_clipped(X), lw.prelu(X, X[0], out=X.copy())
    out = np.full((2, 3), 7, np.float32)
    with pytest.raises(lw.ArgumentError, match=message):
        call(out)
    assert (out == 7).all()


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_traced_values_give_what_arrays_do(dtype):
    def chain(x):
        return lw.prelu(lw.relu_clipped(lw.leaky_relu(x, 0.01) + 1, 3) - 2, [0.1, 0.2, 0.3])

    x = values(2, 3, 5).astype(dtype)
    np.testing.assert_allclose(
        lw.jit(chain)(x), chain(x), atol=4 * np.finfo(dtype).eps, strict=True
    )
    run = lw.prepare(lw.swish, x, beta=0.1, out=np.empty_like(x))
    np.testing.assert_array_equal(run(), lw.swish(x, 0.1))
