"""The Fourier transform, and complex numbers, which are computed on as pairs of floats."""

import numpy as np

from lanewise.formats.tflite.call import Call, translates
from lanewise.graph import Tensor
from lanewise.graph.tensor import F32, F64
from lanewise.ops.arithmetic import Where, add, bitwise_or
from lanewise.ops.casts import Reinterpret, cast
from lanewise.ops.elementary import sqrt, square
from lanewise.ops.fourier import Fourier
from lanewise.ops.long_tail import OnNumpy
from lanewise.ops.rounding import is_inf
from lanewise.ops.shapes import expand_dims, split, squeeze


@translates("REAL", "IMAG", "COMPLEX_ABS", inputs=1)
def part_of_complex(call: Call) -> Tensor:
    b, x = call.builder, call.raw(0)
    dtype = np.finfo(b.check.same_type(x, kinds="c")).dtype
    parts = [squeeze(b, y, [-1]) for y in split(b, b.apply(Reinterpret(dtype), x), (1, 1), -1)]
    if call.kind != "COMPLEX_ABS":
        return parts[call.kind == "IMAG"]
    if dtype == F64:  # No wider type keeps the squares from overflowing.
        return b.apply(OnNumpy("complex_abs", np.abs, ((x.shape, dtype),)), x)
    length = b.apply(sqrt, b.apply(add, *(b.apply(square, cast(b, y, F64)) for y in parts)))
    is_endless = b.apply(bitwise_or, *(b.apply(is_inf, y) for y in parts))
    return b.apply(Where(), is_endless, np.inf, cast(b, length, dtype))


@translates("RFFT2D", inputs=2)
def rfft_2d(call: Call) -> Tensor:
    b, x, (rows, columns) = call.builder, call.raw(0), call.sizes(1, 2)
    call.require(x.rank >= 2 and x.dtype == F32, f"{x.dtype} {x.shape} is no float32 matrix")
    y = b.apply(Fourier(x.rank - 1, columns, onesided=True), expand_dims(b, x, [-1]))
    if (rows, x.shape[-2]) != (1, 1):  # A spectrogram's frames are single rows.
        y = b.apply(Fourier(x.rank - 2, rows), y)
    return b.apply(Reinterpret(np.dtype("complex64")), y)
