// IEEE 754's special cases, computed on the bits of float32.
//
// WGSL leaves a result indeterminate if it is infinite or NaN, and may flush any subnormal to zero,
// even in a bitcast. So values travel as u32, and these functions give the adapter's arithmetic only
// fractions near 1. A subnormal operand counts in full. A subnormal result is 0.

const SIGN = 0x80000000u;
const INFINITY = 0x7f800000u;
const NAN = 0x7fc00000u;
const ONE = 0x3f800000u;
const SMALLEST_NORMAL = 0x00800000u;
const FRACTION = 0x007fffffu;

fn floats(x: vec4u) -> vec4f { return bitcast<vec4f>(x); }
fn bits(x: vec4f) -> vec4u { return bitcast<vec4u>(x); }
fn magnitude(x: u32) -> u32 { return x & ~SIGN; }
fn is_nan(x: u32) -> bool { return magnitude(x) > INFINITY; }
fn ordered(a: u32, b: u32) -> bool { return max(magnitude(a), magnitude(b)) <= INFINITY; }

// Whether x is 0, or normal and below the limit.
fn is_ordinary(x: u32, limit: f32) -> bool {
    return (magnitude(x) < bitcast<u32>(limit)) & (magnitude(x) - 1u >= FRACTION);
}

// Integers that compare as the numbers do.
fn rank(x: u32) -> i32 { return select(i32(x), -i32(magnitude(x)), x >= SIGN); }

// Integers whose maximum is that of the floats: −∞ is 0, and every NaN lies above +∞.
fn to_key(x: vec4u) -> vec4u {
    return (x ^ (vec4u(vec4i(x) >> vec4u(31u)) | vec4u(SIGN))) - FRACTION;
}
fn from_key(key: vec4u) -> vec4u {
    let x = key + FRACTION;
    return x ^ (vec4u(vec4i(~x) >> vec4u(31u)) | vec4u(SIGN));
}

// x, behind a zero that the compiler can't know. It may otherwise turn (x + c) − c into x.
fn opaque(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ numbers[0].x); }

// WGSL's division may be 2.5 ULP off. One correction makes 6 / 3 exactly 2.
fn quotient(a: f32, b: f32) -> f32 {
    let estimate = opaque(a / b);
    return fma(fma(-estimate, b, a), 1.0 / b, estimate);
}

// fraction · 2^exponent, where the fraction is 0, or from 1 to 2 in magnitude.
struct Parts { fraction: f32, exponent: i32 }

fn split(x: u32) -> Parts {
    // A subnormal is its bits, as an integer, times 2⁻¹⁴⁹.
    let is_small = magnitude(x) < SMALLEST_NORMAL;
    let normal = select(magnitude(x), bitcast<u32>(f32(i32(x & FRACTION))), is_small);
    let fraction = select((x & SIGN) | ONE | (normal & FRACTION), 0u, normal == 0u);
    return Parts(bitcast<f32>(fraction), i32(normal >> 23u) - select(127, 127 + 149, is_small));
}

fn join(fraction: f32, exponent: i32) -> u32 {
    let x = bitcast<u32>(fraction);
    let field = select(i32(magnitude(x) >> 23u) + exponent, 0, magnitude(x) == 0u);
    let finite = select((u32(field) << 23u) | (x & FRACTION), 0u, field <= 0);
    return (x & SIGN) | select(finite, INFINITY, field >= 255);
}

fn aligned(x: Parts, exponent: i32) -> f32 {
    return x.fraction * bitcast<f32>(u32(127 + max(x.exponent - exponent, -64)) << 23u);
}

fn add(a: u32, b: u32) -> u32 {
    let x = split(a);
    let y = split(b);
    let exponent = max(x.exponent, y.exponent);
    let sum = join(aligned(x, exponent) + aligned(y, exponent), exponent) | (a & b & SIGN);
    let larger = select(a, b, magnitude(b) > magnitude(a));
    return select(select(larger, NAN, (a ^ b) == SIGN), sum, magnitude(larger) < INFINITY);
}

fn multiply(a: u32, b: u32) -> u32 {
    let x = split(a);
    let y = split(b);
    let product = join(x.fraction * y.fraction, x.exponent + y.exponent);
    let larger = max(magnitude(a), magnitude(b));
    let special = select(larger, NAN, min(magnitude(a), magnitude(b)) == 0u);
    return ((a ^ b) & SIGN) | select(special, product, larger < INFINITY);
}

fn divide(a: u32, b: u32) -> u32 {
    let x = split(a);
    let y = split(b);
    let is_infinite = (magnitude(a) == INFINITY) | (magnitude(b) == 0u);
    let is_zero = (magnitude(a) == 0u) | (magnitude(b) == INFINITY);
    let finite = select(join(quotient(x.fraction, y.fraction), x.exponent - y.exponent), 0u, is_zero);
    let result = ((a ^ b) & SIGN) | select(finite, INFINITY, is_infinite);
    return select(result, NAN, !ordered(a, b) | (is_infinite & is_zero));
}

fn root(a: u32) -> u32 {
    let x = split(a);
    let finite = join(sqrt(x.fraction * f32(1 + (x.exponent & 1))), x.exponent >> 1u);
    return select(select(NAN, finite, a < INFINITY), a, (magnitude(a) == 0u) | (a == INFINITY));
}

fn maximum(a: u32, b: u32) -> u32 { return select(NAN, select(a, b, rank(b) > rank(a)), ordered(a, b)); }
fn minimum(a: u32, b: u32) -> u32 { return select(NAN, select(a, b, rank(b) < rank(a)), ordered(a, b)); }

// `whole(x, floor(roundable(x)))` is the floor of any x, and likewise for the other roundings.
fn roundable(x: u32) -> f32 {
    return bitcast<f32>(select(x, x | SMALLEST_NORMAL, magnitude(x) - 1u < FRACTION));
}
fn whole(x: u32, rounded: f32) -> u32 {
    return select(x, bitcast<u32>(rounded) | (x & SIGN), magnitude(x) < INFINITY);
}
