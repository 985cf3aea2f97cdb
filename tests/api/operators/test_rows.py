import itertools

import numpy as np
import pytest

import lanewise as lw
from lanewise.llvm.code import counts
from tests.cpu.rowwise.test_softmax import exact, uniform
from tests.support import TARGETS, guarded, poisoned


def unaligned(x):
    copy = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


ODD_LAYOUTS = {
    "transposed": np.asfortranarray,
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "spaced": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "unaligned": unaligned,
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
}


@pytest.mark.parametrize("layout", ODD_LAYOUTS.values(), ids=ODD_LAYOUTS)
def test_odd_arrays(layout):
    a, x = uniform((5, 7)), uniform(7)
    out = layout(poisoned(a.shape, a.dtype))
    assert lw.softmax(layout(a), out=out) is out
    np.testing.assert_allclose(out, exact(a), rtol=1e-5)
    np.testing.assert_allclose(lw.gemv(layout(a), layout(x)), a @ x, atol=5e-5)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_softmax_over_any_axis(axis):
    x = uniform((3, 5, 7))
    np.testing.assert_allclose(lw.softmax(x, axis), exact(x, axis), rtol=1e-5)


@pytest.mark.parametrize("is_prepared", [False, True])
def test_softmax_never_writes_the_gaps_between_rows(is_prepared):
    x, wide = uniform((3, 30))[:, :21], np.full((3, 25), 7, np.float32)
    if is_prepared:
        lw.prepare(lw.softmax, x, out=wide[:, :21])()
    else:
        lw.softmax(x, out=wide[:, :21])
    np.testing.assert_allclose(wide[:, :21], exact(x), rtol=1e-5)
    assert (wide[:, 21:] == 7).all()


@pytest.mark.parametrize("shift", [0, 1])
def test_out_may_overlap_the_input(shift):
    memory = uniform(201)
    expected = exact(memory[:200])
    got = lw.softmax(memory[:200], out=memory[shift : 200 + shift])
    np.testing.assert_allclose(got, expected, rtol=1e-5)


def test_softmax_of_nothing_of_one_number_and_of_a_broadcast():
    for shape in [(0, 5), (5, 0)]:
        assert lw.softmax(np.zeros(shape, np.float32)).shape == shape
    assert lw.softmax(np.array(3, np.float32)).tolist() == 1
    assert lw.softmax(np.broadcast_to(np.float32(3), (1, 2))).tolist() == [[0.5, 0.5]]


def test_float64_is_computed_in_float64():
    a, x = uniform((5, 7), dtype=float), uniform(7, dtype=float)
    np.testing.assert_allclose(lw.softmax(a), exact(a), rtol=1e-14)
    np.testing.assert_allclose(lw.gemv(a, x), a @ x, rtol=1e-13)


def test_softmax_of_every_byte():
    q = np.arange(256, dtype=np.uint8).reshape(8, 32)
    got = lw.softmax(q, quant=lw.Quant(0.176080093, 121))
    assert got.dtype == np.uint8
    assert np.abs(got - exact(q * 0.176080093) * 256).max() <= 0.6
    assert lw.softmax(np.int8([[5]]), quant=lw.Quant(1, -3)).tolist() == [[127]]


@pytest.mark.parametrize("trans", [False, True])
@pytest.mark.parametrize("target", TARGETS)
def test_gemv_grid(target, trans):
    rng = np.random.default_rng(0)
    sizes = [*itertools.product([1, 3, 8, 21, 32, 397], [1, 3, 8, 17, 59, 234]), (1100, 900)]
    for m, k in sizes:
        a, x, bias = (rng.uniform(-1, 1, n).astype(np.float32) for n in ((m, k), k, m))
        operands, bias, out = (
            (guarded(a.T if trans else a), guarded(x)),
            guarded(bias),
            guarded(bias),
        )
        for threads, has_bias, relu in itertools.product([1, 2, 4], [False, True], [False, True]):
            out[:] = np.nan
            with lw.configure(target=target, threads=threads):
                got = lw.gemv(*operands, bias if has_bias else None, trans, relu, out=out)
            expected = np.maximum(a.astype(float) @ x + bias * has_bias, 0 if relu else -np.inf)
            assert (abs(got - expected) <= np.maximum(1e-4 * abs(expected), 5e-5)).all()


