"""Stockham's FFT, for lengths whose only prime factors are 2, 3 and 5.

Each pass reads one buffer and writes the other, so the result needs no reordering. Several signals
are interleaved, element by element. The butterflies that share their twiddle factors then lie side
by side, and fill vectors without a shuffle.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from lanewise.lang import Array, IndexVar, Lanes, Size, Vec, fma, target
from lanewise.lang.control import either, forever, loop
from lanewise.lang.lanes import vectors

RADICES = (4, 2, 3, 5)


@dataclass(frozen=True)
class Complex:
    """In memory, the real parts are row 0 of an array, and the imaginary ones row 1."""

    real: Vec
    imag: Vec

    @staticmethod
    def at(rows: Array, position: Size | Lanes) -> Complex:
        return Complex(rows[0, position], rows[1, position])

    def store(self, rows: Array, position: Size | Lanes) -> None:
        rows[0, position], rows[1, position] = self.real, self.imag

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Complex) -> Complex:
        real = fma(self.real, other.real, -(self.imag * other.imag))
        return Complex(real, fma(self.real, other.imag, self.imag * other.real))

    def scaled(self, factor: Vec | float) -> Complex:
        return Complex(self.real * factor, self.imag * factor)

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def times_minus_i(self) -> Complex:
        return Complex(self.imag, -self.real)


def transform(
    buffers: Array,
    side: IndexVar,
    roots: Array,
    length: Size,
    signals: int,
    radices: tuple[int, ...],
) -> None:
    """From the buffer that `side` names to the one that it names afterwards.

    `buffers` is (2, parts, length · signals), and `roots[:, k]` is exp(−2πik / length).
    """
    left, done = IndexVar(length), IndexVar(1)
    for radix in radices:
        with forever() as leave_if:
            leave_if(left.value % radix > 0)
            source, destination = buffers.at(side.value), buffers.at(1 - side.value)
            count, run = left.value // radix, done.value * signals
            for width in _widths(run, signals):
                for group in loop(count):
                    twiddles = [Complex.at(roots, k * group * done.value) for k in range(1, radix)]
                    for lanes in vectors(run, width=width):
                        places = (lanes + run * (group + k * count) for k in range(radix))
                        first, *others = _butterfly([Complex.at(source, at) for at in places])
                        results = [first, *map(Complex.__mul__, others, twiddles)]
                        for k, result in enumerate(results):
                            result.store(destination, lanes + run * (radix * group + k))
            left.value, done.value, side.value = count, done.value * radix, 1 - side.value


def _widths(run: Size, signals: int) -> Iterator[int]:
    """The first passes over a lone signal have runs too short for a vector."""
    lanes = target().lanes
    if signals >= lanes:
        yield lanes
        return
    with either(run < 4) as otherwise:
        yield 1
        otherwise()
        yield lanes


def _butterfly(x: list[Complex]) -> list[Complex]:
    """The discrete Fourier transform of 2, 4 or an odd number of points."""
    radix = len(x)
    if radix == 2:
        return [x[0] + x[1], x[0] - x[1]]
    if radix == 4:
        (a, b), (c, d) = _butterfly(x[::2]), _butterfly(x[1::2])
        return [a + c, b + d.times_minus_i(), a - c, b - d.times_minus_i()]
    # Points j and −j have the same cosine and opposite sines, and so have results k and −k.
    half = range(1, radix // 2 + 1)
    y = [sum((x[j] + x[-j] for j in half), x[0])] * radix
    for k in half:
        angles = {j: math.tau * j * k / radix for j in half}
        even = sum(((x[j] + x[-j]).scaled(math.cos(angles[j])) for j in half), x[0])
        first, *others = ((x[j] - x[-j]).scaled(math.sin(angles[j])) for j in half)
        odd = sum(others, first).times_minus_i()
        y[k], y[-k] = even + odd, even - odd
    return y
