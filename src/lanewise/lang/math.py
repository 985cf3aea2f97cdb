"""Elementary functions of float32 lanes, with NumPy's results for NaN and the infinities.

Each is within 1e-6 relative of the true value, except that a result below the smallest normal
number may be 0. `scripts/sweep_floats.py` checks that on every float.
"""

import math
from collections.abc import Sequence
from functools import partial

from lanewise.graph.tensor import F32, F64, I32, U32
from lanewise.lang import coefficients
from lanewise.lang.conversions import convert
from lanewise.lang.emitter import target
from lanewise.lang.floats import ROUNDER, SMALLEST_NORMAL, power_of_two, unless_rare
from lanewise.lang.isa import isa
from lanewise.lang.vec import (
    Operand,
    Vec,
    clamp,
    copy_sign,
    fma,
    is_nan,
    maximum,
    minimum,
    round_even,
    select,
    splat,
    sqrt,
)

LN2 = math.log(2)
#: The first bits of ln 2, so few that a product with an exponent is exact.
_LN2_HEAD = 355 / 512
_LOG_OF_SMALLEST = math.log(SMALLEST_NORMAL)
#: Each is the float32 nearest to what those before it leave of π.
_PI_IN_PIECES = (3.1415927410125732, -8.742277657347586e-08, -3.4302490200117637e-15)
_FRACTIONAL_POWERS = [2 ** (k / 32) for k in range(32)]


def polynomial(x: Vec, factors: Sequence[float]) -> Vec:
    """By Horner's rule. The lowest power comes first."""
    *lower, highest = factors
    result = x + lower.pop() if highest == 1 else splat(highest, x.dtype, x.width)
    for factor in reversed(lower):
        result = fma(result, x, factor)
    return result


def _reduced(x: Vec) -> tuple[Vec, Vec]:
    """r and n + `ROUNDER`, where x = r + n·ln 2 and r is as small as a whole n allows."""
    rounded = fma(x, 1 / LN2, ROUNDER)
    n = rounded - ROUNDER
    if target().has_fma:  # The product is exact, and ln 2 as a float32 costs 2e-9·n.
        return fma(n, -LN2, x), rounded
    return x - n * _LN2_HEAD - n * (LN2 - _LN2_HEAD), rounded


def _exp_by_table(x: Vec) -> Vec:
    """Rounds n to a 32nd, so that 2 to its fraction is in a table and r needs just a parabola.

    No large x needs a guard: the parabola is positive for any r, and 2ⁿ makes even NaN infinite.
    """
    rounder = 1.5 * 2**23 / len(_FRACTIONAL_POWERS)
    rounded = fma(x, 1 / LN2, rounder)
    n = rounded - rounder
    r, entry = fma(n, -LN2, x), isa().look_up_floats(_FRACTIONAL_POWERS, rounded)
    fraction = fma(entry * r, polynomial(r, coefficients.EXP_NEAR[1:]), entry)
    result = isa().times_power_of_two(fraction, n)
    return select(x < _LOG_OF_SMALLEST, 0, result)


def _exp_of_normal(x: Vec) -> Vec:
    """For x from −88, which gives 0, to 88."""
    r, rounded = _reduced(x)
    return polynomial(r, coefficients.EXP) * power_of_two(rounded)


def exp(x: Vec) -> Vec:
    if isa().has_float_instructions:
        return _exp_by_table(x)

    def at_the_ends() -> Vec:
        r, rounded = _reduced(clamp(x, -105, 89))
        return isa().times_power_of_two(polynomial(r, coefficients.EXP), rounded - ROUNDER)

    return unless_rare(_exp_of_normal(x), abs(x) > 88, at_the_ends)


def exp_nonpositive(x: Vec) -> Vec:
    """`exp` with no branch, for x up to 88, as in a softmax."""
    return _exp_by_table(x) if isa().has_float_instructions else _exp_of_normal(maximum(x, -88))


def expm1(x: Vec) -> Vec:
    """eˣ − 1, for x up to 88."""
    r, rounded = _reduced(maximum(x, -88))
    scale = power_of_two(rounded)
    return fma(r * scale, polynomial(r, coefficients.EXPM1), scale - 1)


def sigmoid(x: Vec, times: Operand = 1) -> Vec:
    """`times` / (1 + e⁻ˣ)."""
    if isa().has_float_instructions:
        return times / (1 + _exp_by_table(-x))
    # The divisor is infinite a little early, where its reciprocal is already subnormal.
    r, rounded = _reduced(-clamp(x, -89, 87))
    return times / fma(polynomial(r, coefficients.EXP), power_of_two(rounded), 1)


def log(x: Vec) -> Vec:
    m, n = isa().split_exponent(x)
    return fma(m - 1, polynomial(m - 1, coefficients.LOG1P), n * LN2)


def log1p(x: Vec) -> Vec:
    """log(1 + x), for finite x above −1."""
    total = 1 + x
    return log(total) + (x - (total - 1)) / total