@pytest.mark.parametrize(("m", "k"), [(1, 1), (21, 17), (397, 234), (1040, 512)])
@pytest.mark.parametrize("trans", [False, True])
@pytest.mark.parametrize("target", TARGETS)
def test_a_prepared_gemv_reads_the_matrix_as_it_is_now(target, trans, m, k):
    values, x = uniform((m, k), -1, 1), guarded(uniform(k, -1, 1))
    for at_start in (False, True):
        a = guarded(np.zeros((k, m) if trans else (m, k), np.float32), at_start=at_start)
        with lw.configure(target=target):
            run = lw.prepare(lw.gemv, a, x, trans=trans)
        a[...] = values.T if trans else values
        np.testing.assert_allclose(run(), values.astype(float) @ x, rtol=1e-4, atol=5e-5)


@pytest.mark.parametrize("trans", [False, True])
def test_gemv_changes_no_bit_with_threads_or_alignment(trans):
    a, x = uniform((1104, 1104)), uniform(1104)
    shifted = [np.empty(a.size + 16, a.dtype)[at:][: a.size].reshape(a.shape) for at in (0, 5, 11)]
    results = []
    for threads, matrix in enumerate(shifted, 1):
        matrix[...] = a
        with lw.configure(threads=threads):
            results.append(lw.prepare(lw.gemv, matrix, x, trans=trans)().tobytes())
    assert len(set(results)) == 1


def test_gemv_of_no_terms_is_the_bias():
    got = lw.gemv(np.zeros((2, 0), np.float32), np.zeros(0, np.float32), np.float32([-1, 2]))
    assert got.tolist() == [-1, 2]


def test_attention_with_a_bool_mask():
    q, k, v = uniform((2, 5, 4), -1, 1), uniform((2, 7, 4), -1, 1), uniform((7, 3))
    mask = np.arange(7) < 4
    expected = exact(q @ k[:, :4].swapaxes(1, 2) / 2) @ v[:4]
    np.testing.assert_allclose(lw.attention(q, k, v, mask), expected, atol=1e-5)


def test_a_new_size_or_scale_compiles_nothing():
    def call_all(m, n):
        a, x = uniform((m, n)), uniform(n)
        lw.softmax(a), lw.layer_norm(a, x, x, epsilon=1 / n), lw.gemv(a, x)
        lw.softmax(np.zeros((m, n), np.uint8), quant=lw.Quant(1 / n, m))
        lw.attention(uniform((m, 4)), uniform((n, 4)), uniform((n, 4)))

    call_all(3, 5)
    before = counts.compiled
    for sizes in [(1, 2), (2, 1), (4, 4), (70, 300)]:
        call_all(*sizes)
    assert counts.compiled == before


X, Q = np.zeros((3, 3), np.float32), np.zeros((3, 3), np.uint8)


@pytest.mark.parametrize(
    ("function", "operands", "options", "message"),
    [
        (lw.softmax, [X, 2], {}, "axis 2 is out of range"),
        (lw.softmax, [X, 1.0], {}, "must be an integer"),
        (lw.softmax, [X.astype(int)], {}, "float type"),
        (lw.softmax, [Q], {}, "needs quant"),
        (lw.softmax, [X], {"quant": lw.Quant(1)}, "only for uint8 and int8"),
        (lw.softmax, [Q], {"quant": 0.5}, "must be a Quant"),
        (lw.softmax, [Q], {"quant": lw.Quant(0)}, "positive"),
        (lw.softmax, [Q], {"quant": lw.Quant(np.nan)}, "finite"),
        (lw.softmax, [Q], {"quant": lw.Quant(1, -1)}, "zero point"),
        (lw.softmax, [X[0]], {}, "out has shape"),
        (lw.layer_norm, [X], {"epsilon": -1}, "epsilon"),
        (lw.layer_norm, [X[0], X], {}, "scale"),
        (lw.gemv, [X, X], {}, "a matrix and a vector"),
        (lw.gemv, [X, X[0, :2]], {}, "length of x"),
        (lw.gemv, [X, X[0], X[0, :1]], {}, "the bias"),
        (lw.gemv, [X, X[0].astype(float)], {}, "one type"),
        (lw.gemv, [X, X[0]], {"trans": "no"}, "True or False"),
        (lw.attention, [X, X[:, :2], X], {}, "depths"),
        (lw.attention, [X, X, X, X[:2]], {}, "broadcast"),
    ],
)
def test_bad_input_leaves_out_untouched(function, operands, options, message):
    out = np.full((3, 3), 7, np.float32)
    with pytest.raises(lw.ArgumentError, match=message):
        function(*operands, **options, out=out)
    assert (out == 7).all()
