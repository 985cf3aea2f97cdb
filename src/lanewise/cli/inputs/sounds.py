"""Sound files at any rate, width and channel count, as libsndfile reads them."""

import io
import re
from dataclasses import dataclass

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.graph import NDArray

#: What a recorder that can't seek leaves as the size of its data.
_UNKNOWN_SIZES = (0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF)
_RATES = range(1_000, 1_000_001)
#: libsndfile's SF_ERR_UNRECOGNISED_FORMAT.
_NO_SOUND = 1
_BLOCK = 1 << 16


@dataclass(frozen=True)
class Sound:
    #: The mean of the channels, from −1 to 1.
    samples: NDArray
    rate: int

    def at_rate(self, rate: int) -> NDArray:
        """Resampled through the spectrum, so that what the new rate can't hold doesn't alias."""
        if rate == self.rate:
            return self.samples
        # Whole seconds make the ratio exact, and silence after the end keeps it from the start.
        seconds = len(self.samples) // self.rate + 2
        spectrum = np.fft.rfft(self.samples, seconds * self.rate, norm="forward")
        resampled = np.fft.irfft(spectrum, seconds * rate, norm="forward")
        return resampled[: max(1, round(len(self.samples) * rate / self.rate))]


def decode_sound(data: bytes) -> Sound | None:
    """None if `data` is no sound."""
    try:
        import soundfile
    except OSError as error:
        raise ArgumentError(f"if it is a sound, reading it needs libsndfile: {error}") from None
    try:
        with soundfile.SoundFile(io.BytesIO(_with_open_size(data))) as file:
            _check_header(file.samplerate, file.extra_info)
            blocks = []  # A header may claim any length.
            while len(block := file.read(_BLOCK, always_2d=True)):
                blocks.append(block.mean(axis=1))
    except soundfile.LibsndfileError as error:
        if error.code == _NO_SOUND:
            return None
        raise ArgumentError(f"the sound can't be decoded: {error.error_string}") from None
    if not blocks:
        raise ArgumentError("the sound holds no samples")
    return Sound(np.concatenate(blocks), file.samplerate)


def _with_open_size(data: bytes) -> bytes:
    """Other recorders leave 0 as that size in a WAV, which libsndfile would take at its word."""
    at = 12
    while data.startswith(b"RIFF") and (header := data[at : at + 8]):
        size = int.from_bytes(header[4:], "little")
        if header.startswith(b"data"):
            return data if size else data[: at + 4] + b"\xff" * 4 + data[at + 8 :]
        at += 8 + size + size % 2
    return data


def _check_header(rate: int, log: str) -> None:
    """libsndfile reads what there is of a file that is cut short, and says so only in its log."""
    if rate not in _RATES:
        raise ArgumentError(f"the sound's header is damaged: its rate is {rate} Hz")
    for claimed, found in re.findall(r"(?:data|SSND) : (\d+) \(should be (\d+)\)", log):
        if int(claimed) not in _UNKNOWN_SIZES:
            raise ArgumentError(f"the sound is cut short: {int(found):,} of {int(claimed):,} bytes")