def _saturating(
    x: Vec, reach: float, above: Sequence[float], below: Sequence[float], limit: float = 1
) -> Vec:
    """x·P(x²)/Q(x²), which goes on as a straight line past x² = `reach` until it meets ±`limit`."""
    # Both steps spare the units that multiply: positive floats compare as integers do, while x
    # keeps any NaN, and a highest factor of 1 starts with an addition.
    square = minimum((x * x).bits_as(U32), splat(reach, F32, x.width).bits_as(U32)).bits_as(F32)
    above, below = ([factor / above[-1] for factor in each] for each in (above, below))
    return clamp(x * polynomial(square, above) / polynomial(square, below), -limit, limit)


def tanh(x: Vec) -> Vec:
    return _saturating(x, 60, coefficients.TANH_NUMERATOR, coefficients.TANH_DENOMINATOR)


def erf(x: Vec, *, inner: float = 1, outer: float = 1) -> Vec:
    """`outer`·erf(`inner`·x), for positive factors. They go into the coefficients, and are free."""
    above = [c * inner ** (2 * k + 1) * outer for k, c in enumerate(coefficients.ERF_NUMERATOR)]
    below = [c * inner ** (2 * k) for k, c in enumerate(coefficients.ERF_DENOMINATOR)]
    return _saturating(x, 14.5 / inner**2, above, below, outer)


def rsqrt(x: Vec) -> Vec:
    y = isa().rsqrt_estimate(x)
    if y is None:
        return 1 / sqrt(x)
    error = fma(-(x * y), y, 1)  # For one step of Newton's method.
    refined = fma(y * 0.5, error, y)
    if isa().has_float_instructions:
        return select(is_nan(error), y, refined)
    return unless_rare(refined, ~(abs(error) < 1), lambda: 1 / sqrt(x))


def power(x: Vec, y: Vec) -> Vec:
    """xʸ, with the special cases of C's `pow`."""
    m, n = (convert(part, F64) for part in isa().split_exponent(abs(x)))
    # The logarithm's error grows with the result's exponent, so it is taken in float64.
    s = (m - 1) / (m + 1)
    log2 = fma(s, polynomial(s * s, [2 / LN2 / k for k in range(1, 14, 2)]), n)
    exponent = clamp(log2 * convert(y, F64), -152, 129)
    whole = round_even(exponent)
    r = convert((exponent - whole) * LN2, F32)
    size = isa().times_power_of_two(polynomial(r, coefficients.EXP), convert(whole, F32))

    is_whole, is_even = round_even(y).equals(y), round_even(y * 0.5).equals(y * 0.5)
    signed = select(is_whole & ~is_even, copy_sign(size, x), size)
    signed = select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, signed)
    is_one = y.equals(0) | x.equals(1) | x.equals(-1) & abs(y).equals(math.inf)
    return select(is_one, 1, signed)


def atan2(y: Vec, x: Vec) -> Vec:
    low, high = minimum(abs(x), abs(y)), maximum(abs(x), abs(y))
    slope = select(high.equals(0), 0, select(low.equals(high), 1, low / high))
    angle = slope * polynomial(slope * slope, coefficients.ATAN)
    angle = select(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return copy_sign(select(x.bits_as(I32) < 0, math.pi - angle, angle), y)


def sin(x: Vec) -> Vec:
    return select(x.equals(0), x, _wave(x, 0))


def cos(x: Vec) -> Vec:
    return _wave(x, 0.25)


def _wave(x: Vec, phase: float) -> Vec:
    """sin(x + 2π·phase)."""
    if not target().has_fma:
        return _sine_near_zero(_angle_in_float64(x, phase))
    rounded = fma(x, 1 / math.pi, 2 * phase) + ROUNDER
    half_turns, angle = rounded - ROUNDER - 2 * phase, x
    for piece in _PI_IN_PIECES:
        angle = fma(half_turns, -piece, angle)
    # `ROUNDER` is odd, so an odd number of half turns leaves the last bit clear.
    signed = (angle.bits_as(I32) ^ ~rounded.bits_as(I32) << 31).bits_as(F32)
    far = partial(_angle_in_float64, x, phase)
    return _sine_near_zero(unless_rare(signed, abs(x) > 2.0**12, far))


def _sine_near_zero(angle: Vec) -> Vec:
    return clamp(angle * polynomial(angle * angle, coefficients.SIN), -1, 1)


def _angle_in_float64(x: Vec, phase: float) -> Vec:
    """The angle within ±π/2 that has the sine of x + 2π·phase, for any x."""
    wide = convert(x, F64)

    def fraction(turns: Vec) -> Vec:
        return turns - round_even(turns)

    def turns_by(pieces: Sequence[float]) -> Vec:
        # Each product is exact, so whole turns drop out of it without a trace.
        return sum((fraction(wide * piece) for piece in pieces), splat(phase, F64, x.width))

    pieces = coefficients.TURNS_PER_RADIAN
    near = turns_by([pieces[0], sum(pieces[1:])])
    turns = fraction(unless_rare(near, abs(x) > 2.0**20, lambda: turns_by(pieces)))
    mirrored = select(abs(turns) > 0.25, copy_sign(0.5, turns) - turns, turns)
    return convert(mirrored * math.tau, F32)
