import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from lanewise.llvm.code import counts
from tests.api.catalogue import ROW, WEIGHTS, X, floats
from tests.support import TARGETS, assert_close


def counted(function):
    traces = []
    return lw.jit(lambda *args, **kw: traces.append(0) or function(*args, **kw)), traces


def test_a_chain_is_one_step():
    model = lw.trace(lambda x: x * lw.tanh(lw.log(1 + lw.exp(x))), X)
    assert len(model.steps()) == 1
    assert_close(model(X), X * np.tanh(np.log1p(np.exp(X))))


def test_an_elementwise_function_compiles_once():
    function, traces = counted(lambda x: x * 3 - 1)
    function(floats(7))
    before = (counts.compiled, counts.read)
    for length in (0, 1, 5000):
        assert_close(function(floats(length)), floats(length) * 3 - 1)
    assert (counts.compiled, counts.read, len(traces)) == (*before, 1)


def test_a_size_that_varies_compiles_once_more():
    function, traces = counted(lambda x, y: (x @ WEIGHTS)[:, 1:] + y)
    for number, batch in enumerate((2, 3, 40, 1, 2)):
        before, x, y = (counts.compiled, counts.read), floats(batch, 5), floats(batch, 3)
        assert_close(function(x, y), (x @ WEIGHTS)[:, 1:] + y)
        assert number < 2 or (counts.compiled, counts.read) == before
    assert len(traces) == 1
    with pytest.raises(lw.ArgumentError, match=r"\(2, 6\)"):
        function(floats(2, 6), floats(2, 3))


def test_a_function_that_looks_at_sizes_is_traced_for_each():
    function, traces = counted(lambda x: x + 1 if len(x) == 3 else x / x.shape[0])
    for length in (3, 4, 3, 4):
        x = floats(length)
        assert_close(function(x), x + 1 if length == 3 else x / 4)
    assert len(traces) == 2


def test_slices_clamp_for_each_size():
    function = lw.jit(lambda x: x[2:-3] * x[-4:].sum())
    for length in (10, 12, 4, 0):
        x = floats(length)
        assert_close(function(x), x[2:-3] * x[-4:].sum())


def test_other_arguments_are_constants():
    function = lw.jit(lambda x, scale=1, flip=False: 1 / ((x[::-1] if flip else x) * scale))
    x = np.float32([1, 2])
    assert function(x).tolist() == [1, 0.5]
    assert function(x, 2, flip=True).tolist() == [0.25, 0.5]
    assert [function(x, zero)[0] for zero in (0.0, -0.0)] == [np.inf, -np.inf]
    assert function(x, np.array(2, np.float32)).tolist() == [0.5, 0.25]
    assert function(x).tolist() == [1, 0.5]
    with pytest.raises(lw.ArgumentError, match="hashable"):
        function(x, {1})


def test_captured_arrays_are_read_when_traced():
    weights = WEIGHTS.copy()
    function = lw.jit(lambda x: x @ weights)
    function(X)
    weights[...] = 0
    assert_close(function(X[:2]), X[:2] @ WEIGHTS)


def test_an_array_that_changes_while_tracing_is_read_at_each_use():
    def function(x):
        step = np.ones(5, np.float32)
        first = x + step
        step += 1
        return first * step

    assert_close(lw.jit(function)(X), function(X))


def test_arguments_and_results_nest():
    function = lw.jit(lambda pair, *, more: {"sum": pair[0] + more["y"], "rest": [pair[1], (ROW,)]})
    for _ in range(2):
        result = function([X, ROW], more={"y": X})
        np.testing.assert_equal(result, {"sum": X + X, "rest": [ROW, (ROW,)]})


def test_results_belong_to_the_caller():
    function, x = lw.jit(lambda x: (x, x)), X.copy()
    first, second = function(x)
    x[...] = first[...] = 0
    function(x)
    np.testing.assert_array_equal(second, X)


def test_jit_functions_call_each_other_and_may_be_methods():
    class Layer:
        def __init__(self, bias):
            self.bias = bias

        @lw.jit
        def __call__(self, x):
            return lw.jit(lambda y: y + x)(self.bias)

    assert_close(Layer(ROW)(X), X + ROW)
    assert_close(lw.jit(lambda x: Layer(-ROW)(x) * 2)(X), (X - ROW) * 2)


def test_it_follows_configure():
    function = lw.jit(lambda x: x * 17.25)
    function(X)
    before = counts.compiled + counts.read
    with lw.configure(target=TARGETS[-1]):
        function(X)
    assert counts.compiled + counts.read == before + (len(TARGETS) > 1)


def test_threads_share_a_function():
    function = lw.jit(lambda x: x * 2 + 1)
    arrays = [floats(1 + 997 * n) for n in range(24)]
    with ThreadPoolExecutor(4) as threads:
        for x, result in zip(arrays, threads.map(function, arrays), strict=True):
            assert_close(result, x * 2 + 1)


def test_a_function_is_freed():
    def body(x):
        return x + 1

    function, reference = lw.jit(body), weakref.ref(body)
    function(X)
    del function, body
    gc.collect()
    assert reference() is None


def _assign(x):
    x[0] = 1


def _accumulate(x):
    total = np.zeros((3, 5), np.float32)
    total += x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "can't branch on them: use lw.where"),
        (lambda x: max(x, 0), "can't branch"),
        (lambda x: float(x[0, 0]), "no values yet"),
        (np.asarray, "no values yet"),
        (np.sort, "numpy.sort can't be traced"),
        (lambda x: x[x > 0], "lw.where"),
        (lambda x: x[3], "for index 3"),
        (lambda x: x[0, 0, 0], "too many"),
        (lambda x: x[[0], [1]], "one array of indices"),
        (lambda x: x[0.5], "must be an integer"),
        (lambda x: lw.add(x, 1, out=x), "takes no out"),
        (lambda x: x + X.T, r"\(3, 5\) and \(5, 3\)"),
        (_assign, "in place"),
        (_accumulate, "not `a \\+= x`"),
        (lambda x: None, "result of the traced function is None"),
        (lambda x: (), "returns no array"),
    ],
)
def test_what_cannot_be_traced_is_explained(function, message):
    with pytest.raises(lw.ArgumentError, match=message):
        lw.jit(function)(X)
    assert_close(lw.jit(lambda x: -x)(X), -X)


def test_a_traced_value_cannot_outlive_its_call():
    kept = []
    lw.jit(lambda x: kept.append(x) or x)(X)
    with pytest.raises(lw.ArgumentError, match="outside the call"):
        kept[0] + 1
