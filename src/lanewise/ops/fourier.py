"""The discrete Fourier transform (FFT)."""

from dataclasses import dataclass

import numpy as np

from lanewise.graph import Builder, Checks, Dim, NDArray, Op, Tensor
from lanewise.graph.tensor import F64
from lanewise.ops.arithmetic import add, multiply
from lanewise.ops.generators import counting
from lanewise.ops.indexing import Gather


@dataclass(frozen=True)
class Fourier(Op):
    """Along `axis`, cut or filled with zeros to `length`.

    The last axis holds a real part, or a real and an imaginary one.
    """

    axis: int
    length: Dim
    inverse: bool = False
    #: Whether the signal is real, and its spectrum is only the half that the rest mirrors.
    onesided: bool = False

    def infer(self, check: Checks, x: Tensor) -> Tensor:
        check.that(0 <= self.axis < x.rank - 1, f"axis {self.axis} is not a signal's in {x.shape}")
        check.that(int(x.shape[-1]) in (1, 2), f"the last size of {x.shape} must be 1 or 2")
        check.at_least(self.length, 1, "the length")
        size = self.length // 2 + 1 if self.onesided and not self.inverse else self.length
        parts = 1 if self.onesided and self.inverse else 2
        shape = (*x.shape[: self.axis], size, *x.shape[self.axis + 1 : -1], parts)
        return Tensor(shape, check.same_type(x, kinds="f"))

    def reference(self, x: NDArray) -> NDArray:
        values = x.astype(F64, order="C").view(complex if x.shape[-1] == 2 else F64)
        length = int(self.length)
        if self.onesided and self.inverse:
            return np.fft.irfft(values, length, self.axis)
        y = (np.fft.ifft if self.inverse else np.fft.fft)(values, length, self.axis)
        y = y.take(range(length // 2 + 1), self.axis) if self.onesided else y
        return np.concatenate([y.real, y.imag], -1)


def frames(b: Builder, signal: Tensor, length: int, step: int, count: Dim) -> Tensor:
    """Axis 1 becomes `count` frames of `length` samples, which start `step` apart."""
    starts = b.apply(multiply, counting(b, count, trailing=1), step)
    return b.apply(Gather(1), signal, b.apply(add, starts, counting(b, length)))
