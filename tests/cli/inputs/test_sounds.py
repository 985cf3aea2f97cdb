import io
import struct
import wave

import numpy as np
import pytest
import soundfile

import lanewise as lw
from lanewise.cli.inputs.sounds import decode_sound

#: What follows the coding in an extensible header.
GUID_END = bytes.fromhex("0000 1000 8000 00aa00389b71")


def tone(rate, hertz=440):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(rate // 4) / rate)


def pcm_file(samples, rate, width=2, channels=1):
    steps = np.rint(samples * 2 ** (8 * width - 1)).astype("<i8") + (128 if width == 1 else 0)
    stream = io.BytesIO()
    with wave.open(stream, "wb") as file:
        file.setparams((channels, width, rate, 0, "NONE", ""))
        file.writeframes(steps.repeat(channels).view(np.uint8).reshape(-1, 8)[:, :width].tobytes())
    return stream.getvalue()


def coded_file(body, coding, width, extensible=False, size=None):
    size = len(body) if size is None else size
    header = struct.pack("<HHIIHH", 0xFFFE if extensible else coding, 1, 8000, 0, width, 8 * width)
    header += struct.pack("<HHII", 22, 8 * width, 4, coding) + GUID_END if extensible else b""
    chunks = b"LIST\3\0\0\0odd\0fmt " + struct.pack("<I", len(header)) + header
    return b"RIFF\0\0\0\0WAVE" + chunks + b"data" + struct.pack("<I", size) + body


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 44100, 48000])
@pytest.mark.parametrize(("width", "channels"), [(1, 1), (2, 2), (3, 6), (4, 1)])
def test_any_rate_width_and_channel_count_gives_the_same_tone(rate, width, channels):
    found = decode_sound(pcm_file(tone(rate), rate, width, channels)).at_rate(16000)
    assert len(found) == 4000
    # The ends ring, since the tone starts and stops at once.
    tolerance = 1e-2 if width == 1 else 1e-3
    np.testing.assert_allclose(found[200:-200], tone(16000)[200:-200], atol=tolerance)


@pytest.mark.parametrize(("kind", "tolerance"), [("FLAC", 1e-3), ("OGG", 0.03), ("MP3", 0.03)])
def test_compressed_files(kind, tolerance):
    stream = io.BytesIO()
    soundfile.write(stream, np.stack([tone(44100)] * 2, axis=1), 44100, format=kind)
    found = decode_sound(stream.getvalue()).at_rate(16000)
    np.testing.assert_allclose(found[400:-400], tone(16000)[400:-400], atol=tolerance)


def test_what_the_new_rate_cannot_hold_does_not_alias():
    found = decode_sound(pcm_file(tone(48000, hertz=15000), 48000)).at_rate(16000)
    assert np.abs(found[200:-200]).max() < 1e-3


@pytest.mark.parametrize("dtype", ["<f4", "<f8"])
@pytest.mark.parametrize("header", [{}, {"extensible": True}, {"size": 0xFFFFFFFF}, {"size": 0}])
def test_floats(dtype, header):
    values = tone(8000).astype(dtype)
    data = coded_file(values.tobytes(), 3, values.itemsize, **header)
    np.testing.assert_array_equal(decode_sound(data).samples, values)


@pytest.mark.parametrize(
    ("coding", "values"),
    [
        (6, {0xD5: 8, 0x55: -8, 0xAA: 32256, 0x2A: -32256, 0x00: -5504, 0xC5: 264}),
        (7, {0xFF: 0, 0xFE: 8, 0x80: 32124, 0x00: -32124, 0x6F: -132}),
    ],
)
def test_telephony_codings(coding, values):
    found = decode_sound(coded_file(bytes(values), coding, 1)).samples
    assert (found * 32768).tolist() == list(values.values())


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pcm_file(tone(8000), 8000)[:1000], "cut short"),
        (pcm_file(np.zeros(0), 8000), "no samples"),
        (b"RIFF\0\0\0\0WAVE", "can't be decoded"),
        (coded_file(b"1234", 0x55, 1), "can't be decoded"),
        (coded_file(b"1234", 1, 0), "can't be decoded"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(data, cause):
    with pytest.raises(lw.ArgumentError, match=cause):
        decode_sound(data)
