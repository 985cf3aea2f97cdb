"""The custom operators for speech that LiteRT registers by default."""

import numpy as np

from lanewise.base import limits
from lanewise.formats.tflite.call import Call, translates
from lanewise.formats.tflite.flexbuffer import read_map
from lanewise.formats.tflite.operators.slices import part_of
from lanewise.graph import NDArray, Tensor
from lanewise.graph.tensor import F32, F64
from lanewise.ops import shapes
from lanewise.ops.arithmetic import add, maximum, multiply
from lanewise.ops.elementary import log, sqrt, square
from lanewise.ops.fourier import Fourier, Frames
from lanewise.ops.matmul import MatMul

#: Keeps the logarithm of an empty band finite.
_QUIETEST = 1e-12


def _whole_numbers(call: Call, *names: str) -> list[int]:
    """As LiteRT reads them: a fraction is cut off, and one that is left out is 0."""
    options = read_map(call.scope.file.custom_options(call.operator))
    values = [options.get(name, 0) for name in names]
    for name, value in zip(names, values, strict=True):
        is_number = isinstance(value, int | float) and 0 <= value < 2**31
        call.require(is_number, f"{name} is {value!r:.40}, but must be a number from 0 to 2**31")
    return [*map(int, values)]


@translates("AudioSpectrogram", inputs=1, custom=True)
def audio_spectrogram(call: Call) -> Tensor:
    """From (samples, channels) to (channels, frames, bins), under a periodic Hann window."""
    b, x = call.builder, call.real(0, rank=2)
    length, stride, is_squared = _whole_numbers(call, "window_size", "stride", "magnitude_squared")
    call.require(length > 1 and stride > 0, f"it can't take {length} samples every {stride}")
    limits.require_tensor([length], F64.itemsize)
    hann = (0.5 - 0.5 * np.cos(2 * np.pi * np.arange(length) / length)).astype(F32)
    tapered = b.apply(
        multiply, b.apply(Frames(1, length, stride), shapes.transpose(b, x, (1, 0))), hann
    )
    transform = Fourier(2, 1 << (length - 1).bit_length(), onesided=True)
    spectra = b.apply(transform, shapes.expand_dims(b, tapered, [-1]))
    real, imaginary = (b.apply(square, part) for part in shapes.split(b, spectra, [1, 1], -1))
    power = shapes.squeeze(b, b.apply(add, real, imaginary), [-1])
    return power if is_squared else b.apply(sqrt, power)


@translates("Mfcc", inputs=2, steering=(1,), custom=True)
def mfcc(call: Call) -> Tensor:
    """Mel-frequency cepstral coefficients of squared magnitudes, given their sample rate."""
    b, x, (rate,) = call.builder, call.real(0, rank=3), call.ints(1, 1)
    low, high = _whole_numbers(call, "lower_frequency_limit", "upper_frequency_limit")
    bands, count = _whole_numbers(call, "filterbank_channel_count", "dct_coefficient_count")
    bins = int(x.shape[2])
    call.require(0 < count <= bands, f"{bands} bands can't give {count} coefficients")
    call.require(bins > 1 and rate > 0, f"{bins} bins at {rate} Hz are no spectrum")
    limits.require_tensor([max(bins, count), bands + 2], F64.itemsize)
    spacing = rate / 2 / (bins - 1)
    used = range(int(1.5 + low / spacing), int(high / spacing) + 1)
    call.require(low < high and used.stop <= bins, f"{low} to {high} Hz is no band at {rate} Hz")

    magnitudes = b.apply(sqrt, part_of(call, x, 2, used.start, len(used)))
    energies = b.apply(
        MatMul(), magnitudes, _triangles(np.multiply(used, spacing), low, high, bands)
    )
    cosines = np.cos(np.pi / bands * np.outer(np.arange(bands) + 0.5, range(count)))
    levels = b.apply(log, b.apply(maximum, energies, _QUIETEST))
    return b.apply(MatMul(), levels, (np.sqrt(2 / bands) * cosines).astype(F32))


def _triangles(frequencies: NDArray, low: int, high: int, bands: int) -> NDArray:
    """Each frequency's weight in each band. The bands' peaks are evenly spaced in mels."""
    mels, lowest, highest = (np.log1p(np.divide(x, 700)) for x in (frequencies, low, high))
    places = (mels - lowest) / (highest - lowest) * (bands + 1)
    return np.asarray(np.maximum(1 - abs(places[:, None] - np.arange(1, bands + 1)), 0), F32)
