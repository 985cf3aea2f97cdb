"""Fourier transforms, against ONNX Runtime."""

import numpy as np
import pytest

import lanewise as lw
from tests.formats.onnx.models import Fed, check_with_peer, floats, from_text, one_node

I64 = np.int64


@pytest.mark.parametrize("version", [17, 20])
@pytest.mark.parametrize("length", [None, I64(4), Fed(I64(9))])
@pytest.mark.parametrize(
    ("parts", "inverse", "onesided"), [(1, 0, 0), (1, 0, 1), (1, 1, 0), (2, 0, 0), (2, 1, 0)]
)
def test_dft(version, length, parts, inverse, onesided):
    x = floats(2, 6, 5, parts)
    data, feeds = one_node("DFT", x, length, version=version, inverse=inverse, onesided=onesided)
    for target in ("reference", None):
        check_with_peer(data, feeds, target=target)


@pytest.mark.parametrize("length", [None, 4, 9, 12])
def test_a_real_signal_comes_back_from_half_its_spectrum(length):
    x = floats(2, 5, 2)
    data, _ = one_node("DFT", x, length and I64(length), I64(1), inverse=1, onesided=1)
    expected = np.fft.irfft(x @ [1, 1j], length)
    np.testing.assert_allclose(lw.load(data)(x)[..., 0], expected, atol=1e-6)


@pytest.mark.parametrize(("parts", "onesided", "length"), [(1, 1, 400), (2, 0, 128), (1, 1, 77)])
def test_stft_of_frames_too_long_for_a_convolution(parts, onesided, length):
    text = f"""g (float[B, N, {parts}] x) => (float[B, F, K, 2] y)
        {{ y = STFT<onesided = {onesided}>(x, step, window) }}"""
    data = from_text(text, step=I64(30), window=floats(length))
    feeds = ({"x": floats(*shape, parts)} for shape in [(2, 1500), (1, length)])
    model = check_with_peer(data, *feeds, tolerance=1e-4)
    assert "fourier" in {step.kernel for step in model.steps()}


def test_stft_of_a_signal_whose_last_size_is_open():
    text = (
        "g (float[B, N, P] x) => (float[B, F, K, 2] y) { y = STFT<onesided = 0>(x, step, window) }"
    )
    data = from_text(text, step=I64(3), window=floats(4))
    check_with_peer(data, *({"x": floats(1, 9, parts)} for parts in (1, 2)), tolerance=1e-4)
