"""Arrays that stay on the GPU, through each way of calling."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from lanewise.gpu.device import Device
from lanewise.lang import math
from tests.support import assert_close, noise

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.parametrize(
    "x",
    [noise(3, 5).T, noise(7).astype(">f4"), noise(3, dtype="f2"), np.uint8(7), noise(0, 2), [True]],
)
def test_an_array_comes_back_as_it_went(x):
    there = lw.to_device(x)
    assert there.shape == np.shape(x)
    assert lw.to_device(there) is there
    np.testing.assert_array_equal(np.asarray(there), x)


def test_nothing_crosses_between_operators(monkeypatch):
    a, x = noise(6, 9), noise(9)
    there = lw.to_device(a), lw.to_device(x)
    with monkeypatch.context() as patch:
        for name in ("download", "read"):
            patch.delattr(Device, name)
        y = lw.softmax(lw.leaky_relu(lw.gemv(*there, bias=[1] * 6), 0.5) * 2 - there[0] @ there[1])
    assert isinstance(y, lw.DeviceArray)
    assert_close(np.asarray(y), lw.softmax(lw.leaky_relu(a @ x + 1, 0.5) * 2 - a @ x))


def test_what_an_array_has_of_numpys():
    x = lw.to_device(np.float32([4, 9]))
    assert (len(x), float(lw.sum(x**2)), int(lw.sum(x**0.5))) == (2, 97, 5)
    assert np.asarray(x.astype(np.int32)).tolist() == [4, 9]


def test_out_may_be_an_operand():
    x, y = noise(9), lw.to_device(noise(9))
    earlier = lw.reshape(y, 9)
    assert lw.relu(y, out=y) is y
    y += 1
    np.testing.assert_array_equal(np.asarray(y), np.maximum(x, 0) + 1)
    np.testing.assert_array_equal(np.asarray(earlier), x)


def test_prelu_takes_slopes_from_a_list_or_from_the_device():
    x, slopes = noise(2, 3, 5), [0.5, -1, 2]
    for alpha in (slopes, lw.to_device(np.float32(slopes))):
        assert_close(np.asarray(lw.prelu(lw.to_device(x), alpha)), lw.prelu(x, slopes))


@pytest.mark.parametrize("sizes", [[2, 0, -1], [7]])
def test_split_v(sizes):
    x = noise(3, 7)
    parts = lw.split_v(lw.to_device(x), sizes, axis=1)
    with lw.configure(target="gpu"):
        copies = lw.split_v(x, sizes, 1, copy=True)
        prepared = lw.prepare(lw.split_v, x, sizes, 1, copy=True)()
    for *ours, view in zip(parts, copies, prepared, lw.split_v(x, sizes, 1), strict=True):
        for part in ours:
            np.testing.assert_array_equal(np.asarray(part), view)


def test_a_users_activation_fuses_into_a_product():
    @lw.activation(lambda x, gain: x * np.exp(-gain * x * x))
    def damped_on_gpu(x, gain=0.5):
        return x * math.exp(-gain * x * x)

    x, w = noise(5, 7), noise(7, 6) / 4
    with lw.configure(target="gpu"):
        model = lw.trace(lambda x: damped_on_gpu(x @ w), x)
    assert [step.name for step in model.steps()] == ["matmul+damped_on_gpu"]
    assert_close(model(x), (x @ w) * np.exp(-0.5 * (x @ w) ** 2))


def test_jit_follows_its_arguments():
    function, x = lw.jit(lambda x: (x + 1, x.sum())), noise(5)
    for given in (x, lw.to_device(x), x):
        first, second = function(given)
        assert type(first) is type(given)
        assert_close(np.asarray(second), np.asarray(x.sum()))


def test_threads_share_a_function_and_each_result_is_its_own():
    function = lw.jit(lambda x: lw.softmax(x * 2) + x)

    def run(seed):
        with lw.configure(target="gpu"):
            return function(noise(4, 8) * seed)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run, range(24)))
    for seed, result in enumerate(results):
        assert_close(result, function(noise(4, 8) * seed))


@pytest.mark.parametrize(
    "call",
    [
        lambda here, there: lw.add(here, there),
        lambda here, there: here * there,
        lambda here, there: lw.relu(there, out=here),
        lambda here, there: lw.relu(here, out=there),
        lambda here, there: lw.prelu(there, here, "element"),
        lambda here, there: lw.prelu(here, there, "element"),
        lambda here, there: lw.concat([there, here]),
        lambda here, there: lw.split_v(here, [3], out=[there]),
        lambda here, there: lw.jit(lambda a, b: a + b)(here, there),
        lambda here, there: lw.trace(lw.relu, here)(there),
        lambda here, there: lw.jit(lambda x: x @ there)(there),
        lambda here, there: lw.jit(lambda x: there * x)(here),
        lambda here, there: lw.prepare(lw.relu, there),
        lambda here, there: np.sum(there),
        lambda here, there: pickle.dumps(there),
    ],
)
def test_nothing_leaves_the_device_unasked(call):
    with pytest.raises(lw.ArgumentError, match="on the GPU"):
        call(noise(3), lw.to_device(noise(3)))


def test_a_wrong_out_is_left_alone():
    out = lw.to_device(noise(4))
    with pytest.raises(lw.ArgumentError, match=r"out is \(4,\) of float32"):
        lw.relu(lw.to_device(noise(3)), out=out)
    np.testing.assert_array_equal(np.asarray(out), noise(4))
