"""The discrete Fourier transform (FFT), and the frames of a short-time one."""

from dataclasses import dataclass, replace

import numpy as np

from lanewise.graph import Checks, Dim, NDArray, Op, Shape, Tensor, View
from lanewise.graph.dims import larger
from lanewise.graph.tensor import F64
from lanewise.ops.movement import Movement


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


@dataclass(frozen=True)
class Frames(Movement):
    """Cuts `axis` into frames that may overlap: it becomes (frames, `length`)."""

    axis: int
    length: int
    step: int

    def infer(self, check: Checks, x: Tensor) -> Tensor:
        check.axis(self.axis, x)
        check.that(min(self.length, self.step) > 0, "a frame's length and step must be positive")
        return Tensor(self._shape(x.shape), x.dtype)

    def reference(self, x: NDArray) -> NDArray:
        starts = self.step * np.arange(int(self._shape(x.shape)[self.axis]))
        return x.take(starts[:, None] + np.arange(self.length), self.axis)

    def alias(self, *inputs: View) -> View:
        (x,) = inputs
        strides = list(x.strides)
        strides.insert(self.axis, self.step * strides[self.axis])
        return replace(x, shape=self._shape(x.shape), strides=tuple(strides))

    def _shape(self, shape: Shape) -> Shape:
        count = larger((shape[self.axis] - self.length) // self.step + 1, 0)
        return (*shape[: self.axis], count, self.length, *shape[self.axis + 1 :])
