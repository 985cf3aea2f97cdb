"""What passes and kernels make of large offsets, wide ranges, NaN and infinities."""

import numpy as np
import pytest

import lanewise as lw
from tests.formats.onnx.models import from_text
from tests.support import noise

F = np.float32
IMAGE = noise(1, 16, 6, 8)


def result(body, x, **constants):
    text = f"g (float{list(x.shape)} x) => (float[{', '.join('?' * x.ndim)}] y) {{ {body} }}"
    return lw.load(from_text(text, **constants), fallback=False, threads=1).run({"x": x})["y"]


def pointwise(x, weights):
    return np.einsum("nchw,oc->nohw", x.astype(float), weights[:, :, 0, 0])


@pytest.mark.parametrize(("mean", "spread"), [(1e6, 1), (101325, 100), (1, 1e-5)])
@pytest.mark.parametrize("divisor", [None, 1e6])
def test_an_offset_leaves_the_input_before_the_products(mean, spread, divisor):
    x, w, d = F(mean + spread * IMAGE), noise(5, 16, 1, 1), F(divisor or spread)
    y = result("s = Sub(x, m) n = Div(s, d) y = Conv(n, w)", x, m=F(mean), d=d, w=w)
    expected = pointwise((x - F(mean)) / d, w)
    np.testing.assert_allclose(y, expected, 0, 1e-6 * abs(expected).max())


@pytest.mark.parametrize("step", [1, 2**-8])
@pytest.mark.parametrize(("layer", "shape"), [("Conv", (5, 16, 1, 1)), ("MatMul", (8, 5))])
def test_a_large_shift_after_a_layer_still_rounds(layer, shape, step):
    w, c = noise(*shape), F(1.5 * 2**23 * step)
    plain = result(f"y = {layer}(x, w)", IMAGE, w=w)
    y = result(f"p = {layer}(x, w) a = Add(p, c) y = Sub(a, c)", IMAGE, w=w, c=c)
    np.testing.assert_array_equal(y, np.rint(plain / step) * step)


def test_a_count_that_is_divided_stays_exact():
    mask, ones = F(IMAGE > -1.5), np.ones((16, 1, 3, 3), F)
    counts = result("y = Conv<group=16>(x, w)", mask, w=ones)
    shares = result("c = Conv<group=16>(x, w) y = Div(c, n)", mask, w=ones, n=F(9))
    assert (counts == 9).any()
    np.testing.assert_array_equal(shares, counts / 9)


@pytest.mark.parametrize(("weight", "scale"), [(1e-37, 1e-8), (1e35, 1e8)])
def test_scaled_weights_stay_in_range(weight, scale):
    x, w = F(IMAGE * 1e-2 / weight), F(weight * noise(5, 16, 1, 1))
    y = result("c = Conv(x, w) y = Mul(c, s)", x, w=w, s=F(scale))
    expected = pointwise(x, w) * scale
    np.testing.assert_allclose(y, expected, 0, 1e-5 * abs(expected).max())


def test_a_term_that_cancels_still_passes_on_its_nan():
    x = F([[1, -2, 3]])
    gelu = "u = Mul(x, root) e = Erf(u) f = Add(e, one) p = Mul(x, f) g = Mul(p, half)"
    constants = {"root": F(0.5**0.5), "one": F(1), "half": F(0.5)}
    y = result(f"{gelu} r = Sqrt(x) z = Sub(r, r) y = Add(g, z)", x, **constants)
    assert np.isnan(y).tolist() == [[False, True, False]]


def test_an_infinite_weight_spoils_only_its_own_output_of_a_pruned_layer():
    first, second = noise(64, 16, 1, 1).copy(), noise(3, 64, 1, 1).copy()
    first[16:], second[0, 2] = 0, np.inf
    y = result("h = Conv(x, a) y = Conv(h, b)", IMAGE, a=first, b=second)
    np.testing.assert_allclose(y, pointwise(pointwise(IMAGE, first), second), 0, 1e-4)


def test_a_sparse_product_keeps_an_infinity():
    x, w = noise(16, 64).copy(), noise(64, 48) * (abs(noise(64, 48)) > 1.8)
    x[:, 0], w[0] = np.inf, 1
    assert np.isposinf(result("y = MatMul(x, w)", x, w=w)).all()


@pytest.mark.parametrize("shape", [(3, 768), (20, 7)])
def test_a_large_mean_is_as_exact_as_the_input(shape):
    x = F(1e6) + noise(*shape)
    x[1] = 1234.567
    y = result("y = LayerNormalization(x, g)", x, g=np.ones(shape[1], F))
    wide = x.astype(float)
    spread = np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    errors = y * spread - (wide - wide.mean(1, keepdims=True))
    assert abs(errors).max() < 0.51 * np.spacing(F(1e6))
    assert not y[1].any()
