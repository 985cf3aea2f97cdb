"""The custom operators for speech, against LiteRT."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import lanewise as lw
from tests.formats.tflite.models import ORDINARY, OneOperator, check, given, given_ints, ints


def mel_options(low=20, high=4000, bands=40, count=13):
    limits = {"lower_frequency_limit": low, "upper_frequency_limit": high}
    counts = {"filterbank_channel_count": bands, "dct_coefficient_count": count}
    return bytes(flexbuffers.Dumps(limits | counts))


@pytest.mark.parametrize(
    ("samples", "length", "stride", "is_squared"),
    [(1000, 480, 160, True), (41, 8, 11, False), (5, 6, 1, True)],
)
def test_spectrogram(draw, samples, length, stride, is_squared):
    options = {"window_size": length, "stride": stride, "magnitude_squared": is_squared}
    custom = bytes(flexbuffers.Dumps(options))
    channels = 2 if stride == 11 else 1
    operands = [draw.operand((samples, channels))]
    check("AudioSpectrogram", operands, ["float32"], kernels=ORDINARY, custom=custom)


@pytest.mark.parametrize(
    ("bins", "rate", "custom"),
    [(257, ints([16000]), mel_options()), (33, given_ints(8000), mel_options(0.5, 4000.9, 40, 40))],
    ids=["usual", "with empty bands"],
)
def test_mfcc(draw, bins, rate, custom):
    powers = draw.floats(2, 3, bins, low=0) ** 4
    powers[0, 0], powers[..., 0] = 0, np.nan
    check("Mfcc", [given(powers), rate], ["float32"], kernels=ORDINARY, custom=custom)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"high": 9000}, "20 to 9000 Hz is no band at 16000 Hz"),
        ({"count": 41}, "40 bands can't give 41"),
        ({"low": "20"}, "lower_frequency_limit is '20'"),
    ],
)
def test_wrong_bands_are_refused(draw, change, message):
    operands = [draw.operand((1, 1, 257)), ints([16000])]
    model = OneOperator("Mfcc", operands, ["float32"], custom=mel_options(**change))
    with pytest.raises(lw.ModelError, match=message):
        lw.load(model.to_bytes())
