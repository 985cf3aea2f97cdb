"""Fourier transforms."""

import numpy as np

from lanewise.formats.onnx.measuring import sizes_of
from lanewise.formats.onnx.signatures import translates
from lanewise.formats.onnx.structure import Call
from lanewise.graph import Builder, Tensor
from lanewise.ops.arithmetic import multiply
from lanewise.ops.convolution import Conv
from lanewise.ops.fourier import Fourier, Frames
from lanewise.ops.shapes import expand_dims, reshape, resolve_axis
from lanewise.ops.windows import Window

#: Up to this length, a product with the waves is quicker than the FFT.
_SHORT_FRAME = 64


@translates("DFT")
def _dft(
    b: Builder,
    x: Tensor,
    dft_length: Tensor | None,
    axis: int | None,
    *,
    inverse: bool = False,
    onesided: bool = False,
    call: Call,
) -> Tensor:
    axis = resolve_axis((1 if call.opset < 20 else -2) if axis is None else axis, x.rank)
    length = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    if dft_length is not None:
        (length,) = sizes_of(b, reshape(b, dft_length, (1,)))
    return b.apply(Fourier(axis, length, inverse, onesided), x)


@translates("STFT")
def _stft(
    b: Builder,
    signal: Tensor,
    frame_step: int,
    window: Tensor | None,
    frame_length: int | None,
    *,
    onesided: bool = True,
) -> Tensor:
    """Short frames are a convolution, with a wave for each frequency."""
    # PyTorch writes a real signal without its last axis, and ONNX Runtime takes that.
    signal = expand_dims(b, signal, [2]) if signal.rank == 2 else signal
    is_signal = signal.rank == 3 and int(signal.shape[2]) in (1, 2)
    b.check.that(is_signal, f"the signal must be (batch, samples, 1 or 2), but is {signal.shape}")
    dtype, parts = b.check.same_type(signal, kinds="f"), int(signal.shape[2])
    if frame_length is None:
        frame_length = int(window.size if window else signal.shape[1])
    b.check.that(min(frame_length, frame_step) > 0, "a frame's length and step must be positive")
    taper = reshape(b, window, (frame_length, 1)) if window else np.ones((), dtype)
    if frame_length > _SHORT_FRAME:
        b.check.at_least(signal.shape[1], frame_length - frame_step, "the signal's length")
        frames = b.apply(multiply, b.apply(Frames(1, frame_length, frame_step), signal), taper)
        return b.apply(Fourier(2, frame_length, onesided=onesided), frames)
    bins = frame_length // 2 + 1 if onesided else frame_length
    turns = np.outer(np.arange(bins), np.arange(frame_length)) % frame_length / frame_length
    # sin(π) must keep its rounding error: vocoders divide a bin's parts, and 0 / 0 is NaN.
    cos, sin = np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)
    waves = np.array([[cos, sin], [-sin, cos]], dtype)[:, :parts].transpose(2, 0, 3, 1)
    filters = b.apply(multiply, waves.reshape(2 * bins, frame_length, parts), taper)
    spectra = b.apply(Conv((Window(frame_length, frame_step),)), signal, filters)
    return reshape(b, spectra, (*spectra.shape[:2], bins, 2))
