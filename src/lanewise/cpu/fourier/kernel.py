"""Fourier transforms of any length, which may be known only at run time.

A length with a prime factor above 5 takes Bluestein's algorithm: times a chirp, the transform is a
convolution with that chirp, which two transforms of a longer power of two compute.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lanewise.cpu.fourier.stockham import RADICES, Complex, transform
from lanewise.graph.dims import ceil_div
from lanewise.graph.tensor import F32, F64, I32
from lanewise.lang import Array, IndexVar, Lanes, Size, Vec, Work, as_scalar, convert, kernel
from lanewise.lang.control import either, forever, loop, when
from lanewise.lang.index import as_index, choose, least
from lanewise.lang.lanes import vectors
from lanewise.lang.math import polynomial
from lanewise.lang.vec import round_even, select, splat
from lanewise.ops.fourier import Fourier

#: Taylor's series in the square of an angle, good to 10⁻¹⁰ within an eighth of a turn.
_COSINE, _SINE = ([(-1) ** k / math.factorial(2 * k + odd) for k in range(6)] for odd in (0, 1))


@dataclass(frozen=True)
class Tables:
    """What all signals share. Its arrays are views in the plan, with a row for each part."""

    length: Any
    #: One number: the length of the transforms that are run. It is more for Bluestein's algorithm.
    padded: Any
    roots: Any
    chirp: Any
    chirp_spectrum: Any

    def padded_length(self) -> Size:
        return self.length if is_smooth(self.length) else as_index(self.padded[()])

    def radices(self) -> tuple[int, ...]:
        """Those that the length may need."""
        if not isinstance(self.length, int):
            return RADICES
        return tuple(r for r in RADICES if (self.length if is_smooth(self.length) else 4) % r == 0)

    def if_padded(self) -> Iterator[Size]:
        """A branch for Bluestein's algorithm, with the padded length."""
        if not is_smooth(self.length):
            padded = self.padded_length()
            with when(padded > self.length):
                yield padded


def is_smooth(length: object) -> bool:
    """Whether it is known to have no prime factor above 5."""
    return isinstance(length, int) and pow(2 * 3 * 5, length.bit_length(), length) == 0


@kernel
def fourier_tables(work: Work, tables: Tables, buffers: Array) -> None:
    length = tables.length
    tables.padded[()] = as_scalar(length if is_smooth(length) else _padded_length(length))
    size = tables.padded_length()
    for lanes in vectors(size):
        _root(convert(lanes.positions(), F64) * (1 / _real(size))).store(tables.roots, lanes)
    for padded in tables.if_padded():
        for lanes in vectors(padded):
            at = convert(lanes.positions(), F64)
            distance = select(at < _real(length), at, _real(padded) - at)
            chirp = _root(distance * distance / _real(2 * length))
            chirp.store(tables.chirp, lanes)
            share = select(distance < _real(length), convert(1 / _real(padded), F32), 0)
            chirp.conjugate().scaled(share).store(buffers.at(0), lanes)
        side = IndexVar(0)
        transform(buffers, side, tables.roots, padded, 1, (4, 2))
        for lanes in vectors(padded):
            Complex.at(buffers.at(side.value), lanes).store(tables.chirp_spectrum, lanes)


def _padded_length(length: Size) -> Size:
    rest, power = IndexVar(length), IndexVar(1)
    for prime in (2, 3, 5):
        with forever() as leave_if:
            leave_if(rest.value % prime > 0)
            rest.value //= prime
    with forever() as leave_if:
        leave_if(power.value >= 2 * length - 1)
        power.value *= 2
    return choose(rest.value > 1, power.value, length)


def _real(size: Size) -> Vec:
    return convert(as_scalar(size), F64)


def _root(turns: Vec) -> Complex:
    """exp(−2πi · turns), rounded once to float32, and exact on the axes."""
    quarters = round_even(4 * turns)
    angle = (turns - 0.25 * quarters) * -math.tau
    cos, sin = polynomial(angle * angle, _COSINE), angle * polynomial(angle * angle, _SINE)
    cos, sin, quadrant = convert(cos, F32), convert(sin, F32), convert(quarters, I32)
    is_odd, sign = (quadrant & 1) > 0, select((quadrant & 2) > 0, -1.0, 1.0)
    return Complex(select(is_odd, sin, cos), select(is_odd, -cos, sin)).scaled(sign)


@kernel
def fourier(
    work: Work, op: Fourier, x: Array, y: Array, tables: Tables, buffers: Array, width: int
) -> None:
    """`x` and `y` are (positions, parts, signals), and an item is `width` signals.

    The inverse transform is the forward one between two conjugations.
    """
    length, padded, signals = tables.length, tables.padded_length(), x.shape[2]

    def place(position: Size) -> Lanes:
        return Lanes.whole(position * width, width)

    def multiply(rows: Array, factors: Array, count: Size, *, conjugates: bool) -> None:
        for at in loop(count):
            value = Complex.at(rows, place(at))
            value = (value.conjugate() if conjugates else value) * Complex.at(factors, at)
            value.store(rows, place(at))

    for item in work:
        first = item * width
        own = Lanes(first, width if signals % width == 0 else least(signals - first, width), width)
        _load(op, x, own, buffers.at(0), padded)
        for _ in tables.if_padded():
            multiply(buffers.at(0), tables.chirp, length, conjugates=False)
        side = IndexVar(0)
        for turn in loop(choose(padded > length, 2, 1)):
            transform(buffers, side, tables.roots, padded, width, tables.radices())
            rows = buffers.at(side.value)
            for _ in tables.if_padded():
                with either(turn < 1) as otherwise:
                    for at in loop(padded):
                        spectrum = Complex.at(rows, place(at))
                        product = spectrum * Complex.at(tables.chirp_spectrum, at)
                        product.conjugate().store(rows, place(at))
                    otherwise()
                    multiply(rows, tables.chirp, length, conjugates=True)
        for at in loop(y.shape[0]):
            value = Complex.at(buffers.at(side.value), place(at))
            if op.inverse:
                value = value.conjugate().scaled(convert(1 / _real(length), F32))
            y[at, 0, own] = value.real
            if y.shape[1] == 2:
                y[at, 1, own] = value.imag


def _load(op: Fourier, x: Array, own: Lanes, rows: Array, padded: Size) -> None:
    """Cuts the signals to their length or fills them with zeros, and mirrors a half spectrum."""
    length: Any = op.length
    width, is_half = own.width, op.onesided and op.inverse
    given = least(x.shape[0], length // 2 + 1 if is_half else length)
    for lanes in vectors(given * width, padded * width):
        rows[0, lanes] = rows[1, lanes] = 0
    for at in loop(given):
        value = Complex(x[at, 0, own], x[at, 1, own] if x.shape[1] == 2 else splat(0, F32, width))
        (value.conjugate() if op.inverse else value).store(rows, Lanes.whole(at * width, width))
    for at in loop(1, least(given, ceil_div(length, 2))) if is_half else ():
        value = Complex.at(rows, Lanes.whole(at * width, width))
        value.conjugate().store(rows, Lanes.whole((length - at) * width, width))
